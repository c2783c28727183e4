//! What reservations cost a write, and what the index of hosts costs in memory.

use std::time::Instant;

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::rig::{Manifest, Rig, replica};
use crate::harness::{at_length, at_most, free_port, percentiles, scaled};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn latency_and_writes_of_reserve() {
    let count = scaled(500);
    for check in ["deny", "reserve"] {
        let rig = Rig::new(json!({"config": {"hostConflicts": check}})).await;
        let _webhook = rig.start().await;
        let apps: Vec<_> = (0..count).map(|n| rig.app(0, &format!("app-{n}"), "")).collect();
        for verb in ["create", "update"] {
            let (before, mut times) = (rig.writes(), Vec::new());
            for app in &apps {
                let start = Instant::now();
                match verb {
                    "create" => rig.create(app).await.unwrap(),
                    _ => rig.patch(app, json!({"spec": {"replicas": 2}})).await.unwrap(),
                };
                times.push(start.elapsed());
            }
            let (writes, times) = (rig.writes() - before, percentiles(times));
            println!(
                "{count} {verb}s under {check}: {times}, and {writes} API writes by the webhook"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn memory_of_indexed_hosts() {
    for (objects, each) in [(at_most(1000), 100), (scaled(10_000), 1)] {
        let rig = Rig::new(json!({})).await;
        let webhook = rig.start().await;
        let before = webhook.peak_megabytes();
        let host = |object, n| rig.stamped(0, &format!("app-{object}-{n}"));
        // The release's namespace is not reviewed, so only the index grows.
        let ingress = |object: u32| {
            let rules: Value = (0..each).map(|n| json!({"host": host(object, n)})).collect();
            Manifest::ingress(&rig.install.name, &format!("app-{object}"), &json!({"rules": rules}))
        };
        let create = async |object| drop(rig.create(&ingress(object)).await.unwrap());
        stream::iter(1..objects).for_each_concurrent(16, create).await;
        create(0).await;
        at_length(async || rig.dry_run(&rig.ingress(0, "probe", &host(0, 0))).await.is_err()).await;

        let watched = webhook.peak_megabytes() - before;
        let listed = replica(&rig.pod, free_port()).await.peak_megabytes() - before;
        println!(
            "{} hosts, {each} to an Ingress, add {watched:.1} MB when watched, and {listed:.1} MB when listed at start",
            objects * each
        );
        rig.install.api.delete(&ingress(0).collection).await;
    }
}
