//! The watches, caches and queue for one API server that holds apps. A plain cluster is one shard,
//! and kcp can have several.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use hostmark_webhook::{Kind, Tenancy};
use k8s_openapi::api::core::v1::Secret;
use tokio::time::{Instant, sleep};

use super::{
    BridgeController, CONTROLLER,
    app::App,
    claims::{self, BindingKey, Bindings, ClaimState},
    clash::Clashes,
    content::{self, SourceKey, Summary},
    copy,
    fleet::{Fleet, RuntimeCluster},
    observe::SourceReads,
    reconciler::Reconciler,
    shared_key::KeyReaders,
    source::{SourceLocation, SourceSecret},
    status::Outcome,
};
use crate::{
    cluster::{Api, Cluster, Error, RawObject, Selector, app_resource, kcp},
    reconcile::{Cache, Changed, Key, NamespaceCache, Queue, Wake, Workers},
};

pub struct Shard {
    cluster: Cluster,
    tenancy: Tenancy,
    pub kinds: Vec<WatchedKind>,
    pub sources: Cache<SourceLocation, SourceSecret>,
    /// Each tenant's APIBinding. The cache is filled only under kcp.
    pub bindings: Bindings,
    /// The cache is filled only if the bridge reads any label.
    pub namespaces: NamespaceCache,
    pub key_readers: KeyReaders,
    pub clashes: Clashes,
    queue: Queue,
    fleet: Arc<Fleet>,
}

/// The apps of one kind on one shard. Only the kinds that the bridge serves are watched.
pub struct WatchedKind {
    /// The kind's position among the configured kinds.
    index: usize,
    /// The kind and its group, as a [`Key`] has them.
    pub qualified_name: String,
    /// The API that lists the apps of all tenants.
    pub api: Api<RawObject>,
    pub apps: Cache<Key, App>,
    /// For each of the kind's `secrets`, what a copy of each of its sources would hold.
    pub sources: Vec<Cache<SourceKey, Result<Summary, Outcome>>>,
    pub source_reads: SourceReads,
}

impl WatchedKind {
    pub fn kind<'a>(&self, controller: &'a BridgeController) -> &'a Kind {
        &controller.kinds[self.index]
    }
}

impl Shard {
    pub fn new(cluster: Cluster, reconciler: &Reconciler<'_>) -> (Self, Workers) {
        let tenancy = reconciler.controller.tenancy;
        let mut kinds = Vec::new();
        for (index, kind) in reconciler.controller.kinds.iter().enumerate() {
            if kind.is_bridged() {
                kinds.push(WatchedKind {
                    index,
                    qualified_name: kind.qualified(),
                    api: cluster.of_all_tenants(tenancy).custom(&app_resource(kind), ""),
                    apps: Cache::default(),
                    sources: kind.secrets.iter().map(|_| Cache::default()).collect(),
                    source_reads: SourceReads::default(),
                });
            }
        }
        let (queue, workers) = Queue::new(reconciler.context.metrics.queue_depth(CONTROLLER));
        let shard = Self {
            cluster,
            tenancy,
            kinds,
            sources: Cache::default(),
            bindings: Cache::default(),
            namespaces: NamespaceCache::new(reconciler.controller.label_keys()),
            key_readers: KeyReaders::default(),
            clashes: Clashes::default(),
            queue,
            fleet: reconciler.fleet.clone(),
        };
        (shard, workers)
    }

    /// Returns the handle through which one tenant's objects are read and written.
    pub fn tenant_cluster(&self, tenant: &str) -> Cluster {
        self.cluster.of_tenant(self.tenancy, tenant)
    }

    /// Runs the shard's watches for ever. Each of them serves all tenants.
    pub async fn watch(&self, reconciler: &Reconciler<'_>) {
        let apps = join_all(self.kinds.iter().map(|watched| self.watch_apps(reconciler, watched)));
        let mut listed = Vec::new();
        for watched in &self.kinds {
            for position in 0..watched.sources.len() {
                listed.push(self.watch_listed_sources(reconciler, watched, position));
            }
        }
        tokio::join!(
            apps,
            join_all(listed),
            self.watch_sources(reconciler),
            self.watch_bindings(reconciler),
            self.watch_namespaces(reconciler)
        );
    }

    /// Queues each app whose clash with another installation is due for a look, for ever.
    pub async fn follow_clashes(&self) {
        loop {
            sleep(Duration::from_secs(1)).await;
            for key in self.clashes.due(Instant::now()) {
                self.queue.push(&key);
            }
        }
    }

