//! The kind `OAuthClient`. The chart's CRD is generated from these types; see the test below.

use serde::{Deserialize, Serialize};

use crate::{
    cluster::{Object, Resource},
    reconcile::{Condition, Key},
};

pub const CLIENTS: Resource = Resource::new("hostmark.dev/v1alpha1", "oauthclients");
pub const KIND: &str = "OAuthClient.hostmark.dev";
pub const FINALIZER: &str = "hostmark.dev/oauth-client";
pub const CONDITIONS: [&str; 2] = ["Ready", "Synced"];
/// A new value renews the secret once.
pub const RENEW: &str = "hostmark.dev/renew";

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema, Serialize))]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// An identity provider that an administrator has configured.
    pub provider_ref: ProviderRef,
    /// The name that users see as they sign in.
    #[cfg_attr(test, schemars(length(min = 1, max = 100)))]
    pub display_name: String,
    /// Where the provider may send users back to.
    #[serde(rename = "redirectURIs")]
    #[cfg_attr(test, schemars(length(min = 1, max = 20), inner(length(min = 1, max = 500))))]
    pub redirect_uris: Vec<String>,
    /// What the client may ask for.
    #[cfg_attr(test, schemars(length(min = 1, max = 30), inner(length(min = 1, max = 63))))]
    pub scopes: Vec<String>,
    /// Whether the client can keep a secret.
    #[serde(default = "confidential_by_default")]
    pub confidential: bool,
    /// The Secret in this namespace that receives the credentials.
    #[cfg_attr(
        test,
        schemars(
            length(max = 253),
            pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
        )
    )]
    pub secret_name: String,
    /// Renew the secret this often. The old one stops working at once.
    #[cfg_attr(test, schemars(range(min = 1, max = 36_500)))]
    pub renewal_period_days: Option<i32>,
    /// Whether the application and the Secret go when this object does.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

fn confidential_by_default() -> bool {
    true
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema, Serialize))]
pub struct ProviderRef {
    #[cfg_attr(test, schemars(length(min = 1, max = 253)))]
    pub name: String,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Eq)]
#[cfg_attr(test, derive(schemars::JsonSchema, Serialize))]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Retain,
}

// All of it follows from the Secret, but `clientID` outlives that, and so can stop a second create.
#[derive(Clone, Default, Deserialize, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: Option<i64>,
    #[serde(rename = "clientID")]
    pub client_id: Option<String>,
    /// When the present secret was issued.
    pub last_renewal_time: Option<String>,
    pub next_renewal_time: Option<String>,
}

#[derive(Clone, Default)]
pub struct Client {
    pub spec: Spec,
    pub status: Status,
    pub conditions: [Option<Condition>; 2],
    pub generation: Option<i64>,
    pub terminating: bool,
    pub has_finalizer: bool,
    pub renew: Option<String>,
}

impl Client {
    /// `None` for a `spec` that the CRD would not have admitted.
    pub fn entry(object: &Object) -> Option<(Key, Self)> {
        let client = Self {
            spec: object.spec.parse()?,
            status: object.status.parse().unwrap_or_default(),
            conditions: CONDITIONS.map(|name| Condition::find(object, name)),
            generation: object.metadata.generation,
            terminating: object.is_terminating(),
            has_finalizer: object.has_finalizer(FINALIZER),
            renew: object.annotation(RENEW).map(str::to_owned),
        };
        Some((Key::at_home(KIND, object), client))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reconcile::crd::{Definition, column, condition};

    #[test]
    fn the_charts_crd_is_generated_from_the_types() {
        let definition = Definition {
            kind: "OAuthClient",
            fixed: &[
                "providerRef",
                "displayName",
                "redirectURIs",
                "scopes",
                "confidential",
                "secretName",
            ],
            why_fixed: "GitLab cannot update an application",
            columns: vec![
                column("Provider", ".spec.providerRef.name", 0),
                column("Ready", &condition("Ready", "status"), 0),
                column("Synced", &condition("Synced", "status"), 0),
                column("Reason", &condition("Synced", "reason"), 0),
                column("Next renewal", ".status.nextRenewalTime", 0),
                column("Client ID", ".status.clientID", 1),
            ],
        };
        definition.assert_in_chart::<Spec, Status>();
    }
}
