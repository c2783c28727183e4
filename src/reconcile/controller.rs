//! The interface that every controller implements, and what the commands hand to it.

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use futures::future::BoxFuture;
use kube::core::ApiResource;
use serde_json::Value;
use tokio::sync::watch;

use super::{Diagnosis, Key, Metrics, Permission, PlannedWrite, Statement, StoredApp};
use crate::{
    cluster::{Api, Cluster, FailureClass, Health, Selector, Shards, Watch},
    input::{Document, Identity},
};

/// One controller, as the config describes it. Building one does no I/O.
///
/// The commands know controllers only through this trait: `controller` runs them, its dry run asks
/// for their planned writes, `doctor` checks their permissions and health, and `release` removes their
/// finalizers and leftovers.
#[async_trait(?Send)]
pub trait Controller {
    /// Returns the name of its config section, which also labels its metrics and its task.
    fn name(&self) -> &'static str;

    fn is_enabled(&self) -> bool;

    /// Describes the objects on which it puts a finalizer and a status.
    fn reconciles(&self) -> Reconciled;

    /// Lists the clusters that it uses, with the permissions that it needs on each. The
    /// permissions on the objects that it [reconciles](Self::reconciles) are implied.
    fn clusters(&self) -> Vec<ClusterUse>;

    /// Finds the clusters that it uses although its config does not name them, for `doctor`.
    async fn discover(&self, _home: &Cluster) -> Result<Vec<DiscoveredCluster>> {
        Ok(Vec::new())
    }

    /// Checks whatever must be in order before it starts, such as the files that its config names.
    fn check_ready(&self) -> Result<()> {
        Ok(())
    }

    /// Returns the endless task that does its work. Nothing happens until the task is polled.
    fn run(self: Box<Self>, context: Context) -> Result<BoxFuture<'static, ()>>;

    /// Lists the writes that it would make now, without making them.
    async fn planned_writes(&self, context: Context) -> Result<Vec<PlannedWrite>>;

    /// Makes its own checks for `hostmark doctor`, and writes nothing. `runtime` is `None` if the
    /// runtime cluster is unknown or does not answer.
    async fn diagnose(
        &self,
        _home: &Cluster,
        _shards: &Shards,
        _runtime: Option<&Cluster>,
    ) -> Vec<Diagnosis> {
        Vec::new()
    }

    /// Says what it has made of one app and what is amiss, for `hostmark explain`. It writes nothing.
    async fn explain(&self, _context: Context, _app: &StoredApp) -> Vec<Statement> {
        Vec::new()
    }

    /// Fails if `hostmark release` must leave its finalizer alone.
    async fn check_releasable(&self, _home: &Cluster) -> Result<()> {
        Ok(())
    }

    /// Finds the credentials that it has created, for `hostmark release` to delete.
    async fn leftovers(
        &self,
        _home: &Cluster,
        _runtime: &Cluster,
    ) -> Result<Vec<Box<dyn Leftover>>> {
        Ok(Vec::new())
    }

    /// Finds what it has created on one cluster of its fleet, for `hostmark release --cluster`.
    async fn leftovers_on(&self, _home: &Cluster, _name: &str) -> Result<Vec<Box<dyn Leftover>>> {
        Ok(Vec::new())
    }

    /// Makes its decisions on files, for `hostmark review`, whether or not it is enabled. `objects`
    /// are the objects in `documents`, and `namespace` is for those that name none.
    fn review(
        &self,
        _documents: &[Document],
        _objects: &[Value],
        _namespace: &str,
    ) -> Result<OfflineReview> {
        Ok(OfflineReview::default())
    }
}

/// The objects that a controller reconciles.
pub struct Reconciled {
    pub objects: Objects,
    pub finalizer: String,
    /// The type of the condition that says why a deletion is held up.
    pub condition: &'static str,
}

pub enum Objects {
    /// Tenants' apps, of every configured kind that has credentials or `secrets`.
    Apps,
    /// A custom resource on the home cluster. An empty namespace stands for all namespaces.
    AtHome { resource: ApiResource, namespace: String },
}

/// A cluster that a controller uses, and the permissions that it needs there.
pub struct ClusterUse {
    pub cluster: TargetCluster,
    pub permissions: Vec<Permission>,
}

/// A cluster that a controller has found by itself, and the permissions that it needs there.
pub struct DiscoveredCluster {
    pub name: String,
    /// A handle on it, or the reason why it is skipped.
    pub cluster: Result<Cluster>,
    pub permissions: Vec<Permission>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum TargetCluster {
    /// The cluster in which hostmark runs.
    Home,
    /// The cluster or kcp workspace that defines the app kinds. Outside kcp it is the home cluster.
    Provider,
    /// The cluster where apps run, which `--runtime-kubeconfig` names.
    Runtime,
    /// A cluster that the controller's own config section names.
    Other { name: String, kubeconfig: PathBuf },
}

/// Handles on the clusters that the enabled controllers use.
#[derive(Clone)]
pub struct Clusters {
    pub home: Cluster,
    /// The API servers that hold tenants' apps.
    pub shards: Shards,
    pub runtime: Cluster,
    /// Why the runtime cluster fails its probe, if it does. In a dry run it is always `None`.
    pub runtime_outage: watch::Receiver<Option<FailureClass>>,
    /// Each [`TargetCluster::Other`], by its name.
    pub others: BTreeMap<String, Cluster>,
    /// Why each of the `others` fails its probe, if it does.
    pub other_outages: BTreeMap<String, watch::Receiver<Option<FailureClass>>>,
    /// For the probes of the clusters that a controller finds by itself.
    pub health: Health,
}

/// What a controller is given to do its work.
#[derive(Clone)]
pub struct Context {
    pub clusters: Clusters,
    pub metrics: Metrics,
    /// How often each watch request is renewed.
    pub watch_renewal: Duration,
    /// How long an object must have been without its owner before it is deleted.
    pub orphan_grace: Duration,
}

impl Context {
    /// Prepares a watch that is renewed as often as `--watch-renewal` says.
    pub fn watch<K>(&self, api: Api<K>, selector: Selector) -> Watch<K> {
        api.watch(selector).renewed_every(self.watch_renewal)
    }
}

/// Something that a controller has created, and that `hostmark release` deletes.
#[async_trait(?Send)]
pub trait Leftover {
    /// Returns the key of the object that it was created for, which may be gone.
    fn owner(&self) -> &Key;

    /// Returns the types of the owner's conditions that cannot be true without it.
    fn conditions(&self) -> &'static [&'static str];

    /// Describes the deletions, so that the user can agree to them first.
    fn planned_writes(&self) -> Vec<PlannedWrite>;

    async fn remove(&self) -> Result<()>;
}

/// What a controller makes of the manifests given to `hostmark review`.
#[derive(Default)]
pub struct OfflineReview {
    /// The objects that it has checked, or has made a decision from.
    pub reviewed: HashSet<Identity>,
    /// The objects that it would generate.
    pub manifests: Vec<Value>,
    pub warnings: Vec<String>,
    /// The problems that make the command fail.
    pub faults: Vec<String>,
}
