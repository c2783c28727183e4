//! Tests of the gauge of apps, and of the chart's alert and dashboard on the metrics of a real run.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    bridge::Rig,
    fleet::kinds,
    harness::{Action, Install, Run, Server, eventually, tool, with, yaml_documents},
};

/// Waits until the gauge of apps has exactly these series of `OIDCConfigured`.
async fn counts(controller: &Server, wanted: &[(&str, &str, u32)]) {
    let series = |(status, reason, count): &(&str, &str, u32)| {
        format!(
            r#"hostmark_apps{{kind="Application",condition="OIDCConfigured",status="{status}",reason="{reason}"}} {count}"#
        )
    };
    let look = async || {
        let metrics = controller.metrics().await;
        metrics
            .lines()
            .filter(|line| line.contains("OIDCConfigured"))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    eventually(look, |found| *found == wanted.iter().map(series).collect::<Vec<_>>()).await;
}

/// Returns a process's samples as promtool's input, with the labels that the `ServiceMonitor` adds.
/// Counters grow by their value each minute, and gauges keep it.
fn scraped(metrics: &str, target: &str, container: &str) -> Vec<Value> {
    let input = |line: &str| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
        let grows = ["_total", "_bucket", "_count", "_sum"].iter().any(|end| name.ends_with(end));
        json!({
            "series": format!(r#"{name}{{{target},container="{container}",pod="{container}-0",{labels}"#),
            "values": format!("{value}+{}x40", if grows { value } else { "0" }),
        })
    };
    metrics.lines().filter(|line| line.starts_with("hostmark_")).map(input).collect()
}

/// Returns a test for each query of the dashboard: it has a result, with each label of its legend.
fn query_tests(dashboard: &Value, namespace: &str, job: &str) -> Vec<Value> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut queries = Vec::new();
    for target in dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|it| it["targets"].as_array())
        .flatten()
    {
        let (query, legend) = (text(&target["expr"]), text(&target["legendFormat"]));
        let labels =
            legend.split("{{").skip(1).map(|rest| rest.split_once("}}").unwrap().0.to_owned());
        queries.push((query, labels.collect()));
    }
    for variable in dashboard["templating"]["list"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["type"] == "query")
    {
        let query = text(&variable["query"]);
        let (query, label) =
            query.strip_prefix("label_values(").unwrap().rsplit_once(", ").unwrap();
        queries.push((query.to_owned(), vec![label.trim_end_matches(')').to_owned()]));
    }
    let test = |(query, labels): (String, Vec<String>)| {
        let query = query
            .replace("$namespace", namespace)
            .replace("$job", job)
            .replace("$__rate_interval", "5m");
        // `vector(1)` has no label, so it matches the series that lack one.
        let query = labels
            .iter()
            .fold(query, |query, label| format!("({query}) unless on ({label}) vector(1)"));
        json!({"expr": format!("count({query}) > bool 0"), "eval_time": "10m", "exp_samples": [{"labels": "{}", "value": 1}]})
    };
    queries.into_iter().map(test).collect()
}

