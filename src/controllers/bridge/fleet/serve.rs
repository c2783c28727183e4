//! Runs the watches and the workers of each cluster, for as long as it is in the fleet.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream::FuturesUnordered,
};
use hostmark_webhook::Labels;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Access, ClusterSecrets, Listing, RuntimeCluster, discovery::Found};
use crate::{
    cluster::{Cluster, FailureClass, Selector},
    controllers::bridge::{
        CONTROLLER,
        accounts::PullSecrets,
        copy::{CachedCopy, CopyKey},
        gate::GateCaches,
        reconciler::Reconciler,
    },
    reconcile::{Cache, Changed, Key, Queue, RESYNC, Workers},
};

/// The least time between two lists of the cluster Secrets, and the wait after one has failed.
const LIST_PAUSE: Duration = Duration::from_millis(200);
const LIST_RETRY: Duration = Duration::from_secs(5);

/// A cluster that a Secret describes. Dropping this stops the work on it.
struct Discovered {
    cluster: Arc<RuntimeCluster>,
    fingerprint: u64,
    _running: DropGuard,
}

/// What the last list of the cluster Secrets showed.
#[derive(Default)]
struct Known {
    clusters: BTreeMap<String, Discovered>,
    /// The reports of the skipped Secrets, each of which is logged once.
    skipped: BTreeSet<String>,
}

type Tasks<'t> = mpsc::UnboundedSender<BoxFuture<'t, ()>>;

