//! What `hostmark explain` says of one app, and what a controller is given to say it.

use serde::Serialize;

use super::Key;
use crate::cluster::{Cluster, RawObject};

/// An app as it was read, and where.
pub struct StoredApp {
    pub key: Key,
    pub object: RawObject,
    /// The API server that holds it.
    pub shard: Cluster,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Ok,
    /// It was not checked, and the app does not depend on it.
    Skipped,
    Warning,
    Fault,
    /// The controller has yet to make a write.
    Due,
    /// A stored condition does not describe the present state.
    Stale,
    /// The app depends on something that could not be read.
    Unread,
}

/// One line of the explanation. It never includes a secret value.
#[derive(PartialEq, Eq, Serialize)]
pub struct Statement {
    pub state: State,
    /// What it is about, such as `copy`.
    pub part: &'static str,
    /// Which one of those, such as the name of a delivery.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subject: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The text for people. That of a fault names the cure.
    pub message: String,
}

impl State {
    /// Whether the app may be ready in spite of it.
    pub fn passes(self) -> bool {
        matches!(self, Self::Ok | Self::Skipped | Self::Warning)
    }

    pub fn of(self, part: &'static str, message: impl Into<String>) -> Statement {
        let (subject, cluster, reason) = Default::default();
        Statement { state: self, part, subject, cluster, reason, message: message.into() }
    }
}

impl Statement {
    pub fn about(self, subject: &str) -> Self {
        Self { subject: subject.to_owned(), ..self }
    }

    pub fn on(self, cluster: &str) -> Self {
        Self { cluster: cluster.to_owned(), ..self }
    }

    pub fn because(self, reason: &str) -> Self {
        Self { reason: reason.to_owned(), ..self }
    }
}
