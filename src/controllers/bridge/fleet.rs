//! The clusters where apps run. The one runtime cluster is a fleet of one, which every app matches.

mod config;
mod discovery;
mod placement;
mod serve;

use std::{collections::HashMap, sync::Arc};

use hostmark_webhook::Labels;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

pub use self::{
    config::{Access, ClusterSecrets, ListedCluster},
    discovery::{open_all, open_discovered},
    placement::{Choice, Placement, Unplaced},
};
use super::{
    accounts::PullSecrets,
    app::App,
    copy::{CachedCopy, CopyKey, SecretCopy},
    delivery::DeliveryId,
    gate::GateCaches,
    plan::NamespaceState,
    results::{Filed, Results},
};
use crate::{
    cluster::{Cluster, Error, FailureClass},
    reconcile::{Cache, Interned, Key, Queue, SharedReads},
};

pub struct Fleet {
    /// Whether the config names the clusters. Only then has each a queue of its own.
    pub is_configured: bool,
    state: RwLock<(Vec<Arc<RuntimeCluster>>, Listing)>,
}

/// Whether the list of clusters is whole, which takes one list of the cluster Secrets.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Listing {
    Starting,
    Failed,
    Whole,
}

/// One cluster, and all that the bridge knows of it.
pub struct RuntimeCluster {
    pub handle: Cluster,
    labels: Labels,
    pub access: Access,
    outage: watch::Receiver<Option<FailureClass>>,
    /// This installation's copies. Those that a ServiceAccount may list are grouped by namespace.
    pub copies: Cache<CopyKey, CachedCopy>,
    /// For each name of a ServiceAccount, the one in each namespace.
    pub accounts: Vec<(String, Cache<String, PullSecrets>)>,
    pub gates: GateCaches,
    /// The reads of runtime namespaces, by the tenant that asks and the namespace's name.
    pub namespace_reads: SharedReads<(Interned, String), Result<NamespaceState, Error>>,
    pub queue: Queue,
    /// How the latest reconcile of each app that concerns this cluster has ended.
    filed: Mutex<HashMap<Key, Results>>,
}

impl Fleet {
    pub fn new(is_configured: bool) -> Self {
        Self { is_configured, state: RwLock::new((Vec::new(), Listing::Starting)) }
    }

    pub fn clusters(&self) -> Vec<Arc<RuntimeCluster>> {
        self.state.read().0.clone()
    }

    /// Returns the one runtime cluster, which an app's own reconcile serves.
    pub fn only(&self) -> Option<Arc<RuntimeCluster>> {
        self.state.read().0.first().filter(|_| !self.is_configured).cloned()
    }

    /// Returns the clusters that have queues of their own.
    pub fn queued(&self) -> Vec<Arc<RuntimeCluster>> {
        if self.is_configured { self.clusters() } else { Vec::new() }
    }

    /// Says why an app lacks a cluster that it asks for, if it does.
    fn unplaced(&self, key: &Key, app: &App, labels: &Labels) -> Option<Unplaced> {
        let (clusters, listing) = &*self.state.read();
        if *listing != Listing::Whole {
            return Some(Unplaced::Unlisted);
        }
        let allowed = clusters.iter().filter(|it| it.access.allows(&key.tenant, labels));
        let allowed: Vec<_> = allowed.map(|it| (&*it.handle.name, &it.labels)).collect();
        Unplaced::of(&app.choices, &allowed)
    }

    /// Says whether the copy with this key belongs on `cluster`. `labels` are its app's Namespace's.
    pub fn placement(
        &self,
        cluster: &RuntimeCluster,
        delivery: DeliveryId,
        copy: &CopyKey,
        app: &App,
        labels: &Labels,
    ) -> Placement {
        let key = &copy.owner;
        if !self.is_configured {
            return Placement::Only;
        }
        if cluster.takes(key, app, labels) {
            return Placement::Here;
        }
        let is_allowed = cluster.access.allows(&key.tenant, labels);
        // The copies that are here leave together, but no fault may keep them on a forbidden cluster.
        let here = cluster.copies_of(key);
        let is_here = |other| app.wants(other) && here.iter().any(|copy| copy.delivery == other);
        let must_be_ready = |other| other == delivery || (is_allowed && is_here(other));
        let own = cluster.copy(copy);
        let replaces = |other: &Arc<RuntimeCluster>| {
            let Some(results) = other.current_results(key, app) else { return false };
            let has_its_own = match other.copy(copy) {
                // Two names may lead to one cluster, so the other copy must be another object.
                Some(it) => !it.terminating && own.iter().all(|own| own.uid != it.uid),
                None => results.needs_no_copy(delivery),
            };
            has_its_own && results.are_in_place(must_be_ready)
        };
        let clusters = self.clusters();
        let is_replaced = clusters.iter().filter(|it| it.takes(key, app, labels)).all(replaces);
        Placement::away(self.unplaced(key, app, labels).as_ref(), is_allowed, is_replaced)
    }

