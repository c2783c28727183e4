//! The benchmark of a hostile tenant: what it costs hostmark, and what a quiet tenant notices.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all, stream};
use http::Method;
use serde_json::{Value, json};

use super::send_without_reading;
use crate::{
    bridge::{BRIDGED, Rig, reaches},
    harness::{Api, Https, Install, Run, at_length, at_most, decoded, hostmark, percentiles, with},
};

/// For how many seconds the quiet tenant is measured, alone and beside the hostile one.
const SECONDS: u32 = 20;
const LARGE_APPS: u32 = 100;

/// The rules that the hostile tenant makes costly. Each reads a field of its own.
const RULES: [&str; 5] = [
    "oldObject == null || !has(object.spec.x) || object.spec.x == oldObject.spec.x",
    r"!has(object.spec.words) || object.spec.words.all(a, a.matches(r'^\w{1,63}$'))",
    "!has(object.spec.set) || size(object.spec.set.distinct()) > 0",
    "!has(object.spec.csv) || size(object.spec.csv.split(',')) > 0",
    "!has(object.spec.text) || object.spec.text.replace('a', object.spec.text) != ''",
];

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn hostile_tenant() {
    let install = Install::new().await;
    keep_unknown_fields(&install).await;
    let mut kinds = install.example("config")[0]["kinds"].take();
    kinds[0]["rules"] = RULES.iter().map(|rule| json!({"rule": rule})).collect();
    let mut rig = Rig::registered(install, json!({"kinds": kinds})).await;
    let pod = rig.install.pod("webhook").await;
    let webhook = pod.webhook(rig.install.port).ready().await;
    rig.install.in_effect().await;
    let controller = rig.controller(&[]).ready().await;

    rig.bridged("shop").await;
    println!("the quiet tenant alone: {}", quiet_tenant(&rig, "alone").await);
    let quiet = rig.tenant.clone();

    rig.switch_to("hostile").await;
    store_large_objects(&rig).await;
    let hostile_apps = rig.apps();
    let requests = costly_requests(&rig);
    rig.tenant = quiet;

    let secret = rig.home.get(&rig.install.certificate_secret()).await;
    let https = Https::new(rig.install.port, &decoded(&secret["data"]["ca.crt"]));
    let https = https.to(&rig.install.service_name());
    let stop = Arc::new(AtomicBool::new(false));
    let senders: Vec<_> = requests
        .into_iter()
        .map(|request| tokio::spawn(repeat(rig.home.clone(), request, stop.clone())))
        .collect();
    let not_reading =
        stream::iter(0..at_most(450)).map(|_| send_without_reading(&https, 12)).buffered(4);
    let (_callers, report) =
        tokio::join!(not_reading.collect::<Vec<_>>(), quiet_tenant(&rig, "beside"));
    stop.store(true, Ordering::Relaxed);
    let sent: u32 = join_all(senders).await.into_iter().map(Result::unwrap).sum();
    println!("the quiet tenant beside {sent} costly writes: {report}");
    let peaks = |webhook: f64, controller: f64| {
        format!("webhook {webhook:.1} MB, controller {controller:.1} MB")
    };
    println!("peak memory: {}", peaks(webhook.peak_megabytes(), controller.peak_megabytes()));

    drop((webhook, controller));
    let (webhook, controller) =
        (pod.webhook(rig.install.port).ready().await, rig.controller(&[]).ready().await);
    at_length(async || webhook.metric("host_index_ready").await == Some(1.0)).await;
    reaches(&controller, BRIDGED, at_most(LARGE_APPS)).await;
    at_length(async || controller.metric(r#"queue_depth{controller="bridge"}"#).await == Some(0.0))
        .await;
    println!("after a restart: {}", peaks(webhook.peak_megabytes(), controller.peak_megabytes()));
    assert!(!rig.home.get(&format!("{hostile_apps}/large-0")).await.is_null());

    let bomb = format!("a: &a {}\nb: [{}]\n", "x".repeat(100_000), "*a,".repeat(9000));
    hostmark().args(["review", "--base-domain=a.example.com", "-"]).feed(bomb).exits(2);
}

/// Lets Applications have any field in `spec`, as many real CRDs do.
async fn keep_unknown_fields(install: &Install) {
    let mut crd = install.example("crds").remove(0);
    let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["properties"]["spec"]["x-kubernetes-preserve-unknown-fields"] = true.into();
    let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/applications";
    install.api.patch(&format!("{path}.{}", install.group), crd).await;
}

/// Stores apps of 1 MB, a client secret of 1 MB that they all use, and one app that is made of
/// tiny objects.
async fn store_large_objects(rig: &Rig) {
    rig.set_source(&"s".repeat(1_000_000)).await;
    let create = async |n| {
        rig.create_app(&format!("large-{n}"), json!({"spec": {"image": "x".repeat(1_000_000)}}))
            .await;
    };
    stream::iter(0..at_most(LARGE_APPS)).for_each_concurrent(2, create).await;
    rig.create_app("dense", json!({"spec": {"x": vec![json!({"a": 0}); 150_000]}})).await;
    for n in 0..at_most(LARGE_APPS) {
        rig.reports(&format!("large-{n}"), "SecretBridged").await;
    }
}

/// Lists the dry runs that the hostile tenant keeps in flight, each as a method, a path and a body.
fn costly_requests(rig: &Rig) -> Vec<(Method, String, Value)> {
    let create = |spec: Value| {
        let app = with(&rig.install.app("costly"), json!({"spec": spec}));
        (Method::POST, format!("{}?dryRun=All", rig.apps()), app)
    };
    let patch = (
        Method::PATCH,
        format!("{}?dryRun=All", rig.app("dense")),
        json!({"spec": {"replicas": 2}}),
    );
    let mut requests = vec![patch; 4];
    requests.extend(vec![create(json!({"words": vec!["a"; 400]})); 8]);
    requests.push(create(json!({"set": (0..40_000).map(|n| [n]).collect::<Vec<_>>()})));
    requests.push(create(json!({"csv": ",".repeat(1_000_000)})));
    requests.push(create(json!({"text": "a".repeat(30_000)})));
    requests
}

/// Sends a request once a second, or as soon as it is answered, and returns how often it was sent.
async fn repeat(
    api: Api,
    (method, path, body): (Method, String, Value),
    stop: Arc<AtomicBool>,
) -> u32 {
    let mut pace = tokio::time::interval(Duration::from_secs(1));
    pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut sent = 0;
    while !stop.load(Ordering::Relaxed) {
        pace.tick().await;
        let _ = api.send(method.clone(), &path, &body).await;
        sent += 1;
    }
    sent
}

/// Writes apps and rotates a Secret, and reports how long each took. A failed write panics.
async fn quiet_tenant(rig: &Rig, phase: &str) -> String {
    let (mut writes, mut rotations, mut controls) = (Vec::new(), Vec::new(), Vec::new());
    let mut copies = rig.runtime.changes(&rig.secrets()).await;
    let mut pace = tokio::time::interval(Duration::from_millis(100));
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(at_most(SECONDS).into()) {
        pace.tick().await;
        let (name, sent) = (format!("{phase}-{}", writes.len()), Instant::now());
        rig.create_app(&name, json!({"spec": {"oidc": null}})).await;
        writes.push(sent.elapsed());

        let sent = Instant::now();
        rig.set_source(&name).await;
        assert_eq!(copies.next().await.unwrap()["type"], "MODIFIED");
        rotations.push(sent.elapsed());

        // hostmark has no part in this write, so it shows how slow the API server itself has become.
        let (maps, sent) = (rig.secrets().replace("secrets", "configmaps"), Instant::now());
        rig.home.create(&maps, &json!({"metadata": {"name": name}})).await;
        controls.push(sent.elapsed());
    }
    let count = writes.len();
    let [writes, rotations, controls] = [writes, rotations, controls].map(percentiles);
    format!("{count} apps, {writes}; rotations, {rotations}; ConfigMaps, {controls}")
}
