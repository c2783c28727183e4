//! Whose an output is. It rests on names, not uids, so that it holds after a restore.

use std::{fmt, sync::Arc};

use hostmark_webhook::{Kind, Tenancy, names};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cluster::Object;

const RECORD: &str = "hostmark.dev/owner";
/// The record again, as labels, so that outputs can be selected whatever the config now says.
const INSTALLATION_LABEL: &str = "hostmark.dev/installation";
const OWNER_LABEL: &str = "hostmark.dev/owner-id";

/// Tells the outputs of two installations apart.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
#[serde(try_from = "String")]
pub struct Installation(Arc<str>);

impl Default for Installation {
    fn default() -> Self {
        Self("hostmark".into())
    }
}

impl TryFrom<String> for Installation {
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

impl Installation {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Selects all of its outputs.
    pub fn selector(&self) -> String {
        format!("{INSTALLATION_LABEL}={}", self.0)
    }

    pub fn owner(&self, key: &Key) -> Owner {
        Owner { installation: self.clone(), key: key.clone() }
    }
}

/// Names a tenant's object. In this order, a tenant's objects and then namesakes sort together.
#[derive(Clone, Debug, Default, Deserialize, Hash, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Key {
    pub tenant: Arc<str>,
    pub name: Arc<str>,
    pub namespace: Arc<str>,
    /// As `Kind.group`.
    pub kind: Arc<str>,
}

impl Key {
    pub fn of_app(object: &Object, kind: &Kind, tenancy: Tenancy) -> Option<Self> {
        Some(Self {
            tenant: object.tenant(tenancy)?.into(),
            name: object.name().into(),
            namespace: object.namespace().into(),
            kind: kind.qualified().into(),
        })
    }

    /// Of an object of hostmark's own kinds, whose tenant is always its namespace.
    pub fn at_home(kind: &str, object: &Object) -> Self {
        let namespace = object.namespace();
        Self {
            namespace: namespace.into(),
            kind: kind.into(),
            ..Self::first(namespace, object.name())
        }
    }

    pub fn is_of_own_kind(&self) -> bool {
        self.kind.ends_with(".hostmark.dev")
    }

    /// Sorts before each of the tenant's objects with that name; with an empty name, before all.
    pub fn first(tenant: &str, name: &str) -> Self {
        Self { tenant: tenant.into(), name: name.into(), ..Self::default() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} of tenant {:?}", self.kind.escape_debug(), self.name, self.tenant)
    }
}

/// The owner record. Its JSON and its id are stored formats.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct Owner {
    pub installation: Installation,
    #[serde(flatten)]
    pub key: Key,
}

/// What an object's marks say of one owner.
#[derive(Debug, PartialEq, Eq)]
pub enum Claim {
    Ours,
    /// With the record, if it is legible.
    Theirs(Option<Owner>),
    Unmarked,
}

impl Owner {
    pub const LABELS: [&str; 2] = [INSTALLATION_LABEL, OWNER_LABEL];

    pub fn recorded_on(object: &Object) -> Option<Self> {
        serde_json::from_str(object.annotation(RECORD)?).ok()
    }

    /// Either mark is proof, so that losing one to an edit does not disown the object.
    pub fn claim_to(&self, object: &Object) -> Claim {
        match (Self::recorded_on(object), object.label(OWNER_LABEL)) {
            (Some(owner), _) if owner == *self => Claim::Ours,
            (None, Some(id)) if id == self.id() => Claim::Ours,
            (None, None) if object.annotation(RECORD).is_none() => Claim::Unmarked,
            (other, _) => Claim::Theirs(other),
        }
    }

    /// Whether the record and both labels are all there.
    pub fn marks_are_on(&self, object: &Object) -> bool {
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
        (RECORD, serde_json::to_string(self).unwrap_or_default())
    }

    /// The merge patch that puts all the marks on, or takes them off.
    pub fn marks(&self, present: bool) -> Value {
        let entry = |(key, value): (String, String)| (key, present.then_some(value));
        let labels: Value = self.labels().map(entry).into_iter().collect();
        let (name, record) = self.annotation();
        json!({"metadata": {"labels": labels, "annotations": {name: present.then_some(record)}}})
    }

    /// Selects this owner's outputs.
    pub fn selector(&self) -> String {
        format!("{OWNER_LABEL}={}", self.id())
    }

    pub fn id(&self) -> String {
        let Key { tenant, name, namespace, kind } = &self.key;
        names::owner_id([&self.installation.0, tenant, namespace, kind, name])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_is_fixed() {
        let key = Key {
            namespace: "team-a".into(),
            kind: "App.example.com".into(),
            ..Key::first("team-a", "shop")
        };
        let owner = Installation::default().owner(&key);
        let record = r#"{"installation":"hostmark","tenant":"team-a","name":"shop","namespace":"team-a","kind":"App.example.com"}"#;
        assert_eq!(owner.annotation(), ("hostmark.dev/owner", record.to_owned()));
        assert_eq!(owner.selector(), "hostmark.dev/owner-id=51690a02e95b171b030d3c2919139c7a");
    }
}
