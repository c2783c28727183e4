//! The index of the hosts that stored apps and routes hold, which watches keep in sync.

mod store;

use std::{
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::join_all;
use hostmark_webhook::{Holder, Hosts, Tenancy};
use parking_lot::{Mutex, RwLock};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::gauge::ConstGauge,
};
use tokio::time::Instant;

use self::store::Store;
use super::HolderKind;
use crate::{
    cluster::{Cluster, Metadata, RawObject, Selector, WatchEvent},
    reconcile::abridged,
};

/// How far behind the index may be under `hostConflicts: reserve`. A Lease outlives its write by
/// this much, so each host is known from one of the two.
pub const MAX_LAG: Duration = Duration::from_secs(20);
/// How often a watch is renewed then. A bookmark, or an end on time, shows that nothing is missing.
const RENEWAL: Duration = Duration::from_secs(5);

/// The hosts of all kinds and shards. A shard's are dropped when the shard goes away.
pub struct HostIndex {
    pub kinds: Vec<HolderKind>,
    tenancy: Tenancy,
    /// For how long hosts are reserved, if they are. The index must then prove that it is current.
    reserve_for: Option<Duration>,
    parts: RwLock<Vec<Weak<Part>>>,
}

/// The hosts of one kind on one shard.
struct Part {
    kind: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    store: Store,
    /// The moment up to which no change is missing. It is `None` while the watch is not running.
    current_as_of: Option<Instant>,
}

impl HostIndex {
    pub fn new(kinds: Vec<HolderKind>, tenancy: Tenancy, reserve_for: Option<Duration>) -> Self {
        Self { kinds, tenancy, reserve_for, parts: RwLock::default() }
    }

    /// Watches one shard, and tells `hosts` of each change, until the returned future is dropped.
    pub async fn sync(&self, shard: Cluster, hosts: &Hosts) {
        let part = |kind: &HolderKind| {
            Arc::new(Part { kind: kind.qualified.clone(), state: Mutex::default() })
        };
        let parts: Vec<_> = self.kinds.iter().map(part).collect();
        {
            let mut all = self.parts.write();
            all.retain(|part| part.strong_count() > 0);
            all.extend(parts.iter().map(Arc::downgrade));
        }
        let all_tenants = shard.of_all_tenants(self.tenancy);
        let watches = self.kinds.iter().zip(&parts).map(|(kind, part)| {
            let mut watch = all_tenants.custom(&kind.resource, "").watch(Selector::All);
            if self.reserve_for.is_some() {
                watch = watch.renewed_every(RENEWAL);
            }
            watch.run(move |event| self.apply(event, kind, part, hosts))
        });
        join_all(watches).await;
    }

    fn apply(&self, event: WatchEvent<RawObject>, kind: &HolderKind, part: &Part, hosts: &Hosts) {
        let (object, held) = match event {
            WatchEvent::Apply(object) => {
                let held = kind.hosts_in(&object);
                (object, held)
            }
            WatchEvent::Delete(object) => (object, Vec::new()),
            other => return part.state.lock().follow(&other, self.reserve_for),
        };
        let Some(holder) = kind.holder(&object) else { return };
        let held_before = part.state.lock().store.set(&holder, object.uid(), &held);
        for host in held_before.iter().chain(&held) {
            hosts.indexed(host, &holder);
        }
    }

    /// Returns the objects that answer a query, or `None` if the index could be missing one.
    pub fn holders(&self, query: &str) -> Option<Vec<Holder>> {
        let (parts, query) = (self.parts(), abridged(query));
        let mut holders = Vec::new();
        for part in &parts {
            let state = part.state.lock();
            let lag = state.current_as_of?.elapsed();
            if self.reserve_for.is_some() && lag > MAX_LAG {
                return None;
            }
            holders.extend(state.store.holders(&query, &part.kind));
        }
        (!parts.is_empty() || self.kinds.is_empty()).then_some(holders)
    }

    /// Whether the object with this uid has been seen stored, now or within a reservation's time.
    pub fn has_seen(&self, holder: &Holder, uid: &str) -> bool {
        self.parts().iter().any(|part| part.state.lock().store.has_seen(holder, uid))
    }

    /// Returns the collector of the metric `host_index_ready`.
    pub fn readiness(self: Arc<Self>) -> Box<dyn Collector> {
        Box::new(Readiness(self))
    }

    fn parts(&self) -> Vec<Arc<Part>> {
        self.parts.read().iter().filter_map(Weak::upgrade).collect()
    }
}

impl State {
    /// Follows an event that is about the watch, and not about one object.
    fn follow(&mut self, event: &WatchEvent<RawObject>, reserve_for: Option<Duration>) {
        match event {
            WatchEvent::Init => self.store.begin_list(),
            WatchEvent::InitDone => self.store.end_list(),
            WatchEvent::CaughtUp(moment) => {
                self.current_as_of = Some(*moment);
                self.store.forget_departed(reserve_for.unwrap_or_default());
            }
            // A resource that is not served has no objects to miss.
            WatchEvent::Failed(error) if error.code() == Some(404) => {
                self.store.begin_list();
                self.store.end_list();
                self.current_as_of = Some(Instant::now());
            }
            WatchEvent::Failed(_) => self.current_as_of = None,
            WatchEvent::Apply(_) | WatchEvent::Delete(_) => {}
        }
    }
}

#[derive(Debug)]
struct Readiness(Arc<HostIndex>);

impl Collector for Readiness {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let ready = ConstGauge::new(i64::from(self.0.holders("").is_some()));
        let help = "Whether new hosts are being checked against the stored ones";
        let metric = encoder.encode_descriptor("host_index_ready", help, None, ready.metric_type());
        ready.encode(metric?)
    }
}

impl fmt::Debug for HostIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostIndex").finish_non_exhaustive()
    }
}
