//! Dotted paths to the fields of an app, as the config writes them.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::wire::json::Json;

/// The path of a field, such as `spec.database.version`. It always starts at `spec`.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Eq)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct FieldPath {
    dotted: String,
    keys: Vec<String>,
}

impl FieldPath {
    fn new(dotted: String) -> Self {
        let keys = dotted.split('.').map(str::to_owned).collect();
        Self { dotted, keys }
    }

    /// The path of `spec` itself.
    pub(crate) fn spec() -> Self {
        Self::new("spec".to_owned())
    }

    /// Returns this path, continued by the dotted path `rest`.
    pub(crate) fn join(&self, rest: &str) -> Self {
        Self::new(format!("{self}.{rest}"))
    }

    /// The keys of the path, from `spec` down to the field.
    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.keys.iter().map(String::as_str)
    }

    /// Each key below `spec`, with the dotted path that ends in it.
    pub(crate) fn steps(&self) -> impl Iterator<Item = (&str, &str)> {
        let ends = self.dotted.match_indices('.').map(|(at, _)| at).chain([self.dotted.len()]);
        self.keys().zip(ends.map(|end| &self.dotted[..end])).skip(1)
    }

    /// Whether `other` is this path, or lies below it.
    pub(crate) fn contains(&self, other: &Self) -> bool {
        other.keys.starts_with(&self.keys)
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.dotted
    }

    /// Finds the value at this path, given the object's `spec`. A null counts as absent.
    pub(crate) fn value_in<'a>(&self, spec: Option<Json<'a>>) -> Option<Json<'a>> {
        let mut value = spec?;
        for key in self.keys().skip(1) {
            value = value.get(key)?;
        }
        value.not_null()
    }
}

impl TryFrom<String> for FieldPath {
    type Error = String;

    fn try_from(path: String) -> Result<Self, String> {
        if path.split('.').next() == Some("spec") && path.split('.').all(is_plain_key) {
            Ok(Self::new(path))
        } else {
            Err(format!(
                "{path:?} is not a path: write field names joined by dots, starting at spec, \
                 such as spec.database.version"
            ))
        }
    }
}

/// Whether `key` is free of index and wildcard syntax. Such syntax would be taken as part of the
/// key, so the path would match nothing and protect nothing.
fn is_plain_key(key: &str) -> bool {
    !key.is_empty() && !key.contains(|c: char| c.is_whitespace() || "[]*,".contains(c))
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.dotted)
    }
}
