//! What a tenant is.

use serde::Deserialize;

/// Always configured, never guessed: outside kcp, anyone can write kcp's annotation.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub enum Tenancy {
    /// A namespace of one cluster.
    #[default]
    Namespace,
    /// A kcp workspace, by the name of its logical cluster.
    Kcp,
}

impl Tenancy {
    /// The annotation in which kcp names an object's logical cluster.
    pub const KCP_CLUSTER: &str = "kcp.io/cluster";
}
