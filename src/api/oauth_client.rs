//! The kind `OAuthClient`: an OAuth client that hostmark registers with an identity provider.

#![expect(clippy::duplicated_attributes, reason = "printer columns repeat their type")]

use kube::{CustomResource, core::Rule};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{fixed_fields, with_conditions};

#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[kube(group = "hostmark.dev", version = "v1alpha1", kind = "OAuthClient", namespaced)]
#[kube(status = "Status")]
#[kube(printcolumn(
    name = "Provider",
    type_ = "string",
    json_path = ".spec.providerRef.name",
    priority = 0
))]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].status"#,
    priority = 0
))]
#[kube(printcolumn(
    name = "Synced",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Synced")].status"#,
    priority = 0
))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Synced")].reason"#,
    priority = 0
))]
#[kube(printcolumn(
    name = "Next renewal",
    type_ = "string",
    json_path = ".status.nextRenewalTime",
    priority = 0
))]
#[kube(printcolumn(
    name = "Client ID",
    type_ = "string",
    json_path = ".status.clientID",
    priority = 1
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[schemars(extend("x-kubernetes-validations" = fixed_spec_fields()))]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// An identity provider that an administrator has configured.
    pub provider_ref: ProviderRef,
    /// The name that users see as they sign in.
    #[schemars(length(min = 1, max = 100))]
    pub display_name: String,
    /// Where the provider may send users back to.
    #[serde(rename = "redirectURIs")]
    #[schemars(length(min = 1, max = 20), inner(length(min = 1, max = 500)))]
    pub redirect_uris: Vec<String>,
    /// What the client may ask for.
    #[schemars(length(min = 1, max = 30), inner(length(min = 1, max = 63)))]
    pub scopes: Vec<String>,
    /// Whether the client can keep a secret.
    #[serde(default = "confidential_by_default")]
    pub confidential: bool,
    /// The Secret in this namespace that receives the credentials.
    #[schemars(
        length(max = 253),
        pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
    )]
    pub secret_name: String,
    /// Renew the secret this often. The old one stops working at once, unless the provider lets two overlap.
    #[schemars(range(min = 1, max = 36_500))]
    pub renewal_period_days: Option<i32>,
    /// Whether the application and the Secret go when this object does.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

fn fixed_spec_fields() -> Vec<Rule> {
    let fields =
        ["providerRef", "displayName", "redirectURIs", "scopes", "confidential", "secretName"];
    fixed_fields("OAuthClient", &fields, "GitLab cannot update an application")
}

fn confidential_by_default() -> bool {
    true
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct ProviderRef {
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Retain,
}

// The whole status follows from the Secret. `clientID` stays when the Secret is deleted, and so it
// can keep a second application from being created.
#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = with_conditions)]
pub struct Status {
    pub observed_generation: Option<i64>,
    #[serde(rename = "clientID")]
    pub client_id: Option<String>,
    /// When the present secret was issued.
    pub last_renewal_time: Option<String>,
    pub next_renewal_time: Option<String>,
}
