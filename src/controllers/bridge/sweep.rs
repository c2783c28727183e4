//! Deletes orphaned copies and clients, which remain when somebody removes an app's
//! finalizer by force, or when a kind loses its `secrets`.

use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    DELIVERED,
    app::{App, LoginMode},
    copy::{self, CachedCopy, CopyKey, SecretCopy},
    fleet::RuntimeCluster,
    platform::{ListedClients, client_id},
    reconciler::Reconciler,
    shard::Shard,
};
use crate::{
    cluster::{Error, Metadata, RawObject, StatusPatch, app_resource},
    reconcile::{Key, OrphanCandidates, StoredCondition},
};

/// What a live read shows of an app. Of the answers of several shards, the greatest counts.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Presence {
    Unknown,
    Gone,
    Exists(LoginMode),
}

impl Reconciler<'_> {
    /// Looks for one cluster's orphaned copies at an interval, for ever.
    pub async fn sweep_copies(&self, cluster: &RuntimeCluster) {
        let mut candidates = OrphanCandidates::new(self.context.orphan_grace);
        cluster.copies.wait_for_first_list().await;
        loop {
            for key in self.unserved_copies(cluster) {
                self.take_back(cluster, &key).await;
            }
            sleep(candidates.interval()).await;
            for key in candidates.due(self.ownerless_copies(cluster), Instant::now()) {
                self.delete_if_orphaned(cluster, &key).await;
            }
            let shards = self.shards();
            cluster.forget_all_but(|app| !is_missing_from_caches(app, &shards));
        }
    }

    /// Looks for orphaned clients at an interval, for ever.
    pub async fn sweep_clients(&self) {
        let mut clients = OrphanCandidates::new(self.context.orphan_grace);
        loop {
            sleep(clients.interval()).await;
            for owner in clients.due(self.unwanted_clients().await, Instant::now()) {
                if let Err(error) = self.delete_client_if_unwanted(&owner).await {
                    tracing::warn!(%owner, "cannot sweep its client in {}: {error:#}", self.product());
                }
            }
        }
    }

    /// Returns the copies that dropped deliveries made for a kind which is no longer watched.
    pub fn unserved_copies(&self, cluster: &RuntimeCluster) -> Vec<CopyKey> {
        let is_unserved = |key: &CopyKey, copy: &CachedCopy| {
            copy.is_dropped()
                && !copy.is_terminating()
                && self.controller.kind_of(&key.owner).is_some_and(|kind| !kind.is_bridged())
        };
        let all = if cluster.copies.is_synced() { cluster.copies.all() } else { Vec::new() };
        all.iter()
            .filter(|(key, copy)| is_unserved(key, copy))
            .map(|it| CopyKey::clone(&it.0))
            .collect()
    }

    /// Deletes a copy that the config no longer gives any app of its kind. The permissions on the
    /// kind may have gone with its `secrets`, so the copy goes even if the app cannot be released.
    async fn take_back(&self, cluster: &RuntimeCluster, key: &CopyKey) {
        let (Some(copy), owner) = (cluster.copy(key), &key.owner) else { return };
        for shard in self.shards() {
            if let Err(error) = self.release_unserved(&shard, owner).await {
                tracing::warn!(%owner, %error, "cannot remove its finalizer; give its kind `secrets: []`");
            }
        }
        let described = copy::describe(&cluster.handle, &copy.namespace, &copy.name);
        match self.delete_copy(cluster, &copy).await {
            Ok(()) => tracing::info!(%owner, "took back {described}"),
            Err(error) => tracing::warn!(%owner, %error, "cannot take back {described}"),
        }
    }

    /// Removes an app's finalizer and condition, if the condition shows that the bridge served it.
    async fn release_unserved(&self, shard: &Shard, app: &Key) -> Result<(), Error> {
        let Some(kind) = self.controller.kind_of(app) else { return Ok(()) };
        let apps = shard.tenant_cluster(&app.tenant).custom(&app_resource(kind), &app.namespace);
        let object = apps.get(&app.name).await?;
        let Some(object) = object.filter(|it| StoredCondition::find(it, DELIVERED).is_some())
        else {
            return Ok(());
        };
        let object = apps.release(&object, self.controller.config.finalizer(), false).await?;
        if !object.is_terminating() {
            let conditions = object.status.get("conditions");
            let mut patch = StatusPatch { fields: Value::Null, conditions };
            StoredCondition::remove_from(&mut patch, DELIVERED);
            apps.patch_status(&app.name, object.resource_version(), patch).await?;
        }
        Ok(())
    }

    /// Returns the copies whose owner is gone, as far as the caches show.
    pub fn ownerless_copies(&self, cluster: &RuntimeCluster) -> Vec<CopyKey> {
        if !cluster.copies.is_synced() {
            return Vec::new();
        }
        let shards = self.shards();
        let mut ownerless = Vec::new();
        for (key, copy) in cluster.copies.all() {
            if !copy.is_terminating() && is_missing_from_caches(&key.owner, &shards) {
                ownerless.push(CopyKey::clone(&key));
            }
        }
        ownerless
    }

    /// Deletes a copy if a live read confirms that its owner is gone, and no shard has the owner.
    async fn delete_if_orphaned(&self, cluster: &RuntimeCluster, key: &CopyKey) {
        // The copy is read before its owner, so that the delete's preconditions catch any change
        // that is made during the check.
        let Some(copy) = cluster.copy(key) else { return };
        let owner = &key.owner;
        if !self.is_gone(owner).await {
            return;
        }

        let described = copy::describe(&cluster.handle, &copy.namespace, &copy.name);
        match self.delete_client_and_copy(cluster, owner, &copy).await {
            Ok(()) => {
                self.context.metrics.orphans_deleted.inc();
                tracing::info!(%owner, "swept {described}");
            }
            Err(error) => tracing::warn!(%owner, %error, "cannot sweep {described}"),
        }
    }

    /// Returns the apps that have a client which no copy records, although the caches show them
    /// gone or in another mode.
    pub async fn unwanted_clients(&self) -> Vec<Key> {
        let Some(platform) = &self.platform else { return Vec::new() };
        let shards = self.shards();
        let apps: Vec<_> = shards.iter().flat_map(|shard| shard.all_apps()).collect();
        let known = apps.iter().map(|(key, _)| &**key);
        let mut owners = self.client_owners.lock().clone();
        let (installation, runtime) =
            (&self.controller.installation, Some(self.identifying_cluster()));
        match ListedClients::list(platform, installation, runtime, known).await {
            Ok(listed) => owners.extend(listed.unwrap_or_default().owners),
            Err(error) => tracing::warn!("{error:#}"),
        }

        let is_unwanted = |owner: &Key| {
            let cached = shards.iter().find_map(|shard| shard.kind_of(owner)?.apps.get(owner));
            match cached {
                Some(app) => app.login_mode != LoginMode::Platform,
                None => is_missing_from_caches(owner, &shards),
            }
        };
        let is_recorded =
            |owner: &Key| self.cached_copies(owner).iter().any(SecretCopy::records_client);
        owners.into_iter().filter(|owner| is_unwanted(owner) && !is_recorded(owner)).collect()
    }

    /// Deletes a client if a live read confirms that its owner is gone or in another mode.
    async fn delete_client_if_unwanted(&self, owner: &Key) -> anyhow::Result<()> {
        let is_gone = match self.read_owner(owner).await {
            Presence::Gone => true,
            Presence::Exists(mode) if mode != LoginMode::Platform => false,
            Presence::Exists(_) | Presence::Unknown => return Ok(()),
        };
        self.delete_client(owner).await?;
        self.context.metrics.orphans_deleted.inc();
        tracing::info!(%owner, "swept its client in {}", self.product());

        // A copy that has lost its labels is in no cache, but may still name its owner.
        let namespace = self.controller.config.runtime_namespace(owner, self.controller.tenancy);
        for cluster in self.fleet.clusters() {
            let secrets = cluster.handle.namespaced::<Secret>(&namespace);
            if is_gone
                && cluster.outage().is_none()
                && let Some(secret) = secrets.get(&copy::name(owner, self.controller)).await?
            {
                let copy = SecretCopy::read(&secret, owner, self.controller);
                if copy.is_ours() && self.is_gone(owner).await {
                    self.delete_copy(&cluster, &copy).await?;
                }
            }
        }
        Ok(())
    }

    /// Deletes an app's client. It does nothing if platform sign-on is not configured.
    pub async fn delete_client(&self, owner: &Key) -> anyhow::Result<()> {
        let Some(platform) = &self.platform else { return Ok(()) };
        self.identifying_cluster().ensure_leader()?;
        platform.delete(&client_id(&self.controller.installation, owner)).await?;
        self.client_owners.lock().remove(owner);
        Ok(())
    }

    /// Whether a live read confirms that an app is gone.
    pub async fn is_gone(&self, app: &Key) -> bool {
        self.read_owner(app).await == Presence::Gone
    }

    /// Asks every shard for an app. It is gone if one of them says so, and none has it.
    async fn read_owner(&self, app: &Key) -> Presence {
        let shards = self.shards();
        let answers = join_all(shards.iter().map(|shard| self.read_on(shard, app))).await;
        answers.into_iter().max().unwrap_or(Presence::Unknown)
    }

    /// Asks one shard for an app. kcp answers 403 for a workspace that is on another shard, so the
    /// apps of a dead shard never count as gone.
    async fn read_on(&self, shard: &Shard, app: &Key) -> Presence {
        let Some(watched) = shard.kind_of(app).filter(|watched| watched.apps.is_synced()) else {
            return Presence::Unknown;
        };
        let api = watched.api.at(shard.tenant_cluster(&app.tenant), &app.namespace);
        let read =
            |object: RawObject| App::read(&object, watched.kind(self.controller), self.controller);
        match api.get(&app.name).await {
            Ok(Some(object)) => Presence::Exists(read(object).login_mode),
            Ok(None) => Presence::Gone,
            Err(_) => Presence::Unknown,
        }
    }

    /// Deletes the client first, because the copy may be the only record that it exists.
    async fn delete_client_and_copy(
        &self,
        cluster: &RuntimeCluster,
        owner: &Key,
        copy: &SecretCopy,
    ) -> anyhow::Result<()> {
        if copy.records_client() {
            self.delete_client(owner).await?;
        }
        Ok(self.delete_copy(cluster, copy).await?)
    }
}

/// Whether no cache has `app`, although at least one cache of its kind is synced.
pub fn is_missing_from_caches(app: &Key, shards: &[Arc<Shard>]) -> bool {
    let kinds: Vec<_> = shards.iter().filter_map(|shard| shard.kind_of(app)).collect();
    kinds.iter().any(|watched| watched.apps.is_synced())
        && kinds.iter().all(|watched| watched.apps.get(app).is_none())
}
