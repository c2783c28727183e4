//! The chart as it ships, judged by Helm, the API server and promtool.

use serde_json::{Value, json};

use crate::harness::{Install, Output, Run, eventually, tool, with, yaml_documents};

/// `helm template`, with the one required value and `values` over it.
fn template(install: &Install, values: Value) -> Output {
    let values = with(&json!({"config": {"baseDomain": "apps.example.com"}}), values);
    install.helm("template").arg("--values=-").feed(values.to_string())
}

#[track_caller]
fn rendered(install: &Install, kind: &str, values: Value) -> Value {
    let documents = yaml_documents(template(install, values).ok());
    documents.into_iter().find(|document| document["kind"] == kind).unwrap()
}

#[track_caller]
fn pod_template(install: &Install, values: Value) -> Value {
    rendered(install, "Deployment", values)["spec"]["template"].take()
}

/// Values for each source of certificates, with every optional object and volume.
fn each_tls_source() -> [Value; 3] {
    let everything = json!({
        "webhook": {"clientAuth": {"configMapName": "callers"}, "networkPolicy": {"enabled": true}},
        "metrics": {"serviceMonitor": {"enabled": true}, "prometheusRule": {"enabled": true}},
    });
    [
        json!({"source": "self"}),
        json!({"source": "certManager"}),
        json!({"source": "secret", "secretName": "mine"}),
    ]
    .map(|tls| with(&everything, json!({"webhook": {"tls": tls}})))
}

#[tokio::test]
async fn the_pod_meets_the_restricted_level() {
    let install = Install::new().await;
    let namespace = format!("/api/v1/namespaces/{}", install.name);
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    install.api.patch(&namespace, json!({"metadata": {"labels": labels}})).await;
    let account = rendered(&install, "ServiceAccount", json!({}));
    install.api.create(&format!("{namespace}/serviceaccounts"), &account).await;
    let pods = format!("{namespace}/pods?dryRun=All&fieldValidation=Strict");

    for values in each_tls_source() {
        let pod = with(&pod_template(&install, values), json!({"metadata": {"name": "webhook"}}));

        // The refusal comes first: it shows that the level is in force.
        let lax = with(&pod, json!({"spec": {"securityContext": {"seccompProfile": null}}}));
        let refusal = |result: &kube::Result<Value>| {
            matches!(result, Err(kube::Error::Api(status))
                if status.message.contains(r#"PodSecurity "restricted:latest": seccompProfile"#))
        };
        let _ = eventually(async || install.api.try_create(&pods, &lax).await, refusal).await;

        install.api.create(&pods, &pod).await;
    }
}

#[tokio::test]
async fn the_api_server_accepts_every_built_in_object() {
    let install = Install::new().await;
    for values in each_tls_source() {
        let objects = yaml_documents(template(&install, values).ok());
        // The CRDs of cert-manager and of the Prometheus operator are not installed.
        let custom = ["cert-manager.io/v1", "monitoring.coreos.com/v1"];
        let items: Vec<_> = objects
            .iter()
            .filter(|object| custom.iter().all(|version| object["apiVersion"] != *version))
            .collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        install.send("create --dry-run=server --validate=strict", &list).ok();
    }
}

#[tokio::test]
async fn promtool_accepts_the_alert_rules() {
    let install = Install::new().await;
    let [values, ..] = each_tls_source();
    let rules = rendered(&install, "PrometheusRule", values);
    let file = install.dir.write("rules.json", rules["spec"].to_string());
    let output = tool("promtool").args(["check", "rules", "--lint-fatal", &file]).run();
    assert!(output.ok().contains("7 rules found"), "{output:?}");
}

#[tokio::test]
async fn rendering_is_repeatable_and_leaves_the_ca_bundle_to_its_owner() {
    let install = Install::new().await;
    for values in each_tls_source() {
        let first = template(&install, values.clone());
        assert_eq!(first.ok(), template(&install, values).ok());
        assert!(!first.ok().contains("caBundle:"), "{}", first.stdout);
    }
}

#[tokio::test]
async fn a_change_of_config_rolls_the_pods() {
    let install = Install::new().await;
    let before = pod_template(&install, json!({}));
    assert_ne!(before, pod_template(&install, json!({"config": {"baseDomain": "example.org"}})));
    assert_eq!(before, pod_template(&install, json!({"webhook": {"replicas": 3}})));
}

#[tokio::test]
async fn certificate_files_need_no_access_to_the_api_server() {
    let install = Install::new().await;
    let [_, files @ ..] = each_tls_source();
    for values in files {
        let values = with(&values, json!({"config": {"hostConflicts": "ignore"}}));
        assert!(!template(&install, values.clone()).ok().contains("rbac.authorization.k8s.io"));
        assert_eq!(pod_template(&install, values)["spec"]["automountServiceAccountToken"], false);
    }
}

#[tokio::test]
async fn a_mistake_in_the_values_is_named() {
    let install = Install::new().await;
    let tls = |tls: Value| json!({"webhook": {"tls": tls}});
    for (values, words) in [
        (json!({"webhok": {}}), "webhok"),
        (json!({"webhook": {"replicaCount": 3}}), "replicaCount"),
        (json!({"config": {"baseDomain": ""}}), "config.baseDomain is required"),
        (tls(json!({"source": "cert-manager"})), "certManager"),
        (tls(json!({"certLifetime": "3 months"})), "certLifetime"),
        (tls(json!({"source": "secret"})), "webhook.tls.secretName must name"),
        (tls(json!({"secretName": "mine"})), "needs webhook.tls.source=secret"),
        (json!({"webhook": {"clientAuth": {"names": ["a"]}}}), "clientAuth.configMapName"),
        (json!({"metrics": {"prometheusRule": {"enabled": true}}}), "serviceMonitor.enabled"),
    ] {
        template(&install, values).exits(1).says(words);
    }
}

#[tokio::test]
async fn the_schema_leaves_room_for_a_parent_chart_and_for_any_config() {
    let install = Install::new().await;
    template(&install, json!({"global": {"region": "eu"}, "config": {"newKey": true}})).ok();
}
