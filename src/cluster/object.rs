//! Any Kubernetes object, in a form that always decodes.
//!
//! One undecodable object would fail a whole list, and so stall every tenant. Here only metadata
//! is typed, which the API server vouches for; the rest stays text until somebody asks.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use hostmark_webhook::{Kind, Tenancy};
use k8s_openapi::{
    ByteString,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::core::DynamicResourceScope;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Object {
    pub api_version: String,
    pub kind: String,
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    pub spec: Part,
    pub status: Part,
    pub webhooks: Part,
    pub immutable: Part,
    data: Part,
    binary_data: Part,
}

/// A field, unparsed. Null is as absent.
#[derive(Clone, Default, Deserialize)]
pub struct Part(Option<Box<RawValue>>);

impl Part {
    pub fn is_absent(&self) -> bool {
        self.0.is_none()
    }

    /// A member of an object. Nothing else has any.
    pub fn get(&self, key: &str) -> Self {
        self.parse::<BTreeMap<String, Self>>()
            .and_then(|mut members| members.remove(key))
            .unwrap_or_default()
    }

    /// `None` if it is absent or has another shape. The error is dropped: it could quote a secret.
    pub fn parse<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.0.as_ref()?.get()).ok()
    }
}

impl Object {
    /// From a file, where it is in `namespace` unless it names its own.
    pub fn of_manifest(manifest: &Value, namespace: &str) -> serde_json::Result<Self> {
        let mut object: Self = serde_json::from_str(&manifest.to_string())?;
        object.metadata.namespace.get_or_insert_with(|| namespace.to_owned());
        Ok(object)
    }

    /// Its metadata alone, for a cache. kubectl's annotation repeats all the rest, and goes too.
    pub fn without_content(&self) -> Self {
        let mut metadata = self.metadata.clone();
        if let Some(annotations) = &mut metadata.annotations {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        Self { metadata, ..Self::default() }
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn namespace_or_default(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or("default")
    }

    /// Of an object that an API server delivered, whose word on it can be trusted.
    pub fn tenant(&self, tenancy: Tenancy) -> Option<&str> {
        let tenant = match tenancy {
            Tenancy::Namespace => self.namespace(),
            Tenancy::Kcp => self.annotation(Tenancy::KCP_CLUSTER)?,
        };
        Some(tenant).filter(|tenant| !tenant.is_empty())
    }

    /// Of an app: the parent of `expose`, `oidc` and `credentialsSecretName`.
    pub fn root(&self, kind: &Kind) -> Part {
        kind.root_keys().skip(1).fold(self.spec.clone(), |part, key| part.get(key))
    }

    /// Of an app.
    pub fn host(&self, kind: &Kind) -> Option<String> {
        self.root(kind).get("expose").get("fqdn").parse().filter(|host: &String| !host.is_empty())
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn finalizers(&self) -> &[String] {
        self.metadata.finalizers.as_deref().unwrap_or_default()
    }

    /// The merge patch that adds or removes one finalizer and keeps the others.
    pub(super) fn finalizer_patch(&self, ours: &str, present: bool) -> Value {
        let others = self.finalizers().iter().map(String::as_str).filter(|name| *name != ours);
        json!({"metadata": {"finalizers": others.chain(present.then_some(ours)).collect::<Vec<_>>()}})
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers().iter().any(|other| other == name)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn version(&self) -> &str {
        self.metadata.resource_version.as_deref().unwrap_or_default()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    /// The entries of a ConfigMap that are text.
    pub fn text_data(&self) -> BTreeMap<String, String> {
        self.data.parse().unwrap_or_default()
    }

    /// The keys of its other entries.
    pub fn binary_keys(&self) -> Vec<String> {
        let entries: BTreeMap<String, Part> = self.binary_data.parse().unwrap_or_default();
        entries.into_keys().collect()
    }

    /// The entries of a Secret.
    pub fn secret_data(&self) -> BTreeMap<String, Vec<u8>> {
        let entries: BTreeMap<String, ByteString> = self.data.parse().unwrap_or_default();
        entries.into_iter().map(|(key, value)| (key, value.0)).collect()
    }
}

/// Shows the name alone: data and annotations may hold secrets.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Object").field("name", &self.metadata.name).finish_non_exhaustive()
    }
}

/// `managedFields` is as large and as deeply nested as the object, and of no use here.
fn without_managed_fields<'de, D: Deserializer<'de>>(input: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        generation: Option<i64>,
        creation_timestamp: Option<Time>,
        deletion_timestamp: Option<Time>,
        finalizers: Option<Vec<String>>,
        labels: Option<BTreeMap<String, String>>,
        annotations: Option<BTreeMap<String, String>>,
    }

    let metadata = Metadata::deserialize(input)?;
    Ok(ObjectMeta {
        name: metadata.name,
        namespace: metadata.namespace,
        uid: metadata.uid,
        resource_version: metadata.resource_version,
        generation: metadata.generation,
        creation_timestamp: metadata.creation_timestamp,
        deletion_timestamp: metadata.deletion_timestamp,
        finalizers: metadata.finalizers,
        labels: metadata.labels,
        annotations: metadata.annotations,
        ..ObjectMeta::default()
    })
}

/// For kube's watcher, which needs no more of a type than the path of its collection.
impl kube::Resource for Object {
    type DynamicType = String;
    type Scope = DynamicResourceScope;

    fn url_path(path: &String, _namespace: Option<&str>) -> String {
        path.clone()
    }

    fn kind(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn group(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn version(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn plural(_: &String) -> Cow<'_, str> {
        Cow::default()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
