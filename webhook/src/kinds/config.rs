//! One entry of `kinds` as the config file writes it, and the entries that apply by default.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de::Error as _};

use super::{
    Delivery, Login, SecretName, fields::OwnPaths, or_default, path::FieldPath, rules::Rules,
};
use crate::names::{self, Template};

/// The keys of one entry. It is compiled into a [`super::Kind`], which documents them. The two
/// share a name because serde prints it in errors.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "the fields are named after the config's keys")]
pub(super) struct Kind {
    #[serde(deserialize_with = "dns_name")]
    pub group: String,
    #[serde(deserialize_with = "dns_name")]
    pub version: String,
    #[serde(deserialize_with = "kind_name")]
    pub kind: String,
    #[serde(deserialize_with = "dns_name")]
    pub resource: String,
    #[serde(default)]
    pub credentials: bool,
    #[serde(default = "FieldPath::spec")]
    pub root: FieldPath,
    #[serde(default)]
    pub exposure: Exposure,
    #[serde(default, deserialize_with = "or_default")]
    pub fields: OwnPaths,
    #[serde(default)]
    pub secret_name: SecretName,
    pub secrets: Option<Vec<Delivery>>,
    pub login: Option<Login>,
    #[serde(default, deserialize_with = "or_default")]
    pub placement: BTreeMap<String, FieldPath>,
    pub host_template: Option<Template>,
    pub scale: Option<FieldPath>,
    #[serde(default)]
    pub immutable: Vec<FieldPath>,
    #[serde(default)]
    pub rules: Rules,
}

/// Which apps of a kind get a host.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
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
        rules: Rules::default(),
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
