//! Tests of the bridge beside webhooks and controllers that undo its writes.

use serde_json::{Value, json};

use super::rig::{KEY, Rig};
use crate::{
    explain::explains,
    harness::{Rewriter, deployment, revert_until, until},
};

/// Creates a Deployment that reads the copy of the app `shop`, and returns its API path.
async fn consumer(rig: &Rig) -> String {
    let deployments = format!("/apis/apps/v1/namespaces/{}/deployments", rig.tenant);
    let reader = json!({"envFrom": [{"secretRef": {"name": "cloud-credentials-shop"}}]});
    rig.runtime.create(&deployments, &deployment("shop", reader)).await;
    format!("{deployments}/shop")
}

async fn rolls(rig: &Rig, consumer: &str) -> u64 {
    rig.runtime.get(consumer).await["metadata"]["generation"].as_u64().unwrap() - 1
}

async fn reports_rewritten(rig: &Rig, what: &str) {
    let message = rig.reports("shop", "WriteRewritten").await["message"].to_string();
    assert!(message.contains(what) && message.contains("exempt it from"), "{message}");
}

#[tokio::test]
async fn a_rewritten_namespace_copy_or_deployment_is_reported_and_nothing_rolls() {
    let rig = Rig::new(json!({"restartConsumers": true})).await;
    let rewriter = Rewriter::register(&rig.runtime, &rig.tenant).await;
    rewriter.set("namespaces", "/metadata/labels", json!({}));
    let _controller = rig.controller(&[]);
    rig.bridged("shop").await;
    assert!(rig.warned("shop", "WriteRewritten").await.contains("the metadata of namespaces/"));
    let consumer = consumer(&rig).await;

    rewriter.set("secrets", "/data/oidc_client_secret", json!("dmF1bHQ="));
    rig.set_source("two").await;
    reports_rewritten(&rig, "cloud-credentials-shop").await;
    rewriter.sees_backoff().await;
    assert_eq!(rolls(&rig, &consumer).await, 0);

    rewriter.set("deployments", "/spec/template/metadata/annotations", json!({}));
    rig.set_source("three").await;
    rig.holds("shop", "three").await;
    rewriter.sees_backoff().await;
    reports_rewritten(&rig, "the pod template of deployments/").await;

    rewriter.stop();
    rig.reports("shop", "SecretBridged").await;
    assert_eq!(rolls(&rig, &consumer).await, 1);
}

#[tokio::test]
async fn a_rewritten_finalizer_or_status_is_reported() {
    let rig = Rig::new(json!({})).await;
    let rewriter = Rewriter::register(&rig.home, &rig.tenant).await;
    rewriter.set("applications", "/metadata/finalizers", json!([]));
    let _controller = rig.controller(&[]);
    rig.set_source("one").await;
    rig.create_app("shop", json!({})).await;
    reports_rewritten(&rig, "finalizers").await;
    explains(&rig, "shop", "WriteRewritten", "exempt it from the mutating webhook").await;
    assert_eq!(rig.runtime.get(&rig.copy("shop")).await, Value::Null, "the finalizer comes first");

    rewriter.answer("applications/status", |request| {
        Ok(json!([{"op": "replace", "path": "/status/conditions/0/message", "value": request["uid"]}]))
    });
    rewriter.sees_backoff().await;
    let events = rig.warnings("WriteRewritten").await;
    let of_status =
        events.iter().filter(|event| event["message"].to_string().contains("the status"));
    assert_eq!(of_status.count(), 1);
    rig.holds("shop", "one").await;
}

#[tokio::test]
async fn a_copy_that_is_changed_back_gets_few_writes_and_still_follows_a_rotation() {
    let rig = Rig::new(json!({"restartConsumers": true})).await;
    let _controller = rig.controller(&[]);
    rig.bridged("shop").await;
    let (consumer, theirs) = (consumer(&rig).await, json!({"data": {KEY: "dGhlaXJz"}}));
    let backed_off = until(async || {
        let secret_writes = rig.writes().await.iter().filter(|it| *it == "patch secrets").count();
        assert!(secret_writes < 40, "{secret_writes} writes");
        rig.value("shop").await == "theirs"
            && !rig.warnings("WriteReverted").await.is_empty()
            && secret_writes >= 11
    });
    let reverts = revert_until(&rig.runtime, &rig.copy("shop"), &theirs, backed_off).await;
    assert!(reverts <= 15, "{reverts} reverts");
    let so_far = rolls(&rig, &consumer).await;
    assert!(so_far <= 2, "{so_far} rolls");
    explains(&rig, "shop", "WriteReverted", "find the other writer").await;

    rig.set_source("two").await;
    rig.holds("shop", "two").await;
    rig.reports("shop", "SecretBridged").await;
    rig.runtime.patch(&rig.copy("shop"), theirs).await;
    rig.holds("shop", "two").await;
    until(async || rolls(&rig, &consumer).await == so_far + 2).await;
}
