//! Benchmarks of deliveries to a fleet. They print figures, and docs/reference/performance.md says
//! how to run them.

use std::time::Instant;

use futures::{StreamExt, future::join_all, stream};
use serde_json::{Value, json};

use super::{
    discovery::{argo_secret, found_in},
    rig::{Fleet, placed, set_password},
};
use crate::{
    bridge::{FINALIZER, reaches},
    harness::{Server, at_length, at_most, percentiles, scaled},
};

const WRITTEN: &str = "propagation_seconds_count";

/// Sets up a fleet that the controller reaches directly, as the proxies would add latency.
async fn direct(kind: Value) -> Fleet {
    let mut fleet = Fleet::new(kind, found_in("argoCD")).await;
    fleet.rig.pod = fleet.rig.install.pod("controller").await.without("--leader-elect");
    for (index, member) in fleet.members.iter().enumerate() {
        join(&fleet, index, member.name).await;
    }
    fleet
}

async fn join(fleet: &Fleet, member: usize, name: &str) {
    let secrets = format!("/api/v1/namespaces/{}/secrets", fleet.rig.install.name);
    fleet.rig.home.create(&secrets, &argo_secret(&fleet.members[member], name, json!({}))).await;
}

async fn is_idle(controller: &Server) {
    at_length(async || controller.metric(r#"queue_depth{controller="bridge"}"#).await == Some(0.0))
        .await;
}

/// Counts the watches of Secrets that are open on the members' API servers.
async fn watches(fleet: &Fleet) -> u32 {
    let mut count = 0;
    for member in &fleet.members {
        let response =
            member.api.raw(http::Request::get("/metrics").body(Vec::new()).unwrap()).await;
        let text = response.into_body().collect_bytes().await.unwrap();
        let lines = str::from_utf8(&text).unwrap().lines();
        let open = lines.filter(|line| {
            line.starts_with("apiserver_longrunning_requests")
                && line.contains(r#"resource="secrets""#)
        });
        count +=
            open.map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()).sum::<u32>();
    }
    count
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn one_source_to_many_copies() {
    let fleet = direct(
        json!({"secrets": [{"name": "shared", "from": {"name": "own"}, "to": "{name}-db"}]}),
    )
    .await;
    let (rig, apps) = (&fleet.rig, scaled(334));
    let (copies, idle_watches) = (3 * apps, watches(&fleet).await);
    set_password(rig, "one").await;
    let app = json!({"metadata": {"finalizers": [FINALIZER]}, "spec": {"oidc": null}});
    let create = async |index| drop(rig.create_app(&format!("app-{index}"), app.clone()).await);
    stream::iter(0..apps).for_each_concurrent(8, create).await;
    let controller = rig.controller(&[]).ready().await;
    reaches(&controller, WRITTEN, copies).await;
    fleet.reports(&format!("app-{}", apps - 1), "Delivered", "").await;
    is_idle(&controller).await;
    let watches = watches(&fleet).await.saturating_sub(idle_watches);
    println!("watches on 3 clusters, for {apps} apps: {watches}");

    let started = Instant::now();
    set_password(rig, "two").await;
    reaches(&controller, WRITTEN, 2 * copies).await;
    let took = started.elapsed();
    is_idle(&controller).await;
    drop(controller);

    let (writes, controller) = (fleet.writes(), rig.controller(&[]).ready().await);
    reaches(&controller, r#"reconciles_total{controller="bridge",outcome="GateDisabled"}"#, apps)
        .await;
    println!("writes at rest, after a restart: {}", fleet.writes() - writes);
    drop(controller);

    // The bare client keeps as many writes in flight as one tenant has workers on each cluster.
    let started = Instant::now();
    join_all(fleet.members.iter().map(|member| {
        stream::iter(0..apps).for_each_concurrent(4, move |index| async move {
            let changes = json!({"stringData": {"password": "three"}});
            member.api.patch(&format!("{}/app-{index}-db", rig.secrets()), changes).await;
        })
    }))
    .await;
    let bare = started.elapsed();
    let ratio = took.div_duration_f64(bare);
    println!(
        "one source to {copies} copies: {took:.1?}, {ratio:.1} times a bare client's {bare:.1?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn one_copy_and_many_clusters() {
    let fleet = direct(placed()).await;
    let rig = &fleet.rig;
    set_password(rig, "one").await;
    rig.set_source("one").await;
    fleet.create_app("shop", "eu").await;
    let controller = rig.controller(&[]).ready().await;
    fleet.reports("shop", "Delivered", "").await;
    let (mut changes, mut times) = (rig.runtime.changes(&rig.secrets()).await, Vec::new());
    for round in 0..scaled(500) {
        let sent = Instant::now();
        set_password(rig, &round.to_string()).await;
        assert_eq!(changes.next().await.unwrap()["type"], "MODIFIED");
        times.push(sent.elapsed());
    }
    println!("source change to copy, in a fleet: {}", percentiles(times));
    drop(controller);

    let restart = async |what: &str, clusters: usize| {
        let controller = rig.controller(&[]).ready().await;
        let probed = async || controller.metrics().await.matches("hostmark_cluster_up{").count();
        at_length(async || probed().await > clusters).await;
        reaches(&controller, r#"reconciles_total{controller="bridge",outcome="SecretBridged"}"#, 1)
            .await;
        is_idle(&controller).await;
        println!(
            "{what}: {:.1} MB, {} watches",
            controller.peak_megabytes(),
            watches(&fleet).await
        );
    };
    restart("3 clusters", 3).await;
    let more = at_most(50) as usize;
    for index in 0..more {
        join(&fleet, 1 + index % 2, &format!("more-{index}")).await;
    }
    restart(&format!("{} clusters", 3 + more), 3 + more).await;
    let unrelated = at_most(5000);
    for api in [&rig.home, &rig.runtime] {
        let secret = |n| json!({"metadata": {"name": format!("unrelated-{n}")}, "stringData": {"blob": "x".repeat(50_000)}});
        let create = async |n| drop(api.create(&rig.secrets(), &secret(n)).await);
        stream::iter(0..unrelated).for_each_concurrent(4, create).await;
    }
    let what = format!("with {unrelated} unrelated Secrets of 50 kB at home and on a cluster too");
    restart(&what, 3 + more).await;
}
