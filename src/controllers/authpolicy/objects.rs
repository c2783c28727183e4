//! The parts of policies, models, routes and `AuthPolicy` objects that the caches keep.
//!
//! A malformed field reads as empty, so that one bad object cannot hold up the others.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use hostmark_webhook::names::{is_dns_label, is_dns_name};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{fingerprint::Fingerprint, kuadrant::KuadrantConditions, version::MaasVersion};
use crate::{
    cluster::{Metadata, RawObject},
    reconcile::{InstallationName, Key, Owner, Ownership, StoredCondition, abridged},
};

/// The finalizer on policies, which is also the original controller's.
pub const FINALIZER: &str = "maas.opendatahub.io/authpolicy-cleanup";
/// The type of the condition on policies.
pub const CONDITION: &str = "Ready";
/// The type of the condition that says that hostmark leaves a policy to `MaaS` 0.2.
pub const VERSION_CONDITION: &str = "hostmark.dev/Reconciled";
/// The annotation of an `AuthPolicy` that lists the policies whose subjects it admits.
pub const CONTRIBUTORS: &str = "maas.opendatahub.io/auth-policies";
const AUTH_POLICY_PREFIX: &str = "maas-auth-";
/// How the name of an external model's route starts on `MaaS` 0.1.0.
pub const OLD_ROUTE_PREFIX: &str = "maas-model-";

/// Identifies a model, as an entry of a policy's `spec.modelRefs` does.
#[derive(Clone, Debug, Deserialize, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModelKey {
    pub namespace: String,
    pub name: String,
}

impl ModelKey {
    /// Returns the name of the model's `AuthPolicy`, which is in the model's namespace.
    pub fn auth_policy_name(&self) -> String {
        format!("{AUTH_POLICY_PREFIX}{}", self.name)
    }

    /// Whether an object could have this namespace and name. A policy may hold any text there, and
    /// an invalid key must never be put in a URL.
    pub fn is_valid(&self) -> bool {
        is_dns_label(&self.namespace) && is_dns_name(&self.name)
    }

    /// Returns the labels that the original controller puts on the model's `AuthPolicy`. Other
    /// controllers select by them, so ours has them too.
    pub fn labels(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let component = ("app.kubernetes.io/component", "auth-policy");
        self.adoption_labels().into_iter().chain([component])
    }

    /// Returns those of the labels that an `AuthPolicy` must have to be adopted.
    fn adoption_labels(&self) -> [(&'static str, &str); 3] {
        [
            ("maas.opendatahub.io/model", &self.name),
            ("app.kubernetes.io/managed-by", "maas-controller"),
            ("app.kubernetes.io/part-of", "maas-auth-policy"),
        ]
    }
}

impl fmt::Display for ModelKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl From<&ModelKey> for Key {
    fn from(ModelKey { namespace, name }: &ModelKey) -> Self {
        Self::namespaced("MaaSModelRef.maas.opendatahub.io", namespace, name)
    }
}

impl From<&Key> for ModelKey {
    fn from(key: &Key) -> Self {
        Self { namespace: key.namespace.to_string(), name: key.name.to_string() }
    }
}

/// An entry of a policy's `spec.subjects.groups`.
#[derive(Deserialize)]
pub struct Group {
    name: String,
}

/// A `MaaSAuthPolicy`, which says who may call which models.
pub struct Policy {
    pub name: String,
    pub generation: Option<i64>,
    pub terminating: bool,
    pub deleted_at: Option<jiff::Timestamp>,
    pub has_finalizer: bool,
    pub models: BTreeSet<ModelKey>,
    pub users: BTreeSet<String>,
    pub groups: BTreeSet<String>,
    pub condition: Option<StoredCondition>,
    pub version_condition: Option<StoredCondition>,
    /// The fingerprint of `status.phase` and `status.authPolicies`.
    pub status_fields: Fingerprint,
}

impl Policy {
    pub fn parse(object: &RawObject) -> Self {
        let subjects = object.spec.get("subjects");
        let users: Vec<String> = subjects.get("users").parse().unwrap_or_default();
        let groups: Vec<Group> = subjects.get("groups").parse().unwrap_or_default();
        let status = |key| object.status.get(key).parse::<Value>();
        let fields = json!({"phase": status("phase"), "authPolicies": status("authPolicies")});
        Self {
            name: object.name().to_owned(),
            generation: object.metadata.generation,
            terminating: object.is_terminating(),
            deleted_at: object.metadata.deletion_timestamp.as_ref().map(|time| time.0),
            has_finalizer: object.has_finalizer(FINALIZER),
            models: object.spec.get("modelRefs").parse().unwrap_or_default(),
            users: subject_names(users),
            groups: subject_names(groups.into_iter().map(|group| group.name)),
            condition: StoredCondition::find(object, CONDITION),
            version_condition: StoredCondition::find(object, VERSION_CONDITION),
            status_fields: Fingerprint::of(fields),
        }
    }

