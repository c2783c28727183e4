//! The bridge's running state, and what its workers do with each key that they take from a queue.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use futures::future::OptionFuture;
use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, sleep};

use super::{
    BridgeController, CONTROLLER,
    copy::{self, SecretCopy},
    fleet::{Fleet, RuntimeCluster},
    pass::AppReconciler,
    platform::Platform,
    results::Results,
    shard::Shard,
    status::Outcome,
};
use crate::{
    cluster::{Cluster, Error},
    reconcile::{Action, Context, Key, RESYNC, Workers, WriteTracker},
};

/// The state that all shards share. Each [`Shard`] has its own queue and its own caches of apps.
pub struct Reconciler<'a> {
    pub controller: &'a BridgeController,
    pub platform: Option<Platform>,
    pub context: Context,
    pub fleet: Arc<Fleet>,
    /// The apps that this process knows to have a client. The sweep needs them because not every
    /// provider can list its clients.
    pub client_owners: Mutex<BTreeSet<Key>>,
    pub writes: WriteTracker,
    /// The references are weak, so that a shard's caches are freed when kcp removes the shard.
    shards: RwLock<Vec<Weak<Shard>>>,
}

impl<'a> Reconciler<'a> {
    pub fn new(
        controller: &'a BridgeController,
        platform: Option<Platform>,
        context: Context,
    ) -> Self {
        Self {
            controller,
            platform,
            context,
            fleet: Arc::new(Fleet::new(controller.config.has_fleet())),
            client_owners: Mutex::default(),
            writes: WriteTracker::default(),
            shards: RwLock::default(),
        }
    }

    /// Runs the watches, the workers and the sweep for ever.
    pub async fn run(&self) {
        let (shards, configured) =
            (self.context.clusters.shards.clone(), self.add_configured_clusters());
        tokio::select! {
            () = Box::pin(shards.serve(|cluster| self.serve_shard(cluster))) => {}
            () = Box::pin(self.serve_fleet(configured)) => {}
            () = self.resync() => {}
            () = self.sweep_clients() => {}
        }
    }

    async fn serve_shard(&self, cluster: Cluster) {
        let (shard, workers) = self.add_shard(cluster);
        self.context.metrics.count_apps(&(shard.clone() as _));
        let work = async {
            // If the workers started sooner, every app would need live reads, which are slow.
            shard.wait_for_first_lists().await;
            if let Some(only) = self.fleet.only() {
                only.wait_for_first_lists().await;
            }
            self.settle_key_readers(&shard);
            workers.run(|key, queued_at| self.reconcile(&shard, key, queued_at)).await;
        };
        tokio::join!(work, shard.watch(self), shard.follow_clashes());
    }

    /// Notes which of a shard's apps were bridged before this start. Call it after the first lists.
    pub fn settle_key_readers(&self, shard: &Shard) {
        shard.key_readers.settle(shard.all_apps(), |app| !self.cached_copies(app).is_empty());
    }

    /// Returns an app's copies on all clusters.
    pub fn cached_copies(&self, app: &Key) -> Vec<SecretCopy> {
        self.fleet.clusters().iter().flat_map(|cluster| cluster.copies_of(app)).collect()
    }

    /// Sets up a shard, which stays among [`shards`](Self::shards) until the caller drops it.
    pub fn add_shard(&self, cluster: Cluster) -> (Arc<Shard>, Workers) {
        let (shard, workers) = Shard::new(cluster, self);
        let shard = Arc::new(shard);
        let mut shards = self.shards.write();
        shards.retain(|other| other.strong_count() > 0);
        shards.push(Arc::downgrade(&shard));
        (shard, workers)
    }

    pub fn shards(&self) -> Vec<Arc<Shard>> {
        self.shards.read().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn enqueue_all(&self) {
        for shard in self.shards() {
            shard.enqueue_all();
        }
    }

    async fn resync(&self) {
        let interval = if self.platform.is_some() { self.controller.poll_interval } else { RESYNC };
        let poll = || OptionFuture::from(self.platform.as_ref().map(Platform::poll));
        poll().await;
        loop {
            sleep(interval).await;
            poll().await;
            self.enqueue_all();
        }
    }

    /// Names the identity provider in logs and in the descriptions of planned writes.
    pub fn product(&self) -> &'static str {
        self.platform.as_ref().map_or("the identity provider", Platform::product)
    }

    /// Reconciles an app from its shard's queue.
    async fn reconcile(&self, shard: &Shard, key: Key, queued_at: Instant) -> Action {
        let Some(reconciler) = AppReconciler::new(self, shard, &key, queued_at) else {
            return Action::AwaitChange;
        };
        // The sweep cleans up after an app that is gone. If the cache is not synced, the end of
        // the next list queues the app again.
        let Some(app) = shard.synced_app(&key) else {
            shard.clashes.forget(&key);
            return Action::AwaitChange;
        };

        let only = self.fleet.only();
        let Some(result) = reconciler.reconcile(only.as_deref(), &app).await.transpose() else {
            return Action::AwaitChange;
        };
        let result = result.map(|results| {
            let action = if let Some(only) = &only {
                if !reconciler.kind().secrets.is_empty() || reconciler.kind().login.is_some() {
                    reconciler.count(only, &results, &app);
                }
                action_after(&results, only)
            } else if results
                .entries
                .iter()
                .any(|it| it.cluster.is_none() && it.outcome.needs_retry())
            {
                Action::Retry
            } else {
                // Each cluster's own queue retries the faults that it has filed.
                Action::AwaitChange
            };
            (reconciler.reason(&results, &app), action)
        });
        self.context.metrics.finished_as(CONTROLLER, &key, result)
    }

    /// Reconciles an app from the queue of one cluster of a fleet, and files the results there.
    pub async fn reconcile_on(
        &self,
        cluster: &RuntimeCluster,
        key: Key,
        queued_at: Instant,
    ) -> Action {
        let shard = self.shards().into_iter().find(|shard| shard.synced_app(&key).is_some());
        let Some(shard) = shard else { return Action::AwaitChange };
        shard.wait_for_first_lists().await;
        let reconciler = AppReconciler::new(self, &shard, &key, queued_at);
        let Some((reconciler, app)) = reconciler.zip(shard.synced_app(&key)) else {
            return Action::AwaitChange;
        };

        let results = match reconciler.reconcile_on(cluster, &app).await {
            Ok(results) => results,
            Err(error) => {
                return self.context.metrics.finished(CONTROLLER, &key, Err(error.into()));
            }
        };
        if cluster.file(&key, results.as_ref()) {
            shard.enqueue_dependents(&key);
        }
        let Some(results) = results else { return Action::AwaitChange };
        if results.entries.iter().all(|entry| entry.outcome != Outcome::Pending) {
            reconciler.count(cluster, &results, &app);
        }
        action_after(&results, cluster)
    }

    /// Returns the cluster whose uid this installation's clients record. With a fleet, that
    /// is the home cluster.
    pub fn identifying_cluster(&self) -> &Cluster {
        &self.context.clusters.runtime
    }

    pub async fn delete_copy(
        &self,
        cluster: &RuntimeCluster,
        copy: &SecretCopy,
    ) -> Result<(), Error> {
        let uses_accounts = !cluster.accounts.is_empty();
        copy::delete(&cluster.handle, copy, uses_accounts).await
    }
}

/// While a cluster is down there is no retry, because its return queues every app.
fn action_after(results: &Results, cluster: &RuntimeCluster) -> Action {
    if results.needs_retry() && cluster.outage().is_none() {
        Action::Retry
    } else {
        Action::AwaitChange
    }
}
