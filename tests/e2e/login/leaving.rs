//! Tests that no deletion, move, release or change of the config opens a route.

use serde_json::{Value, json};

use super::rig::{Gate, condition, create_app, install_crds, login, reports, rig_with};
use crate::{
    fleet::Fleet,
    harness::{Install, aside, eventually},
};

#[tokio::test]
async fn a_move_and_a_deletion_take_the_secret_and_leave_the_policy_until_its_route_is_gone() {
    let kind = json!({"login": login(), "placement": {"region": "spec.env.region"}});
    let two = |_: &Install, clusters: Value| json!({"clusters": [clusters[0], clusters[1]]});
    let fleet = Fleet::new(kind, two).await;
    let (rig, members) = (&fleet.rig, &fleet.members);
    tokio::join!(install_crds(&members[0].api), install_crds(&members[1].api));
    let [eu, us] = [0, 1].map(|member| Gate::of(rig, &members[member].api, "shop"));
    let _controller = rig.controller(&["--orphan-grace=1s"]);
    let region = |name| json!({"spec": {"env": {"region": name}}});
    // The sweep takes this policy, and so shows that it has looked at those beside it.
    let sweeps = async |member: usize| {
        let other = Gate::of(rig, &members[member].api, "other");
        create_app(rig, "other", region(members[member].name)).await;
        reports(rig, "other", "RouteNotFound", "").await;
        rig.home.delete(&rig.app("other")).await;
        other.becomes(Value::is_null).await;
    };

    rig.set_source("one").await;
    create_app(rig, "shop", region("eu")).await;
    reports(rig, "shop", "RouteNotFound", "the cluster eu").await;
    eu.create_route().await;
    eu.accept().await;
    reports(rig, "shop", "Enforced", "the cluster eu").await;
    assert_eq!(us.stored().await, Value::Null);

    let policy = eu.stored().await;
    rig.home.patch(&rig.app("shop"), region("us")).await;
    eu.holds("").await;
    assert_eq!(us.value().await, "one");
    reports(rig, "shop", "RouteNotFound", "the cluster us").await;
    let waiting = us.stored().await;
    sweeps(0).await;
    assert_eq!(eu.stored().await, policy);
    eu.api.delete(&eu.route).await;
    eu.becomes(Value::is_null).await;
    assert_eq!(us.stored().await, waiting);

    us.create_route().await;
    rig.home.delete(&rig.app("shop")).await;
    rig.app_is_gone("shop").await;
    sweeps(1).await;
    assert_eq!((us.stored().await, us.value().await), (waiting, String::new()));
    us.api.delete(&us.route).await;
    us.becomes(Value::is_null).await;
}

#[tokio::test]
async fn a_renamed_route_a_release_and_a_rollback_leave_the_route_guarded() {
    let rig = rig_with(Install::new().await, json!({})).await;
    let gate = Gate::of(&rig, &rig.runtime, "shop");
    rig.set_source("one").await;
    create_app(&rig, "shop", json!({})).await;
    let controller = rig.controller(&[]);
    reports(&rig, "shop", "RouteNotFound", "").await;
    gate.create_route().await;
    gate.accept().await;
    reports(&rig, "shop", "Enforced", "").await;
    drop(controller);

    let policy = gate.stored().await;
    aside(rig.pod.administer(&rig.install, "release --yes")).await.exits(0);
    reports(&rig, "shop", "Released", "").await;
    assert_eq!((gate.stored().await, gate.value().await), (policy, String::new()));

    let mut kinds = rig.install.example("config")[0]["kinds"].take();
    kinds[0]["login"] = json!({"gate": "envoyGateway", "route": "{name}-web"});
    let controller = rig.controller(&[&rig.config(json!({"kinds": kinds}))]);
    reports(&rig, "shop", "RouteNotFound", "/shop-web").await;
    let targets = |policy: &Value| {
        let all = policy["spec"]["targetRefs"].as_array().unwrap();
        all.iter().map(|it| it["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(targets(&gate.stored().await), "shop-web shop");
    rig.runtime.delete(&gate.route).await;
    let policy = gate.becomes(|it| targets(it) == "shop-web").await;
    drop(controller);

    let without = rig.config(json!({}));
    std::fs::copy(without.trim_start_matches("--config="), rig.pod.config_file()).unwrap();
    let _controller = rig.controller(&[]);
    gate.holds("").await;
    eventually(async || condition(&rig, "shop").await, Value::is_null).await;
    assert_eq!((gate.stored().await, rig.value("shop").await), (policy, "one".to_owned()));
    let doctor = aside(rig.pod.administer(&rig.install, "doctor")).await;
    doctor.lists(&[
        "FAIL",
        "1 policies remain",
        "delete securitypolicies.gateway.envoyproxy.io shop-login",
    ]);
}
