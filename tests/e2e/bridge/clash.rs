//! Tests of two installations that serve one kind.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::rig::{KEY, Rig};
use crate::{
    explain::explains,
    harness::{Server, aside, decoded, eventually, until, with},
};

/// Waits until one of the two has reported the clash, and neither writes any more. Returns the one
/// that keeps the condition, and then the one that stands back.
async fn settled(rig: &Rig, mut controllers: [Server; 2]) -> [Server; 2] {
    let warning = rig.warned("shop", "InstallationClash").await;
    assert!(warning.contains("take this kind out of the config of one of them"), "{warning}");
    // A fight has several writes a second, so its end can only be seen as a time without any.
    let writes_in_a_while = async || {
        let before = rig.writes().await.len();
        sleep(Duration::from_secs(3)).await;
        rig.writes().await.len() - before
    };
    eventually(writes_in_a_while, |writes| *writes == 0).await;

    let stands_back = |it: &Server| it.log().contains("another installation serves this app too");
    controllers.sort_by_key(stands_back);
    assert_eq!(controllers.each_ref().map(stands_back), [false, true]);
    controllers
}

/// Starts the rig's own controller, waits for the app `shop`, and starts a second with `flags`.
async fn start_both(rig: &Rig, flags: &[&str]) -> [Server; 2] {
    let first = rig.controller(&[]);
    rig.bridged("shop").await;
    [first, rig.controller(flags)]
}

#[tokio::test]
async fn on_one_runtime_cluster_the_owner_of_the_copy_keeps_the_condition_until_it_goes() {
    let rig = Rig::new(json!({})).await;
    let config = rig.config(json!({"installation": format!("{}-second", rig.install.name)}));
    let [owner, _second] = settled(&rig, start_both(&rig, &[&config]).await).await;
    rig.reports("shop", "SecretBridged").await;
    assert_eq!(rig.warnings("InstallationClash").await.len(), 1);
    explains(&rig, "shop", "InstallationClash", "take this kind out of the config").await;

    drop(owner);
    rig.reports("shop", "NameConflict").await;
}

#[tokio::test]
async fn on_two_runtime_clusters_both_keep_their_copies() {
    let rig = Rig::new(json!({})).await;
    let name = format!("{}-second", rig.install.name);
    let config = rig.config(json!({"installation": name, "bridge": {"namespace": "b-{tenant}"}}));
    let runtime = format!("--runtime-kubeconfig={}", rig.install.cluster.kubeconfig);
    let [keeper, _other] = settled(&rig, start_both(&rig, &[&config, &runtime]).await).await;

    rig.set_source("two").await;
    rig.holds("shop", "two").await;
    let second_copy = rig.copy("shop").replace("namespaces/", "namespaces/b-");
    until(async || decoded(&rig.home.get(&second_copy).await["data"][KEY]) == "two").await;

    let names_second = async || {
        rig.reports("shop", "SecretBridged").await["message"].to_string().contains("Secret b-")
    };
    let before = names_second().await;
    drop(keeper);
    rig.home.patch(&rig.app("shop"), json!({"spec": {"image": "example/next"}})).await;
    assert_ne!(names_second().await, before);
}

#[tokio::test]
async fn under_one_name_they_stop_moving_the_copy() {
    let rig = Rig::new(json!({})).await;
    let config = rig.config(json!({"bridge": {"namespace": "b-{tenant}"}}));
    settled(&rig, start_both(&rig, &[&config]).await).await;
}

#[tokio::test]
async fn reading_different_fields_they_stop_toggling_the_finalizer() {
    let rig = Rig::new(json!({})).await;
    let application = &rig.install.example("config")[0]["kinds"][0];
    let kind = with(application, json!({"root": "spec.values"}));
    let name = format!("{}-second", rig.install.name);
    let config = rig.config(json!({"installation": name, "kinds": [kind]}));
    settled(&rig, start_both(&rig, &[&config]).await).await;
    assert_eq!(rig.value("shop").await, "one");
}

#[tokio::test]
async fn doctor_sees_the_other_by_its_role_or_its_copy() {
    let rig = Rig::new(json!({})).await;
    let doctor = async || aside(rig.pod.administer(&rig.install, "doctor")).await;
    doctor().await.passes(&["clash", "no other installation"]);

    let (roles, name) = ("/apis/rbac.authorization.k8s.io/v1/clusterroles", &rig.install.name);
    let ours = rig.home.get(&format!("{roles}/{name}-controller")).await;
    let second = format!("{name}-second");
    let metadata = json!({"name": second, "uid": null, "resourceVersion": null});
    rig.home.create(roles, &with(&ours, json!({"metadata": metadata}))).await;
    doctor().await.exits(1).lists(&["FAIL", "clash", "several installations serve", &second]);

    let _second = rig.controller(&[&rig.config(json!({"installation": second}))]);
    rig.bridged("shop").await;
    doctor().await.lists(&["FAIL", "clash", &format!("{second:?} holds the copy")]);
}
