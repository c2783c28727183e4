//! The bridge, which copies the Secrets that each app needs to the clusters where it runs.
//!
//! Each such Secret is a *delivery*. The built-in one is the OIDC client secret, which comes from a
//! Secret of the tenant's (`source`) or from a client that the bridge keeps itself (`platform`).
//! A kind's `login` adds a second copy of it, for the policy that reads it (`gate`). The others are
//! a kind's `secrets` (`content`). Watches on apps, source Secrets, copies and Namespaces queue
//! each app that a change affects, and each delivery is planned by itself:
//!
//! ```text
//! observe the caches ─ plan ─┬─ nothing is due
//!                            └─ observe live ─ plan ─ apply ─ write the condition
//! ```
//!
//! The caches hold digests and never secret values, so they can only show that nothing is due.
//! A write is planned from live reads, and is conditional on the versions that were read. Only a
//! rotation in a fleet (`pass::rotation`) takes the app and the copy's version from the caches.
//!
//! Each cluster of a `fleet` has a queue of its own, so that none waits for another. Its workers
//! take the same steps, but file their `results` in place of writing a condition. The app's own
//! reconcile then has no cluster to serve, and merges what was filed.

mod accounts;
mod app;
mod apply;
mod claims;
mod clash;
mod config;
mod content;
mod copy;
mod delivery;
mod diagnose;
mod dry_run;
mod explain;
mod fleet;
mod gate;
mod gauge;
mod inventory;
mod leftovers;
mod observe;
mod pass;
mod plan;
mod platform;
mod reconciler;
mod redirect;
mod report;
mod results;
mod shard;
mod shared_key;
mod source;
mod status;
mod sweep;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use futures::{FutureExt, future::BoxFuture};
use hostmark_webhook::{Admission, Delivery, Kind, Kinds, LabelSelector, Tenancy};
use k8s_openapi::api::core::v1::{Namespace, Secret, ServiceAccount};

pub use self::config::Config;
use self::{platform::Platform, reconciler::Reconciler};
use crate::{
    cluster::{Cluster, Shards},
    idp::Provider,
    reconcile::{
        ClusterUse, Context, Controller, Diagnosis, DiscoveredCluster, InstallationName, Key,
        LabelKeys, Leftover, Objects, Permission, PlannedWrite, Reconciled, Statement, StoredApp,
        TargetCluster,
    },
};

const CONTROLLER: &str = "bridge";
/// The type of the condition that reports on an app's client secret.
const CONDITION: &str = "OIDCConfigured";
/// The type of the condition that reports on all of an app's other deliveries.
const DELIVERED: &str = "SecretsDelivered";
/// The type of the condition that reports on an app's gate.
const ENFORCED: &str = "LoginEnforced";

/// The bridge, as the config describes it.
pub struct BridgeController {
    pub config: Config,
    pub installation: InstallationName,
    pub tenancy: Tenancy,
    pub kinds: Arc<Kinds>,
    /// The Namespaces whose apps get copies and clients.
    pub namespace_selector: LabelSelector,
    /// The provider of platform sign-on, if there is one.
    pub provider: Option<Provider>,
    /// The webhook's settings, which say what a valid host is. Only redirect URIs need them.
    pub admission: Result<Arc<Admission>>,
    /// How often the provider's clients are listed, because it cannot be watched.
    pub poll_interval: Duration,
}

impl BridgeController {
    /// Returns the settings of platform sign-on if it is configured, and fails if they are unusable.
    fn platform(&self) -> Result<Option<Platform>> {
        let platform = self.provider.as_ref().map(Platform::open).transpose()?;
        if let Err(error) = &self.admission
            && self.checks_hosts()
        {
            bail!("{error:#}");
        }
        Ok(platform)
    }

    /// Whether any app can get a redirect URI, for which its host must be checked.
    fn checks_hosts(&self) -> bool {
        self.provider.is_some() || self.kinds.iter().any(|kind| kind.login.is_some())
    }

    /// The labels that the bridge reads from Namespaces. Those that decide on hosts matter only to
    /// redirect URIs.
    fn label_keys(&self) -> LabelKeys {
        let admission = self.admission.iter().filter(|_| self.checks_hosts());
        let of_hosts = admission.flat_map(|admission| admission.hosts_config.label_keys());
        let of_clusters = self.config.cluster_selectors().flat_map(LabelSelector::keys);
        self.namespace_selector.keys().chain(of_hosts).chain(of_clusters).collect()
    }

    /// Whether the labels of a Namespace decide if its apps get copies, or where.
    fn selects_namespaces(&self) -> bool {
        let mut selectors = self.config.cluster_selectors().chain([&self.namespace_selector]);
        !selectors.all(LabelSelector::selects_all)
    }

    fn kind_of(&self, app: &Key) -> Option<&Kind> {
        self.kinds.iter().find(|kind| kind.qualified() == *app.kind)
    }

    fn deliveries(&self) -> impl Iterator<Item = &Delivery> {
        self.kinds.iter().flat_map(|kind| &kind.secrets)
    }

