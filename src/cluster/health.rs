//! Whether a cluster answers. While one does not, controllers spare themselves the waiting.

use std::time::Duration;

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Cluster, Error};

const INTERVAL: Duration = Duration::from_secs(3);
const INTERVAL_IN_DOUBT: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(4);
/// Fewer would rewrite every condition for a blip.
const FAILURES_TO_FALL: u32 = 3;

/// Each cluster's `cluster_up`.
#[derive(Clone, Default)]
pub struct Health(Family<[(&'static str, String); 1], Gauge>);

/// Goes with its probe, so that a shard that was removed is not down for ever.
struct Series {
    family: Health,
    labels: [(&'static str, String); 1],
}

impl Drop for Series {
    fn drop(&mut self) {
        self.family.0.remove(&self.labels);
    }
}

impl Health {
    pub fn new(registry: &mut Registry) -> Self {
        let health = Self::default();
        registry.register(
            "cluster_up",
            "Whether a cluster's API server answers us",
            health.0.clone(),
        );
        health
    }

    /// Whether `cluster` is up, and the endless task that finds out.
    pub fn probe(
        &self,
        cluster: Cluster,
    ) -> (watch::Receiver<bool>, impl Future<Output = ()> + use<>) {
        let series =
            Series { family: self.clone(), labels: [("cluster", cluster.name.to_string())] };
        let (up, receiver) = watch::channel(true);
        let probe = async move {
            let (series, mut failures) = (series, 0);
            loop {
                let result =
                    timeout(DEADLINE, cluster.ping()).await.unwrap_or(Err(Error::timed_out()));
                failures = if result.is_ok() { 0 } else { failures + 1 };
                let now_up = failures < FAILURES_TO_FALL;
                series.family.0.get_or_create(&series.labels).set(now_up.into());
                if up.send_if_modified(|up| std::mem::replace(up, now_up) != now_up) {
                    match result {
                        Ok(()) => {
                            tracing::info!(cluster = &*cluster.name, "the cluster answers again");
                        }
                        Err(error) => {
                            tracing::error!(cluster = &*cluster.name, %error, "the cluster is down");
                        }
                    }
                }
                sleep(if failures == 0 { INTERVAL } else { INTERVAL_IN_DOUBT }).await;
            }
        };
        (receiver, probe)
    }
}
