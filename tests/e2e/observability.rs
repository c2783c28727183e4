//! Tests of the metrics, the logs and the audit annotations.

mod monitoring;

use serde_json::{Value, json};

use crate::harness::{Install, Run, Standalone, eventually, fixture, tool, with};

#[tokio::test]
async fn metrics_count_with_bounded_labels_and_promtool_accepts_them() {
    let webhook = Standalone::start(&[]).await;
    let create: Value = serde_json::from_slice(&fixture("create")).unwrap();
    for kind in ["Application", "Made", "Up"] {
        let review = with(&create, json!({"request": {"kind": {"kind": kind}, "resource": null}}));
        webhook.https.review("/mutate", review.to_string()).await;
    }
    webhook.https.review("/admit", fixture("refuse-host")).await;

    for (series, value) in [
        (
            r#"reviews_total{phase="mutate",kind="Application",operation="CREATE",outcome="patched"}"#,
            1.0,
        ),
        (
            r#"reviews_total{phase="mutate",kind="other",operation="CREATE",outcome="admitted"}"#,
            2.0,
        ),
        (
            r#"reviews_total{phase="admit",kind="Application",operation="UPDATE",outcome="refused"}"#,
            1.0,
        ),
        (r#"refusals_total{reason="HostChanged"}"#, 1.0),
        (r#"review_duration_seconds_count{phase="mutate"}"#, 3.0),
        (concat!(r#"build_info{version=""#, env!("CARGO_PKG_VERSION"), r#""}"#), 1.0),
    ] {
        assert_eq!(webhook.server.metric(series).await, Some(value), "{series}");
    }
    let expiry = webhook
        .server
        .metric(r#"certificate_expiry_timestamp_seconds{certificate="serving"}"#)
        .await;
    assert!(expiry.unwrap() > jiff::Timestamp::now().as_duration().as_secs_f64());
    tool("promtool").args(["check", "metrics"]).feed(webhook.server.metrics().await).ok();
}

#[tokio::test]
async fn logs_carry_the_uid_and_never_the_object() {
    for format in ["--log-format=text", "--log-format=json"] {
        let webhook = Standalone::start(&["--log-level=trace", format]).await;
        for (name, uid) in [("create", "admitted-uid"), ("refuse-host", "refused-uid\nforged")] {
            let review = with(
                &serde_json::from_slice(&fixture(name)).unwrap(),
                json!({"request": {"uid": uid}}),
            );
            webhook.https.review("/admit", review.to_string()).await;
        }
        let log = webhook.server.log();
        assert!(
            log.contains("admitted-uid")
                && log.contains(r"refused-uid\nforged")
                && log.contains("HostChanged"),
            "{log}"
        );
        assert!(!log.contains("shop") && !log.contains("bank"), "{log}");
        let all_json = log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok());
        assert_eq!(all_json, format.ends_with("json"));
    }
}

#[tokio::test]
async fn the_api_servers_audit_log_says_what_was_stamped() {
    let (install, _webhook) = Install::running(json!({})).await;
    install.api.create(&install.apps(), &install.app("shop")).await;
    let is_create = |event: &Value| event["requestURI"] == install.apps();
    let event =
        eventually(async || install.cluster.audited("create").find(is_create), Option::is_some)
            .await;
    let annotations = &event.unwrap()["annotations"];
    assert_eq!(annotations["mutate.hostmark.dev/fqdn"], "shop-37a8eec1ce19.apps.example.com");
    assert_eq!(
        annotations["mutate.hostmark.dev/credentials-secret-name"],
        "cloud-credentials-shop"
    );
}
