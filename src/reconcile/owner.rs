//! The labels and the annotation that record which object something was created for.
//!
//! They stand in for `ownerReferences`, which cannot point to another cluster or namespace. They
//! identify the owner by name and not by uid, so they are still right after a restore from backup.

use std::sync::Arc;

use hostmark_webhook::names;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Key, KeyFields};
use crate::cluster::Metadata;

/// The annotation that holds the owner record: an [`Owner`] as JSON.
const OWNER_ANNOTATION: &str = "hostmark.dev/owner";
/// A longer owner record has names that no object can have, and must not become a cache's key.
const MAX_RECORD_BYTES: usize = 2048;
/// The label that selects everything an installation has created, whatever its config says now.
const INSTALLATION_LABEL: &str = "hostmark.dev/installation";
/// The label that selects everything created for one owner. Its value is [`Owner::id`].
const OWNER_LABEL: &str = "hostmark.dev/owner-id";

/// The name of a hostmark installation, which tells its objects from those of another one.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Eq, Serialize)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct InstallationName(Arc<str>);

impl Default for InstallationName {
    fn default() -> Self {
        Self("hostmark".into())
    }
}

impl TryFrom<String> for InstallationName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name.len() <= 63 && names::is_dns_name(&name) {
            Ok(Self(name.into()))
        } else {
            Err(format!(
                "{name:?} is not an installation's name: use at most 63 lower-case letters, digits and hyphens"
            ))
        }
    }
}

impl InstallationName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the label selector for everything that this installation has created.
    pub fn selector(&self) -> String {
        format!("{INSTALLATION_LABEL}={}", self.0)
    }

    pub fn owner(&self, key: &Key) -> Owner {
        Owner { installation: self.clone(), key: key.clone() }
    }
}

/// The object that something was created for, and the installation that created it. Its JSON and
/// its id are stored on clusters, so neither may ever change.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct Owner {
    pub installation: InstallationName,
    #[serde(flatten)]
    pub key: Key,
}

/// Whether an object's ownership labels and annotation name a given owner.
#[derive(Debug, PartialEq, Eq)]
pub enum Ownership {
    Ours,
    /// They name another owner, which is given here if the annotation can be parsed.
    Other(Option<Owner>),
    /// The object has neither the owner annotation nor the owner label.
    Unowned,
}

impl Owner {
    pub const LABELS: [&str; 2] = [INSTALLATION_LABEL, OWNER_LABEL];
    pub const ANNOTATION: &str = OWNER_ANNOTATION;

    /// Reads the owner from an object's annotation.
    pub fn recorded_on(object: &impl Metadata) -> Option<Self> {
        let record = object.annotation(OWNER_ANNOTATION)?;
        if record.len() > MAX_RECORD_BYTES { None } else { serde_json::from_str(record).ok() }
    }

    /// Tells whether `object` belongs to this owner. Either the annotation or the label is enough,
    /// so that an edit which removes one of them does not orphan the object.
    pub fn ownership_of(&self, object: &impl Metadata) -> Ownership {
        match (Self::recorded_on(object), object.label(OWNER_LABEL)) {
            (Some(owner), _) if owner == *self => Ownership::Ours,
            (None, Some(id)) if id == self.id() => Ownership::Ours,
            (None, None) if object.annotation(OWNER_ANNOTATION).is_none() => Ownership::Unowned,
            (other, _) => Ownership::Other(other),
        }
    }

    /// Whether `object` has the owner annotation and both of this owner's labels.
    pub fn is_fully_recorded_on(&self, object: &impl Metadata) -> bool {
        Self::recorded_on(object).is_some()
            && self.labels().iter().all(|(key, value)| object.label(key) == Some(value))
    }

    pub fn labels(&self) -> [(String, String); 2] {
        [
            (INSTALLATION_LABEL.to_owned(), self.installation.0.to_string()),
            (OWNER_LABEL.to_owned(), self.id()),
        ]
    }

    pub fn annotation(&self) -> (&'static str, String) {
        (OWNER_ANNOTATION, serde_json::to_string(self).unwrap_or_default())
    }

    /// Builds the merge patch that adds the ownership labels and annotation, or removes them.
    pub fn metadata_patch(&self, present: bool) -> Value {
        let entry = |(key, value): (String, String)| (key, present.then_some(value));
        let labels: Value = self.labels().map(entry).into_iter().collect();
        let (name, record) = self.annotation();
        json!({"metadata": {"labels": labels, "annotations": {name: present.then_some(record)}}})
    }

    /// Returns the label selector for everything that was created for this owner.
    pub fn selector(&self) -> String {
        format!("{OWNER_LABEL}={}", self.id())
    }

    /// Returns a hash of the owner, short enough for a label's value.
    pub fn id(&self) -> String {
        let KeyFields { tenant, name, namespace, kind } = &*self.key;
        names::owner_id([&self.installation.0, tenant, namespace, kind, name])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_is_fixed() {
        let key = Key::namespaced("App.example.com", "team-a", "shop");
        let owner = InstallationName::default().owner(&key);
        let record = r#"{"installation":"hostmark","tenant":"team-a","name":"shop","namespace":"team-a","kind":"App.example.com"}"#;
        assert_eq!(owner.annotation(), ("hostmark.dev/owner", record.to_owned()));
        assert_eq!(serde_json::from_str::<Owner>(record).unwrap(), owner);
        assert_eq!(owner.selector(), "hostmark.dev/owner-id=51690a02e95b171b030d3c2919139c7a");
    }
}
