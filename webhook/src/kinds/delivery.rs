//! A kind's `secrets`: which Secrets are copied to where its apps run, and under which names.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{FieldPath, SecretName, or_default};
use crate::{
    names::{Template, is_data_key, is_dns_label, is_dns_name},
    wire::json::Json,
};

/// One Secret that each app of a kind gets a copy of.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a delivery")]
#[non_exhaustive]
pub struct Delivery {
    /// Names it in conditions, logs and metrics.
    pub name: String,
    /// The Secret that is copied.
    pub from: DeliverySource,
    /// How the copy is named.
    pub to: SecretName,
    /// The field into which the copy's name is stamped.
    pub stamp: Option<FieldPath>,
    /// Each key to copy, with its key in the copy. If there is none, all are copied as they are.
    #[serde(default, deserialize_with = "or_default")]
    pub keys: BTreeMap<String, String>,
    /// The copy's type, if that does not follow from the source's.
    #[serde(rename = "type")]
    pub secret_type: Option<String>,
    /// Whether a missing source is no fault.
    #[serde(default)]
    pub optional: bool,
    /// Each ServiceAccount beside the copy that lists it in `imagePullSecrets`.
    #[serde(default, deserialize_with = "or_default")]
    pub service_accounts: Vec<String>,
}

/// Where a [`Delivery`] finds its Secret.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenSource")]
#[non_exhaustive]
#[schemars(with = "WrittenSource")]
pub struct DeliverySource {
    /// Its namespace on the home cluster, if it is not in the app's own.
    pub namespace: Option<String>,
    /// Whether it is copied only if it has the label [`Delivery::LABEL`].
    pub requires_label: bool,
    name: SourceName,
}

#[derive(Debug)]
enum SourceName {
    Fixed(String),
    AfterApp(SecretName),
    InField(FieldPath),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a source")]
struct WrittenSource {
    /// The source's name, which may hold `{name}`.
    name: Option<Template>,
    /// In place of `name`, the path of the field in which an app names a Secret in its namespace.
    name_field: Option<FieldPath>,
    /// With `name`, a namespace of the home cluster. The default is the app's.
    namespace: Option<String>,
    /// Whether the source needs the label `hostmark.dev/bridge`. By default it does, unless `name`
    /// is fixed.
    require_label: Option<bool>,
}

impl Delivery {
    /// The label, with the value `true`, by which a Secret's owner lets apps name it.
    pub const LABEL: &str = "hostmark.dev/bridge";
    /// The type of Secret that is never copied.
    pub const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";
    /// The most entries of `serviceAccounts`.
    pub const MAX_ACCOUNTS: usize = 16;

    /// Whether the app with this `spec` gets a copy, which it does unless it must name the source
    /// and names none.
    pub(crate) fn is_wanted_by(&self, spec: Option<Json<'_>>) -> bool {
        self.from.name_field().is_none_or(|path| {
            path.value_in(spec).is_some_and(|name| name.as_str().as_deref() != Some(""))
        })
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if !is_dns_label(&self.name) {
            return Err("write its name with lower-case letters, digits and hyphens".to_owned());
        }
        let mut keys = self.keys.keys().chain(self.keys.values());
        if let Some(key) = keys.find(|key| !is_data_key(key)) {
            return Err(format!(
                "{key:?} is not a Secret's key: write letters, digits, hyphens, underscores and dots"
            ));
        }
        if let Some(key) = first_repeat(self.keys.values()) {
            return Err(format!("keys gives two values the key {key:?}; rename one"));
        }
        if let Some(name @ ("" | Self::TOKEN_TYPE)) = self.secret_type.as_deref() {
            return Err(format!("a copy cannot have the type {name:?}; leave type out"));
        }
        let accounts = &self.service_accounts;
        if accounts.len() > Self::MAX_ACCOUNTS
            || !accounts.iter().all(|name| is_dns_name(name))
            || first_repeat(accounts).is_some()
        {
            return Err(format!(
                "write serviceAccounts as at most {} different names",
                Self::MAX_ACCOUNTS
            ));
        }
        Ok(())
    }
}

pub(super) fn first_repeat<T: Copy + Ord>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut seen = BTreeSet::new();
    items.into_iter().find(|item| !seen.insert(*item))
}

impl DeliverySource {
    /// The Secret's name, if it is the same for every app.
    pub fn fixed_name(&self) -> Option<&str> {
        if let SourceName::Fixed(name) = &self.name { Some(name) } else { None }
    }

    /// The field in which an app names the Secret, if it does.
    pub fn name_field(&self) -> Option<&FieldPath> {
        if let SourceName::InField(path) = &self.name { Some(path) } else { None }
    }

    /// The Secret's name for the app named `app`, unless that is in a [field](Self::name_field).
    pub fn name_for(&self, app: &str) -> Option<String> {
        match &self.name {
            SourceName::Fixed(name) => Some(name.clone()),
            SourceName::AfterApp(template) => Some(template.of(app)),
            SourceName::InField(_) => None,
        }
    }

    /// Whether a Secret of this name could be some app's source.
    pub fn could_be(&self, secret: &str) -> bool {
        match &self.name {
            SourceName::Fixed(name) => name == secret,
            SourceName::AfterApp(template) => template.could_give(secret),
            SourceName::InField(_) => true,
        }
    }
}

impl TryFrom<WrittenSource> for DeliverySource {
    type Error = String;

    fn try_from(written: WrittenSource) -> Result<Self, String> {
        let WrittenSource { name, name_field, namespace, require_label } = written;
        let name = match (name, name_field) {
            (Some(template), None) if template.variables().next().is_some() => {
                SourceName::AfterApp(template.try_into()?)
            }
            (Some(text), None) if is_dns_name(&text.to_string()) => {
                SourceName::Fixed(text.to_string())
            }
            (Some(text), None) => return Err(format!("\"{text}\" is not the name of a Secret")),
            (None, Some(_)) if namespace.is_some() || require_label == Some(false) => {
                return Err("an app may name only a labelled Secret in its own namespace: remove \
                            namespace and requireLabel, or use name in place of nameField"
                    .to_owned());
            }
            (None, Some(path)) => SourceName::InField(path),
            _ => return Err("give from either a name or a nameField".to_owned()),
        };
        if let Some(namespace) = namespace.as_ref().filter(|name| !is_dns_label(name)) {
            return Err(format!("{namespace:?} is not the name of a namespace"));
        }
        let requires_label = require_label.unwrap_or(!matches!(name, SourceName::Fixed(_)));
        Ok(Self { namespace, requires_label, name })
    }
}
