//! Deletes the policies that no app needs, once their routes are gone.

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::{Gate, is_gate_of, keep::read_route, policy::Policy};
use crate::{
    cluster::Error,
    controllers::bridge::{
        copy::CopyKey, fleet::RuntimeCluster, pass::AppReconciler, reconciler::Reconciler,
        shard::Shard, sweep::is_missing_from_caches,
    },
    reconcile::{Cache, OrphanCandidates, PlannedWrite, Verb},
};

impl Reconciler<'_> {
    /// Looks for one cluster's spent policies at an interval, for ever, if any kind has `login`.
    pub async fn sweep_policies(&self, cluster: &RuntimeCluster) {
        let gates = cluster.gates.policies.iter();
        join_all(gates.map(|(gate, cache)| self.sweep_gate(cluster, *gate, cache))).await;
    }

    async fn sweep_gate(
        &self,
        cluster: &RuntimeCluster,
        gate: &dyn Gate,
        cache: &Cache<CopyKey, Policy>,
    ) {
        let mut candidates = OrphanCandidates::new(self.context.orphan_grace);
        loop {
            sleep(candidates.interval()).await;
            for key in candidates.due(self.spent_policies(cluster, gate), Instant::now()) {
                let Some(policy) = cache.get(&key) else { continue };
                if let Err(error) = self.delete_if_spent(cluster, gate, &key, &policy).await {
                    tracing::warn!(owner = %key.owner, %error, "cannot sweep its policy");
                }
            }
        }
    }

    /// Describes the deletions that the sweep would make.
    pub fn planned_policy_sweep(&self, cluster: &RuntimeCluster) -> Vec<PlannedWrite> {
        let mut writes = Vec::new();
        for (gate, _) in &cluster.gates.policies {
            for CopyKey { namespace, name, .. } in self.spent_policies(cluster, *gate) {
                let policy = cluster.handle.custom(&gate.resource(), &namespace).describe(&name);
                let deletion = format!("{policy}, if its route stays gone");
                writes.push(Verb::Delete.at(&cluster.handle.name, deletion));
            }
        }
        writes
    }

    /// Returns the policies that have neither a route nor an app that needs them, by the caches.
    fn spent_policies(&self, cluster: &RuntimeCluster, gate: &dyn Gate) -> Vec<CopyKey> {
        let (routes, shards) = (&cluster.gates.routes, self.shards());
        let cache =
            cluster.gates.policies_of(gate).filter(|it| it.is_synced() && routes.is_complete());
        let mut spent = Vec::new();
        for (key, policy) in cache.map(Cache::all).unwrap_or_default() {
            let exists =
                |name: &String| routes.get(&(key.namespace.to_string(), name.clone())).is_some();
            if !policy.terminating
                && !policy.routes.iter().any(exists)
                && (is_missing_from_caches(&key.owner, &shards)
                    || shards
                        .iter()
                        .any(|it| self.is_unneeded(it, cluster, gate, &key) == Some(true)))
            {
                spent.push(CopyKey::clone(&key));
            }
        }
        spent
    }

    /// Whether a policy's owner has no use for it. Returns `None` if this shard cannot tell.
    fn is_unneeded(
        &self,
        shard: &Shard,
        cluster: &RuntimeCluster,
        gate: &dyn Gate,
        key: &CopyKey,
    ) -> Option<bool> {
        let cached = shard.synced_app(&key.owner)?;
        let reconciler = AppReconciler::new(self, shard, &key.owner, Instant::now())?;
        let (app, labels) = reconciler.with_cached_labels(&cached)?;
        let own = reconciler.gate(cluster).filter(|_| is_gate_of(gate, reconciler.kind()));
        Some(own.is_none_or(|own| own.key != *key || own.demand(&app, &labels).lets_go()))
    }

    /// Deletes a policy if live reads confirm what the caches show.
    async fn delete_if_spent(
        &self,
        cluster: &RuntimeCluster,
        gate: &dyn Gate,
        key: &CopyKey,
        policy: &Policy,
    ) -> Result<(), Error> {
        let (CopyKey { owner, namespace, name }, shards) = (key, self.shards());
        let is_unneeded =
            shards.iter().any(|it| self.is_unneeded(it, cluster, gate, key) == Some(true));
        if !is_unneeded && !self.is_gone(owner).await {
            return Ok(());
        }
        for route in &policy.routes {
            if read_route(&cluster.handle, namespace, route).await?.is_some() {
                return Ok(());
            }
        }
        let api = cluster.handle.custom(&gate.resource(), namespace);
        api.delete(name, &policy.uid, &policy.resource_version).await?;
        self.context.metrics.orphans_deleted.inc();
        tracing::info!(%owner, "swept {}", api.describe(name));
        Ok(())
    }
}
