//! Reads and writes hostmark's entries in `status.conditions`, a list that other writers share.

use std::{
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Interned,
    cache::{abridged, abridged_to},
};
use crate::cluster::{RawField, RawObject, StatusPatch};

/// The most bytes of a stored message that are kept.
const MESSAGE_BYTES: usize = 4096;

/// A condition that a controller wants an object to have.
#[derive(Clone, Debug, Hash, PartialEq, Eq)]
pub struct Condition {
    pub is_true: bool,
    pub reason: &'static str,
    /// The text for people. If the condition is false, it names the cure.
    pub message: String,
}

/// A condition read from an object's status. It is not k8s-openapi's type, because a tenant's CRD
/// may prune any of the fields. Its texts are [abridged].
#[derive(Clone, Debug)]
pub struct StoredCondition {
    pub status: Interned,
    pub reason: Interned,
    pub message: Box<str>,
    message_hash: u64,
    observed_generation: Option<i64>,
}

impl StoredCondition {
    /// Finds the object's condition of type `name`.
    pub fn find(object: &RawObject, name: &str) -> Option<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Fields {
            status: String,
            reason: String,
            message: String,
            observed_generation: Option<i64>,
        }
        let stored: Fields = entry(&conditions(object), name)?.parse()?;
        Some(Self {
            status: abridged(&stored.status).into(),
            reason: abridged(&stored.reason).into(),
            message: abridged_to(&stored.message, MESSAGE_BYTES).into(),
            message_hash: hash_message(&stored.message),
            observed_generation: stored.observed_generation,
        })
    }

    /// Empties the message, for a cache. [`matches`](Self::matches) needs only its hash.
    pub fn drop_message(&mut self) {
        self.message = Box::default();
    }

    /// Returns the reason and the message, if the condition is false.
    pub fn failure(&self) -> Option<String> {
        (self.status == "False").then(|| format!("{}: {:.500}", self.reason, self.message))
    }

    /// Whether this already says what `wanted` says, for the object's present `generation`.
    pub fn matches(&self, wanted: &Condition, generation: Option<i64>) -> bool {
        self.status == wanted.status()
            && self.reason == wanted.reason
            && self.message_hash == hash_message(&wanted.message)
            && self.describes(generation)
    }

    /// Whether this was written for the object's present `generation`.
    pub fn describes(&self, generation: Option<i64>) -> bool {
        // A schema may prune `observedGeneration`, and insisting on it would write for ever.
        self.observed_generation.is_none_or(|observed| Some(observed) == generation)
    }

    /// Builds the merge patch that appends `note` to the message of the condition of type `name`,
    /// and changes nothing else.
    pub fn note_patch(object: &RawObject, name: &str, note: &str) -> StatusPatch {
        let mut all = conditions(object);
        if let Some(mut condition) = entry(&all, name).and_then(|entry| entry.to_value()) {
            let message = condition["message"].as_str().unwrap_or_default();
            condition["message"] = format!("{message}{note}").into();
            all = all.replace_item(is_of_type(name), Some(&condition));
        }
        StatusPatch { fields: Value::Null, conditions: all }
    }

    /// Makes `patch` remove the condition of type `name`.
    pub fn remove_from(patch: &mut StatusPatch, name: &str) {
        patch.conditions = patch.conditions.replace_item(is_of_type(name), None);
    }
}

impl Condition {
    fn status(&self) -> &'static str {
        if self.is_true { "True" } else { "False" }
    }

    /// Whether this is false for another reason than `stored`, which is when an Event is due.
    pub fn is_new_failure(&self, stored: Option<&StoredCondition>) -> bool {
        !self.is_true && stored.is_none_or(|stored| stored.reason != self.reason)
    }

    /// Builds the merge patch that sets the `wanted` conditions, each with its type, and the
    /// status's other `fields`, where a null removes one. A merge patch replaces a list as a whole,
    /// so the patch repeats the conditions that other writers have put on `object`.
    pub fn status_patch<'a>(
        wanted: impl IntoIterator<Item = (&'a str, &'a Self)>,
        fields: &impl Serialize,
        object: &RawObject,
    ) -> StatusPatch {
        let mut all = conditions(object);
        let now = Timestamp::now();
        for (name, condition) in wanted {
            condition.set_in(&mut all, name, object.metadata.generation, now);
        }
        StatusPatch { fields: json!(fields), conditions: all }
    }

    fn set_in(&self, all: &mut RawField, name: &str, generation: Option<i64>, now: Timestamp) {
        let unchanged_since = entry(all, name)
            .filter(|old| old.get("status").is(self.status()))
            .and_then(|old| old.get("lastTransitionTime").parse());
        let entry = json!({
            "type": name,
            "status": self.status(),
            "reason": self.reason,
            "message": self.message,
            "observedGeneration": generation,
            "lastTransitionTime": unchanged_since.unwrap_or_else(|| format!("{now:.0}")),
        });
        *all = all.replace_item(is_of_type(name), Some(&entry));
    }
}

fn hash_message(message: &str) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(message)
}

fn conditions(object: &RawObject) -> RawField {
    object.status.get("conditions")
}

fn entry(all: &RawField, name: &str) -> Option<RawField> {
    all.items().find(is_of_type(name))
}

fn is_of_type(name: &str) -> impl Fn(&RawField) -> bool {
    move |condition| condition.get("type").is(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deep_neighbour_is_kept_and_a_long_message_is_compared_but_not_held() {
        let deep = format!(r#"{{"type":"Other","x":{}{}}}"#, "[".repeat(5000), "]".repeat(5000));
        let object = |status: &str| -> RawObject {
            serde_json::from_str(&format!(r#"{{"status":{status}}}"#)).unwrap()
        };
        let wanted = |last: char| Condition {
            is_true: true,
            reason: "Fine",
            message: format!("{}{last}", "é".repeat(MESSAGE_BYTES)),
        };
        let before = object(&format!(r#"{{"conditions":[{deep}]}}"#));
        let patch = Condition::status_patch([("Ready", &wanted('a'))], &(), &before);
        let status = serde_json::to_string(&patch).unwrap();
        assert!(status.contains(&deep));

        let mut stored = StoredCondition::find(&object(&status), "Ready").unwrap();
        assert!(stored.message.len() <= MESSAGE_BYTES);
        stored.drop_message();
        assert!(stored.matches(&wanted('a'), None) && !stored.matches(&wanted('b'), None));
    }
}
