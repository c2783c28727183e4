//! The Namespaces as a command sees them: listed once from the cluster, or read from manifests.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use anyhow::{Context, Result, ensure};
use hostmark_webhook::{LabelSelector, Labels, Namespaces};
use serde_json::Value;

use super::Installation;
use crate::{
    cluster::{Metadata, RawObject},
    config::Config,
    reconcile::{LabelKeys, NamespaceCache},
};

/// The label in which the API server repeats each Namespace's name.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// The labels that a config reads from each Namespace. The list is empty if it reads none.
pub struct NamespaceList {
    keys: LabelKeys,
    selector: LabelSelector,
    labels: BTreeMap<String, Labels>,
    terminating: BTreeSet<String>,
}

impl NamespaceList {
    pub fn empty(config: &Config) -> Self {
        Self {
            keys: config.label_keys(),
            selector: config.namespace_selector.clone(),
            labels: BTreeMap::new(),
            terminating: BTreeSet::new(),
        }
    }

    pub async fn of_cluster(Installation { config, home, .. }: &Installation) -> Result<Self> {
        let mut list = Self::empty(config);
        if list.is_needed() {
            let namespaces = NamespaceCache::api(home);
            let listed = namespaces.for_each("", |namespace, _| list.insert(&namespace)).await;
            let is_served =
                listed.context("cannot list Namespaces, whose labels the config reads")?;
            ensure!(is_served, "{} serves no Namespaces, whose labels the config reads", home.name);
        }
        Ok(list)
    }

    /// Reads only the Namespace of this name.
    pub async fn of_one(
        Installation { config, home, .. }: &Installation,
        name: &str,
    ) -> Result<Self> {
        let mut list = Self::empty(config);
        if list.is_needed() {
            let namespace = NamespaceCache::api(home).get(name).await;
            let namespace =
                namespace.context("cannot read the Namespace, which the config needs")?;
            if let Some(namespace) = namespace {
                list.insert(&namespace);
            }
        }
        Ok(list)
    }

    /// Adds the Namespaces among `manifests`. Each replaces an earlier one of its name.
    pub fn add_manifests(&mut self, manifests: &[Value]) -> Result<()> {
        if self.is_needed() {
            for mut namespace in RawObject::from_manifests(manifests, "", "Namespace", "")? {
                let name = namespace.name().to_owned();
                namespace.metadata.labels.get_or_insert_default().insert(NAME_LABEL.into(), name);
                self.insert(&namespace);
            }
        }
        Ok(())
    }

    /// Whether the config reads any label.
    pub fn is_needed(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&Labels> {
        self.labels.get(name)
    }

    /// Whether the config needs the labels of this Namespace, and the list does not have them.
    pub fn lacks(&self, name: &str) -> bool {
        self.is_needed() && !self.labels.contains_key(name)
    }

    /// Whether the config's `namespaceSelector` matches a Namespace. An unknown one counts as
    /// selected, as it does in the webhook.
    pub fn selects(&self, name: &str) -> bool {
        self.get(name).is_none_or(|labels| self.selector.matches(labels))
    }

    /// Lists the selected Namespaces in which an app can still be created.
    pub fn open_to_apps(&self) -> impl Iterator<Item = (&str, &Labels)> {
        let all = self.labels.iter().map(|(name, labels)| (name.as_str(), labels));
        all.filter(|(name, labels)| {
            self.selector.matches(labels) && !self.terminating.contains(*name)
        })
    }

    fn insert(&mut self, namespace: &RawObject) {
        self.labels.insert(namespace.name().to_owned(), self.keys.pick(namespace));
        if namespace.is_terminating() {
            self.terminating.insert(namespace.name().to_owned());
        }
    }
}

impl Namespaces for NamespaceList {
    fn labels_of(&self, name: &str) -> Option<Labels> {
        self.get(name).cloned()
    }
}

impl fmt::Debug for NamespaceList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NamespaceList").finish_non_exhaustive()
    }
}
