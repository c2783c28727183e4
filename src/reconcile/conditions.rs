//! One condition of ours, in a list that other writers share.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cluster::Object;

/// What a controller has to say of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub holds: bool,
    pub reason: &'static str,
    /// When it does not hold, this names the cure.
    pub message: String,
}

/// A condition as stored.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub status: String,
    reason: String,
    message: String,
    observed_generation: Option<i64>,
}

impl Condition {
    pub fn find(object: &Object, name: &str) -> Option<Self> {
        Self::deserialize(conditions(object).iter().find(|condition| condition["type"] == name)?)
            .ok()
    }

    /// Its reason and message, if it does not hold.
    pub fn complaint(&self) -> Option<String> {
        (self.status == "False").then(|| format!("{}: {:.500}", self.reason, self.message))
    }

    /// A schema may prune `observedGeneration`, and writing it again would then never end.
    pub fn says(&self, verdict: &Verdict, generation: Option<i64>) -> bool {
        self.status == verdict.status()
            && self.reason == verdict.reason
            && self.message == verdict.message
            && self.observed_generation.is_none_or(|observed| Some(observed) == generation)
    }
}

impl Verdict {
    fn status(&self) -> &'static str {
        if self.holds { "True" } else { "False" }
    }

    pub fn is_worse_than(&self, before: Option<&Condition>) -> bool {
        !self.holds && before.is_none_or(|before| before.reason != self.reason)
    }

    /// The merge patch that records each verdict under its name, with the status's other `fields`.
    /// One that is not set is removed. The list is atomic, so it repeats the others' entries.
    pub fn patch<'a>(
        verdicts: impl IntoIterator<Item = (&'a str, &'a Self)>,
        fields: &impl Serialize,
        object: &Object,
    ) -> Value {
        let (mut all, now) = (conditions(object), Timestamp::now());
        for (name, verdict) in verdicts {
            verdict.record(name, &mut all, object.metadata.generation, now);
        }
        let mut status = json!(fields);
        status["conditions"] = all.into();
        json!({"status": status})
    }

    /// Whether each of the `stored` conditions already says what its verdict does.
    pub fn are_said(
        verdicts: &[Self],
        stored: &[Option<Condition>],
        generation: Option<i64>,
    ) -> bool {
        let said = |(old, verdict): (&Option<Condition>, _)| {
            old.as_ref().is_some_and(|old| old.says(verdict, generation))
        };
        stored.iter().zip(verdicts).all(said)
    }

    fn record(&self, name: &str, all: &mut Vec<Value>, generation: Option<i64>, now: Timestamp) {
        let position = all.iter().position(|condition| condition["type"] == name);
        let unchanged =
            position.map(|index| &all[index]).filter(|old| old["status"] == self.status());
        let since = unchanged.and_then(|old| old["lastTransitionTime"].as_str());
        let ours = json!({
            "type": name,
            "status": self.status(),
            "reason": self.reason,
            "message": self.message,
            "observedGeneration": generation,
            "lastTransitionTime": since.map_or_else(|| format!("{now:.0}"), str::to_owned),
        });
        match position {
            Some(index) => all[index] = ours,
            None => all.push(ours),
        }
    }
}

fn conditions(object: &Object) -> Vec<Value> {
    object.status.get("conditions").parse().unwrap_or_default()
}
