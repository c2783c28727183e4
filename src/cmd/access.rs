//! The flags that lead a command to its clusters, and to the installation in them.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::BadUsage;
use crate::{
    cluster::{Access, Cluster},
    config::Config,
    parse::object_name,
    process::Process,
    site::Site,
};

/// The cluster in which hostmark keeps its own objects.
#[derive(Args)]
pub struct Home {
    /// The home cluster [default: as kubectl, then the pod's service account]
    #[arg(long, env = "HOSTMARK_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// hostmark's own namespace there [default: that of the context or the pod]
    #[arg(long, short, env = "HOSTMARK_NAMESPACE", value_name = "NAME", value_parser = object_name)]
    namespace: Option<String>,
}

impl Home {
    pub async fn open(&self) -> Result<Access> {
        let mut access = Access::open("home", self.kubeconfig.clone()).await?;
        access.namespace = self.namespace.clone().unwrap_or(access.namespace);
        Ok(access)
    }

    /// The cluster, and hostmark's namespace in it.
    pub async fn connect(&self, process: &mut Process) -> Result<(Cluster, String)> {
        let access = self.open().await?;
        let namespace = access.namespace.clone();
        Ok((access.follow(process), namespace))
    }
}

#[derive(Args)]
pub struct Runtime {
    /// The cluster where apps run [default: the home cluster]
    #[arg(long, env = "HOSTMARK_RUNTIME_KUBECONFIG", value_name = "FILE")]
    runtime_kubeconfig: Option<PathBuf>,
}

impl Runtime {
    pub fn is_home(&self) -> bool {
        self.runtime_kubeconfig.is_none()
    }

    /// `connect` decides whether the kubeconfig is followed.
    pub async fn open(
        &self,
        home: &Cluster,
        connect: impl FnOnce(Access) -> Cluster,
    ) -> Result<Cluster> {
        Ok(match self.runtime_kubeconfig.clone() {
            Some(path) => connect(Access::open("runtime", Some(path)).await?),
            None => home.clone().named("runtime"),
        })
    }
}

/// The way in, for a command that an administrator runs from outside.
#[derive(Args)]
pub struct Visit {
    #[command(flatten)]
    home: Home,
    /// The provider's kcp workspace; overrides the one in the config file
    #[arg(long, env = "HOSTMARK_KCP_KUBECONFIG", value_name = "FILE")]
    kcp_kubeconfig: Option<PathBuf>,
}

impl Visit {
    pub async fn open(&self, mut config: Config) -> Result<Site, BadUsage> {
        config.kcp.kubeconfig = self.kcp_kubeconfig.clone().or(config.kcp.kubeconfig);
        let open = async { Site::open(&self.home.open().await?, config).await };
        open.await.map_err(BadUsage)
    }
}

#[derive(Args)]
pub struct ChartName {
    /// What the names of the chart's objects begin with [default: the config's installation]
    #[arg(long, env = "HOSTMARK_NAME", value_name = "NAME", value_parser = object_name)]
    name: Option<String>,
}

impl ChartName {
    pub fn or_installation<'a>(&'a self, config: &'a Config) -> &'a str {
        self.name.as_deref().unwrap_or(config.installation.as_str())
    }
}
