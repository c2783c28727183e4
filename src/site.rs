//! An installation as an administrator's command sees it: from outside, and once.

use anyhow::{Context, Result};
use hostmark_webhook::Kind;

use crate::{
    authpolicy,
    cluster::{Access, Address, Cluster, Health, Object, Resource, Shards},
    config::Config,
    oauth,
    reconcile::Key,
    shootauth,
};

pub struct Site {
    pub config: Config,
    pub home: Cluster,
    /// hostmark's own, at home.
    pub namespace: String,
    /// Where the kinds are offered and the webhook is registered.
    pub provider: Cluster,
    pub shards: Shards,
}

/// An object, and the way to write it.
#[derive(Clone)]
pub struct Place {
    pub cluster: Cluster,
    pub address: Address,
    pub key: Key,
}

/// An object that one of our finalizers holds.
pub struct Held {
    pub place: Place,
    pub finalizer: String,
    pub deleted_at: Option<jiff::Timestamp>,
}

impl Site {
    pub async fn open(access: &Access, config: Config) -> Result<Self> {
        let home = access.cluster();
        let provider =
            config.kcp.provider(config.tenancy, &home, |access| access.cluster()).await?;
        let shards = config.kcp.shards(config.tenancy, provider.clone(), Health::default());
        Ok(Self { config, home, namespace: access.namespace.clone(), provider, shards })
    }

    /// Visits every tenant's apps of one kind, each with its JSON. Returns whether the kind is served.
    pub async fn each_app(
        &self,
        kind: &Kind,
        mut visit: impl FnMut(Place, &Object, &str),
    ) -> Result<bool> {
        let (tenancy, resource, mut served) = (self.config.tenancy, Resource::of(kind), true);
        for shard in self.shards.list().await? {
            let (everybody, all) =
                (shard.of_tenant(tenancy, Cluster::EVERY_WORKSPACE), resource.all());
            let listed = everybody.each(&all, "", |app, json| {
                // One without a tenant is listed too: that is what is wrong with it.
                let key = Key::of_app(&app, kind, tenancy)
                    .unwrap_or_else(|| Key::at_home(&kind.qualified(), &app));
                let cluster = shard.of_tenant(tenancy, &key.tenant);
                visit(
                    Place { cluster, address: resource.at(app.namespace(), app.name()), key },
                    &app,
                    json,
                );
            });
            served &=
                listed.await.with_context(|| format!("cannot list {all} in {}", shard.name))?;
        }
        if !served {
            tracing::warn!(
                "{}.{} {} is not served; check kinds in the config",
                kind.resource,
                kind.group,
                kind.version
            );
        }
        Ok(served)
    }

    /// What the enabled controllers work on at home, each with its finalizer.
    pub fn controlled(&self) -> impl Iterator<Item = (Address, &'static str)> {
        let Config { auth_policy, oauth, shoot_auth, .. } = &self.config;
        let policies = authpolicy::POLICIES.at(auth_policy.policy_namespace(), "");
        let all = [
            auth_policy.enabled.then_some((policies, authpolicy::FINALIZER)),
            oauth.enabled.then_some((oauth::CLIENTS.all(), oauth::FINALIZER)),
            shoot_auth.enabled.then_some((shootauth::AUTHENTICATIONS.all(), shootauth::FINALIZER)),
        ];
        all.into_iter().flatten()
    }

    /// By the enabled controllers, and with `apps` by the bridge. Two of the finalizers' names are
    /// other projects' too, so one that is not enabled may well be somebody else's.
    pub async fn held(&self, apps: bool) -> Result<Vec<Held>> {
        let mut held = Vec::new();
        let mut look = |place, object: &Object, finalizer: &str| {
            if object.has_finalizer(finalizer) {
                let deleted_at = object.metadata.deletion_timestamp.as_ref().map(|time| time.0);
                held.push(Held { place, finalizer: finalizer.to_owned(), deleted_at });
            }
        };
        let bridge = &self.config.bridge;
        for kind in self.config.kinds.iter().filter(|kind| apps && kind.credentials) {
            self.each_app(kind, |place, app, _| look(place, app, bridge.finalizer())).await?;
        }
        for (collection, finalizer) in self.controlled() {
            let listed = self.home.each(&collection, "", |object, _| {
                let key = Key::at_home(
                    &format!("{}.{}", object.kind, collection.resource.group()),
                    &object,
                );
                let address = collection.resource.at(object.namespace(), object.name());
                look(Place { cluster: self.home.clone(), address, key }, &object, finalizer);
            });
            listed.await.with_context(|| format!("cannot list {collection}"))?;
        }
        Ok(held)
    }
}
