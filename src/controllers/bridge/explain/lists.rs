//! Fills the caches with the few objects that the plan of one app reads from them.

use anyhow::{Context, Result};
use futures::future::join_all;
use hostmark_webhook::{Tenancy, names::is_dns_label};
use k8s_openapi::api::core::v1::Secret;

use crate::{
    cluster::{Error, RawObject, kcp},
    controllers::bridge::{
        app::App, claims, copy::CachedCopy, fleet::RuntimeCluster, gate::Policy,
        pass::AppReconciler,
    },
    reconcile::{Key, State, Statement},
};

impl AppReconciler<'_> {
    /// Returns a statement for each list that failed, but that the plan can do without.
    pub(super) async fn fill_caches(&self, app: &App) -> Result<Vec<Statement>> {
        let clusters = self.reconciler.fleet.clusters();
        let (claims, neighbours, outputs) = tokio::join!(
            self.list_claims(),
            self.list_apps_of_tenant(app),
            join_all(clusters.iter().map(|cluster| self.list_outputs(cluster)))
        );
        claims.context("cannot list the workspace's APIBindings")?;
        self.reconciler.settle_key_readers(self.shard);

        let mut skipped = Vec::new();
        if let Err(error) = neighbours {
            let message = format!(
                "cannot list the tenant's other apps, which may read the same key: {error}"
            );
            skipped.push(State::Skipped.of("source", message));
        }
        for (cluster, result) in clusters.iter().zip(outputs) {
            if let Err(error) = result {
                let message = format!(
                    "cannot list the app's copies and policies, so any that are left over go unseen: {error}"
                );
                skipped.push(State::Skipped.of("cluster", message).on(&cluster.handle.name));
            }
        }
        Ok(skipped)
    }

    async fn list_claims(&self) -> Result<(), Error> {
        if self.controller.tenancy != Tenancy::Kcp {
            return Ok(());
        }
        let bindings = self.watched.api.cluster().custom(&kcp::bindings(), "");
        let of_tenant =
            |binding| claims::cache_entry(&binding).filter(|it| it.0.tenant == *self.key.tenant);
        self.shard.bindings.fill(bindings.list("", of_tenant).await?.into_iter());
        Ok(())
    }

    /// The tenant's other apps may read the same key of the source, or want the same name for a copy.
    async fn list_apps_of_tenant(&self, app: &App) -> Result<(), Error> {
        let tenancy = self.controller.tenancy;
        let namespace = if tenancy == Tenancy::Kcp { "" } else { &self.key.namespace };
        let mut result = Ok(());
        for watched in &self.shard.kinds {
            let (kind, mut found) = (watched.kind(self.controller), Vec::new());
            let visit = |object: RawObject, _: &str| {
                let key = Key::of_app(&object, kind, tenancy);
                found.extend(key.map(|key| (key, App::read(&object, kind, self.controller))));
            };
            if app.wants_copy() && kind.credentials {
                let apps = watched.api.at(self.tenant_cluster.clone(), namespace);
                result = result.and(apps.for_each("", visit).await.map(drop));
            }
            watched.apps.fill(found.into_iter());
        }
        let apps = self.shard.all_apps();
        self.shard.key_readers.rebuild(apps.iter().map(|(key, app)| (&**key, &**app)));
        result
    }

    /// Lists the app's copies and policies in its runtime namespace.
    async fn list_outputs(&self, cluster: &RuntimeCluster) -> Result<(), Error> {
        let namespace = &self.runtime_namespace;
        if cluster.outage().is_some() || !is_dns_label(namespace) {
            return Ok(());
        }
        let owned = self.controller.installation.owner(self.key).selector();
        let copies = cluster.handle.namespaced::<Secret>(namespace);
        let to_entry = |secret: &Secret| CachedCopy::entry(secret, self.controller);
        let mut result = cluster.copies.list_once(&copies, &owned, to_entry).await;
        for (gate, cache) in cluster.gates.policies.iter().filter(|_| self.kind().login.is_some()) {
            let policies = cluster.handle.custom(&gate.resource(), namespace);
            let to_entry = |object: &RawObject| Policy::cache_entry(object, *gate, self.controller);
            result = result.and(cache.list_once(&policies, &owned, to_entry).await);
        }
        result
    }
}
