//! The `kcp` section of the config, and the way into the provider's workspace.

use std::path::PathBuf;

use anyhow::Result;
use hostmark_webhook::Tenancy;
use serde::Deserialize;

use crate::{
    cluster::{Access, Address, Cluster, Health, Resource, Shards},
    config::Name,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    pub kubeconfig: Option<PathBuf>,
    endpoint_slice: Option<Name>,
}

impl Config {
    /// Where the kinds are offered and the webhook is registered: the provider's workspace under
    /// kcp, and otherwise `home`. `connect` decides whether the kubeconfig is followed.
    pub async fn provider(
        &self,
        tenancy: Tenancy,
        home: &Cluster,
        connect: impl FnOnce(Access) -> Cluster,
    ) -> Result<Cluster> {
        match (tenancy, &self.kubeconfig) {
            (Tenancy::Kcp, Some(path)) => {
                Ok(connect(Access::open("kcp", Some(path.clone())).await?))
            }
            _ => Ok(home.clone()),
        }
    }

    /// Where tenants' apps are.
    pub fn shards(&self, tenancy: Tenancy, provider: Cluster, health: Health) -> Shards {
        match tenancy {
            Tenancy::Namespace => Shards::One(provider),
            Tenancy::Kcp => Shards::Listed { provider, slice: self.endpoint_slice(), health },
        }
    }

    pub fn endpoint_slice(&self) -> Address {
        let name =
            self.endpoint_slice.as_deref().unwrap_or("infrastructure.providers.kedge.faros.sh");
        Resource::new("apis.kcp.io/v1alpha1", "apiexportendpointslices").at("", name)
    }
}
