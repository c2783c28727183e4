//! A write that is due, in words: for a dry run, and for asking first. It never holds a value.

use std::fmt::Display;

use anyhow::{Context, Result, bail};

use crate::cluster::Error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Create,
    Change,
    Delete,
}

pub struct Intent {
    verb: Verb,
    /// A cluster or a provider.
    place: String,
    what: String,
}

impl Verb {
    pub fn at(self, place: impl Display, what: impl Display) -> Intent {
        Intent { verb: self, place: place.to_string(), what: what.to_string() }
    }
}

impl Intent {
    pub fn finalizer(place: impl Display, object: impl Display, present: bool) -> Self {
        let verb = if present { "add" } else { "remove" };
        Verb::Change.at(place, format_args!("{object}: {verb} the finalizer"))
    }

    pub fn status(place: impl Display, object: impl Display, verdict: &super::Verdict) -> Self {
        Verb::Change
            .at(place, format_args!("{object}: report {}: {}", verdict.reason, verdict.message))
    }

    pub fn cells(&self) -> [String; 3] {
        let verb = match self.verb {
            Verb::Create => "create",
            Verb::Change => "change",
            Verb::Delete => "delete",
        };
        [verb.to_owned(), self.place.clone(), self.what.clone()]
    }
}

/// Runs `watches` only until they have `listed`, which leaves their caches as a snapshot.
pub async fn once_listed(
    watches: impl Future,
    listed: impl Future<Output = Result<(), Error>>,
) -> Result<()> {
    tokio::select! {
        result = listed => result.context("cannot list all that it watches"),
        _ = watches => bail!("a watch ended"),
    }
}
