//! The gauge of apps by condition and reason.
//!
//! It is counted from the caches at each scrape. So a reconcile does no work for it, and no series
//! outlasts its last app, its shard or this replica's leadership.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, gauge::ConstGauge},
};

/// One series. Its kind is from the config, and the rest is from fixed lists.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct AppLabels<'a> {
    pub kind: &'a str,
    pub condition: &'static str,
    pub status: &'static str,
    pub reason: &'static str,
}

pub type AppCounts<'a> = BTreeMap<AppLabels<'a>, i64>;

/// A cache of apps.
pub trait CountApps: Send + Sync {
    /// Adds each condition of each app to `counts`.
    fn count<'a>(&'a self, counts: &mut AppCounts<'a>);
}

#[derive(Debug, Default)]
pub struct AppGauge(Mutex<Vec<Weak<dyn CountApps>>>);

impl AppGauge {
    /// Counts the apps of `source`, until that is dropped.
    pub fn add(&self, source: &Arc<dyn CountApps>) {
        let mut sources = self.0.lock();
        sources.retain(|other| other.strong_count() > 0);
        sources.push(Arc::downgrade(source));
    }
}

impl Collector for AppGauge {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let sources: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        let mut counts = AppCounts::new();
        for source in &sources {
            source.count(&mut counts);
        }
        let help = "Apps, by the status and reason of each condition.";
        let mut family = encoder.encode_descriptor("apps", help, None, MetricType::Gauge)?;
        for (AppLabels { kind, condition, status, reason }, count) in counts {
            let labels =
                [("kind", kind), ("condition", condition), ("status", status), ("reason", reason)];
            ConstGauge::new(count).encode(family.encode_family(&labels)?)?;
        }
        Ok(())
    }
}
