//! The `bridge` section of the config.

use std::collections::BTreeMap;

use hostmark_webhook::names::{self, tenant_hash};
use serde::Deserialize;

use crate::{reconcile::Key, tenancy::Tenancy};

/// The key of the copy, and by default of the source.
pub const SECRET_KEY: &str = "oidc_client_secret";

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    pub enabled: bool,
    namespace: Option<Template>,
    pub restart_consumers: bool,
    pub source: Source,
    finalizer: Option<QualifiedName>,
    labels: Labels,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    namespace: Option<Name>,
    name: Option<Name>,
    key: Option<DataKey>,
}

impl Config {
    pub fn finalizer(&self) -> &str {
        self.finalizer
            .as_ref()
            .map_or("infrastructure.kedge.faros.sh/application-bridge", |name| &name.0)
    }

    /// Where an instance's copy belongs. It need not be a valid name.
    pub fn runtime_namespace(&self, key: &Key, tenancy: Tenancy) -> String {
        let default = match tenancy {
            Tenancy::Namespace => "{namespace}",
        };
        let namespace = if key.namespace.is_empty() { "default" } else { &key.namespace };
        render(
            self.namespace.as_ref().map_or(default, |template| &template.0),
            &key.tenant,
            namespace,
        )
    }

    pub fn labels(&self, tenant: &str) -> impl Iterator<Item = (String, String)> {
        self.labels.0.iter().map(|(key, value)| (key.0.clone(), render(value, tenant, "")))
    }

    /// Whether a label that names the tenant names another.
    pub fn is_for_another_tenant(&self, labels: &BTreeMap<String, String>, tenant: &str) -> bool {
        let mut tenant_labels =
            self.labels.0.iter().filter(|(_, value)| value.contains(TENANT_HASH));
        tenant_labels.any(|(key, value)| {
            labels.get(&key.0).is_some_and(|held| *held != render(value, tenant, ""))
        })
    }
}

impl Source {
    pub fn namespace<'a>(&'a self, key: &'a Key, tenancy: Tenancy) -> &'a str {
        match (&self.namespace, tenancy) {
            (Some(fixed), _) => &fixed.0,
            (None, Tenancy::Namespace) => &key.namespace,
        }
    }

    /// Whether one Secret serves every tenant.
    pub fn is_shared(&self, tenancy: Tenancy) -> bool {
        tenancy == Tenancy::Namespace && self.namespace.is_some()
    }

    pub fn name(&self) -> &str {
        self.name.as_ref().map_or("cloud-credentials", |name| &name.0)
    }

    /// The default key, and the beginning of every key that may be copied.
    pub fn key(&self) -> &str {
        self.key.as_ref().map_or(SECRET_KEY, |key| &key.0)
    }
}

const TENANT_HASH: &str = "{tenantHash}";

fn render(template: &str, tenant: &str, namespace: &str) -> String {
    template
        .replace(TENANT_HASH, &tenant_hash(tenant))
        .replace("{tenant}", tenant)
        .replace("{namespace}", namespace)
}

/// What a label's value and the last part of its key are made of.
fn is_label_value(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63 && text.starts_with(edge) && text.ends_with(edge) && is_data_key(text)
}

fn is_data_key(text: &str) -> bool {
    (1..=253).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Declares a string that is checked as the config is read, so that an error has its line.
macro_rules! checked_string {
    ($name:ident, $valid:expr, $expected:literal) => {
        #[derive(Clone, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
        #[serde(try_from = "String")]
        struct $name(String);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                let valid: fn(&str) -> bool = $valid;
                if valid(&text) {
                    Ok(Self(text))
                } else {
                    Err(format!("{text:?} is not valid here: write {}", $expected))
                }
            }
        }
    };
}

checked_string!(Name, names::is_dns_name, "lower-case letters, digits, hyphens and dots");
checked_string!(DataKey, is_data_key, "letters, digits, hyphens, underscores and dots");
checked_string!(
    QualifiedName,
    |text| text
        .split_once('/')
        .is_some_and(|(domain, name)| names::is_dns_name(domain) && is_label_value(name)),
    "a domain, a slash and a name, such as example.com/name"
);
checked_string!(
    Template,
    |text| {
        let [a, b] = ["a", "b"].map(|tenant| render(text, tenant, tenant));
        a != b && names::is_dns_label(&a) && !a.starts_with("kube-")
    },
    "a namespace outside kube-* that tells tenants apart by {tenant}, {tenantHash} or {namespace}"
);

/// The labels of copies and of the namespaces made for them.
#[derive(Clone, Deserialize)]
#[serde(try_from = "BTreeMap<QualifiedName, String>")]
struct Labels(BTreeMap<QualifiedName, String>);

impl Default for Labels {
    fn default() -> Self {
        let label =
            |name, value: &str| (QualifiedName(format!("kedge.faros.sh/{name}")), value.to_owned());
        Self([label("tenant", TENANT_HASH), label("managed-by", "infrastructure-provider")].into())
    }
}

impl TryFrom<BTreeMap<QualifiedName, String>> for Labels {
    type Error = String;

    fn try_from(labels: BTreeMap<QualifiedName, String>) -> Result<Self, String> {
        if let Some(bad) = labels
            .values()
            .find(|value| !is_label_value(&value.replace(TENANT_HASH, &tenant_hash(""))))
        {
            return Err(format!(
                "{bad:?} is not a label's value; its only placeholder is {TENANT_HASH}"
            ));
        }
        if !labels.values().any(|value| value.contains(TENANT_HASH)) {
            return Err(format!(
                "one label must hold {TENANT_HASH}, to keep tenants out of each other's namespaces"
            ));
        }
        Ok(Self(labels))
    }
}
