//! Tests of apps that choose, and change, their clusters.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use serde_json::{Value, json};

use super::rig::{Fleet, database, kinds, placed, put_secret, set_env, set_password};
use crate::{
    bridge::{KEY, reconciled},
    explain::{command, explains},
    harness::{Action, Install, Pki, aside, decoded, one_write_at_a_time, until, with},
    oauth::{dex::Dex, platform::platform_mode},
};

fn listed(_: &Install, clusters: Value) -> Value {
    Value::from_iter([("clusters", clusters)])
}

#[tokio::test]
async fn copies_reach_only_the_clusters_and_namespaces_that_are_the_tenants() {
    let mut fleet = Fleet::new(placed(), |install, mut clusters| {
        clusters[1]["useExistingNamespaces"] = true.into();
        clusters[2]["namespaceSelector"] = json!({"matchLabels": {"ap": "yes"}});
        listed(install, clusters)
    })
    .await;
    let rig = &fleet.rig;
    let namespace = json!({"metadata": {"name": rig.tenant}});
    for member in &fleet.members[..2] {
        member.api.create("/api/v1/namespaces", &namespace).await;
    }
    set_password(rig, "one").await;
    rig.set_source("one").await;
    fleet.create_app("shop", "us").await;
    let dry_run = aside(rig.pod.clone().flag("--dry-run").command()).await;
    dry_run.exits(0).lists(&["create", " us ", "/shop-db"]).lists(&["report Delivered"]);
    let both = rig.pod.clone().flag("--runtime-kubeconfig=unused").command();
    aside(both).await.exits(2).says("cannot be combined with bridge.clusters");

    let controller = rig.controller(&[]);
    fleet.reports("shop", "Delivered", "on the cluster us").await;
    explains(rig, "shop", "Delivered", "shop-db is up to date on the cluster us").await;
    for (region, reason, words) in [
        ("eu", "NamespaceNotAllowed", "on the cluster eu"),
        ("mars", "NoCluster", "spec.env.region has \"mars\""),
        ("ap", "NoCluster", "not the region of any cluster that this tenant may use"),
    ] {
        set_env(rig, "shop", json!({"region": region})).await;
        fleet.reports("shop", reason, words).await;
        rig.reports("shop", reason).await;
        // The copy that the app has must stay, and follow its source.
        set_password(rig, region).await;
        fleet.holds("shop", ["", region, ""]).await;
    }
    explains(rig, "shop", "NoCluster", "add such a cluster").await;
    aside(command(rig, "shop")).await.passes(&["database on us", "shop-db stays until"]);
    let labels = json!({"metadata": {"labels": {"ap": "yes"}}});
    rig.home.patch(&format!("/api/v1/namespaces/{}", rig.tenant), labels).await;
    fleet.holds("shop", ["", "", "ap"]).await;
    fleet.reports("shop", "Delivered", "on the cluster ap").await;
    set_env(rig, "shop", json!({"region": null})).await;
    fleet.reports("shop", "NoCluster", "spec.env.region is empty").await;
    assert_eq!(fleet.passwords("shop").await, [""; 3]);

    let theirs = rig.kedge_labels();
    fleet.rig.switch_to("b").await;
    let rig = &fleet.rig;
    let namespace = json!({"metadata": {"name": rig.tenant, "labels": theirs}});
    fleet.members[1].api.create("/api/v1/namespaces", &namespace).await;
    set_password(rig, "b").await;
    fleet.create_app("shop", "us").await;
    fleet.reports("shop", "NamespaceNotAllowed", "on the cluster us").await;
    assert_eq!(fleet.passwords("shop").await, [""; 3]);
    assert!(controller.metrics().await.contains(r#"cluster="ap",delivery="clientSecret""#));
}

#[tokio::test]
async fn an_app_leaves_a_cluster_only_once_all_its_copies_are_current_on_the_next() {
    let extra =
        json!({"name": "extra", "from": {"name": "extra"}, "to": "{name}-extra", "optional": true});
    let fleet = Fleet::new(with(&placed(), json!({"secrets": [database(), extra]})), listed).await;
    let (rig, [eu, us]) = (&fleet.rig, [0, 1].map(|at| &fleet.members[at].api));
    let path = |name: &str| format!("{}/{name}", rig.secrets());
    let count_in_eu = async || eu.get(&rig.secrets()).await["items"].as_array().unwrap().len();
    set_password(rig, "one").await;
    rig.set_source("one").await;
    put_secret(rig, "extra", json!({"stringData": {"a": "b"}})).await;
    fleet.create_app("shop", "eu").await;
    let _controller = rig.controller(&[]);
    fleet.reports("shop", "Delivered", "").await;
    rig.home.delete(&path("extra")).await;

    rig.home.delete(&path("own")).await;
    set_env(rig, "shop", json!({"region": "us"})).await;
    fleet.reports("shop", "SourceMissing", "database").await;
    // The old cluster gets this rotation after the new one has reported, so it has decided to keep it.
    rig.set_source("two").await;
    until(async || decoded(&eu.get(&rig.copy("shop")).await["data"][KEY]) == "two").await;
    assert_eq!(count_in_eu().await, 3);
    set_password(rig, "one").await;
    until(async || count_in_eu().await == 0).await;

    set_env(rig, "shop", json!({"region": "eu"})).await;
    fleet.holds("shop", ["one", "", ""]).await;
    let stale = with(&eu.get(&path("shop-db")).await, json!({"immutable": true}));
    rig.home.delete(&path("own")).await;
    set_env(rig, "shop", json!({"region": "us"})).await;
    fleet.reports("shop", "SourceMissing", "database").await;
    let stale = with(&stale, json!({"metadata": {"resourceVersion": null, "uid": null}}));
    us.create(&rig.secrets(), &stale).await;
    for value in ["two", "three"] {
        set_password(rig, value).await;
        fleet.holds("shop", [value, "one", ""]).await;
        fleet.reports("shop", "CopyImmutable", "the cluster us").await;
    }

    let namespace = format!("/api/v1/namespaces/{}", rig.tenant);
    eu.patch(&namespace, json!({"metadata": {"labels": null}})).await;
    let doctor = aside(rig.pod.administer(&rig.install, "doctor")).await;
    doctor.exits(1).lists(&["tenant-labels", "eu", "set useExistingNamespaces", &rig.tenant]);
    doctor.passes(&["tenant-labels", "us"]);
}

#[tokio::test]
async fn a_silent_cluster_delays_no_other_and_catches_up() {
    // One tenant has four workers, so these apps would use them up if the clusters shared them.
    const APPS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
    let fleet = Fleet::new(json!({"secrets": [database()]}), listed).await;
    let rig = &fleet.rig;
    set_password(rig, "one").await;
    let controller = rig.controller(&[]);
    for app in APPS {
        rig.create_app(app, json!({"spec": {"oidc": null, "env": {"database": "own"}}})).await;
    }
    for app in APPS {
        fleet.reports(app, "Delivered", "each of the clusters eu, us, ap").await;
    }
    drop(controller);
    let (writes, controller) = (fleet.writes(), rig.controller(&["--orphan-grace=1s"]));
    reconciled(&controller, "GateDisabled", 6).await;
    assert_eq!(fleet.writes(), writes, "it wrote after a restart");

    // The probe still passes, so nothing but its own queue keeps this cluster from the others.
    let hung = Arc::new(AtomicU32::new(0));
    let (counted, tenant) = (hung.clone(), rig.tenant.clone());
    fleet.front(1).judge(move |_, uri| {
        counted.fetch_add(uri.contains(&tenant).into(), Ordering::Relaxed);
        if uri.starts_with("/version") { Action::Pass } else { Action::Hang }
    });
    for value in ["two", "three"] {
        set_password(rig, value).await;
        for app in APPS {
            fleet.holds(app, [value, "one", value]).await;
        }
    }
    assert!((1..=4).contains(&hung.load(Ordering::Relaxed)), "the first calls had timed out");
    drop(controller);

    fleet.front(1).go_down();
    let controller = rig.controller(&["--orphan-grace=1s"]);
    fleet.reports("a", "RuntimeUnreachable", "database: the cluster us").await;
    rig.home.delete(&rig.app("a")).await;
    rig.force_delete("b").await;
    for app in ["a", "b"] {
        fleet.holds(app, ["", "one", ""]).await;
    }
    assert!(rig.home.get(&rig.app("a")).await.is_object(), "the deletion did not wait");
    fleet.front(1).come_back();
    rig.app_is_gone("a").await;
    for (app, value) in [("a", ""), ("b", ""), ("c", "three"), ("f", "three")] {
        fleet.holds(app, [value; 3]).await;
    }
    drop(controller);

    let administer = async |args| aside(rig.pod.administer(&rig.install, args)).await;
    administer("release --cluster mars").await.exits(1).says("is named \"mars\"");
    administer("release --yes --cluster us").await.exits(0);
    assert_eq!(fleet.passwords("c").await, ["three", "", "three"]);
    assert!(rig.home.get(&rig.app("c")).await["metadata"]["finalizers"].is_array());
    administer("release --yes").await.exits(0);
    assert_eq!(fleet.passwords("c").await, [""; 3]);
}

#[tokio::test]
async fn killed_at_each_write_of_a_move_an_app_always_has_its_copies() {
    let fleet = Fleet::new(placed(), listed).await;
    let rig = &fleet.rig;
    set_password(rig, "one").await;
    rig.set_source("one").await;
    fleet.create_app("shop", "eu").await;
    let controller = rig.controller(&[]);
    fleet.reports("shop", "Delivered", "").await;
    drop(controller);

    set_env(rig, "shop", json!({"region": "us"})).await;
    let has_moved = async || {
        let mut is_done = true;
        for path in [rig.copy("shop"), format!("{}/shop-db", rig.secrets())] {
            // The old copy is read first, so that a move between the reads cannot hide both.
            let old = fleet.members[0].api.get(&path).await.is_object();
            assert!(old || fleet.members[1].api.get(&path).await.is_object(), "no {path}");
            is_done &= !old;
        }
        is_done
    };
    let fronts = [&rig.home_front, fleet.front(0), fleet.front(1)];
    let lives = one_write_at_a_time(fronts, || rig.controller(&[]), has_moved).await;
    assert!(lives >= 5, "a namespace, two creates and two deletes took {lives} lives");

    // A deletion does not wait for a cluster that the app has left.
    rig.home_front.come_back();
    fleet.front(0).go_down();
    fleet.front(1).come_back();
    let _controller = rig.controller(&[]);
    rig.home.delete(&rig.app("shop")).await;
    rig.app_is_gone("shop").await;
    for member in &fleet.members {
        assert_eq!(member.api.get(&rig.secrets()).await["items"], json!([]));
    }
}

#[tokio::test]
async fn an_app_has_one_client_for_all_its_clusters_and_none_without_any() {
    let (install, pki) = (Fleet::install().await, Pki::new());
    let (pair, ca) = (pki.issue("hostmark"), install.dir.write("ca.crt", pki.ca()));
    let dex = Dex::start(&pki, &ca).await;
    let fleet = Fleet::registered(install, |install, mut clusters| {
        clusters[1]["labels"]["region"] = "eu".into();
        let provider = json!({
            "address": dex.address, "issuerURL": "https://dex.example.com", "caFile": ca,
            "certFile": install.dir.write("dex.crt", &pair.certificate),
            "keyFile": install.dir.write("dex.key", &pair.key),
        });
        json!({
            "kinds": kinds(install, placed()),
            "identityProviders": [{"name": "dex", "dex": provider}],
            "bridge": {"clusters": clusters, "platform": {"provider": "dex"}},
        })
    })
    .await;
    let rig = &fleet.rig;
    let _webhook = rig.install.pod("webhook").await.webhook(rig.install.port).ready().await;
    rig.install.in_effect().await;
    let controller = rig.controller(&[]);
    let value =
        async |at: usize| decoded(&fleet.members[at].api.get(&rig.copy("shop")).await["data"][KEY]);
    let secrets =
        || -> Vec<_> { dex.state().clients.values().map(|it| it.secret.clone()).collect() };

    rig.create_app("shop", platform_mode()).await;
    rig.reports("shop", "NoCluster").await;
    assert_eq!(secrets(), [""; 0]);
    set_env(rig, "shop", json!({"region": "eu"})).await;
    rig.reports("shop", "SecretBridged").await;
    let first = value(0).await;
    assert_eq!((value(1).await, secrets()), (first.clone(), vec![first.clone()]));

    set_env(rig, "shop", json!({"region": "ap"})).await;
    until(async || value(0).await.is_empty() && value(1).await.is_empty()).await;
    assert_eq!((value(2).await, secrets()), (first.clone(), vec![first]));
    rig.reports("shop", "SecretBridged").await;
    let doctor = aside(rig.pod.administer(&rig.install, "doctor")).await;
    doctor.misses_only_the_leader().passes(&["rbac", "ap"]).passes(&["copies on ap", "1 found"]);

    set_env(rig, "shop", json!({"region": ""})).await;
    rig.reports("shop", "NoCluster").await;
    assert_eq!((value(2).await, secrets()), (String::new(), vec![]));
    assert!(!controller.log().contains("a call to Dex failed"));
}

#[tokio::test]
async fn a_rotation_reads_no_app_or_copy_and_trusts_no_stale_cache() {
    let whole = json!({"name": "all", "from": {"name": "own"}, "to": "{name}-db"});
    let fleet = Fleet::new(json!({"secrets": [whole]}), listed).await;
    let rig = &fleet.rig;
    let set = async |data: Value| put_secret(rig, "own", json!({"stringData": data})).await;
    set(json!({"DB_PASSWORD": "one", "user": "shop"})).await;
    rig.create_app("shop", json!({"spec": {"oidc": null}})).await;
    let _controller = rig.controller(&[]);
    fleet.reports("shop", "Delivered", "").await;

    let reads = Arc::new(AtomicU32::new(0));
    let counted = reads.clone();
    fleet.front(1).judge(move |method, uri| {
        let is_read = method == http::Method::GET && uri.contains("/shop-db");
        counted.fetch_add(is_read.into(), Ordering::Relaxed);
        Action::Pass
    });
    // The first rounds may find a cache that still lacks the controller's own last write.
    let rounds = AtomicU32::new(0);
    until(async || {
        let password = rounds.fetch_add(1, Ordering::Relaxed).to_string();
        set(json!({"DB_PASSWORD": password})).await;
        fleet.holds("shop", [&password; 3].map(String::as_str)).await;
        reads.swap(0, Ordering::Relaxed) == 0
    })
    .await;

    let copy = format!("{}/shop-db", rig.secrets());
    let fewer_keys = json!({"data": {"user": null}, "stringData": {"DB_PASSWORD": "two"}});
    rig.home.patch(&format!("{}/own", rig.secrets()), fewer_keys).await;
    fleet.holds("shop", ["two"; 3]).await;
    assert_eq!(fleet.members[1].api.get(&copy).await["data"], json!({"DB_PASSWORD": "dHdv"}));

    // Behind the cache's back, somebody else takes the copy's name on one cluster, and another
    // tenant gets the namespace on another.
    fleet.front(1).mute_watches();
    fleet.members[1].api.delete(&copy).await;
    let theirs = json!({"metadata": {"name": "shop-db"}, "stringData": {"DB_PASSWORD": "theirs"}});
    fleet.members[1].api.create(&rig.secrets(), &theirs).await;
    let namespace = format!("/api/v1/namespaces/{}", rig.tenant);
    fleet.members[2].api.patch(&namespace, json!({"metadata": {"labels": null}})).await;
    set(json!({"DB_PASSWORD": "three"})).await;
    fleet.reports("shop", "NameConflict", "on the cluster us").await;
    fleet.reports("shop", "NameConflict", "on the cluster ap").await;
    fleet.holds("shop", ["three", "theirs", "two"]).await;
}
