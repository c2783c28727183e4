//! The keys `bridge.clusters` and `bridge.clusterSecrets`.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, bail, ensure};
use hostmark_webhook::{LabelSelector, Labels, names, or_default};
use schemars::JsonSchema;
use serde::Deserialize;

use super::placement::NAME;
use crate::input::Name;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a cluster")]
pub struct ListedCluster {
    /// A unique, lower-case DNS name.
    pub name: Name,
    /// The cluster's kubeconfig file.
    pub kubeconfig: PathBuf,
    /// The labels that `placement` chooses by.
    #[serde(default, deserialize_with = "or_default")]
    labels: BTreeMap<String, String>,
    /// The exact names of the tenants that may use the cluster. The default is all.
    tenants: Option<Vec<String>>,
    /// In place of `tenants`, a selector of their Namespaces.
    pub namespace_selector: Option<LabelSelector>,
    /// Whether copies may go into a namespace that has no tenant's label.
    #[serde(default)]
    use_existing_namespaces: bool,
}

/// Says which Secrets of the home cluster describe clusters.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[expect(clippy::unsafe_derive_deserialize, reason = "the unsafe code is inside tokio's macros")]
pub struct ClusterSecrets {
    /// The program whose Secrets these are.
    pub format: Format,
    /// The namespace of the home cluster that holds the Secrets.
    pub namespace: Name,
    /// Selects among those Secrets. The default is all.
    #[serde(default, deserialize_with = "or_default")]
    pub selector: LabelSelector,
    /// The exact names of the tenants that may use these clusters. The default is all.
    tenants: Option<Vec<String>>,
    /// In place of `tenants`, a selector of their Namespaces.
    pub namespace_selector: Option<LabelSelector>,
    /// Whether copies may go into a namespace that has no tenant's label.
    #[serde(default)]
    use_existing_namespaces: bool,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq, Eq)]
pub enum Format {
    #[serde(rename = "argoCD")]
    ArgoCd,
    #[serde(rename = "clusterAPI")]
    ClusterApi,
}

/// Who may use a cluster, and in which of its namespaces.
pub struct Access {
    tenants: Option<Vec<String>>,
    selector: Option<LabelSelector>,
    /// Whether a namespace that has no tenant's label may be used.
    pub use_existing_namespaces: bool,
}

impl ListedCluster {
    pub fn check(&self) -> Result<()> {
        for (key, value) in &self.labels {
            if key == NAME {
                bail!("the label {NAME} is always the cluster's name; remove it");
            }
            let is_label = names::is_label_key(key) && names::is_label_value(value);
            ensure!(is_label, "{key:?}: {value:?} is not a valid label");
        }
        self.access().check()
    }

    pub fn labels(&self) -> Labels {
        self.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()
    }

    pub fn access(&self) -> Access {
        Access {
            tenants: self.tenants.clone(),
            selector: self.namespace_selector.clone(),
            use_existing_namespaces: self.use_existing_namespaces,
        }
    }
}

impl ClusterSecrets {
    pub fn access(&self) -> Access {
        Access {
            tenants: self.tenants.clone(),
            selector: self.namespace_selector.clone(),
            use_existing_namespaces: self.use_existing_namespaces,
        }
    }
}

impl Access {
    /// That of the one runtime cluster, which no tenant chooses.
    pub const OPEN: Self = Self { tenants: None, selector: None, use_existing_namespaces: true };

    pub fn check(&self) -> Result<()> {
        ensure!(
            self.tenants.is_none() || self.selector.is_none(),
            "it has both tenants and a namespaceSelector; keep one"
        );
        Ok(())
    }

    /// Whether `tenants` lets this tenant in, as it does if it is not set.
    pub fn lists(&self, tenant: &str) -> bool {
        self.tenants.as_ref().is_none_or(|all| all.iter().any(|listed| listed == tenant))
    }

    /// Whether a tenant whose Namespace has these labels may use the cluster.
    pub fn allows(&self, tenant: &str, labels: &Labels) -> bool {
        self.lists(tenant) && self.selector.as_ref().is_none_or(|it| it.matches(labels))
    }
}
