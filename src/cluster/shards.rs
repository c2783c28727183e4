//! The API servers that hold tenants' objects, as they come and go.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::{StreamExt, stream::FuturesUnordered};
use serde::Deserialize;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Address, Change, Cluster, Health, Object, Watch};

pub enum Shards {
    /// Plain Kubernetes is one shard that never goes.
    One(Cluster),
    /// kcp lists the virtual workspace of each shard on which somebody has bound the export.
    Listed { provider: Cluster, slice: Address, health: Health },
}

impl Shards {
    /// Those that there are now.
    pub async fn list(&self) -> Result<Vec<Cluster>> {
        let (provider, slice) = match self {
            Self::One(cluster) => return Ok(vec![cluster.clone()]),
            Self::Listed { provider, slice, .. } => (provider, slice),
        };
        let found = provider.get(slice).await.with_context(|| format!("cannot read {slice}"))?;
        let found =
            found.with_context(|| format!("{slice} does not exist; see kcp.endpointSlice"))?;
        urls(&found).iter().map(|url| Ok(provider.sibling(url)?.0)).collect()
    }

    /// Runs `serve` for each shard while it exists. Never returns.
    pub async fn serve<F: Future<Output = ()>>(self, serve: impl Fn(Cluster) -> F) {
        let (provider, slice, health) = match self {
            Self::One(cluster) => return serve(cluster).await,
            Self::Listed { provider, slice, health } => (provider, slice, health),
        };
        let serve_one = async |url: String, removed: CancellationToken| {
            let (shard, reconnect) = match provider.sibling(&url) {
                Ok(sibling) => sibling,
                Err(error) => return tracing::error!(url, "cannot use a shard: {error:#}"),
            };
            tracing::info!(url, "serving a shard");
            let (_, probe) = health.probe(shard.workspace(Cluster::EVERY_WORKSPACE));
            removed
                .run_until_cancelled(async { tokio::join!(reconnect, probe, serve(shard)) })
                .await;
            tracing::info!(url, "a shard has gone");
        };

        let (listed, mut urls) = watch::channel(BTreeSet::new());
        let follow = async {
            let (mut running, mut tasks) =
                (BTreeMap::<String, DropGuard>::new(), FuturesUnordered::new());
            loop {
                tokio::select! {
                    // Shards first, so that one has wound up before it can be started again.
                    biased;
                    Some(()) = tasks.next() => continue,
                    _ = urls.changed() => {}
                }
                let wanted = urls.borrow_and_update().clone();
                running.retain(|url, _| wanted.contains(url));
                for url in wanted {
                    running.entry(url).or_insert_with_key(|url| {
                        let removed = CancellationToken::new();
                        tasks.push(Box::pin(serve_one(url.clone(), removed.clone())));
                        removed.drop_guard()
                    });
                }
            }
        };
        tokio::join!(follow_slice(Watch::one(provider.clone(), &slice), &slice, &listed), follow);
    }
}

/// While the slice cannot be seen, the shards that were last listed stay.
async fn follow_slice(watch: Watch, slice: &Address, listed: &watch::Sender<BTreeSet<String>>) {
    let mut found = false;
    let follow = watch.run(|change| match change {
        Change::Listing => found = false,
        Change::Seen(object) => {
            found = true;
            listed.send_replace(urls(&object));
        }
        Change::Listed if found => {}
        Change::Listed | Change::Deleted(_) => {
            tracing::warn!(
                "{slice} does not exist, so no workspace is served; see kcp.endpointSlice"
            );
            listed.send_replace(BTreeSet::new());
        }
        Change::Blind(_) => {}
    });
    follow.await;
}

fn urls(slice: &Object) -> BTreeSet<String> {
    #[derive(Deserialize)]
    struct Endpoint {
        url: String,
    }
    let endpoints: Vec<Endpoint> = slice.status.get("endpoints").parse().unwrap_or_default();
    endpoints.into_iter().map(|endpoint| endpoint.url).collect()
}
