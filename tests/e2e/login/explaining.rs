//! Tests that `hostmark explain` names the cure for each state of a gate.

use serde_json::{Value, json};

use super::rig::{Gate, create_app, reports, rig_with};
use crate::{
    explain::{command, explains},
    harness::{Install, aside},
};

#[tokio::test]
async fn each_state_of_a_gate_is_explained() {
    let rig = rig_with(Install::new().await, json!({})).await;
    let gate = Gate::of(&rig, &rig.runtime, "shop");
    rig.set_source("one").await;
    create_app(&rig, "shop", json!({})).await;
    (aside(command(&rig, "shop")).await.exits(1))
        .lists(&["DUE", "gate", "yet to create securitypolicies/"])
        .lists(&["FAIL", "gate", "RouteNotFound: after that write"]);

    let _controller = rig.controller(&[]);
    explains(&rig, "shop", "RouteNotFound", "create a route of that name").await;
    gate.create_route().await;
    explains(&rig, "shop", "Pending", "check that each is one that reads such policies").await;
    gate.answer(&[["Accepted", "True", "Accepted"], ["Overridden", "True", "Overridden"]]).await;
    explains(&rig, "shop", "PolicyOverridden", "delete the other policy").await;
    gate.answer(&[["Accepted", "False", "Conflicted"]]).await;
    explains(&rig, "shop", "PolicyConflicted", "delete the older policy").await;
    gate.answer(&[["Accepted", "False", "Invalid"]]).await;
    explains(&rig, "shop", "PolicyRejected", "check that the issuer answers").await;
    gate.accept().await;
    reports(&rig, "shop", "Enforced", "").await;
    explains(&rig, "shop", "Enforced", "the gateway has accepted").await;
    rig.runtime.patch(&gate.route, json!({"spec": {"hostnames": ["admin.example.org"]}})).await;
    explains(&rig, "shop", "RouteLacksHost", "add the host to the route").await;

    let edit = async |spec: Value| rig.home.patch(&rig.app("shop"), json!({"spec": spec})).await;
    edit(json!({"expose": {"fqdn": "bank.example.org"}})).await;
    explains(&rig, "shop", "HostNotValid", "hostmark.dev/rehost").await;
    edit(json!({"oidc": {"issuerURL": "http://plain.example.com"}})).await;
    explains(&rig, "shop", "BadOIDC", "to an https URL").await;
}