    /// The name of each ServiceAccount that any delivery adds its copy to.
    fn account_names(&self) -> BTreeSet<&str> {
        self.deliveries().flat_map(|it| &it.service_accounts).map(String::as_str).collect()
    }

    /// The permissions that the bridge needs on each cluster where apps run.
    fn runtime_permissions(&self) -> Vec<Permission> {
        let mut permissions = vec![
            Permission::on::<Secret>(Permission::READ_WRITE),
            Permission::on::<Namespace>(&["get", "create"]),
        ];
        if let Some(consumers) = self.config.consumers() {
            permissions.extend(consumers.permissions());
        }
        permissions.extend(gate::permissions(&self.kinds));
        let on_account = Permission::on::<ServiceAccount>(&["get", "list", "watch", "patch"]);
        permissions.extend(self.account_names().iter().map(|name| on_account.clone().named(name)));
        permissions
    }
}

#[async_trait(?Send)]
impl Controller for BridgeController {
    fn name(&self) -> &'static str {
        CONTROLLER
    }

    fn is_enabled(&self) -> bool {
        self.config.enabled
    }

    fn reconciles(&self) -> Reconciled {
        Reconciled {
            objects: Objects::Apps,
            finalizer: self.config.finalizer().to_owned(),
            condition: CONDITION,
        }
    }

    fn clusters(&self) -> Vec<ClusterUse> {
        let (mut at_home, mut at_provider) = (Vec::new(), Vec::new());
        let read_secrets = Permission::on::<Secret>(Permission::READ);
        // Under kcp, each tenant grants the reading of its Secrets by accepting a permission claim.
        let needs_rbac = self.tenancy == Tenancy::Namespace;
        if needs_rbac {
            at_provider.push(read_secrets.clone().named(self.config.source.name()));
        }
        for Delivery { from, .. } in self.deliveries() {
            let permission = read_secrets.clone().named(from.fixed_name().unwrap_or_default());
            match &from.namespace {
                Some(namespace) => at_home.push(permission.in_namespace(namespace)),
                None if needs_rbac => at_provider.push(permission),
                None => {}
            }
        }
        if !self.label_keys().is_empty() {
            at_provider.push(Permission::on::<Namespace>(Permission::READ));
        }
        if let Some(secrets) = &self.config.cluster_secrets {
            at_home.extend(secrets.permissions());
        }
        if self.config.has_fleet() && self.provider.is_some() {
            at_home.push(Permission::on::<Namespace>(&["get"]).named("kube-system"));
        }

        let listed = self.config.listed_clusters().iter().map(|listed| TargetCluster::Other {
            name: listed.name.to_string(),
            kubeconfig: listed.kubeconfig.clone(),
        });
        let runtimes = listed.chain((!self.config.has_fleet()).then_some(TargetCluster::Runtime));
        let runtimes = runtimes.map(|cluster| (cluster, self.runtime_permissions()));
        let uses = runtimes
            .chain([(TargetCluster::Provider, at_provider), (TargetCluster::Home, at_home)]);
        uses.map(|(cluster, permissions)| ClusterUse { cluster, permissions }).collect()
    }

    async fn discover(&self, home: &Cluster) -> Result<Vec<DiscoveredCluster>> {
        let found = Box::pin(fleet::open_discovered(&self.config, home)).await?;
        let permissions = self.runtime_permissions();
        let describe =
            |(name, cluster)| DiscoveredCluster { name, cluster, permissions: permissions.clone() };
        Ok(found.into_iter().map(describe).collect())
    }

    fn check_ready(&self) -> Result<()> {
        ensure!(
            self.tenancy != Tenancy::Kcp || self.namespace_selector.selects_all(),
            "namespaceSelector reads a tenant's Namespace, and under `tenancy: kcp` a tenant is a \
             workspace; remove it"
        );
        self.platform().map(drop)
    }

    fn run(self: Box<Self>, context: Context) -> Result<BoxFuture<'static, ()>> {
        let platform = self.platform()?;
        Ok(async move { Reconciler::new(&self, platform, context).run().await }.boxed())
    }

    async fn planned_writes(&self, context: Context) -> Result<Vec<PlannedWrite>> {
        let reconciler = Reconciler::new(self, self.platform()?, context);
        Box::pin(reconciler.planned_writes()).await
    }

    async fn diagnose(
        &self,
        home: &Cluster,
        shards: &Shards,
        runtime: Option<&Cluster>,
    ) -> Vec<Diagnosis> {
        Box::pin(diagnose::diagnose(self, home, shards, runtime)).await
    }

    async fn explain(&self, context: Context, app: &StoredApp) -> Vec<Statement> {
        Box::pin(explain::explain(self, context, app)).await
    }

    async fn leftovers(&self, home: &Cluster, runtime: &Cluster) -> Result<Vec<Box<dyn Leftover>>> {
        Box::pin(leftovers::find(self, home, runtime))
            .await
            .context("cannot find the bridged Secrets; mend that, or pass --keep-secrets")
    }

    async fn leftovers_on(&self, home: &Cluster, name: &str) -> Result<Vec<Box<dyn Leftover>>> {
        Box::pin(leftovers::find_on(self, home, name)).await
    }
}
