//! One entry of `kinds` as the config file writes it, and the entries that apply by default.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error as _};

use super::{
    Delivery, Login, SecretName,
    fields::{OwnPaths, own_paths_schema},
    or_default,
    path::FieldPath,
    rules::{Rule, Variable},
};
use crate::names::{self, Template};

/// The keys of one entry. It is compiled into a [`super::Kind`]. The two share a name because
/// serde prints it in errors.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "the fields are named after the config's keys")]
pub(super) struct Kind {
    /// The kind's API group.
    #[serde(deserialize_with = "dns_name")]
    pub group: String,
    /// The kind's API version.
    #[serde(deserialize_with = "dns_name")]
    pub version: String,
    /// The kind, as a manifest spells it.
    #[serde(deserialize_with = "kind_name")]
    pub kind: String,
    /// The kind's plural name, as in an API path.
    #[serde(deserialize_with = "dns_name")]
    pub resource: String,
    /// Whether to check the app's login and stamp the name of its Secret.
    #[serde(default)]
    pub credentials: bool,
    /// The path under which the fields have their default places, such as `spec.values`.
    #[serde(default = "FieldPath::spec")]
    #[schemars(extend("default" = "spec"))]
    pub root: FieldPath,
    /// Which apps get a host. With `optIn`, an app gets one once its field `exposed` is true.
    #[serde(default)]
    #[schemars(extend("default" = "always"))]
    pub exposure: Exposure,
    /// Where the kind has the fields that hostmark reads and stamps.
    #[serde(default, deserialize_with = "or_default")]
    #[schemars(schema_with = "own_paths_schema")]
    pub fields: OwnPaths,
    /// A template for the name of an app's Secret. It has `{name}` exactly once.
    #[serde(default)]
    #[schemars(extend("default" = "cloud-credentials-{name}"))]
    pub secret_name: SecretName,
    /// Other Secrets that its apps get copies of.
    pub secrets: Option<Vec<Delivery>>,
    /// The gate that hostmark puts in front of its apps.
    pub login: Option<Login>,
    /// For each label of a cluster, the path of the field that chooses its values. By default, an
    /// app runs on every cluster.
    #[serde(default, deserialize_with = "or_default")]
    pub placement: BTreeMap<String, FieldPath>,
    /// The template of this kind's new hosts. The default is `hosts.template`.
    pub host_template: Option<Template>,
    /// The path that the `scale` subresource writes. By default, such writes are not reviewed.
    pub scale: Option<FieldPath>,
    /// Paths of fields that cannot change once the app exists.
    #[serde(default)]
    #[schemars(extend("default" = []))]
    pub immutable: Vec<FieldPath>,
    /// CEL rules that each write must meet.
    #[serde(default)]
    #[schemars(extend("default" = []))]
    pub rules: Vec<Rule>,
    /// Named CEL expressions that the rules can read.
    #[serde(default)]
    #[schemars(extend("default" = []))]
    pub variables: Vec<Variable>,
}

/// Which apps of a kind get a host.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub enum Exposure {
    /// Every app gets a host.
    #[default]
    Always,
    /// An app gets a host once its [`Exposed`](super::Field::Exposed) field is true.
    OptIn,
    /// No app gets a host, and the kind has no field for one.
    Never,
}

/// The kinds of a config that lists none: the two app kinds of the kedge platform.
pub(super) fn defaults() -> [Kind; 2] {
    let kedge = |kind: &str, resource: &str, credentials, immutable: &[&str]| Kind {
        group: "infrastructure.kedge.faros.sh".to_owned(),
        version: "v1alpha1".to_owned(),
        kind: kind.to_owned(),
        resource: resource.to_owned(),
        credentials,
        root: FieldPath::spec(),
        exposure: Exposure::Always,
        fields: OwnPaths::new(),
        secret_name: SecretName::default(),
        secrets: None,
        login: None,
        placement: BTreeMap::new(),
        host_template: None,
        scale: None,
        immutable: immutable.iter().map(|path| FieldPath::spec().join(path)).collect(),
        rules: Vec::new(),
        variables: Vec::new(),
    };
    [
        kedge("Application", "applications", true, &["name", "database.version"]),
        kedge("SimpleWebApp", "simplewebapps", false, &["name"]),
    ]
}

fn dns_name<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    checked(input, names::is_dns_name, "lower-case letters, digits, hyphens and dots")
}

fn kind_name<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    checked(input, is_kind_name, "the kind as a manifest spells it, such as Application")
}

fn is_kind_name(text: &str) -> bool {
    text.starts_with(char::is_uppercase) && names::is_dns_label(&text.to_ascii_lowercase())
}

/// Reads a string that must pass `is_valid`. The error tells the user to write `expected`.
fn checked<'de, D: Deserializer<'de>>(
    input: D,
    is_valid: impl Fn(&str) -> bool,
    expected: &str,
) -> Result<String, D::Error> {
    let text = String::deserialize(input)?;
    if is_valid(&text) {
        Ok(text)
    } else {
        Err(D::Error::custom(format_args!("{text:?} is not valid here: write {expected}")))
    }
}
