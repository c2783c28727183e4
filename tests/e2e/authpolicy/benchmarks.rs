//! Benchmarks of the `authPolicy` controller. They print figures, and docs/reference/performance.md
//! says how to run them.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::json;

use super::{manifests::policy, rig::Rig};
use crate::harness::{at_length, at_most, percentiles, scaled, with};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn one_edit_among_many() {
    let (rig, models, policies) = (Rig::new().await, scaled(1000), scaled(5000));
    stream::iter(0..models)
        .for_each_concurrent(8, async |n| rig.serve(&format!("m{n}")).await)
        .await;
    let create = async |n: u32| {
        let policy = policy(
            &format!("p{n}"),
            &[(&rig.llm, &format!("m{}", n % models))],
            &[&format!("user-{n}")],
            &[],
        );
        let held = json!({"metadata": {"finalizers": ["maas.opendatahub.io/authpolicy-cleanup"]}});
        rig.api.create(&rig.policies(), &with(&policy, held)).await;
    };
    stream::iter(0..policies).for_each_concurrent(8, create).await;

    let (started, controller) = (Instant::now(), rig.controller().ready().await);
    // Reading the audit log much more often than this would itself load the machine.
    let mut pace = tokio::time::interval(Duration::from_secs(scaled(2).into()));
    at_length(async || {
        pace.tick().await;
        rig.writes().len() >= (models + policies) as usize
    })
    .await;
    println!("{models} models and {policies} policies from nothing: {:.0?}", started.elapsed());

    let (before, mut changes) = (rig.writes().len(), rig.api.changes(&rig.outputs()).await);
    let (edits, mut times) = (at_most(300), Vec::new());
    for n in 0..edits {
        let sent = Instant::now();
        rig.api
            .patch(
                &rig.policy(&format!("p{n}")),
                json!({"spec": {"subjects": {"users": ["edited"]}}}),
            )
            .await;
        let event = changes.next().await.unwrap();
        times.push(sent.elapsed());
        let event = event.to_string();
        assert!(event.contains(&format!("\"maas-auth-m{n}\"")) && event.contains("edited"));
    }
    let written =
        rig.writes()[before..].iter().filter(|write| write.starts_with("authpolicies")).count();
    let (times, peak) = (percentiles(times), controller.peak_megabytes());
    println!("{edits} edits: {written} AuthPolicy writes, {times}; {peak:.1} MB");
}
