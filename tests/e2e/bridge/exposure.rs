//! Tests of a kind with `exposure: optIn`, such as kedge's Searxng.

use serde_json::{Value, json};

use super::rig::Rig;
use crate::{
    explain::{command, names},
    harness::{until, with},
};

#[tokio::test]
async fn an_app_is_left_alone_until_it_is_exposed() {
    let rig = Rig::new(json!({})).await;
    let crd = format!(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/applications.{}",
        rig.install.group
    );
    let mut versions = rig.home.get(&crd).await["spec"]["versions"].take();
    let spec = &mut versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    spec["properties"]["expose"]["properties"]["enabled"] =
        json!({"type": "boolean", "default": false});
    rig.home.patch(&crd, json!({"spec": {"versions": versions}})).await;
    let kind = with(&rig.install.example("config")[0]["kinds"][0], json!({"exposure": "optIn"}));
    let config = rig.config(json!({"kinds": [kind]}));
    let _controller = rig.controller(&[&config]);
    let expose = async |enabled: bool| {
        let change = json!({"spec": {"expose": {"enabled": enabled}}});
        let stored = async || rig.home.patch(&rig.app("search"), change.clone()).await;
        until(async || stored().await["spec"]["expose"]["enabled"] == enabled).await;
    };

    let oidc = json!({"mode": "byo", "issuerURL": null, "clientID": null});
    rig.create_app("search", json!({"spec": {"oidc": oidc}})).await;
    let condition = rig.reports("search", "NotExposed").await;
    assert!(condition["message"].to_string().contains("expose.enabled"), "{condition}");
    let explain = || {
        let mut command = command(&rig, "search");
        command.env("HOSTMARK_CONFIG", config.trim_start_matches("--config="));
        command
    };
    names(explain, "NotExposed", "expose.enabled is not true").await;
    rig.set_source("one").await;
    rig.home.patch(&rig.app("search"), json!({"spec": {"image": "example/next"}})).await;
    rig.reports("search", "NotExposed").await;
    assert_eq!(rig.runtime.get(&rig.copy("search")).await, Value::Null);

    expose(true).await;
    let copy = rig.holds("search", "one").await;
    expose(false).await;
    rig.reports("search", "NotExposed").await;
    assert_eq!(rig.runtime.get(&rig.copy("search")).await, copy);

    rig.home.delete(&rig.app("search")).await;
    rig.app_is_gone("search").await;
    assert_eq!(rig.runtime.get(&rig.copy("search")).await, Value::Null);
}
