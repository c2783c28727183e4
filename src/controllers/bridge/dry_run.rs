//! Describes the writes that the bridge would make now, for `hostmark controller --dry-run`.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, future::join, stream};
use tokio::time::Instant;

use super::{
    app::{App, LoginMode},
    copy,
    fleet::RuntimeCluster,
    observe::DeliveryReconciler,
    pass::{AppReconciler, Work},
    plan::{ClientWrite, Step},
    platform::client_id,
    reconciler::Reconciler,
    shard::Shard,
};
use crate::{
    cluster::{Error, rationing_large_objects},
    reconcile::{Key, PlannedWrite, Verb, consumers::Consumers, watch_until_synced},
};

const READS_AT_ONCE: usize = 16;

impl Reconciler<'_> {
    pub async fn planned_writes(&self) -> Result<Vec<PlannedWrite>> {
        self.add_configured_clusters();
        Box::pin(self.add_discovered_clusters()).await?;
        for cluster in self.fleet.clusters() {
            let watches = join(self.watch_copies(&cluster), self.watch_gates(&cluster));
            let lists = async {
                cluster.copies.wait_until_synced().await?;
                cluster.gates.wait_until_synced().await
            };
            match watch_until_synced(Box::pin(watches), lists).await {
                Err(error) if self.fleet.is_configured => {
                    return Err(error.context(format!("the cluster {}", cluster.handle.name)));
                }
                result => result?,
            }
        }
        // The shards are kept to the end, because the search for ownerless copies needs them all.
        let mut shards = Vec::new();
        for cluster in self.context.clusters.shards.list().await? {
            let (shard, _workers) = self.add_shard(cluster);
            shards.push(shard);
        }

        let mut writes = Vec::new();
        for shard in &shards {
            writes.extend(self.planned_writes_on(shard).await?);
        }
        for cluster in self.fleet.clusters() {
            let (runtime, name) = (&cluster.handle, &cluster.handle.name);
            for key in self.unserved_copies(&cluster) {
                writes.push(
                    Verb::Delete.at(name, copy::describe(runtime, &key.namespace, &key.name)),
                );
            }
            for key in self.ownerless_copies(&cluster) {
                let copy = copy::describe(runtime, &key.namespace, &key.name);
                writes.push(Verb::Delete.at(name, format!("{copy}, if {} stays gone", key.owner)));
            }
            writes.extend(self.planned_policy_sweep(&cluster));
        }
        for owner in self.unwanted_clients().await {
            let id = client_id(&self.controller.installation, &owner);
            let deletion = format!("the client {id}, if {owner} stays without platform sign-on");
            writes.push(Verb::Delete.at(self.product(), deletion));
        }
        Ok(writes)
    }

    async fn planned_writes_on(&self, shard: &Shard) -> Result<Vec<PlannedWrite>> {
        watch_until_synced(Box::pin(shard.watch(self)), shard.wait_until_synced()).await?;
        self.settle_key_readers(shard);
        let writes_for = async |(key, app): (Arc<Key>, Arc<App>)| {
            let Some(reconciler) = AppReconciler::new(self, shard, &key, Instant::now()) else {
                return Ok(Vec::new());
            };
            let writes = rationing_large_objects(reconciler.planned_writes(&app));
            writes.await.with_context(|| format!("cannot read {key}"))
        };
        stream::iter(shard.all_apps()).map(writes_for).buffered(READS_AT_ONCE).try_concat().await
    }
}

