//! Figures, not verdicts. docs/performance.md says how to run them.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::json;

use super::{manifests::policy, rig::Rig};
use crate::harness::with;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn one_edit_among_many() {
    let rig = Rig::new().await;
    stream::iter(0..1000).for_each_concurrent(8, async |n| rig.serve(&format!("m{n}")).await).await;
    let create = async |n: u32| {
        let policy = policy(
            &format!("p{n}"),
            &[(&rig.llm, &format!("m{}", n % 1000))],
            &[&format!("user-{n}")],
            &[],
        );
        let held = json!({"metadata": {"finalizers": ["maas.opendatahub.io/authpolicy-cleanup"]}});
        rig.api.create(&rig.policies(), &with(&policy, held)).await;
    };
    stream::iter(0..5000).for_each_concurrent(8, create).await;

    let (started, controller) = (Instant::now(), rig.controller().ready().await);
    let mut pace = tokio::time::interval(Duration::from_secs(3));
    while rig.writes().len() < 6000 {
        assert!(started.elapsed() < Duration::from_mins(10));
        pace.tick().await;
    }
    println!("1,000 models and 5,000 policies from nothing: {:.0?}", started.elapsed());

    let (before, mut changes) = (rig.writes().len(), Box::pin(rig.watch_outputs().await));
    let mut times = Vec::new();
    for n in 0..300 {
        let sent = Instant::now();
        rig.api
            .patch(
                &rig.policy(&format!("p{n}")),
                json!({"spec": {"subjects": {"users": ["edited"]}}}),
            )
            .await;
        let event = changes.next().await.unwrap().unwrap();
        times.push(sent.elapsed());
        assert!(event.contains(&format!("\"maas-auth-m{n}\"")) && event.contains("edited"));
    }
    let written =
        rig.writes()[before..].iter().filter(|write| write.starts_with("authpolicies")).count();
    times.sort();
    println!(
        "300 edits: {written} AuthPolicy writes, p50 {:.1?}, p99 {:.1?}; {:.1} MB",
        times[149],
        times[296],
        controller.peak_megabytes()
    );
}
