//! The watched index of which stored app has which host.

use std::{
    fmt,
    sync::{Arc, PoisonError, RwLock, Weak},
};

use futures::future::join_all;
use hostmark_webhook::{Holder, Hosts, Kinds, Tenancy};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::gauge::ConstGauge,
    registry::Registry,
};

use crate::{
    cluster::{Cluster, Object, Resource, Selector, Shards, Watch},
    config::Config,
    reconcile::{Cache, Changed, Key},
};

/// The apps of one kind on one shard, by host.
type Apps = Cache<(String, Key), ()>;

/// Each cache lives as long as its shard is served.
#[derive(Clone, Debug, Default)]
struct Index(Arc<RwLock<Vec<Weak<Apps>>>>);

/// What the decision asks, and the endless task that keeps it current.
pub fn index_hosts(
    config: &Config,
    shards: Shards,
    registry: &mut Registry,
) -> (Arc<Hosts>, impl Future<Output = ()> + use<>) {
    let index = Index::default();
    registry.register_collector(Box::new(index.clone()));
    let lookup = index.clone();
    let hosts = Arc::new(Hosts::new(config.host_conflicts, move |host| lookup.holders(host)));
    let (told, kinds, tenancy) = (hosts.clone(), config.kinds.clone(), config.tenancy);
    (hosts, async move { shards.serve(|shard| index.follow(shard, &kinds, tenancy, &told)).await })
}

impl Index {
    async fn follow(&self, shard: Cluster, kinds: &Kinds, tenancy: Tenancy, hosts: &Hosts) {
        let caches: Vec<Arc<Apps>> = kinds.iter().map(|_| Arc::default()).collect();
        {
            let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
            all.retain(|cache| cache.strong_count() > 0);
            all.extend(caches.iter().map(Arc::downgrade));
        }
        let everybody = shard.of_tenant(tenancy, Cluster::EVERY_WORKSPACE);
        let watches = kinds.iter().zip(&caches).map(|(kind, cache)| {
            cache.follow(
                Watch::new(everybody.clone(), Resource::of(kind).all(), Selector::All),
                |app: &Object| Some(((app.host(kind)?, Key::of_app(app, kind, tenancy)?), ())),
                |changed| {
                    if let Changed::One((host, key)) = changed {
                        hosts.indexed(host, &holder(key));
                    }
                },
            )
        });
        join_all(watches).await;
    }

    /// `None` unless every one of them can be believed.
    fn caches(&self) -> Option<Vec<Arc<Apps>>> {
        let all = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let caches: Vec<_> = all.iter().filter_map(Weak::upgrade).collect();
        (!caches.is_empty() && caches.iter().all(|cache| cache.is_complete())).then_some(caches)
    }

    fn holders(&self, host: &str) -> Option<Vec<Holder>> {
        let (caches, first) = (self.caches()?, (host.to_owned(), Key::default()));
        let held = caches.iter().flat_map(|cache| cache.range(&first, |(other, _)| other == host));
        Some(held.map(|(entry, _)| holder(&entry.1)).collect())
    }
}

impl Collector for Index {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let ready = ConstGauge::new(i64::from(self.caches().is_some()));
        let help = "Whether new hosts are being checked against the stored ones";
        ready.encode(encoder.encode_descriptor(
            "host_index_ready",
            help,
            None,
            ready.metric_type(),
        )?)
    }
}

fn holder(Key { tenant, name, namespace, kind }: &Key) -> Holder {
    let [tenant, name, namespace, kind] = [tenant, name, namespace, kind].map(ToString::to_string);
    Holder { tenant, namespace, kind, name }
}
