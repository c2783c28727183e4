//! Leader election on a Lease.
//!
//! Each side trusts only its own clock. A successor waits a whole duration from when it first saw
//! the last renewal. The leader may write for two thirds of one from before it sent that renewal.

use std::time::Duration;

use anyhow::anyhow;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

use crate::cluster::{Address, Cluster, Error, Fence, Object};

pub struct Lease {
    cluster: Cluster,
    address: Address,
    duration: Duration,
    identity: String,
    /// Until when this process may write.
    term: watch::Sender<Instant>,
    /// Another's last renewal, and when it was first seen.
    observed: Option<(String, Instant)>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    holder_identity: String,
    lease_duration_seconds: u32,
    lease_transitions: u32,
    renew_time: Option<Timestamp>,
}

impl Lease {
    pub fn new(cluster: Cluster, address: Address, duration: Duration) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "hostmark".to_owned());
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        Self {
            cluster,
            address,
            duration,
            identity,
            term: watch::Sender::new(Instant::now()),
            observed: None,
        }
    }

    /// Whether a leader has renewed it lately. It compares two machines' clocks, so it is only advice.
    pub fn seems_held(lease: &Object) -> bool {
        let Spec { holder_identity, lease_duration_seconds, renew_time, .. } = spec(lease);
        let age = |renewed| Timestamp::now().duration_since(renewed).as_secs();
        !holder_identity.is_empty()
            && renew_time.is_some_and(|renewed| age(renewed) < lease_duration_seconds.into())
    }

    /// Checked before each write, so that even a process that was frozen writes nothing late.
    pub fn fence(&self) -> Fence {
        self.term.subscribe()
    }

    /// Waits to be the leader, then runs `work` until it fails or the Lease is lost.
    pub async fn lead(&mut self, work: impl Future<Output = anyhow::Error>) -> anyhow::Error {
        self.acquire().await;
        tokio::select! {
            biased;
            error = self.hold() => error,
            error = work => error,
        }
    }

    async fn acquire(&mut self) {
        tracing::info!(identity = self.identity, "waiting for {}", self.address);
        while !self.attempt().await {
            sleep(self.duration / 8).await;
        }
        tracing::info!("leading");
    }

    /// Renews until that fails for too long. The process must then end.
    async fn hold(&mut self) -> anyhow::Error {
        loop {
            let ends = *self.term.borrow();
            let renew = async {
                sleep(self.duration / 8).await;
                self.attempt().await
            };
            if timeout_at(ends, renew).await.is_err() || Instant::now() >= *self.term.borrow() {
                return anyhow!(
                    "could not renew {} in time, so no longer the leader",
                    self.address
                );
            }
        }
    }

    /// Lets a successor start at once. If this fails, it starts when the Lease runs out.
    pub async fn release(self) {
        self.term.send_replace(Instant::now());
        let release = async {
            let lease = self.cluster.get(&self.address).await.ok()??;
            (spec(&lease).holder_identity == self.identity).then_some(())?;
            self.cluster
                .patch(&self.address, lease.version(), json!({"spec": {"holderIdentity": null}}))
                .await
                .ok()
        };
        let _ = timeout(self.duration / 4, release).await;
    }

    async fn attempt(&mut self) -> bool {
        let started = Instant::now();
        match timeout(self.duration / 3, self.take()).await.unwrap_or(Err(Error::timed_out())) {
            Ok(true) => {
                self.term.send_replace(started + self.duration * 2 / 3);
                return true;
            }
            Err(error) if !error.is_conflict() => {
                tracing::warn!(%error, "cannot take or renew {}", self.address);
            }
            _ => {}
        }
        false
    }

    async fn take(&mut self) -> Result<bool, Error> {
        let lease = self.cluster.get(&self.address).await?;
        let held = lease.as_ref().map(spec).unwrap_or_default();
        let ours = held.holder_identity == self.identity;
        if !ours && !self.is_free(lease.as_ref(), &held) {
            return Ok(false);
        }
        let now = format!("{:.6}", Timestamp::now());
        let mut wanted = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": self.address.name},
            "spec": {"holderIdentity": self.identity, "leaseDurationSeconds": self.duration.as_secs(), "renewTime": now},
        });
        if !ours {
            wanted["spec"]["acquireTime"] = now.into();
            wanted["spec"]["leaseTransitions"] =
                (held.lease_transitions + u32::from(lease.is_some())).into();
        }
        match lease {
            Some(lease) => self.cluster.patch(&self.address, lease.version(), wanted).await?,
            None => self.cluster.create_by_name(&self.address, &wanted).await?,
        };
        Ok(true)
    }

    fn is_free(&mut self, lease: Option<&Object>, held: &Spec) -> bool {
        let Some(lease) = lease else {
            // Deleting a Lease does not stop its holder.
            return self
                .observed
                .as_ref()
                .is_none_or(|(_, since)| since.elapsed() >= self.duration);
        };
        self.observed.take_if(|(version, _)| version != lease.version());
        let (_, since) =
            self.observed.get_or_insert_with(|| (lease.version().to_owned(), Instant::now()));
        held.holder_identity.is_empty()
            || since.elapsed().as_secs() >= held.lease_duration_seconds.into()
    }
}

fn spec(lease: &Object) -> Spec {
    lease.spec.parse().unwrap_or_default()
}
