//! Tests of what start-up refuses in a kind's `login`.

use serde_json::json;

use crate::harness::{Run, hostmark, with};

#[test]
fn a_login_that_cannot_work_stops_start_up() {
    let kind = json!({
        "group": "example.com", "version": "v1", "kind": "App", "resource": "apps",
        "credentials": true, "login": {"gate": "envoyGateway"},
    });
    let load = |changes, enabled| {
        let config = json!({"baseDomain": "example.com", "bridge": {"enabled": enabled}, "kinds": [with(&kind, changes)]});
        hostmark().args(["review", "--config", "-", "/dev/null"]).feed(config.to_string())
    };
    load(json!({}), true).exits(0);
    load(json!({}), false).exits(2).says("set bridge.enabled");
    let delivery = |to| json!({"secrets": [{"name": "a", "from": {"name": "a"}, "to": to}]});
    for (changes, words) in [
        (json!({"credentials": false}), "set credentials: true"),
        (json!({"exposure": "never"}), "other than never"),
        (json!({"login": {"gate": "nginx"}}), "write envoyGateway"),
        (json!({"login": {"route": "shared"}}), "write {name} once"),
        (json!({"login": {"callbackPath": "/"}}), "cannot be the callbackPath"),
        (json!({"login": {"callbackPath": "/back/*"}}), "cannot be the callbackPath"),
        (json!({"login": {"callbackPath": ".evil.org/back"}}), "cannot be the callbackPath"),
        (json!({"secretName": "{name}-client"}), "shop-login-client"),
        (delivery("{name}-login-client"), "two copies are named"),
        (delivery("{name}-x-login-client"), "shop-x-login-client"),
    ] {
        load(changes, true).exits(2).says(words);
    }
}
