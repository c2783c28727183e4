//! Registers an application in an identity provider for each `OAuthClient`, and keeps its credentials
//! in a Secret.
//!
//! The least that a provider can do is what GitLab does: it cannot update an application, reveals a
//! secret only once, and makes a second application when a create is repeated. So the controller
//! recognises its applications by a [`marker`] and a [`proof`] of their origin, and reads them afresh
//! before it writes. Where a provider can do more, drift is repaired and a lost secret is read back.
//!
//! Start reading at [`reconciler`], which takes one client through [`observe`], [`plan`], [`apply`]
//! and [`status`]. What those steps work on is in [`client`], [`secret`] and [`provider`].
//! The [`sweep`] finishes the deletions that were cut short.

mod apply;
mod client;
mod config;
mod deletions;
mod diagnose;
mod dry_run;
mod leftovers;
mod listing;
mod marker;
mod observe;
mod plan;
mod proof;
mod provider;
mod reconciler;
mod secret;
mod status;
mod sweep;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::core::v1::Secret;

pub use self::config::Config;
use self::reconciler::Reconciler;
use crate::{
    cluster::{Cluster, Shards},
    idp::{Providers, Purpose},
    reconcile::{
        ClusterUse, Context, Controller, Diagnosis, InstallationName, Leftover, Objects,
        Permission, PlannedWrite, Reconciled, TargetCluster, consumers,
    },
};

const NAME: &str = "oauth";

/// The controller of `OAuthClient`s, as the config describes it.
pub struct OAuthController {
    pub config: Config,
    pub installation: InstallationName,
    pub providers: Providers,
    /// Whether the Deployments that read a Secret are restarted when its credentials change.
    pub restart_consumers: bool,
}

#[async_trait(?Send)]
impl Controller for OAuthController {
    fn name(&self) -> &'static str {
        NAME
    }

    fn is_enabled(&self) -> bool {
        self.config.enabled
    }

    fn reconciles(&self) -> Reconciled {
        Reconciled {
            objects: Objects::AtHome { resource: client::resource(), namespace: String::new() },
            finalizer: client::FINALIZER.to_owned(),
            condition: client::SYNCED,
        }
    }

    fn clusters(&self) -> Vec<ClusterUse> {
        let mut permissions = vec![Permission::on::<Secret>(Permission::READ_WRITE)];
        if self.restart_consumers {
            permissions.extend(consumers::Consumers::Deployments.permissions());
        }
        vec![ClusterUse { cluster: TargetCluster::Home, permissions }]
    }

    fn check_ready(&self) -> Result<()> {
        self.providers.serving(Purpose::OAuthClients).try_for_each(|it| it.open().map(drop))
    }

    fn run(self: Box<Self>, context: Context) -> Result<BoxFuture<'static, ()>> {
        Ok(Reconciler::new(&self, context)?.run().boxed())
    }

    async fn planned_writes(&self, context: Context) -> Result<Vec<PlannedWrite>> {
        dry_run::planned_writes(&Reconciler::new(self, context)?).await
    }

    async fn diagnose(
        &self,
        home: &Cluster,
        _shards: &Shards,
        _runtime: Option<&Cluster>,
    ) -> Vec<Diagnosis> {
        diagnose::orphans(self, home).await
    }

    async fn leftovers(
        &self,
        home: &Cluster,
        _runtime: &Cluster,
    ) -> Result<Vec<Box<dyn Leftover>>> {
        leftovers::find(home, &self.installation, &self.providers)
            .await
            .context("cannot find what OAuthClients have made; mend that, or pass --keep-secrets")
    }
}
