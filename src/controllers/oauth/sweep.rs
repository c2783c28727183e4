//! Deletes the application and the Secret of a client whose deletion was cut short.
//!
//! [`Deletions`](super::deletions::Deletions) decides which clients those are. That verdict is
//! copied to the client's Secret, if it has one, so that a restart does not lose it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    client,
    deletions::Orphan,
    leftovers::ClientLeftover,
    listing::Listing,
    marker::Marker,
    proof::Evidence,
    reconciler::Reconciler,
    secret::{ClientSecret, ORPHANED},
};
use crate::{
    cluster::{Error, Metadata},
    reconcile::{Key, OrphanCandidates, WriteError},
};

impl Reconciler {
    /// Sweeps at intervals, for ever.
    pub async fn sweep(&self) {
        let mut candidates = OrphanCandidates::new(self.context.orphan_grace);
        loop {
            sleep(candidates.interval()).await;
            let are_synced = self.clients.is_synced() && self.secrets.is_synced();
            let orphans = if are_synced { self.orphans() } else { BTreeSet::new() };
            for orphan in candidates.due(orphans, Instant::now()) {
                if let Err(error) = self.delete_if_orphan(&orphan).await {
                    tracing::warn!(client = %orphan.key, "cannot sweep: {error:#}");
                }
            }
        }
    }

    /// Lists the orphans that this process remembers or that a cached Secret records.
    pub fn orphans(&self) -> BTreeSet<Orphan> {
        let mut orphans: BTreeSet<_> = self.deletions.lock().orphans().values().cloned().collect();
        for (secret_key, secret) in self.secrets.all() {
            if let Some(provider) = secret.orphaned_in.clone() {
                let (key, secret_name) = (*secret_key).clone();
                orphans.insert(Orphan { key, provider, secret_name });
            }
        }
        orphans.retain(|orphan| {
            self.providers.contains_key(&orphan.provider) && self.clients.get(&orphan.key).is_none()
        });
        orphans
    }

    async fn delete_if_orphan(&self, orphan: &Orphan) -> Result<()> {
        let provider = self.providers.get(&orphan.provider).context("its provider is unknown")?;
        let guard = provider.lock(Marker::of(&self.installation.owner(&orphan.key))).await;
        let listing = guard.read().await?;
        let Some(leftover) = self.confirm(orphan, &listing).await? else { return Ok(()) };
        if !leftover.is_empty() {
            leftover.delete(&*provider.api).await?;
            self.context.metrics.orphans_deleted.inc();
            tracing::info!(client = %orphan.key, "swept what a deleted client left behind");
        }
        self.deletions.lock().cleaned_up(&orphan.key, Instant::now());
        Ok(())
    }

    /// Returns what an orphan consists of, if live reads confirm that it is one.
    pub async fn confirm(
        &self,
        orphan: &Orphan,
        listing: &Listing,
    ) -> Result<Option<ClientLeftover>, Error> {
        let Orphan { key, provider, secret_name } = orphan;
        let owner = self.installation.owner(key);
        let secret_api = self.home().namespaced::<Secret>(&key.namespace);
        let secret = secret_api.get(secret_name).await?;
        let secret = secret.map(|secret| ClientSecret::parse(&secret, &owner));
        let secret = secret.filter(|secret| secret.is_ours);
        let client = self.home().custom(&client::resource(), &key.namespace).get(&key.name).await?;

        let is_recorded =
            secret.as_ref().is_some_and(|secret| secret.orphaned_in.as_ref() == Some(provider));
        let is_remembered = self.deletions.lock().orphans().get(key) == Some(orphan);
        if client.is_some() || !(is_recorded || is_remembered) {
            return Ok(None);
        }
        let stored_id = secret.as_ref().and_then(|secret| secret.client_id.as_deref());
        let evidence = Evidence { display_name: None, client_ids: [stored_id, None] };
        let applications = listing.owned_by(&Marker::of(&owner), &evidence);
        Ok(Some(ClientLeftover {
            applications,
            secret_api,
            secret_name: secret_name.clone(),
            secret,
        }))
    }

    /// Annotates the Secret of a client that has left an orphan. If the client exists again, it
    /// removes the annotation instead, from Secrets of any name, as that client may be retained.
    pub async fn record_orphan(&self, key: &Key) -> Result<(), WriteError> {
        let orphan = self.deletions.lock().orphans().get(key).cloned();
        let first = (key.clone(), String::new());
        for (secret_key, secret) in self.secrets.range(&first, |(owner, _)| owner == key) {
            let (_, name) = &*secret_key;
            let wanted = match &orphan {
                Some(orphan) if orphan.secret_name == *name => Some(&orphan.provider),
                None if self.clients.get(key).is_some() => None,
                _ => continue,
            };
            if secret.orphaned_in.as_ref() != wanted {
                let changes = json!({"metadata": {"annotations": {ORPHANED: wanted}}});
                let api = self.home().namespaced::<Secret>(&key.namespace);
                let write = self.writes.of(key).to(&api, name, "the orphan annotation", wanted);
                let request = api.patch(name, &secret.resource_version, changes);
                let is_as_sent =
                    |it: &Secret| it.annotation(ORPHANED) == wanted.map(String::as_str);
                match write.send(request, is_as_sent).await {
                    Ok(_) | Err(WriteError::Failed(Error::NotFound)) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }
}
