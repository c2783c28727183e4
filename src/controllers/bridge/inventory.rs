//! The apps, copies and clients as `doctor` and `release` see them: by listing each once.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;

use super::{
    BridgeController,
    app::App,
    copy::{self, SecretCopy},
};
use crate::{
    cluster::{Cluster, Shards, app_resource},
    reconcile::Key,
};

/// The apps of every tenant, of the kinds that the bridge serves.
#[derive(Default)]
pub struct Apps {
    pub by_key: BTreeMap<Key, App>,
    /// The configured kinds that every shard serves, as a [`Key`] has them.
    listed_kinds: BTreeSet<String>,
}

impl Apps {
    pub async fn list(controller: &BridgeController, shards: &Shards) -> Result<Self> {
        let (tenancy, shards) = (controller.tenancy, shards.list().await?);
        let mut found = Self::default();
        for kind in controller.kinds.iter().filter(|kind| kind.is_bridged()) {
            let mut is_served = true;
            for shard in &shards {
                let apps = shard.of_all_tenants(tenancy).custom(&app_resource(kind), "");
                let listed = apps.for_each("", |object, _| {
                    if let Some(key) = Key::of_app(&object, kind, tenancy) {
                        found.by_key.insert(key, App::read(&object, kind, controller));
                    }
                });
                is_served &= listed
                    .await
                    .with_context(|| format!("cannot list {apps} in {}", shard.name))?;
            }
            if is_served {
                found.listed_kinds.insert(kind.qualified());
            }
        }
        Ok(found)
    }

    /// Whether the apps of this one's kind were listed, and it was not among them.
    pub fn lacks(&self, app: &Key) -> bool {
        self.listed_kinds.contains(&*app.kind) && !self.by_key.contains_key(app)
    }
}

/// Lists this installation's copies, each with its owner.
pub async fn copies(
    controller: &BridgeController,
    runtime: &Cluster,
) -> Result<Vec<(Key, SecretCopy)>> {
    let mut found = Vec::new();
    let visit = |secret: Secret, _: &str| {
        // If the runtime cluster is the home cluster, the list has the Secrets of OAuthClients too.
        if let Some(owner) = copy::owner_of(&secret, controller).filter(|it| !it.is_of_own_kind()) {
            let copy = SecretCopy::read(&secret, &owner, controller).trimmed();
            found.push((owner, copy));
        }
    };
    runtime.all::<Secret>().for_each(&controller.installation.selector(), visit).await?;
    Ok(found)
}
