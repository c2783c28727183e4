//! The labels and fields that the config reads from Namespaces, and a cache of them.

use std::{collections::BTreeSet, fmt};

use hostmark_webhook::{Labels, NamespaceFields, Namespaces};
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde_json::json;

use super::{Cache, Changed};
use crate::cluster::{Api, Cluster, Metadata, RawObject, Watch};

/// The keys of the labels that selectors, variables and grants read, and the fields that rules
/// read. Nothing else of a Namespace is kept.
#[derive(Clone, Default)]
pub struct LabelKeys {
    keys: BTreeSet<String>,
    fields: NamespaceFields,
}

impl LabelKeys {
    pub fn with_fields(self, fields: NamespaceFields) -> Self {
        Self { fields, ..self }
    }

    /// Whether no Namespace needs to be read.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.fields.is_empty()
    }

    /// Returns the labels of `namespace` that have one of these keys, with these fields of it.
    pub fn pick(&self, namespace: &RawObject) -> Labels {
        let labels = self.keys.iter().filter_map(|key| Some((key.as_str(), namespace.label(key)?)));
        let object = (!self.fields.is_empty()).then(|| as_policies_see(namespace));
        labels.collect::<Labels>().with_object(object.and_then(|json| self.fields.pick(&json)))
    }
}

/// The JSON of a Namespace with the fields that the API server gives its own policies.
fn as_policies_see(namespace: &RawObject) -> String {
    let metadata =
        ObjectMeta { namespace: None, owner_references: None, ..namespace.metadata.clone() };
    let [spec, status] =
        [&namespace.spec, &namespace.status].map(|it| it.to_value().unwrap_or_else(|| json!({})));
    json!({"metadata": metadata, "spec": spec, "status": status}).to_string()
}

impl<'a> FromIterator<&'a str> for LabelKeys {
    fn from_iter<I: IntoIterator<Item = &'a str>>(keys: I) -> Self {
        Self { keys: keys.into_iter().map(str::to_owned).collect(), ..Self::default() }
    }
}

/// The labels of each Namespace, by its name.
pub struct NamespaceCache {
    pub keys: LabelKeys,
    pub cache: Cache<String, Labels>,
}

impl NamespaceCache {
    pub fn new(keys: LabelKeys) -> Self {
        Self { keys, cache: Cache::default() }
    }

    /// The API through which Namespaces are watched and read.
    pub fn api(cluster: &Cluster) -> Api<RawObject> {
        cluster.unparsed::<Namespace>("")
    }

    /// Runs `watch` for ever, and tells `notify` of each change.
    pub async fn sync_with(&self, watch: Watch<RawObject>, notify: impl Fn(Changed<'_, String>)) {
        let to_entry =
            |namespace: &RawObject| Some((namespace.name().to_owned(), self.keys.pick(namespace)));
        self.cache.sync_with(watch, to_entry, notify).await;
    }
}

impl Namespaces for NamespaceCache {
    /// While the watch is down, every Namespace counts as unknown, so that it is read live.
    fn labels_of(&self, name: &str) -> Option<Labels> {
        let labels = self.cache.get(&name.to_owned()).filter(|_| self.cache.is_synced())?;
        Some(Labels::clone(&labels))
    }
}

impl fmt::Debug for NamespaceCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NamespaceCache").finish_non_exhaustive()
    }
}
