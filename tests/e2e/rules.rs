//! Tests of CEL rules against a real API server.

mod benchmarks;
mod differential;
mod generator;

use serde_json::{Value, json};

use crate::harness::{Install, Run, eventually, hostmark, with};

#[tokio::test]
async fn a_named_rule_reads_the_namespace_with_the_charts_rights_and_is_counted() {
    let install = Install::new().await;
    let (api, name) = (&install.api, &install.name);
    let config = json!({"kinds": [{
        "group": install.group, "version": "v1alpha1", "kind": "Application", "resource": "applications",
        "credentials": true,
        "variables": [{"name": "most", "expression": "namespaceObject.metadata.?annotations.cpu.orValue('1')"}],
        "rules": [{
            "name": "cpu-limit",
            "rule": "!quantity(object.metadata.?labels.cpu.orValue('0')).isGreaterThan(quantity(variables.most))",
            "messageExpression": "'at most ' + variables.most + ' in ' + namespaceObject.metadata.name",
        }],
    }]});
    let webhook = install.start(json!({"config": config})).await;

    let tenant = format!("{name}-shop");
    let allowing = |cpu| json!({"metadata": {"name": tenant, "annotations": {"cpu": cpu}}});
    api.create("/api/v1/namespaces", &allowing("500m")).await;
    let apps = format!("/apis/{}/v1alpha1/namespaces/{tenant}/applications", install.group);
    let app = with(
        &install.app("shop"),
        json!({"metadata": {"namespace": tenant, "labels": {"cpu": "2"}}}),
    );
    let refusal = format!("rule cpu-limit of Application: at most 500m in {tenant}");
    assert!(api.try_create(&apps, &app).await.unwrap_err().to_string().contains(&refusal));

    let series = r#"rule_violations_total{kind="Application",rule="cpu-limit",outcome="refused"}"#;
    assert_eq!(webhook.metric(series).await, Some(1.0));
    let is_annotated =
        |event: Value| event["annotations"]["validate.hostmark.dev/rules-refused"] == "cpu-limit";
    eventually(async || install.cluster.audited(&apps).any(is_annotated), |found| *found).await;

    // A stale cache refuses nothing, so the very next write sees the new limit.
    api.patch(&format!("/api/v1/namespaces/{tenant}"), allowing("2")).await;
    api.create(&apps, &app).await;

    let config = with(&config, json!({"baseDomain": "apps.example.com"}));
    let namespace = with(&allowing("500m"), json!({"apiVersion": "v1", "kind": "Namespace"}));
    let config = install.dir.write("rules.json", config.to_string());
    let manifests = install.dir.write("app.yaml", format!("{namespace}\n---\n{app}"));
    hostmark().args(["review", "--config", &config, &manifests]).run().exits(1).says(&refusal);
}