#[tokio::test]
async fn the_gauge_follows_the_apps_and_the_alert_and_the_dashboard_read_a_real_run() {
    let install = Install::new().await;
    let database =
        json!({"name": "database", "from": {"nameField": "spec.env.database"}, "to": "{name}-db"});
    let kinds = kinds(&install, json!({"secrets": [database]}));
    let rig = Rig::registered(install, json!({"kinds": kinds})).await;
    let install = &rig.install;
    let webhook = install.pod("webhook").await.webhook(install.port).ready().await;
    install.in_effect().await;
    let leader = rig.controller(&["--leader-elect"]).ready().await;
    for name in ["shop", "blog"] {
        rig.create_app(name, json!({})).await;
    }
    counts(&leader, &[("False", "SourceMissing", 2)]).await;
    let standby = rig.controller(&["--leader-elect"]).ready().await;
    rig.set_source("one").await;
    let keyless =
        json!({"metadata": {"annotations": {"hostmark.dev/source-key": "oidc_client_secret2"}}});
    rig.create_app("keyless", keyless).await;
    let settled = [("False", "SourceKeyMissing", 1), ("True", "SecretBridged", 2)];
    counts(&leader, &settled).await;
    counts(&standby, &[]).await;
    let metrics = leader.metrics().await;
    tool("promtool").args(["check", "metrics"]).feed(&metrics).ok();

    leader.signal(Signal::TERM);
    counts(&standby, &settled).await;
    rig.home.delete(&rig.app("blog")).await;
    // The controller cannot correct this status, which has a reason of the tenant's.
    rig.home_front.judge(
        |_, uri| {
            if uri.contains("/status") { Action::Fail(403) } else { Action::Pass }
        },
    );
    let forged = json!({"type": "OIDCConfigured", "status": "False", "reason": "MadeUp", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    rig.home
        .patch(
            &format!("{}/status", rig.app("keyless")),
            json!({"status": {"conditions": [forged]}}),
        )
        .await;
    counts(&standby, &[("False", "Other", 1), ("True", "SecretBridged", 1)]).await;

    let render = |metrics: Value| {
        let values = json!({"config": {"baseDomain": "apps.example.com", "bridge": {"enabled": true}}, "metrics": metrics});
        install.helm("template").arg("--values=-").feed(values.to_string())
    };
    let monitored =
        json!({"serviceMonitor": {"enabled": true}, "prometheusRule": {"enabled": true}});
    assert!(!render(monitored.clone()).ok().contains("-dashboard"));
    let with_dashboard = json!({"dashboard": {"enabled": true}});
    render(with_dashboard.clone()).exits(1).says("needs metrics.serviceMonitor.enabled");
    let objects = yaml_documents(render(with(&monitored, with_dashboard)).ok());
    let rules = objects.iter().find(|it| it["kind"] == "PrometheusRule").unwrap();
    let map =
        objects.iter().find(|it| it["metadata"]["labels"]["grafana_dashboard"] == "1").unwrap();
    rig.home
        .create(&format!("/api/v1/namespaces/{}/configmaps?dryRun=All", install.name), map)
        .await;
    let file = map["data"].as_object().unwrap().values().next().unwrap();
    let dashboard: Value = serde_json::from_str(file.as_str().unwrap()).unwrap();
    let [namespace, job] =
        [1, 2].map(|at| dashboard["templating"]["list"][at]["current"]["value"].as_str().unwrap());
    assert_eq!(namespace, install.name);

    let target = format!("namespace={namespace:?},job={job:?}");
    let input = [
        scraped(&webhook.metrics().await, &target, "webhook"),
        scraped(&metrics, &target, "controller"),
    ];
    let alert = json!({
        "exp_labels": {
            "severity": "warning", "namespace": namespace, "job": job,
            "kind": "Application", "condition": "OIDCConfigured", "reason": "SourceKeyMissing",
        },
        "exp_annotations": {
            "summary": "Apps lack their Secrets, or their login is not enforced.",
            "description": "1 of the kind Application report SourceKeyMissing in OIDCConfigured. Run hostmark explain on one of them, which names the cure.",
        },
    });
    let fires = |time, alerts: Value| json!({"alertname": "HostmarkAppsNotReady", "eval_time": time, "exp_alerts": alerts});
    let queries = query_tests(&dashboard, namespace, job);
    assert!(queries.iter().any(|query| query.to_string().contains("hostmark_apps")), "{queries:?}");
    let test = json!({
        "interval": "1m",
        "input_series": input.concat(),
        "alert_rule_test": [fires("29m", json!([])), fires("31m", json!([alert]))],
        "promql_expr_test": queries,
    });
    let tests = json!({"rule_files": [install.dir.write("rules.json", rules["spec"].to_string())], "tests": [test]});
    tool("promtool")
        .args(["test", "rules", &install.dir.write("tests.json", tests.to_string())])
        .run()
        .ok();
}
