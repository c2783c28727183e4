//! The controllers' metrics. Every label value is a constant or an administrator's, so no tenant
//! can add a series.

use std::{sync::Arc, time::Duration};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::{Action, CountApps, Key, WriteError, app_gauge::AppGauge};

type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Clone)]
pub struct Metrics {
    apps: Arc<AppGauge>,
    depth: Family<Labels<1>, Gauge>,
    reconciles: Family<Labels<2>, Counter>,
    deliveries: Family<[(&'static str, String); 3], Counter>,
    propagation: Histogram,
    pub orphans_deleted: Counter,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let metrics = Self {
            apps: Arc::default(),
            depth: Family::default(),
            reconciles: Family::default(),
            deliveries: Family::default(),
            propagation: Histogram::new(exponential_buckets(0.005, 2.0, 12)),
            orphans_deleted: Counter::default(),
        };
        registry.register("queue_depth", "Objects waiting for a worker", metrics.depth.clone());
        registry.register(
            "reconciles",
            "Reconciles, by how they ended",
            metrics.reconciles.clone(),
        );
        let help = "Checks of one delivery on one cluster, by how they ended";
        registry.register("deliveries", help, metrics.deliveries.clone());
        let help = "From learning of a change to having written the copy";
        registry.register("propagation_seconds", help, metrics.propagation.clone());
        registry.register(
            "orphans_deleted",
            "Outputs removed by the sweep",
            metrics.orphans_deleted.clone(),
        );
        registry.register_collector(Box::new(metrics.apps.clone()));
        metrics
    }

    /// Counts the apps of `source` at each scrape, until that is dropped.
    pub fn count_apps(&self, source: &Arc<dyn CountApps>) {
        self.apps.add(source);
    }

    pub fn queue_depth(&self, controller: &'static str) -> Gauge {
        self.depth.get_or_create_owned(&[("controller", controller)])
    }

    /// Counts and logs the result of a reconcile, and returns what the queue should do next.
    pub fn finished(
        &self,
        controller: &'static str,
        key: &Key,
        result: Result<Action, WriteError>,
    ) -> Action {
        self.finished_as(controller, key, result.map(|action| ("Reconciled", action)))
    }

    /// Like [`finished`](Self::finished), but counts a success under the outcome that it names.
    pub fn finished_as(
        &self,
        controller: &'static str,
        key: &Key,
        result: Result<(&'static str, Action), WriteError>,
    ) -> Action {
        let (outcome, action) = match result {
            Ok(ended) => ended,
            Err(WriteError::Failed(error)) if error.is_conflict() => ("Retried", Action::Retry),
            Err(error) => {
                tracing::warn!(object = %key, %error, "cannot reconcile");
                ("Failed", Action::Retry)
            }
        };
        self.reconciles.get_or_create(&[("controller", controller), ("outcome", outcome)]).inc();
        action
    }

    /// Counts how one delivery of one app has fared on one cluster.
    pub fn delivered(&self, cluster: &str, delivery: &str, outcome: &str) {
        let labels = [("cluster", cluster), ("delivery", delivery), ("outcome", outcome)];
        self.deliveries.get_or_create(&labels.map(|(key, value)| (key, value.to_owned()))).inc();
    }

    /// Records how long it took from seeing a change to having written the copy.
    pub fn propagated(&self, took: Duration) {
        self.propagation.observe(took.as_secs_f64());
    }
}
