//! Lets go of every object, so that nothing waits for a controller that is no longer there.
//!
//! Secrets go first and finalizers last, so a release that fails can simply be run again.

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};

use crate::{
    bridge,
    cluster::Cluster,
    oauth,
    reconcile::Intent,
    site::{Held, Place, Site},
};

const WRITES_AT_ONCE: usize = 8;
const ATTEMPTS: usize = 5;

pub struct Release {
    copies: Vec<bridge::Leftover>,
    clients: Vec<oauth::Leftover>,
    held: Vec<Held>,
}

impl Release {
    /// Without a runtime cluster, every Secret is kept.
    pub async fn plan(site: &Site, runtime: Option<&Cluster>) -> Result<Self> {
        let mut release = Self {
            copies: Vec::new(),
            clients: Vec::new(),
            held: site.held(site.config.bridge.enabled).await?,
        };
        let (config, cure) = (&site.config, "mend that, or pass --keep-secrets");
        if let Some(runtime) = runtime.filter(|_| config.bridge.enabled) {
            let copies =
                bridge::leftovers(runtime, &config.installation, config.platform_provider()?);
            release.copies =
                copies.await.with_context(|| format!("cannot find the bridged Secrets; {cure}"))?;
        }
        if runtime.is_some() && config.oauth.enabled {
            let clients =
                oauth::leftovers(&site.home, &config.installation, &config.identity_providers);
            release.clients = clients
                .await
                .with_context(|| format!("cannot find what OAuthClients have made; {cure}"))?;
        }
        Ok(release)
    }

    pub fn intents(&self) -> Vec<Intent> {
        let copies = self.copies.iter().flat_map(bridge::Leftover::intents);
        let clients = self.clients.iter().flat_map(oauth::Leftover::intents);
        let finalizer =
            |Held { place, .. }: &Held| Intent::finalizer(&place.cluster.name, &place.key, false);
        copies.chain(clients).chain(self.held.iter().map(finalizer)).collect()
    }

    pub async fn carry_out(&self) -> Result<()> {
        // Before anything is deleted. One that is terminating would pass by the webhook.
        if let Some(first) = self.held.iter().find(|held| held.deleted_at.is_none()) {
            let_go(first, true)
                .await
                .context("nothing was changed; the webhook must be up, or unregistered")?;
        }
        let failed = all(&self.copies, bridge::Leftover::remove).await
            + all(&self.clients, oauth::Leftover::remove).await;
        ensure!(
            failed == 0,
            "{failed} deletions failed, so every finalizer stays; run this again, or pass --keep-secrets"
        );
        let failed = all(&self.held, async |held| let_go(held, false).await).await;
        ensure!(failed == 0, "{failed} finalizers could not be removed; run this again");
        Ok(())
    }
}

/// Goes on past a failure, and returns how many there were.
async fn all<T>(items: &[T], act: impl AsyncFn(&T) -> Result<()>) -> usize {
    let results = stream::iter(items).map(|item| act(item)).buffer_unordered(WRITES_AT_ONCE);
    results
        .filter_map(async |result| result.err())
        .inspect(|error| eprintln!("error: {error:#}"))
        .count()
        .await
}

async fn let_go(
    Held { place: Place { cluster, address, key }, finalizer, .. }: &Held,
    dry_run: bool,
) -> Result<()> {
    let attempt = async || match cluster.get(address).await? {
        Some(object) if object.has_finalizer(finalizer) => {
            cluster.release(address, &object, finalizer, dry_run).await.map(drop)
        }
        _ => Ok(()),
    };
    let mut result = attempt().await;
    for _ in 1..ATTEMPTS {
        if result.as_ref().is_err_and(|error| matches!(error.code(), Some(404 | 409))) {
            result = attempt().await;
        }
    }
    result.with_context(|| format!("cannot release {key}"))
}
