//! What rules read of `namespaceObject`, so that a cache of Namespaces need keep no more.

use super::inputs::{Inputs, Parts};
use crate::wire::json::Index;

/// The fields of a Namespace that some rules read. The default is none.
#[derive(Clone, Debug, Default)]
pub struct NamespaceFields(Option<Parts>);

impl NamespaceFields {
    /// Whether no rule reads `namespaceObject`.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Returns the JSON of a Namespace with only these fields, or `None` if there are none.
    pub fn pick(&self, namespace: &str) -> Option<String> {
        let mut picked = String::new();
        self.0.as_ref()?.write(Index::of(namespace).ok()?.root(), &mut picked);
        Some(picked)
    }

    pub(super) fn add(&mut self, inputs: &Inputs) {
        self.merge(inputs.namespace());
    }

    fn merge(&mut self, parts: Option<&Parts>) {
        if let Some(parts) = parts {
            self.0.get_or_insert_default().merge(parts);
        }
    }
}

impl<'a> FromIterator<&'a Self> for NamespaceFields {
    fn from_iter<I: IntoIterator<Item = &'a Self>>(all: I) -> Self {
        let mut union = Self::default();
        for fields in all {
            union.merge(fields.0.as_ref());
        }
        union
    }
}
