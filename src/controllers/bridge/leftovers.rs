//! Finds the copies and the clients that `hostmark release` deletes.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result};
use async_trait::async_trait;
use hostmark_webhook::Tenancy;

use super::{
    BridgeController, CONDITION, DELIVERED, ENFORCED,
    app::LoginMode,
    copy::{self, SecretCopy},
    delivery::DeliveryId,
    fleet,
    inventory::{self, Apps},
    platform::{ListedClients, Platform, client_id},
};
use crate::{
    cluster::{Cluster, Shards},
    reconcile::{Key, Leftover, PlannedWrite, Verb},
};

/// One copy, and the client whose secret it holds, if there is one.
struct LeftoverCopy {
    owner: Key,
    runtime: Cluster,
    copy: SecretCopy,
    /// Whether the config names any ServiceAccount.
    uses_accounts: bool,
    client: Option<LeftoverClient>,
}

struct LeftoverClient {
    owner: Key,
    platform: Arc<Platform>,
    id: String,
}

pub async fn find(
    controller: &BridgeController,
    home: &Cluster,
    runtime: &Cluster,
) -> Result<Vec<Box<dyn Leftover>>> {
    let mut copies = Vec::new();
    if controller.config.has_fleet() {
        for cluster in fleet::open_all(&controller.config, home, None).await? {
            let found = copies_on(controller, &cluster).await;
            copies.extend(found.with_context(|| format!("the cluster {}", cluster.name))?);
        }
    } else {
        copies = copies_on(controller, runtime).await?;
    }
    let platform = controller.provider.as_ref().map(Platform::open).transpose()?.map(Arc::new);
    let client_of = |owner: &Key| {
        let id = client_id(&controller.installation, owner);
        platform.clone().map(|platform| LeftoverClient { owner: owner.clone(), platform, id })
    };

    let mut found: Vec<Box<dyn Leftover>> = Vec::new();
    for owner in unrecorded_clients(controller, platform.as_deref(), home, runtime, &copies).await?
    {
        if let Some(client) = client_of(&owner) {
            found.push(Box::new(client));
        }
    }
    for mut leftover in copies {
        leftover.client = client_of(&leftover.owner).filter(|_| leftover.copy.records_client());
        found.push(Box::new(leftover));
    }
    Ok(found)
}

/// Finds the copies on one cluster of the fleet. Their clients stay, for the other clusters.
pub async fn find_on(
    controller: &BridgeController,
    home: &Cluster,
    name: &str,
) -> Result<Vec<Box<dyn Leftover>>> {
    let cluster = fleet::open_all(&controller.config, home, Some(name)).await?.pop();
    let cluster = cluster.with_context(|| {
        format!("no cluster of bridge.clusters or bridge.clusterSecrets is named {name:?}")
    })?;
    let copies = copies_on(controller, &cluster).await.context("cannot list the copies")?;
    Ok(copies.into_iter().map(|copy| Box::new(copy) as Box<dyn Leftover>).collect())
}

async fn copies_on(controller: &BridgeController, runtime: &Cluster) -> Result<Vec<LeftoverCopy>> {
    let uses_accounts = !controller.account_names().is_empty();
    let leftover = |(owner, copy)| LeftoverCopy {
        owner,
        runtime: runtime.clone(),
        copy,
        uses_accounts,
        client: None,
    };
    Ok(inventory::copies(controller, runtime).await?.into_iter().map(leftover).collect())
}

/// Returns the apps that have a client which none of `copies` records.
async fn unrecorded_clients(
    controller: &BridgeController,
    platform: Option<&Platform>,
    home: &Cluster,
    runtime: &Cluster,
    copies: &[LeftoverCopy],
) -> Result<BTreeSet<Key>> {
    let Some(platform) = platform else { return Ok(BTreeSet::new()) };
    let apps = match controller.tenancy {
        Tenancy::Namespace => Apps::list(controller, &Shards::One(home.clone())).await?,
        Tenancy::Kcp => Apps::default(),
    };
    let listed =
        ListedClients::list(platform, &controller.installation, Some(runtime), apps.by_key.keys())
            .await;
    let mut owners = BTreeSet::new();
    if let Some(listed) = listed? {
        owners = listed.owners;
    } else {
        let with_copy: BTreeSet<_> =
            copies.iter().filter(|it| it.is_client_secret()).map(|it| &it.owner).collect();
        for (key, app) in &apps.by_key {
            let may_have_client = app.login_mode == LoginMode::Platform
                || (app.has_finalizer && !with_copy.contains(key));
            if may_have_client
                && platform.get_own(&client_id(&controller.installation, key)).await?.is_some()
            {
                owners.insert(key.clone());
            }
        }
    }
    for leftover in copies.iter().filter(|it| it.copy.records_client()) {
        owners.remove(&leftover.owner);
    }
    Ok(owners)
}

impl LeftoverCopy {
    fn is_client_secret(&self) -> bool {
        self.copy.delivery == DeliveryId::ClientSecret
    }
}

#[async_trait(?Send)]
impl Leftover for LeftoverClient {
    fn owner(&self) -> &Key {
        &self.owner
    }

    fn conditions(&self) -> &'static [&'static str] {
        &[CONDITION]
    }

    fn planned_writes(&self) -> Vec<PlannedWrite> {
        vec![Verb::Delete.at(self.platform.product(), format!("the client {}", self.id))]
    }

    async fn remove(&self) -> Result<()> {
        let Self { platform, id, .. } = self;
        platform
            .delete(id)
            .await
            .with_context(|| format!("cannot delete {id} from {}", platform.product()))
    }
}

#[async_trait(?Send)]
impl Leftover for LeftoverCopy {
    fn owner(&self) -> &Key {
        &self.owner
    }

    fn conditions(&self) -> &'static [&'static str] {
        match self.copy.delivery {
            DeliveryId::ClientSecret => &[CONDITION],
            DeliveryId::Login => &[ENFORCED],
            DeliveryId::Listed(_) => &[DELIVERED],
            DeliveryId::Dropped => &[DELIVERED, ENFORCED],
        }
    }

    fn planned_writes(&self) -> Vec<PlannedWrite> {
        let mut writes: Vec<_> = self.client.iter().flat_map(Leftover::planned_writes).collect();
        writes.extend(copy::describe_deletion(&self.runtime, &self.copy));
        writes
    }

    /// Deletes the client first, because the copy may be the only record that it exists.
    async fn remove(&self) -> Result<()> {
        if let Some(client) = &self.client {
            client.remove().await?;
        }
        let Self { runtime, copy, .. } = self;
        copy::delete(runtime, copy, self.uses_accounts).await.with_context(|| {
            format!("cannot delete {}", copy::describe(runtime, &copy.namespace, &copy.name))
        })
    }
}
