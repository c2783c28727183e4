//! Benchmarks of the bridge. They print figures, and docs/reference/performance.md says how to run
//! them.

mod bare;

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use hostmark_webhook::names::tenant_hash;
use http::Method;
use serde_json::json;

use self::bare::BareClient;
use super::rig::{FINALIZER, KEY, Rig};
use crate::harness::{
    Cluster, Server, at_length, at_most, kubeconfig, percentiles, run_to_peak, scaled, with,
};

/// Connects the controller directly to both clusters, as the proxies would add latency.
async fn direct(rig: &mut Rig) {
    let runtime = Cluster::runtime().await;
    let access = kubeconfig(&runtime.url, &runtime.ca, &json!({"token": rig.runtime_token}));
    let flag =
        format!("--runtime-kubeconfig={}", rig.install.dir.write("direct.kubeconfig", access));
    rig.pod = rig.install.pod("controller").await.flag(&flag).without("--leader-elect");
}

/// Waits until a metric series reaches `count`, with the benchmarks' longer deadline.
pub async fn reaches(controller: &Server, series: &str, count: u32) {
    at_length(async || controller.metric(series).await >= Some(count.into())).await;
}

pub const BRIDGED: &str = r#"reconciles_total{controller="bridge",outcome="SecretBridged"}"#;

const WRITTEN: &str = "propagation_seconds_count";
const IN_SYNC: &str =
    r#"apps{kind="Application",condition="OIDCConfigured",status="True",reason="SecretBridged"}"#;

/// An app's namespace and name.
type AppName = (String, String);

/// Stores `count` apps for new tenants, which have `each` of them, a source and a runtime namespace.
///
/// Each app has the finalizer and a host, as it would from the webhook, and lacks its other stamp,
/// so that `audit` has a finding for it. It names the key that it shares, and so gets no warning.
async fn store_apps(rig: &mut Rig, group: &str, count: u32, each: u32) -> Vec<AppName> {
    let mut apps = Vec::new();
    for index in 0..count {
        if index % each == 0 {
            rig.switch_to(&format!("{group}-{}", index / each)).await;
            rig.create_runtime_namespace(json!({})).await;
            rig.set_source("one").await;
        }
        apps.push((rig.tenant.clone(), format!("app-{index}")));
    }
    let changes = json!({
        "metadata": {"finalizers": [FINALIZER], "annotations": {"hostmark.dev/source-key": KEY}},
        "spec": {"expose": {"fqdn": "NAME-HASH.apps.example.com"}},
    });
    let template = with(&rig.install.app("NAME"), changes).to_string();
    let create = async |(tenant, name): &AppName| {
        let app = template.replace("NAME", name).replace("HASH", &tenant_hash(tenant));
        bare::call(&rig.home, Method::POST, &bare::apps_of(rig, tenant), app, 201).await;
    };
    stream::iter(&apps).for_each_concurrent(16, create).await;
    apps
}

/// Starts a controller, and waits until it has reconciled `apps` apps and all report success.
async fn sync(rig: &Rig, apps: u32) -> (Duration, Server) {
    let (started, controller) = (Instant::now(), rig.controller(&[]).ready().await);
    reaches(&controller, BRIDGED, apps).await;
    reaches(&controller, IN_SYNC, apps).await;
    (started.elapsed(), controller)
}

