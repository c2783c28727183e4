//! The facts that a decision needs beyond the write itself. The caller gathers them.

use std::{borrow::Cow, collections::BTreeMap, sync::LazyLock};

use serde_json::json;

use super::conflicts::Holder;
use crate::{
    kinds::{Labels, rules::RuleLimits},
    names::NameSuffix,
};

/// All that a decision knows of time, chance and the cluster.
pub struct Facts<'a> {
    /// The end of the app's name, if the app has only a `generateName`.
    pub name_suffix: NameSuffix,
    /// The time and memory that the CEL rules have.
    pub rule_limits: RuleLimits,
    /// The holders of the hosts that have been looked up so far.
    pub holders: BTreeMap<String, Holders>,
    pub live: &'a LiveReads,
}

/// The results of the reads that have been made from the cluster for one review.
#[derive(Default)]
pub struct LiveReads {
    /// The JSON of the stored app, at the configured version of its kind.
    pub app: Option<Read<String>>,
    /// The labels of the request's Namespace.
    pub namespace: Option<Read<Labels>>,
}

/// What is known of the Namespace that a write is made in.
#[derive(Clone, Copy)]
pub enum Namespace<'a> {
    Labelled(&'a Labels),
    /// No such Namespace is known, or the config reads no labels. It counts as having none.
    Absent,
    /// It could not be read, for this reason.
    Unreadable(&'a str),
}

impl<'a> Namespace<'a> {
    /// The labels, or `None` if they could be any.
    pub fn labels(self) -> Option<&'a Labels> {
        static NONE: LazyLock<Labels> = LazyLock::new(Labels::default);
        match self {
            Self::Labelled(labels) => Some(labels),
            Self::Absent => Some(&NONE),
            Self::Unreadable(_) => None,
        }
    }

    /// The JSON that rules get for the Namespace called `name`, or the reason why there is none.
    pub fn object(self, name: &str) -> Result<Cow<'a, str>, &'a str> {
        if let Self::Unreadable(cause) = self {
            return Err(cause);
        }
        let bare = || {
            let labels = json!({"kubernetes.io/metadata.name": name});
            json!({"metadata": {"name": name, "labels": labels}}).to_string().into()
        };
        Ok(self.labels().and_then(Labels::object).map_or_else(bare, Cow::Borrowed))
    }

    pub fn is_unreadable(self) -> bool {
        matches!(self, Self::Unreadable(_))
    }
}

impl<'a> From<Option<&'a Labels>> for Namespace<'a> {
    fn from(labels: Option<&'a Labels>) -> Self {
        labels.map_or(Self::Absent, Self::Labelled)
    }
}

/// An object, or `None` if it does not exist, or the reason why it could not be read.
pub type Read<T> = Result<Option<T>, String>;

/// The apps that hold one host.
#[derive(Clone, Debug)]
pub enum Holders {
    /// The index of hosts is not ready, so it cannot say.
    Unknown,
    /// These apps are stored with the host, or have reserved it. The list is empty for a free host.
    Known(Vec<Holder>),
}

/// A fact that the decision needs and was not given.
#[derive(Debug, PartialEq, Eq)]
pub enum MissingFact {
    /// [`Facts::holders`] has no entry for this host.
    HoldersOf(String),
    /// This app has not been read from the cluster.
    StoredApp(Holder),
}

impl Facts<'_> {
    pub(super) fn holders_of(&self, host: &str) -> Result<&Holders, MissingFact> {
        self.holders.get(host).ok_or_else(|| MissingFact::HoldersOf(host.to_owned()))
    }
}
