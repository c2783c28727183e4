//! Measures what Kubernetes' libraries add to a review. Only a release build gives useful figures.

use std::{
    hint::black_box,
    sync::Arc,
    time::{Duration, Instant},
};

use hostmark_webhook::{Admission, Phase};
use serde_json::json;

use crate::harness::{KEDGE_GROUP, fixture, with};

const PLAIN: &str = "object.spec.image.startsWith('example/')";
const LIBRARIES: &str = "quantity(object.spec.memory).isLessThan(quantity('2Gi')) \
                         && url(object.spec.homepage).getHostname().endsWith('.example.com')";

#[test]
#[ignore = "a benchmark"]
fn a_rule_with_quantity_and_url() {
    let [plain, libraries] = [PLAIN, LIBRARIES].map(time_of_a_review);
    let more = libraries.saturating_sub(plain);
    println!(
        "a review takes {plain:.2?} with the benchmark's rule, and {libraries:.2?} with quantity and url"
    );
    println!("that is {more:.2?} more; the target is at most 10µs");
}

/// The least time that a review takes on average, in several rounds.
fn time_of_a_review(rule: &str) -> Duration {
    const REVIEWS: u32 = 1000;
    let kinds = json!([{
        "group": KEDGE_GROUP, "version": "v1alpha1", "kind": "Application", "resource": "applications",
        "rules": [{"rule": rule}],
    }]);
    let mut admission = Admission::new("apps.example.com".parse().unwrap());
    admission.kinds = Arc::new(serde_json::from_value(kinds).unwrap());
    let spec = json!({"image": "example/shop:1", "memory": "512Mi", "homepage": "https://shop.example.com/cart?a=1"});
    let body = with(
        &serde_json::from_slice(&fixture("create")).unwrap(),
        json!({"request": {"object": {"spec": spec}}}),
    )
    .to_string();

    let round = |_| {
        let start = Instant::now();
        for _ in 0..REVIEWS {
            assert_eq!(admission.review(Phase::Admit, black_box(body.as_bytes())).refusal(), None);
        }
        start.elapsed() / REVIEWS
    };
    (0..10).map(round).min().unwrap()
}