async fn count_writes(rig: &Rig) -> usize {
    let release = &rig.install.name;
    rig.install.cluster.count_writes(release, "controller")
        + Cluster::runtime().await.count_writes(release, "runtime")
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn propagation() {
    let mut rig = Rig::new(json!({})).await;
    direct(&mut rig).await;
    let _controller = rig.controller(&[]);
    rig.bridged("shop").await;
    let mut changes = rig.runtime.changes(&rig.secrets()).await;

    let mut times = Vec::new();
    let rounds = scaled(500);
    for round in 0..rounds {
        let sent = Instant::now();
        rig.home.patch(&rig.source(), json!({"stringData": {KEY: round.to_string()}})).await;
        assert_eq!(changes.next().await.unwrap()["type"], "MODIFIED");
        times.push(sent.elapsed());
    }
    assert_eq!(rig.value("shop").await, (rounds - 1).to_string());
    println!("source change to copy, of {rounds}: {}", percentiles(times));
}

/// Storing the apps takes long, so all that needs many of them is measured here.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn many_apps() {
    let (mut rig, apps) = (Rig::new(json!({})).await, scaled(10_000));
    direct(&mut rig).await;
    store_apps(&mut rig, "tenant", apps, 100).await;
    println!("{apps} apps are stored");

    let (took, controller) = sync(&rig, apps).await;
    at_length(async || controller.metric(r#"queue_depth{controller="bridge"}"#).await == Some(0.0))
        .await;
    let peak = controller.peak_megabytes();
    drop(controller);
    let writes = count_writes(&rig).await;
    println!("first sync: {took:.1?}, {writes} writes, {peak:.1} MB");
    assert!(writes >= 2 * apps as usize, "{writes} writes were counted");

    // The rounds alternate, because an API server is slow for a while after so many writes.
    let client = BareClient::of(&rig).await;
    for _ in 0..at_most(3) {
        let (took, controller) = sync(&rig, apps).await;
        println!("restart: {took:.2?}, {:.1} MB", controller.peak_megabytes());
        drop(controller);
        for page in [500, 10_000] {
            let bare = client.list(page).await;
            let ratio = took.div_duration_f64(bare);
            println!("  that is {ratio:.2} times a bare list in pages of {page}: {bare:.2?}");
        }
    }
    println!("writes in those restarts: {}", count_writes(&rig).await - writes);

    for format in ["table", "json"] {
        let mut audit = rig.pod.administer(&rig.install, &format!("audit -o {format}"));
        let (started, (log, peak)) = (Instant::now(), run_to_peak(&mut audit));
        println!(
            "audit as {format}, with a finding for each: {:.1?}, {peak:.1} MB",
            started.elapsed()
        );
        assert!(log.contains(&format!("examined: {apps}, fixed: 0, findings: {apps}\n")), "{log}");
    }

    let webhook = rig.install.pod("webhook").await.webhook(rig.install.port);
    at_length(async || webhook.probe("/healthz").await).await;
    reaches(&webhook, "host_index_ready", 1).await;
    println!(
        "the webhook as the chart runs it, with all indexed: {:.1} MB",
        webhook.peak_megabytes()
    );
    drop(webhook);

    let (unrelated, blob) = (at_most(5000), "x".repeat(50_000));
    for api in [&rig.home, &rig.runtime] {
        let create = async |n| {
            let secret = format!(
                r#"{{"metadata":{{"name":"unrelated-{n}"}},"stringData":{{"blob":"{blob}"}}}}"#
            );
            bare::call(api, Method::POST, &rig.secrets(), secret, 201).await;
        };
        stream::iter(0..unrelated).for_each_concurrent(4, create).await;
    }
    let (took, controller) = sync(&rig, apps).await;
    let (peak, more) = (controller.peak_megabytes(), count_writes(&rig).await - writes);
    println!(
        "restart with {unrelated} unrelated Secrets of 50 kB in each cluster: {took:.2?}, {more} writes, {peak:.1} MB"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn first_sync_against_a_bare_client() {
    let (mut rig, count) = (Rig::new(json!({})).await, at_most(10_000));
    direct(&mut rig).await;
    let synced = store_apps(&mut rig, "synced", count, 100).await;
    let took = sync(&rig, count).await.0;
    println!("first sync of {count} apps: {took:.1?}");

    for (group, reads, what) in [
        ("writes", false, "makes the same writes"),
        ("reads", true, "also reads each app, and the place of its copy"),
    ] {
        let apps = store_apps(&mut rig, group, count, 100).await;
        let bare = BareClient::of(&rig).await.sync(&apps, &synced[0], reads).await;
        let ratio = took.div_duration_f64(bare);
        println!("  that is {ratio:.2} times a bare client that {what}: {bare:.1?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn rotation_during_another_tenants_sync() {
    let (mut rig, apps) = (Rig::new(json!({})).await, at_most(10_000));
    direct(&mut rig).await;
    let (controller, quiet) = (rig.controller(&[]), rig.tenant.clone());
    rig.bridged("shop").await;
    drop(controller);
    store_apps(&mut rig, "busy", apps, apps).await;
    rig.tenant = quiet;

    let mut changes = rig.runtime.changes(&rig.secrets()).await;
    let controller = rig.controller(&[]).ready().await;
    reaches(&controller, WRITTEN, 1).await;
    let (mut times, mut pace) = (Vec::new(), tokio::time::interval(Duration::from_millis(100)));
    pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    for round in 1..scaled(10_000).max(1000) {
        pace.tick().await;
        let sent = Instant::now();
        rig.home.patch(&rig.source(), json!({"stringData": {KEY: round.to_string()}})).await;
        assert_eq!(changes.next().await.unwrap()["type"], "MODIFIED");
        times.push(sent.elapsed());
        if controller.metric(WRITTEN).await >= Some((apps + round).into()) {
            let times = percentiles(times);
            return println!("{round} rotations while another tenant's {apps} apps sync: {times}");
        }
    }
    panic!("the other tenant's apps were never synced");
}
