//! The `tenancy` setting: whether a tenant is a namespace or a kcp workspace.

use schemars::JsonSchema;
use serde::Deserialize;

/// The unit that counts as one tenant.
///
/// It is configured and never guessed from a request, because outside kcp anyone can write kcp's
/// annotation.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub enum Tenancy {
    /// A tenant is a namespace of one cluster.
    #[default]
    Namespace,
    /// A tenant is a kcp workspace, known by the name of its logical cluster.
    Kcp,
}

impl Tenancy {
    /// The annotation in which kcp names an object's logical cluster.
    pub const KCP_CLUSTER: &str = "kcp.io/cluster";
}
