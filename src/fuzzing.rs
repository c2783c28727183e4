//! The ways in for `tests/fuzz`. They exist only under cargo-fuzz.

use crate::{config::Config, files::Source};

/// Reads a config as a server does when it starts.
pub fn config(text: &str) -> anyhow::Result<hostmark_webhook::Admission> {
    Config::parse(&Source::new("config", text))?.admission()
}

/// The faults of an `AuthenticationConfiguration`.
pub fn authentication(text: &str) -> Vec<String> {
    crate::shootauth::check(text).faults
}
