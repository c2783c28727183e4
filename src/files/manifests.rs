//! Kubernetes objects in files.

use std::{fmt, path::PathBuf};

use anyhow::{Context, Result};
use hostmark_webhook::Kind;
use serde_json::Value;

use super::Source;
use crate::cluster::Object;

/// The manifests of one group and kind. Those without a namespace are taken to be in `namespace`.
pub fn of_kind(
    manifests: &[Value],
    group: &str,
    kind: &str,
    namespace: &str,
) -> Result<Vec<Object>> {
    let read = |manifest: &Value| {
        let identity = Identity::of(manifest);
        (identity.group_and_version().0 == group && identity.kind == kind)
            .then(|| Object::of_manifest(manifest, namespace).with_context(|| identity.to_string()))
    };
    manifests.iter().filter_map(read).collect()
}

/// One object, or a `List` of them.
pub struct Document {
    /// The file and line, for messages.
    pub origin: String,
    pub value: Value,
    /// All of the file, on its first document.
    pub file: Option<String>,
}

impl Document {
    /// Reads every file before any is used, so that a broken one leaves no partial output.
    pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for path in paths {
            let source = Source::read(path)?;
            let mut file = Some(source.text.clone());
            for (line, mut value) in source.documents()? {
                if !objects_mut(&mut value)
                    .into_iter()
                    .all(|object| Identity::of(object).is_complete())
                {
                    return Err(
                        source.error(line, "not a Kubernetes object: it needs apiVersion and kind")
                    );
                }
                all.push(Self {
                    origin: format!("{}:{line}", source.name),
                    value,
                    file: file.take(),
                });
            }
        }
        Ok(all)
    }
}

/// The objects in a document: itself, or the items of its lists.
pub fn objects_mut(document: &mut Value) -> Vec<&mut Value> {
    let list = Identity::of(document);
    let Some(item_kind) = list.kind.strip_suffix("List").filter(|_| document["items"].is_array())
    else {
        return vec![document];
    };
    let items = document["items"].as_array_mut().into_iter().flatten();
    items
        .flat_map(|item| {
            // The API server leaves these out of the items of a typed list.
            if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
                fields.entry("apiVersion").or_insert_with(|| list.api_version.as_str().into());
                fields.entry("kind").or_insert_with(|| item_kind.into());
            }
            objects_mut(item)
        })
        .collect()
}

/// What names an object. A part that is missing or not a string is empty.
#[derive(Clone, Hash, PartialEq, Eq)]
pub struct Identity {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Identity {
    pub fn of(object: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Self {
            api_version: text(&object["apiVersion"]),
            kind: text(&object["kind"]),
            namespace: text(&object["metadata"]["namespace"]),
            name: text(&object["metadata"]["name"]),
        }
    }

    pub fn group_and_version(&self) -> (&str, &str) {
        self.api_version.split_once('/').unwrap_or(("", &self.api_version))
    }

    /// The configured kind that it is of.
    pub fn among<'a>(&self, kinds: &'a [Kind]) -> Option<&'a Kind> {
        kinds.iter().find(|kind| kind.group == self.group_and_version().0 && kind.kind == self.kind)
    }

    fn is_complete(&self) -> bool {
        !self.api_version.is_empty() && !self.kind.is_empty()
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind.escape_debug(), self.name)
    }
}
