//! What a tenant is.

use serde::Deserialize;

use crate::cluster::Object;

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub enum Tenancy {
    #[default]
    Namespace,
}

impl Tenancy {
    /// The tenant of an object that an API server delivered.
    pub fn tenant_of(self, object: &Object) -> Option<&str> {
        match self {
            Self::Namespace => Some(object.namespace()),
        }
        .filter(|tenant| !tenant.is_empty())
    }
}
