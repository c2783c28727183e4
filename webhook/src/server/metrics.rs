//! The metrics and the log line of each review. Neither ever holds the object's content.

use std::{sync::OnceLock, time::Duration};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

use crate::{
    decision::Phase,
    review::Admission,
    wire::{
        refusal::{Reason, clipped},
        reply::{Reply, Violation, Withheld},
    },
};

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// The values of the label `outcome` of `reviews`.
#[derive(Clone, Copy)]
enum Outcome {
    Admitted,
    Patched,
    Refused,
    WouldPatch,
    WouldRefuse,
}

/// The series that the reviews of one kind in one phase have used. To find a series in its family
/// takes a lock and hashes every label, so that is done only once.
#[derive(Default)]
struct Series {
    /// The counters, by operation and then by outcome. The first operation is the unknown one.
    reviews: [[OnceLock<Counter>; 5]; 5],
    duration: OnceLock<Histogram>,
}

/// The server's metrics. Every label value comes from the config or from a fixed list, so the
/// number of series is bounded.
pub struct Metrics {
    /// The names of the configured kinds. They are leaked once, so that labels need no allocation.
    kinds: Vec<&'static str>,
    /// The series in use, by kind and then by phase. The first kind is for all that are unknown.
    series: Vec<[Series; 3]>,
    reviews: Family<Labels<4>, Counter>,
    duration: Family<Labels<1>, Histogram, fn() -> Histogram>,
    refusals: Family<Labels<1>, Counter>,
    observed_refusals: Family<Labels<1>, Counter>,
    failures: Family<Labels<1>, Counter>,
    violations: Family<[(&'static str, String); 3], Counter>,
}

impl Metrics {
    /// Creates the metrics and adds them to `registry`.
    pub fn new(
        admission: &Admission,
        failure_causes: &[&'static str],
        registry: &mut Registry,
    ) -> Self {
        const SECONDS: [f64; 11] =
            [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.05, 0.25, 1.0, 2.5, 10.0];
        let kinds: Vec<_> = (admission.kinds.iter().map(|kind| &*kind.kind.clone().leak()))
            .chain(admission.routes.kinds.iter().map(|route| route.kind()))
            .collect();
        let metrics = Self {
            series: (0..=kinds.len()).map(|_| Default::default()).collect(),
            kinds,
            reviews: Family::default(),
            duration: Family::new_with_constructor(|| Histogram::new(SECONDS)),
            refusals: Family::default(),
            observed_refusals: Family::default(),
            failures: Family::default(),
            violations: Family::default(),
        };
        // Alerts watch these series, so they must start at 0: `increase` misses the first event of
        // a series that starts at 1.
        drop(metrics.refusals.get_or_create(&[("reason", Reason::RuleFailed.as_str())]));
        for cause in failure_causes {
            drop(metrics.failures.get_or_create(&[("cause", cause)]));
        }
        for kind in admission.kinds.iter() {
            for rule in kind.rules.names() {
                for violation in Violation::ALL {
                    metrics.violations_of(&kind.kind, rule, violation);
                }
            }
        }
        registry.register(
            "rule_violations",
            "Reviews in which a named rule did not hold",
            metrics.violations.clone(),
        );
        registry.register("reviews", "Reviews answered", metrics.reviews.clone());
        registry.register(
            "review_duration_seconds",
            "From a request's header to its reply",
            metrics.duration.clone(),
        );
        registry.register(
            "refusals",
            "Refused reviews, by their first reason",
            metrics.refusals.clone(),
        );
        registry.register(
            "observed_refusals",
            "Reviews that only observe mode let through, by their first reason",
            metrics.observed_refusals.clone(),
        );
        registry.register(
            "review_failures",
            "Requests that ended without a review",
            metrics.failures.clone(),
        );
        metrics
    }

    fn violations_of(&self, kind: &str, rule: &str, violation: Violation) -> Counter {
        let labels = [("kind", kind), ("rule", rule), ("outcome", violation.as_str())];
        self.violations.get_or_create(&labels.map(|(key, value)| (key, value.to_owned()))).clone()
    }

    /// Counts and logs a review that got a reply.
    pub fn answered(&self, phase: Phase, reply: &Reply, took: Duration) {
        let outcome = Outcome::of(reply);
        let series = &self.series[reply.kind.map_or(0, |index| index + 1)][phase as usize];
        let by_outcome = &series.reviews[reply.operation.map_or(0, |known| known as usize + 1)];
        let reviews = &by_outcome[outcome as usize];

        let (phase, outcome) = (phase.as_str(), outcome.as_str());
        let kind = reply.kind.map_or("other", |index| self.kinds[index]);
        let operation = reply.operation.map_or("unknown", |operation| operation.as_str());
        let labels =
            [("phase", phase), ("kind", kind), ("operation", operation), ("outcome", outcome)];
        reviews.get_or_init(|| self.reviews.get_or_create(&labels).clone()).inc();
        let find_duration = || self.duration.get_or_create(&[("phase", phase)]).clone();
        series.duration.get_or_init(find_duration).observe(took.as_secs_f64());
        if let Some(Withheld::Refusal(reason)) = reply.withheld {
            self.observed_refusals.get_or_create(&[("reason", reason.as_str())]).inc();
        }
        for (rule, violation) in &reply.violations {
            self.violations_of(kind, rule, *violation).inc();
        }

        let uid = || clipped(&reply.uid);
        if let Some(refusal) = reply.refusals.first() {
            let reason = refusal.reason.as_str();
            self.refusals.get_or_create(&[("reason", reason)]).inc();
            // The refusal's message is not logged, because it quotes the object.
            tracing::info!(
                uid = &*uid(),
                phase,
                kind,
                operation,
                reason,
                field = refusal.field,
                "refused"
            );
        } else {
            tracing::debug!(uid = &*uid(), phase, kind, operation, "{outcome}");
        }
    }

    /// Counts and logs a request that ended without a review.
    pub fn failed(&self, phase: Phase, cause: &'static str) {
        self.failures.get_or_create(&[("cause", cause)]).inc();
        tracing::warn!(phase = phase.as_str(), cause, "no review took place");
    }
}

impl Outcome {
    fn of(reply: &Reply) -> Self {
        match reply.withheld {
            Some(Withheld::Refusal(_)) => Self::WouldRefuse,
            Some(Withheld::Patch) => Self::WouldPatch,
            _ if !reply.refusals.is_empty() => Self::Refused,
            _ if reply.patch_text().is_some() => Self::Patched,
            _ => Self::Admitted,
        }
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Admitted => "admitted",
            Self::Patched => "patched",
            Self::Refused => "refused",
            Self::WouldPatch => "would_patch",
            Self::WouldRefuse => "would_refuse",
        }
    }
}