    /// Waits until the first lists of apps, source Secrets and Namespaces have succeeded or failed.
    pub async fn wait_for_first_lists(&self) {
        for watched in &self.kinds {
            watched.apps.wait_for_first_list().await;
            for sources in &watched.sources {
                sources.wait_for_first_list().await;
            }
        }
        self.sources.wait_for_first_list().await;
        if !self.namespaces.keys.is_empty() {
            self.namespaces.cache.wait_for_first_list().await;
        }
    }

    /// Waits for the first list of every watch. It fails if apps, source Secrets or Namespaces
    /// cannot be listed.
    pub async fn wait_until_synced(&self) -> Result<(), Error> {
        for watched in &self.kinds {
            watched.apps.wait_until_synced().await?;
            for sources in &watched.sources {
                sources.wait_until_synced().await?;
            }
        }
        if self.tenancy == Tenancy::Kcp {
            self.bindings.wait_for_first_list().await;
        }
        if !self.namespaces.keys.is_empty() {
            self.namespaces.cache.wait_until_synced().await?;
        }
        self.sources.wait_until_synced().await
    }

    async fn watch_apps(&self, reconciler: &Reconciler<'_>, watched: &WatchedKind) {
        let controller = reconciler.controller;
        let kind = watched.kind(controller);
        let watch = reconciler.context.watch(watched.api.clone(), Selector::All);
        let to_entry = |object: &RawObject| {
            let key = Key::of_app(object, kind, self.tenancy)?;
            Some((key, App::read(object, kind, controller).trimmed()))
        };
        let notify = |changed: Changed<'_, Key>| match changed {
            Changed::One(key) | Changed::Status(key) => {
                let of_tenant = || self.apps_from(&Key::prefix(&key.tenant, ""));
                let app = watched.apps.get(key);
                if let Some(other) = self.key_readers.update(key, app.as_deref(), of_tenant) {
                    self.queue.push(&other);
                }
                self.enqueue(&Key::prefix(&key.tenant, &key.name), Wake::after(&changed));
            }
            Changed::All => {
                self.key_readers.rebuild(self.all_apps().iter().map(|(key, app)| (&**key, &**app)));
                self.enqueue_all();
            }
        };
        watched.apps.sync_with(watch, to_entry, notify).await;
    }

    async fn watch_sources(&self, reconciler: &Reconciler<'_>) {
        let config = &reconciler.controller.config.source;
        let secrets = self.cluster.of_all_tenants(self.tenancy).all::<Secret>();
        let watch = reconciler.context.watch(secrets, Selector::Name(config.name().to_owned()));
        let to_entry = |secret: &Secret| SourceSecret::cache_entry(secret, reconciler.controller);
        let notify = |changed: Changed<'_, SourceLocation>| match changed {
            Changed::One(source) if !config.is_shared(self.tenancy) => {
                self.enqueue_tenant(&source.tenant);
            }
            Changed::One(_) | Changed::Status(_) | Changed::All => self.enqueue_all(),
        };
        self.sources.sync_with(watch, to_entry, notify).await;
    }

    /// Watches the sources of the delivery at `position` in a kind's `secrets`.
    async fn watch_listed_sources(
        &self,
        reconciler: &Reconciler<'_>,
        watched: &WatchedKind,
        position: usize,
    ) {
        let delivery = &watched.kind(reconciler.controller).secrets[position];
        let secrets = match &delivery.from.namespace {
            Some(namespace) => reconciler.context.clusters.home.namespaced::<Secret>(namespace),
            None => self.cluster.of_all_tenants(self.tenancy).all(),
        };
        let watch = reconciler.context.watch(secrets, content::selector(delivery));
        let to_entry = |secret: &Secret| content::cache_entry(secret, delivery, self.tenancy);
        let notify = |changed: Changed<'_, SourceKey>| match changed {
            Changed::One(source) | Changed::Status(source) => {
                let may_read = |app: &Key| source.tenant.is_empty() || *app.tenant == source.tenant;
                for (key, app) in watched.apps.range(&Key::prefix(&source.tenant, ""), may_read) {
                    if app.requests[position].source.as_ref() == Some(&source.name) {
                        self.push(&key, &app, Wake::Now);
                    }
                }
            }
            Changed::All => self.enqueue_all(),
        };
        watched.sources[position].sync_with(watch, to_entry, notify).await;
    }

    async fn watch_bindings(&self, reconciler: &Reconciler<'_>) {
        if self.tenancy != Tenancy::Kcp {
            return;
        }
        let bindings = self.cluster.of_all_tenants(self.tenancy).custom(&kcp::bindings(), "");
        let watch = reconciler.context.watch(bindings, Selector::All);
        let notify = |changed: Changed<'_, BindingKey>| match changed {
            Changed::One(binding) | Changed::Status(binding) => {
                self.enqueue_tenant(&binding.tenant);
            }
            Changed::All => self.enqueue_all(),
        };
        self.bindings.sync_with(watch, claims::cache_entry, notify).await;
    }

    async fn watch_namespaces(&self, reconciler: &Reconciler<'_>) {
        if self.namespaces.keys.is_empty() {
            return;
        }
        let watch = reconciler.context.watch(NamespaceCache::api(&self.cluster), Selector::All);
        let notify = |changed: Changed<'_, String>| match changed {
            // Labels are read only where a tenant is a Namespace.
            Changed::One(name) | Changed::Status(name) => self.enqueue_tenant(name),
            Changed::All => self.enqueue_all(),
        };
        self.namespaces.sync_with(watch, notify).await;
    }

    pub fn enqueue_all(&self) {
        self.enqueue(&Key::default(), Wake::Now);
    }

    fn enqueue_tenant(&self, tenant: &str) {
        self.enqueue(&Key::prefix(tenant, ""), Wake::Now);
    }

    /// Queues the apps that have the tenant and the name of `prefix`, on every cluster.
    pub fn enqueue(&self, prefix: &Key, wake: Wake) {
        for (key, app) in self.apps_from(prefix) {
            self.push(&key, &app, wake);
        }
    }

    /// Queues an app here, and on each cluster of a fleet that it may concern.
    fn push(&self, key: &Key, app: &App, wake: Wake) {
        self.queue.push_to_wake(key, wake);
        for cluster in self.fleet.queued().iter().filter(|it| it.may_be_concerned(key, app)) {
            cluster.queue.push_to_wake(key, wake);
        }
    }

    /// Queues the apps that have the tenant and the name of `prefix`, after a change on `cluster`.
    pub fn enqueue_on(&self, cluster: &RuntimeCluster, prefix: &Key) {
        for (key, app) in self.apps_from(prefix) {
            if self.fleet.is_configured && cluster.may_be_concerned(&key, &app) {
                cluster.queue.push(&key);
            }
            self.enqueue_dependents(&key);
        }
    }

    /// Queues what waits for an app's state on one cluster: its own reconcile, and those on the
    /// clusters that it is leaving.
    pub fn enqueue_dependents(&self, app: &Key) {
        self.queue.push(app);
        for cluster in self.fleet.queued().iter().filter(|it| it.is_being_left_by(app)) {
            cluster.queue.push(app);
        }
    }

    /// Returns a cached app, unless its cache may be out of date.
    pub fn synced_app(&self, key: &Key) -> Option<Arc<App>> {
        let apps = &self.kind_of(key)?.apps;
        apps.get(key).filter(|_| apps.is_synced())
    }

    pub fn all_apps(&self) -> Vec<(Arc<Key>, Arc<App>)> {
        self.apps_from(&Key::default())
    }

    /// Returns the cached apps that have the tenant and the name of `prefix`. An empty tenant or
    /// name matches any.
    fn apps_from(&self, prefix: &Key) -> Vec<(Arc<Key>, Arc<App>)> {
        let matches = |key: &Key| {
            (prefix.tenant.is_empty() || prefix.tenant == key.tenant)
                && (prefix.name.is_empty() || prefix.name == key.name)
        };
        self.kinds.iter().flat_map(|watched| watched.apps.range(prefix, matches)).collect()
    }

    pub fn kind_of(&self, app: &Key) -> Option<&WatchedKind> {
        self.kinds.iter().find(|watched| watched.qualified_name == *app.kind)
    }

    /// Tells whether a tenant lets hostmark read its Secrets. Outside kcp, no tenant is asked.
    pub fn claim_state(&self, tenant: &str) -> ClaimState {
        match self.tenancy {
            Tenancy::Namespace => ClaimState::Accepted,
            Tenancy::Kcp => ClaimState::of(tenant, &self.bindings),
        }
    }

    /// Whether another app's copy may have the same name and namespace as the copy of `key`.
    pub fn is_copy_name_contested(&self, key: &Key, controller: &BridgeController) -> bool {
        // A cache that is not complete could be missing just such an app.
        let has_login = |watched: &WatchedKind| watched.kind(controller).credentials;
        if self.kinds.iter().any(|watched| has_login(watched) && !watched.apps.is_complete()) {
            return true;
        }
        let place_of = |key: &Key| {
            (controller.config.runtime_namespace(key, self.tenancy), copy::name(key, controller))
        };
        let same_name = self.apps_from(&Key::prefix(&key.tenant, &key.name));
        same_name.iter().any(|(other, app)| {
            let may_have_copy = app.wants_copy()
                || (app.has_finalizer && self.kind_of(other).is_some_and(has_login));
            **other != *key && may_have_copy && place_of(other) == place_of(key)
        })
    }
}
