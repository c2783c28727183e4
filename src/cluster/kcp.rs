//! The `kcp` section of the config, and the kcp resources that hostmark reads.

use std::path::PathBuf;

use hostmark_webhook::Tenancy;
use kube::core::ApiResource;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Cluster, Health, Shards, api_resource, shards::EndpointSlice};
use crate::input::Name;

const DEFAULT_ENDPOINT_SLICE: &str = "infrastructure.providers.kedge.faros.sh";

pub fn endpoint_slices() -> ApiResource {
    api_resource("apis.kcp.io", "v1alpha1", "APIExportEndpointSlice", "apiexportendpointslices")
}

pub fn bindings() -> ApiResource {
    api_resource("apis.kcp.io", "v1alpha2", "APIBinding", "apibindings")
}

pub fn exports() -> ApiResource {
    api_resource("apis.kcp.io", "v1alpha2", "APIExport", "apiexports")
}

pub fn resource_schemas() -> ApiResource {
    api_resource("apis.kcp.io", "v1alpha1", "APIResourceSchema", "apiresourceschemas")
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// The kubeconfig of the provider's workspace, if that is not the home cluster.
    pub kubeconfig: Option<PathBuf>,
    /// The APIExportEndpointSlice in that workspace, which lists the shards.
    #[schemars(extend("default" = DEFAULT_ENDPOINT_SLICE))]
    endpoint_slice: Option<Name>,
}

impl Config {
    /// Returns the API servers that hold tenants' apps. `provider` is the cluster or workspace
    /// that defines the app kinds.
    pub fn shards(&self, tenancy: Tenancy, provider: Cluster, health: Health) -> Shards {
        match tenancy {
            Tenancy::Namespace => Shards::One(provider),
            Tenancy::Kcp => Shards::Kcp(EndpointSlice {
                api: provider.custom(&endpoint_slices(), ""),
                name: self.endpoint_slice().to_owned(),
                health,
            }),
        }
    }

    /// Returns the name of the APIExportEndpointSlice in the provider's workspace.
    pub fn endpoint_slice(&self) -> &str {
        self.endpoint_slice.as_deref().unwrap_or(DEFAULT_ENDPOINT_SLICE)
    }
}
