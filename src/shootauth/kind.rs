//! The kind `ShootAuthentication`. The chart's CRD is generated from these types.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use kube::core::Selector;
use serde::{Deserialize, Serialize};

use crate::{
    cluster::{Object, Resource},
    reconcile::{Condition, Key, Verdict},
};

pub const AUTHENTICATIONS: Resource =
    Resource::new("hostmark.dev/v1alpha1", "shootauthentications");
pub const KIND: &str = "ShootAuthentication.hostmark.dev";
pub const FINALIZER: &str = "hostmark.dev/shoot-authentication";
pub const CONDITIONS: [&str; 2] = ["Ready", "Progressing"];
/// Where Gardener looks for the file, and by default where we do.
pub const FILE_KEY: &str = "config.yaml";

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema, Serialize))]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// A garden that an administrator has configured.
    pub garden_ref: GardenRef,
    /// The project's namespace in that garden.
    #[cfg_attr(test, schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")))]
    pub garden_namespace: String,
    /// Which of its Shoots follow the file. An empty selector is all of them.
    #[cfg_attr(test, schemars(schema_with = "tests::selector"))]
    pub shoot_selector: LabelSelector,
    /// The ConfigMap in this namespace that holds the file.
    pub config_map_ref: ConfigMapRef,
    /// Repoint Shoots that reference another ConfigMap.
    #[serde(default)]
    pub take_over: bool,
    /// Whether a new file triggers each Shoot, or waits for its maintenance.
    #[serde(default)]
    pub rollout: Rollout,
    /// What becomes of a Shoot when it is deselected, or this object is deleted.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema, Serialize))]
pub struct GardenRef {
    #[cfg_attr(test, schemars(length(min = 1, max = 253)))]
    pub name: String,
}

#[derive(Clone, Default, Deserialize, PartialEq, Eq)]
#[cfg_attr(test, derive(schemars::JsonSchema, Serialize))]
pub struct ConfigMapRef {
    #[cfg_attr(test, schemars(length(max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$")))]
    pub name: String,
    #[serde(default = "usual_key")]
    #[cfg_attr(test, schemars(length(max = 253), pattern(r"^[-._a-zA-Z0-9]+$")))]
    pub key: String,
}

fn usual_key() -> String {
    FILE_KEY.to_owned()
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Eq)]
#[cfg_attr(test, derive(schemars::JsonSchema, Serialize))]
pub enum Rollout {
    #[default]
    Immediate,
    Maintenance,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Eq)]
#[cfg_attr(test, derive(schemars::JsonSchema, Serialize))]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Detach,
}

#[derive(Clone, Default, Deserialize, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: Option<i64>,
    /// The copy, in the garden namespace.
    pub config_map_name: Option<String>,
    /// The SHA-256 of the file that is being delivered.
    pub content_hash: Option<String>,
    pub matched_shoots: Option<i64>,
    /// How many of them have reconciled with that file.
    pub updated_shoots: Option<i64>,
    /// The first Shoots that cannot be given it.
    pub failures: Option<Vec<Failure>>,
}

#[derive(Clone, Deserialize, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Failure {
    pub shoot: String,
    pub reason: String,
    pub message: String,
}

/// A namespace of a garden.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Project {
    pub garden: String,
    pub namespace: String,
}

#[derive(Clone)]
pub struct Authentication {
    pub spec: Spec,
    pub selector: Result<Selector, String>,
    pub status: Status,
    pub conditions: [Option<Condition>; 2],
    pub uid: String,
    pub created: Option<Time>,
    pub generation: Option<i64>,
    pub terminating: bool,
    pub has_finalizer: bool,
}

impl Authentication {
    /// `None` for a `spec` that the CRD would not have admitted.
    pub fn entry(object: &Object) -> Option<(Key, Self)> {
        let spec: Spec = object.spec.parse()?;
        let authentication = Self {
            selector: Selector::try_from(spec.shoot_selector.clone()).map_err(|error| error.0),
            spec,
            status: object.status.parse().unwrap_or_default(),
            conditions: CONDITIONS.map(|name| Condition::find(object, name)),
            uid: object.uid().to_owned(),
            created: object.metadata.creation_timestamp.clone(),
            generation: object.metadata.generation,
            terminating: object.is_terminating(),
            has_finalizer: object.has_finalizer(FINALIZER),
        };
        Some((Key::at_home(KIND, object), authentication))
    }

    pub fn says(&self, verdicts: &[Verdict; 2], status: &Status) -> bool {
        *status == self.status && Verdict::are_said(verdicts, &self.conditions, self.generation)
    }

    pub fn project(&self) -> Project {
        let Spec { garden_ref, garden_namespace, .. } = &self.spec;
        Project { garden: garden_ref.name.clone(), namespace: garden_namespace.clone() }
    }
}

#[cfg(test)]
mod tests {
    use schemars::{Schema, SchemaGenerator, json_schema};
    use serde_json::json;

    use super::*;
    use crate::reconcile::crd::{Definition, column, condition};

    pub fn selector(_: &mut SchemaGenerator) -> Schema {
        let text = json!({"type": "string"});
        let requirement = json!({
            "type": "object",
            "required": ["key", "operator"],
            "properties": {
                "key": text,
                "operator": {"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
                "values": {"type": "array", "minItems": 1, "items": text},
            },
        });
        json_schema!({
            "type": "object",
            "x-kubernetes-map-type": "atomic",
            "properties": {
                "matchLabels": {"type": "object", "additionalProperties": text},
                "matchExpressions": {"type": "array", "items": requirement},
            },
        })
    }

    #[test]
    fn the_charts_crd_is_generated_from_the_types() {
        let definition = Definition {
            kind: "ShootAuthentication",
            fixed: &["gardenRef", "gardenNamespace"],
            why_fixed: "its copy and its Shoots would be left behind",
            columns: vec![
                column("Garden", ".spec.gardenRef.name", 0),
                column("Project", ".spec.gardenNamespace", 0),
                column("Matched", ".status.matchedShoots", 0),
                column("Updated", ".status.updatedShoots", 0),
                column("Ready", &condition("Ready", "status"), 0),
                column("Reason", &condition("Ready", "reason"), 0),
                column("Hash", ".status.contentHash", 1),
            ],
        };
        definition.assert_in_chart::<Spec, Status>();
    }
}
