//! Finds the app to explain, and the namespace in which hostmark runs.

use std::mem;

use anyhow::{Context, Result, bail};
use futures::future::join_all;
use hostmark_webhook::{Kind, Tenancy};
use k8s_openapi::api::{apps::v1::Deployment, coordination::v1::Lease};
use tokio::sync::mpsc;

use crate::{
    cluster::{Api, Cluster, Error, Metadata, RawObject, Selector, WatchEvent, app_resource},
    ops::Installation,
    reconcile::{Key, StoredApp},
};

/// The most apps that the error for an ambiguous name lists.
const NAMED: usize = 10;

/// What the user has said of an app.
pub struct AppName<'a> {
    pub kind: &'a Kind,
    pub name: &'a str,
    /// Only under kcp may it be left open.
    pub namespace: Option<&'a str>,
    /// The workspace, under kcp.
    pub tenant: Option<&'a str>,
}

impl AppName<'_> {
    /// Reads the app, and returns it with its JSON.
    pub(super) async fn find(&self, installation: &Installation) -> Result<(StoredApp, String)> {
        let (tenancy, shards) = (installation.config.tenancy, installation.shards.list().await?);
        let (shard, key) = match (tenancy, self.namespace, &shards[..]) {
            (Tenancy::Namespace, Some(namespace), [only]) => {
                (only, Key::namespaced(&self.kind.qualified(), namespace, self.name))
            }
            _ => self.search(tenancy, &shards).await?,
        };
        let apps =
            shard.of_tenant(tenancy, &key.tenant).custom(&app_resource(self.kind), &key.namespace);
        let json = apps.get_json(self.name).await;
        let json = json
            .with_context(|| format!("cannot read {}", apps.describe(self.name)))?
            .with_context(|| {
                format!("{} does not exist; see --namespace", apps.describe(self.name))
            })?;
        let object = serde_json::from_str(&json).map_err(Error::from)?;
        Ok((StoredApp { key, object, shard: shard.clone().read_only() }, json))
    }

    /// Looks on every shard for the one app that fits. kcp does not say which shard has a workspace.
    async fn search<'s>(
        &self,
        tenancy: Tenancy,
        shards: &'s [Cluster],
    ) -> Result<(&'s Cluster, Key)> {
        let fits = |key: &Key| {
            self.tenant.is_none_or(|tenant| tenant == &*key.tenant)
                && (key.namespace.is_empty()
                    || self.namespace.is_none_or(|it| it == &*key.namespace))
        };
        let to_key = |app: &RawObject| Key::of_app(app, self.kind, tenancy).filter(fits);
        let lists = shards.iter().map(|shard| {
            named(
                shard.of_all_tenants(tenancy).custom(&app_resource(self.kind), ""),
                self.name,
                to_key,
            )
        });
        let (mut found, mut failure) = (Vec::new(), None);
        for (shard, list) in shards.iter().zip(join_all(lists).await) {
            match list {
                Ok(keys) => found.extend(keys.into_iter().map(|key| (shard, key))),
                Err(error) => failure = Some((shard, error)),
            }
        }
        let described = format!("{}/{}", self.kind.resource, self.name);
        // The shard that failed may have another app of that name, but not in the same workspace.
        if let Some((shard, error)) = failure.filter(|_| found.is_empty() || self.tenant.is_none())
        {
            bail!("cannot look for {described} in {}: {error}", shard.name);
        }
        if found.len() > 1 {
            let flags = found.iter().take(NAMED).map(|(_, key)| match &*key.namespace {
                "" => format!("--tenant {}", key.tenant),
                namespace => format!("--tenant {} -n {namespace}", key.tenant),
            });
            let flags = flags.collect::<Vec<_>>().join("; ");
            bail!("there are {} of {described}; choose one, as with {flags}", found.len());
        }
        found.pop().with_context(|| {
            format!("no workspace that fits has {described}; see --tenant and --namespace")
        })
    }
}

/// Returns the namespace that has the controller's Deployment, or else its Lease. `name` is the
/// prefix of the names of the chart's objects.
pub async fn own_namespace(home: &Cluster, name: &str) -> Option<String> {
    for api in [home.unparsed::<Deployment>(""), home.unparsed::<Lease>("")] {
        let found =
            named(api, &format!("{name}-controller"), |it| Some(it.namespace().to_owned())).await;
        if let Ok([only]) = found.as_deref() {
            return Some(only.clone());
        }
    }
    None
}

/// Lists what `keep` makes of the objects that have this name. The API server selects them, for the
/// first list of a watch.
async fn named<T>(
    api: Api<RawObject>,
    name: &str,
    keep: impl Fn(&RawObject) -> Option<T>,
) -> Result<Vec<T>, Error> {
    let (mut found, (sender, mut results)) = (Vec::new(), mpsc::unbounded_channel());
    let watch = api.watch(Selector::Name(name.to_owned())).run(|event| match event {
        WatchEvent::Init => found.clear(),
        WatchEvent::Apply(object) => found.extend(keep(&object)),
        WatchEvent::InitDone => drop(sender.send(Ok(mem::take(&mut found)))),
        WatchEvent::Failed(error) => drop(sender.send(Err(error))),
        WatchEvent::Delete(_) | WatchEvent::CaughtUp(_) => {}
    });
    tokio::select! {
        biased;
        Some(first) = results.recv() => first,
        () = Box::pin(watch) => Err(Error::Internal("a watch ended".to_owned())),
    }
}