impl AppReconciler<'_> {
    async fn planned_writes(&self, cached: &App) -> Result<Vec<PlannedWrite>, Error> {
        let (fleet, mut writes) = (&self.reconciler.fleet, Vec::new());
        // A copy is deleted only once the clusters that the app matches have filed their results.
        let (mut clusters, labels) = (fleet.queued(), self.cached_labels().unwrap_or_default());
        clusters.sort_by_key(|cluster| !cluster.takes(self.key, cached, &labels));
        for cluster in clusters.iter().map(Arc::as_ref) {
            if self.concerns(cluster, cached).await?
                && let Some(work) = self.describe_live(Some(cluster), &mut writes).await?
            {
                let results = self.results(Some(cluster), &work.app, &work.deliveries);
                cluster.file(self.key, Some(&results));
            }
        }

        let only = fleet.only();
        if let Some((own, labels)) = self.results_at_rest(only.as_deref(), cached)
            && let Some(results) = fleet.merge(own, self.key, cached, &labels)
            && self.status_changes(&results, cached).is_empty()
        {
            return Ok(writes);
        }
        let Some(work) = self.describe_live(only.as_deref(), &mut writes).await? else {
            return Ok(writes);
        };
        let Some(results) = self.merged_results(only.as_deref(), &work) else { return Ok(writes) };

        let home = &self.tenant_cluster.name;
        if results.may_release {
            if fleet.is_configured && work.app.login_mode == LoginMode::Platform {
                writes.push(self.describe_client_write(&ClientWrite::Delete));
            }
            writes.push(PlannedWrite::finalizer(home, self.key, false));
        }
        let changes = self.status_changes(&results, &work.app);
        writes.extend(changes.set.iter().map(|(_, it)| PlannedWrite::status(home, self.key, it)));
        for name in changes.remove {
            writes.push(Verb::Change.at(home, format!("{}: remove {name}", self.key)));
        }
        Ok(writes)
    }

    /// Plans from live reads, and adds the steps to `writes`. Returns `None` if the app is gone.
    async fn describe_live(
        &self,
        cluster: Option<&RuntimeCluster>,
        writes: &mut Vec<PlannedWrite>,
    ) -> Result<Option<Work>, Error> {
        let Some((work, of_gate)) = self.rehearse(cluster).await? else { return Ok(None) };
        writes.extend(of_gate.into_iter().chain(self.describe(cluster, &work)));
        Ok(Some(work))
    }

    /// Plans from live reads, and returns the plans with the writes of the app's policy, which are
    /// not made. Returns `None` if the app is gone.
    pub async fn rehearse(
        &self,
        cluster: Option<&RuntimeCluster>,
    ) -> Result<Option<(Work, Vec<PlannedWrite>)>, Error> {
        let Some(work) = self.read_app().await? else { return Ok(None) };
        let (of_gate, outcome) = match cluster.and_then(|cluster| self.gate(cluster)) {
            Some(gate) => Box::pin(gate.describe(&work.app, &work.labels)).await,
            None => (Vec::new(), None),
        };
        let mut work = self.plan_live(cluster, work, outcome, None).await?;
        // The namespace is created before the policy.
        work.retain_steps(|step| of_gate.is_empty() || *step != Step::CreateNamespace);
        Ok(Some((work, of_gate)))
    }

    /// Describes every step but the removal of the finalizer.
    fn describe(&self, cluster: Option<&RuntimeCluster>, work: &Work) -> Vec<PlannedWrite> {
        let mut writes = Vec::new();
        if work.steps().any(|step| *step == Step::AddFinalizer) {
            writes.push(PlannedWrite::finalizer(&self.tenant_cluster.name, self.key, true));
        }
        let Some(cluster) = cluster else { return writes };
        for planned in &work.deliveries {
            let delivery = self.delivery(cluster, planned.snapshot.delivery);
            writes.extend(planned.plan.steps.iter().flat_map(|step| delivery.describe(step)));
        }
        writes
    }

    fn describe_client_write(&self, write: &ClientWrite) -> PlannedWrite {
        let (at, client) = (self.reconciler.product(), format!("the client {}", self.client_id()));
        match write {
            ClientWrite::Create { redirect, .. } => {
                Verb::Create.at(at, format!("{client}, for {redirect}"))
            }
            ClientWrite::Repair { redirect } => {
                Verb::Change.at(at, format!("{client}: redirect to {redirect}"))
            }
            ClientWrite::Renew { .. } => Verb::Change.at(at, format!("{client}: renew its secret")),
            ClientWrite::Delete => Verb::Delete.at(at, client),
        }
    }
}

impl DeliveryReconciler<'_> {
    pub fn describe(&self, step: &Step) -> Vec<PlannedWrite> {
        let (runtime, at) = (&self.cluster.handle, &self.cluster.handle.name);
        let secret = |name: &str| copy::describe(runtime, self.namespace, name);
        let account = |name: &str, verb: &str| {
            let account = self.accounts().describe(name);
            Verb::Change.at(at, format!("{account}: {verb} {}", self.copy_name))
        };
        vec![match step {
            Step::AddFinalizer | Step::RemoveFinalizer => return Vec::new(),
            Step::DeleteCopy(copy) => return copy::describe_deletion(runtime, copy),
            Step::CreateNamespace => Verb::Create.at(at, format!("namespaces/{}", self.namespace)),
            Step::CreateCopy => Verb::Create.at(at, secret(&self.copy_name)),
            Step::UpdateCopy(update) => {
                let what = if update.set_value { "its value" } else { "its marks or stray keys" };
                Verb::Change.at(at, format!("{}: {what}", secret(&update.copy.name)))
            }
            Step::ReplaceCopy(update) => Verb::Change
                .at(at, format!("{}: its type, by replacing it", secret(&update.copy.name))),
            Step::AddToAccount(name) => account(name, "add"),
            Step::RemoveFromAccount(name) => account(name, "remove"),
            Step::RestartConsumers(name) => {
                let is_all = self.controller.config.consumers() == Some(Consumers::All);
                let which = if is_all { "workloads" } else { "Deployments" };
                Verb::Change.at(at, format!("the {which} that read {}: restart", secret(name)))
            }
            Step::Client(write) => self.parent.describe_client_write(write),
        }]
    }
}