    /// Completes the results of an app's own reconcile with those that the clusters have filed.
    /// Returns `None` while any is outstanding. Filing it queues the app again.
    pub fn merge(&self, own: Results, key: &Key, app: &App, labels: &Labels) -> Option<Results> {
        if !self.is_configured {
            return Some(own);
        }
        let (clusters, listing) = self.state.read().clone();
        // A cluster that has not been listed yet may turn out to hold a copy.
        let is_early = own.may_release && clusters.iter().any(|cluster| cluster.is_starting());
        if listing == Listing::Starting || is_early {
            return None;
        }
        let concerned = clusters.iter().filter(|cluster| cluster.is_concerned(key, app, labels));
        let filed = concerned.map(|cluster| Filed {
            results: cluster.filed(key),
            is_match: cluster.takes(key, app, labels),
            is_allowed: cluster.access.allows(&key.tenant, labels),
        });
        own.merged(app, self.unplaced(key, app, labels).as_ref(), filed.collect())
    }
}

impl RuntimeCluster {
    /// Returns why the cluster is down, if it is.
    pub fn outage(&self) -> Option<FailureClass> {
        *self.outage.borrow()
    }

    /// Waits until the first lists of copies, policies and routes have succeeded or failed.
    pub async fn wait_for_first_lists(&self) {
        self.copies.wait_for_first_list().await;
        // A watch that fails logs its own error.
        let _ = self.gates.wait_until_synced().await;
    }

    fn is_starting(&self) -> bool {
        self.copies.is_starting() && self.outage().is_none()
    }

    pub fn copy(&self, key: &CopyKey) -> Option<SecretCopy> {
        self.copies.get(key).map(|copy| copy.at(key))
    }

    pub fn copies_of(&self, app: &Key) -> Vec<SecretCopy> {
        let first =
            CopyKey { owner: app.clone(), namespace: Interned::default(), name: String::new() };
        let entries = self.copies.range(&first, |key| key.owner == *app);
        entries.iter().map(|(key, copy)| copy.at(key)).collect()
    }

    /// Returns an app's results, if they and the cache of copies can be trusted. The cache alone may
    /// still show a copy that was deleted for an earlier revision of the app.
    fn current_results(&self, key: &Key, app: &App) -> Option<Results> {
        let is_known = self.copies.is_synced() && self.outage().is_none();
        self.filed(key).filter(|results| is_known && results.revision == app.revision)
    }

    fn is_chosen_by(&self, app: &App) -> bool {
        app.choices.iter().all(|choice| choice.accepts(&self.handle.name, &self.labels))
    }

    /// Whether the app matches this cluster. `labels` are those of its Namespace.
    pub fn takes(&self, key: &Key, app: &App, labels: &Labels) -> bool {
        self.is_chosen_by(app) && self.access.allows(&key.tenant, labels)
    }

    /// Whether the app matches this cluster, or a copy of it was seen here.
    pub fn is_concerned(&self, key: &Key, app: &App, labels: &Labels) -> bool {
        self.takes(key, app, labels) || !self.copies_of(key).is_empty()
    }

    /// Whether a change of the app is worth a place in this cluster's queue.
    pub fn may_be_concerned(&self, key: &Key, app: &App) -> bool {
        (self.is_chosen_by(app) && self.access.lists(&key.tenant))
            || self.filed.lock().contains_key(key)
            || !self.copies_of(key).is_empty()
    }

    pub fn filed(&self, app: &Key) -> Option<Results> {
        self.filed.lock().get(app).cloned()
    }

    pub fn is_being_left_by(&self, app: &Key) -> bool {
        self.filed.lock().get(app).is_some_and(|results| results.is_leaving)
    }

    /// Files or withdraws an app's results, and returns whether that changed anything.
    pub fn file(&self, app: &Key, results: Option<&Results>) -> bool {
        let before = match results {
            Some(results) => self.filed.lock().insert(app.clone(), results.clone()),
            None => self.filed.lock().remove(app),
        };
        before.as_ref() != results
    }

    /// Forgets the results of the apps that no longer exist.
    pub fn forget_all_but(&self, exists: impl Fn(&Key) -> bool) {
        self.filed.lock().retain(|app, _| exists(app));
    }
}
