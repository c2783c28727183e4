//! Tests of `secretName`, `namespaceSelector` and `exposure`, as the config and the labels change.

use serde_json::{Value, json};

use super::{KEY, Platform, WEB_APP};
use crate::{
    bridge::rig::reconciled,
    explain::explains,
    harness::{Action, aside},
};

#[tokio::test]
async fn a_renamed_copy_stays_current_until_the_stamp_names_the_new_one() {
    let platform = Platform::new(WEB_APP).await;
    let rig = &platform.rig;
    let controller = rig.controller(&[]);
    platform.create("shop", json!({"envSecret": "shop-oidc"})).await;
    platform.create("blog", json!({"envSecret": "chosen-by-the-tenant"})).await;
    platform.has_copies(&["blog-oidc", "shop-oidc"], "one").await;
    drop(controller);

    let renamed = platform.with_kind(json!({"secretName": "{name}-sso"}));
    rig.set_source("two").await;
    let dry_run = aside(rig.pod.clone().flag(&renamed).flag("--dry-run").command()).await;
    dry_run.lists(&["create", "/shop-sso"]).lists(&["/shop-oidc: its value"]);

    let controller = rig.controller(&[&renamed]);
    let all = ["blog-oidc", "blog-sso", "shop-oidc", "shop-sso"];
    platform.has_copies(&all, "two").await;
    let edit = json!({"metadata": {"labels": null}, "stringData": {KEY: "edited"}});
    rig.runtime.patch(&platform.secret("shop-oidc"), edit).await;
    platform.has_copies(&all, "two").await;

    platform.edit("shop", json!({"envSecret": "shop-sso"})).await;
    platform.has_copies(&["blog-oidc", "blog-sso", "shop-sso"], "two").await;
    platform.delete("blog").await;
    platform.has_copies(&["shop-sso"], "two").await;
    drop(controller);

    // The sweep finds a copy whose name the config no longer gives.
    rig.home.patch(&platform.app("shop"), json!({"metadata": {"finalizers": null}})).await;
    platform.delete("shop").await;
    let _controller = rig.controller(&["--orphan-grace=1s"]);
    platform.has_copies(&[], "").await;
}

#[tokio::test]
async fn an_app_outside_the_selector_gets_nothing_new_and_keeps_what_it_has() {
    let mut platform = Platform::new(WEB_APP).await;
    let controller = platform.rig.controller(&[]);
    platform.create("shop", json!({})).await;
    platform.has_copies(&["shop-oidc"], "one").await;

    platform.select(false).await;
    platform.create("blog", json!({})).await;
    reconciled(&controller, "NotSelected", 1).await;
    platform.rig.set_source("two").await;
    platform.has_copies(&["shop-oidc"], "two").await;
    let blog = platform.rig.home.get(&platform.app("blog")).await;
    assert_eq!([&blog["metadata"]["finalizers"], &blog["status"]], [&Value::Null; 2]);
    platform.delete("shop").await;
    platform.has_copies(&[], "").await;

    platform.select(true).await;
    platform.reports("blog", "SecretBridged").await;
    platform.select(false).await;
    platform.rig.runtime.delete(&platform.secret("blog-oidc")).await;
    assert!(platform.reports("blog", "NotSelected").await.contains("namespaceSelector"));
    explains(&platform.rig, "webapp/blog", "NotSelected", "label the namespace").await;

    // This controller's watch never shows a Namespace, as if each were too new for it.
    drop(controller);
    platform.rig.home_front.judge(|_, uri| {
        if uri.starts_with("/api/v1/namespaces?") { Action::Fail(500) } else { Action::Pass }
    });
    let _controller = platform.rig.controller(&[]);
    platform.rig.switch_to("new").await;
    platform.select(true).await;
    platform.rig.set_source("three").await;
    platform.create("shop", json!({})).await;
    platform.has_copies(&["shop-oidc"], "three").await;
}

#[tokio::test]
async fn exposure_follows_the_own_field_and_a_worker_needs_none() {
    let platform = Platform::new(WEB_APP).await;
    let controller = platform.rig.controller(&[]);
    platform.create("shop", json!({"ingress": null})).await;
    let message = platform.reports("shop", "NotExposed").await;
    assert!(message.starts_with("spec.ingress.enabled is not true"), "{message}");
    drop(controller);

    let fields = json!({"host": null, "hostPrefix": null, "exposed": null});
    let worker = platform.with_kind(json!({"exposure": "never", "fields": fields}));
    let _controller = platform.rig.controller(&[&worker]);
    platform.has_copies(&["shop-oidc"], "one").await;
}