impl Reconciler<'_> {
    fn new_cluster(
        &self,
        handle: Cluster,
        labels: Labels,
        access: Access,
        outage: watch::Receiver<Option<FailureClass>>,
    ) -> (Arc<RuntimeCluster>, Workers) {
        let (queue, workers) = Queue::new(self.context.metrics.queue_depth(CONTROLLER));
        let copies = Cache::grouped_by(|key: &CopyKey, copy: &CachedCopy| {
            copy.has_accounts().then(|| key.namespace.to_string())
        });
        let names = self.controller.account_names().into_iter();
        let accounts = names.map(|name| (name.to_owned(), Cache::default())).collect();
        let (filed, namespace_reads) = Default::default();
        let cluster = RuntimeCluster {
            handle,
            labels,
            access,
            outage,
            copies,
            accounts,
            gates: GateCaches::new(&self.controller.kinds),
            namespace_reads,
            queue,
            filed,
        };
        (Arc::new(cluster), workers)
    }

    /// Makes the fleet hold the clusters that were opened at start-up, and returns those.
    pub fn add_configured_clusters(&self) -> Vec<(Arc<RuntimeCluster>, Workers)> {
        let (config, opened) = (&self.controller.config, &self.context.clusters);
        let mut added = Vec::new();
        if !config.has_fleet() {
            let (handle, outage) = (opened.runtime.clone(), opened.runtime_outage.clone());
            added.push(self.new_cluster(handle, Labels::default(), Access::OPEN, outage));
        }
        for listed in config.listed_clusters() {
            let name = &*listed.name;
            let (handle, outage) =
                (opened.others[name].clone(), opened.other_outages[name].clone());
            added.push(self.new_cluster(handle, listed.labels(), listed.access(), outage));
        }
        let listing =
            if config.cluster_secrets.is_some() { Listing::Starting } else { Listing::Whole };
        *self.fleet.state.write() = (added.iter().map(|it| it.0.clone()).collect(), listing);
        added
    }

    /// Adds the clusters that the Secrets describe now, without serving them.
    pub async fn add_discovered_clusters(&self) -> Result<()> {
        let Some(secrets) = &self.controller.config.cluster_secrets else { return Ok(()) };
        let (tasks, _never_run) = mpsc::unbounded_channel();
        self.relist(secrets, &self.fleet.clusters(), &mut Known::default(), &tasks).await
    }

    /// Serves every cluster for ever, and follows the Secrets that describe more of them.
    pub async fn serve_fleet(&self, configured: Vec<(Arc<RuntimeCluster>, Workers)>) {
        let (tasks, mut started) = mpsc::unbounded_channel();
        let mut running = FuturesUnordered::new();
        for (cluster, workers) in configured {
            running.push(self.serve_cluster(cluster, workers).boxed());
        }
        let run = async {
            loop {
                tokio::select! {
                    Some(task) = started.recv() => running.push(task),
                    Some(()) = running.next() => {}
                }
            }
        };
        tokio::join!(run, self.follow_cluster_secrets(&tasks));
    }

    async fn follow_cluster_secrets<'t>(&'t self, tasks: &Tasks<'t>) {
        let Some(secrets) = &self.controller.config.cluster_secrets else { return };
        let (configured, changed) = (self.fleet.clusters(), Notify::new());
        let follow = async {
            let (mut known, mut last_error) = (Known::default(), None);
            loop {
                let result = self.relist(secrets, &configured, &mut known, tasks).await;
                let error = result.err().map(|error| format!("{error:#}"));
                if let Some(text) = error.as_ref().filter(|_| error != last_error) {
                    tracing::error!("keeping the last list of clusters: {text}");
                    self.note_failed_list();
                }
                let wait = if error.is_some() { LIST_RETRY } else { RESYNC };
                last_error = error;
                sleep(LIST_PAUSE).await;
                let _ = timeout(wait, changed.notified()).await;
            }
        };
        tokio::join!(follow, secrets.watch(&self.context, &changed));
    }

    fn note_failed_list(&self) {
        if self.fleet.state.read().1 == Listing::Starting {
            self.fleet.state.write().1 = Listing::Failed;
            self.enqueue_all();
        }
    }

    /// Lists the cluster Secrets, and makes the fleet what they say. A cluster whose credentials or
    /// labels have changed starts afresh.
    async fn relist<'t>(
        &'t self,
        secrets: &ClusterSecrets,
        configured: &[Arc<RuntimeCluster>],
        known: &mut Known,
        tasks: &Tasks<'t>,
    ) -> Result<()> {
        let listed = secrets.list(&self.controller.config, &self.context.clusters.home).await?;
        let (mut now, mut has_changed) = (Known::default(), false);
        for (secret, found) in listed {
            let result = match found {
                Ok(found) if known.has(&found) => {
                    now.clusters.extend(known.clusters.remove_entry(&found.name));
                    continue;
                }
                Ok(found) => self.start(found, secrets.access(), tasks).await,
                Err(why) => Err(why),
            };
            match result {
                Ok(started) => {
                    has_changed = true;
                    now.clusters.insert(started.cluster.handle.name.to_string(), started);
                }
                Err(why) => _ = now.skipped.insert(format!("skipping {secret}: {why:#}")),
            }
        }
        for report in now.skipped.difference(&known.skipped) {
            tracing::error!("{report}");
        }
        for cluster in known.clusters.keys().filter(|name| !now.clusters.contains_key(*name)) {
            has_changed = true;
            tracing::warn!(cluster, "a cluster has left the fleet; its copies are forgotten");
        }

        let discovered = now.clusters.values().map(|it| &it.cluster);
        let all = configured.iter().chain(discovered).cloned().collect();
        let (_, before) = std::mem::replace(&mut *self.fleet.state.write(), (all, Listing::Whole));
        *known = now;
        if has_changed || before != Listing::Whole {
            self.enqueue_all();
        }
        Ok(())
    }

    async fn start<'t>(
        &'t self,
        found: Found,
        access: Access,
        tasks: &Tasks<'t>,
    ) -> Result<Discovered> {
        let opened = &self.context.clusters;
        let handle = opened.home.connect_to(&found.name, &found.kubeconfig).await?;
        let (outage, probe) = opened.health.probe(handle.clone());
        let (cluster, workers) = self.new_cluster(handle, found.labels, access, outage);
        let (removed, served) = (CancellationToken::new(), cluster.clone());
        let running = removed.clone().drop_guard();
        let task = async move {
            tracing::info!(cluster = &*served.handle.name, "serving a cluster");
            let work = async { tokio::join!(probe, self.serve_cluster(served, workers)) };
            removed.run_until_cancelled(Box::pin(work)).await;
        };
        // The receiver lives for as long as the fleet is served.
        let _ = tasks.send(task.boxed());
        Ok(Discovered { cluster, fingerprint: found.kubeconfig.fingerprint(), _running: running })
    }

    async fn serve_cluster(&self, cluster: Arc<RuntimeCluster>, workers: Workers) {
        let work = async {
            // If the workers started sooner, every app would need live reads, which are slow.
            let mut outage = cluster.outage.clone();
            tokio::select! {
                () = cluster.wait_for_first_lists() => {}
                Ok(()) = async { outage.wait_for(Option::is_some).await.map(drop) } => {}
            }
            workers.run(|key, queued_at| self.reconcile_on(&cluster, key, queued_at)).await;
        };
        let accounts =
            cluster.accounts.iter().map(|(name, cache)| self.watch_accounts(&cluster, name, cache));
        let accounts = join_all(accounts);
        tokio::join!(
            work,
            accounts,
            self.watch_copies(&cluster),
            Box::pin(self.watch_gates(&cluster)),
            Box::pin(self.sweep_policies(&cluster)),
            self.follow_outage(&cluster),
            self.sweep_copies(&cluster)
        );
    }

    pub async fn watch_copies(&self, cluster: &RuntimeCluster) {
        let selector = Selector::Labels(self.controller.installation.selector());
        let watch = self.context.watch(cluster.handle.all::<Secret>(), selector);
        let to_entry = |secret: &Secret| CachedCopy::entry(secret, self.controller);
        let notify = |changed: Changed<'_, CopyKey>| self.enqueue_owner(cluster, &changed);
        cluster.copies.sync_with(watch, to_entry, notify).await;
    }

    /// Queues the app whose copy or policy has changed.
    pub fn enqueue_owner(&self, cluster: &RuntimeCluster, changed: &Changed<'_, CopyKey>) {
        match changed {
            // The tenant's other apps of that name may be waiting for the copy's name to be free.
            Changed::One(CopyKey { owner, .. }) | Changed::Status(CopyKey { owner, .. }) => {
                self.enqueue_on(cluster, &Key::prefix(&owner.tenant, &owner.name));
            }
            Changed::All => self.enqueue_on(cluster, &Key::default()),
        }
    }

    async fn watch_accounts(
        &self,
        cluster: &RuntimeCluster,
        name: &str,
        cache: &Cache<String, PullSecrets>,
    ) {
        let api = cluster.handle.all::<ServiceAccount>();
        let watch = self.context.watch(api, Selector::Name(name.to_owned()));
        let to_entry = |account: &ServiceAccount| Some(PullSecrets::cache_entry(account));
        let notify = |changed: Changed<'_, String>| match changed {
            Changed::One(namespace) | Changed::Status(namespace) => {
                for (copy, _) in cluster.copies.group(namespace) {
                    self.enqueue_on(cluster, &Key::prefix(&copy.owner.tenant, &copy.owner.name));
                }
            }
            Changed::All => self.enqueue_on(cluster, &Key::default()),
        };
        cache.sync_with(watch, to_entry, notify).await;
    }

    /// Queues the cluster's apps whenever it goes down or comes back.
    async fn follow_outage(&self, cluster: &RuntimeCluster) {
        let mut outage = cluster.outage.clone();
        while outage.changed().await.is_ok() {
            self.enqueue_on(cluster, &Key::default());
        }
    }

    fn enqueue_on(&self, cluster: &RuntimeCluster, prefix: &Key) {
        for shard in self.shards() {
            shard.enqueue_on(cluster, prefix);
        }
    }
}

impl Known {
    fn has(&self, found: &Found) -> bool {
        self.clusters.get(&found.name).is_some_and(|known| {
            known.fingerprint == found.kubeconfig.fingerprint()
                && known.cluster.labels == found.labels
        })
    }
}