    pub fn cache_entry(object: &RawObject) -> (String, Self) {
        (object.name().to_owned(), Self::parse(object))
    }

    pub fn needs_finalizer_added(&self) -> bool {
        !self.terminating && !self.has_finalizer
    }

    pub fn awaits_finalizer_removal(&self) -> bool {
        self.terminating && self.has_finalizer
    }
}

/// Drops empty names, which would match a caller that has no name.
fn subject_names(names: impl IntoIterator<Item = String>) -> BTreeSet<String> {
    names.into_iter().filter(|name| !name.is_empty()).collect()
}

/// A `MaaSModelRef`, which points to whatever serves a model.
pub struct Model {
    pub backend: Backend,
    pub terminating: bool,
    pub created: Option<jiff::Timestamp>,
}

/// What serves a model, which decides how the model's route is found.
pub enum Backend {
    /// The `LLMInferenceService` with this name, which `KServe` puts in a label of its routes.
    Service(String),
    /// An `ExternalModel`, whose route has a fixed name.
    External {
        route: String,
    },
    Unknown,
}

impl Model {
    pub fn cache_entry(object: &RawObject, version: MaasVersion) -> (ModelKey, Self) {
        let model_ref = object.spec.get("modelRef");
        let text = |key| abridged(&model_ref.get(key).parse::<String>().unwrap_or_default());
        let backend = match text("kind").as_str() {
            "LLMInferenceService" | "llmisvc" => Backend::Service(text("name")),
            "ExternalModel" if version == MaasVersion::V0_1_0 => {
                Backend::External { route: old_route_name(object.name()) }
            }
            "ExternalModel" => Backend::External { route: text("name") },
            _ => Backend::Unknown,
        };
        let created = object.metadata.creation_timestamp.as_ref().map(|time| time.0);
        let key =
            ModelKey { namespace: object.namespace().to_owned(), name: object.name().to_owned() };
        (key, Self { backend, terminating: object.is_terminating(), created })
    }
}

/// Returns the name that `MaaS` 0.1.0 gives to an external model's route.
pub fn old_route_name(model: &str) -> String {
    let dashed = model.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let mut name = format!("{OLD_ROUTE_PREFIX}{}", dashed.trim_matches('-'));
    name.truncate(63);
    name.trim_end_matches('-').to_owned()
}

/// An `HTTPRoute`. The whole struct is its key in the cache, so that a change of its labels
/// enqueues both the old and the new model.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub namespace: String,
    pub name: String,
    /// The `LLMInferenceService` that it routes to, according to its labels.
    pub service: Option<String>,
}

impl Route {
    pub fn cache_entry(object: &RawObject) -> (Self, ()) {
        let label = |name| object.label(&format!("app.kubernetes.io/{name}"));
        let is_router = label("component") == Some("llminferenceservice-router")
            && label("part-of") == Some("llminferenceservice");
        let route = Self {
            namespace: object.namespace().to_owned(),
            name: object.name().to_owned(),
            service: if is_router { label("name").map(str::to_owned) } else { None },
        };
        (route, ())
    }
}

/// The key of an `AuthPolicy` in the cache. It includes the route, so that a change of target
/// enqueues the models on both the old and the new route.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct AuthPolicyKey {
    pub namespace: String,
    pub name: String,
    /// The route that it targets, or `None` if it targets another kind of object.
    pub route: Option<String>,
}

impl AuthPolicyKey {
    fn of(object: &RawObject) -> Self {
        let target = object.spec.get("targetRef");
        let is_route = target.get("kind").is("HTTPRoute");
        let name = target.get("name").parse::<String>();
        Self {
            namespace: object.namespace().to_owned(),
            name: object.name().to_owned(),
            route: name.as_deref().filter(|_| is_route).map(abridged),
        }
    }

    /// Returns the model whose `AuthPolicy` would have this name.
    pub fn model(&self) -> Option<ModelKey> {
        let name = self.name.strip_prefix(AUTH_POLICY_PREFIX)?;
        Some(ModelKey { namespace: self.namespace.clone(), name: name.to_owned() })
    }
}

/// A Kuadrant `AuthPolicy`, whoever created it.
pub struct AuthPolicy {
    pub key: AuthPolicyKey,
    pub creator: Creator,
    /// Whether it is one that the controller of `MaaS` 0.2 keeps on a Gateway.
    pub is_maas_gateway_policy: bool,
    /// Whether an annotation asks controllers to leave it alone.
    pub unmanaged: bool,
    pub terminating: bool,
    /// The labels that hostmark sets. It has none unless it [is ours](Self::is_ours), and the same
    /// goes for the annotations.
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub spec: Fingerprint,
    pub conditions: KuadrantConditions,
}

/// Who created an `AuthPolicy`, according to its name, labels and annotations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Creator {
    /// It has this installation's ownership label or annotation, which adoption adds too.
    ThisInstallation,
    /// It has the original controller's labels and no owner, so it may be adopted.
    OriginalController,
    Other,
}

impl Creator {
    fn of(object: &RawObject, model: &ModelKey, installation: &InstallationName) -> Self {
        let has_label = |(key, value)| object.label(key) == Some(value);
        match installation.owner(&model.into()).ownership_of(object) {
            Ownership::Ours => Self::ThisInstallation,
            Ownership::Unowned if model.adoption_labels().into_iter().all(has_label) => {
                Self::OriginalController
            }
            Ownership::Unowned | Ownership::Other(_) => Self::Other,
        }
    }
}

impl AuthPolicy {
    pub fn parse(object: &RawObject, installation: &InstallationName) -> Self {
        let key = AuthPolicyKey::of(object);
        let creator = match key.model() {
            Some(model) => Creator::of(object, &model, installation),
            None => Creator::Other,
        };
        let own_model = key.model().filter(|_| creator != Creator::Other);
        let (mut labels, mut annotations) = (BTreeMap::new(), BTreeMap::new());
        if let Some(model) = &own_model {
            for name in model.labels().map(|(name, _)| name).chain(Owner::LABELS) {
                labels.extend(object.label(name).map(|value| (name.to_owned(), value.to_owned())));
            }
            for name in [CONTRIBUTORS, Owner::ANNOTATION] {
                let value = object.annotation(name);
                annotations.extend(value.map(|value| (name.to_owned(), value.to_owned())));
            }
        }
        Self {
            key,
            creator,
            is_maas_gateway_policy: object.label("app.kubernetes.io/part-of")
                == Some("maas-gateway-auth"),
            unmanaged: object.annotation("opendatahub.io/managed") == Some("false"),
            terminating: object.is_terminating(),
            labels,
            annotations,
            spec: Fingerprint::of(object.spec.to_value().unwrap_or_default()),
            conditions: KuadrantConditions::of(object),
        }
    }

    pub fn cache_entry(
        object: &RawObject,
        installation: &InstallationName,
    ) -> (AuthPolicyKey, Self) {
        let auth_policy = Self::parse(object, installation);
        (auth_policy.key.clone(), auth_policy)
    }

    pub fn route(&self) -> Option<&str> {
        self.key.route.as_deref()
    }

    /// Whether this installation owns it, or may adopt it.
    pub fn is_ours(&self) -> bool {
        self.creator != Creator::Other
    }

    /// Whether this controller may change and delete it.
    pub fn is_managed(&self) -> bool {
        self.is_ours() && !self.unmanaged
    }

    /// Lists the names of the policies whose subjects it admits.
    pub fn contributors(&self) -> impl Iterator<Item = &str> {
        self.annotations.get(CONTRIBUTORS).into_iter().flat_map(|names| names.split(','))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_external_models_route_is_named_as_its_controller_names_it() {
        assert_eq!(old_route_name("gpt-4.1"), "maas-model-gpt-4-1");
        assert_eq!(
            old_route_name(&format!("{}.b", "a".repeat(51))),
            format!("maas-model-{}", "a".repeat(51))
        );
    }
}
