//! Reads Kubernetes objects from manifest files.

use std::{fmt, path::PathBuf};

use anyhow::Result;
use hostmark_webhook::{Kind, RouteKind, Routes};
use serde_json::Value;

use super::InputFile;

/// One document of a manifest file: an object, or a `List` of objects.
pub struct Document {
    /// The file name and line where the document begins, for messages.
    pub origin: String,
    pub value: Value,
    /// The text of the whole file. Only the file's first document carries it.
    pub file: Option<String>,
}

impl Document {
    /// Reads every file before any is used, so that a broken one leaves no partial output.
    pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for path in paths {
            let input = InputFile::read(path)?;
            let mut file = Some(input.text.clone());
            for (line, mut value) in input.documents()? {
                let objects = objects_mut(&mut value);
                if !objects.iter().all(|object| Identity::of(object).is_complete()) {
                    let cause = "not a Kubernetes object: it needs apiVersion and kind";
                    return Err(input.error(line, cause));
                }
                let origin = format!("{}:{line}", input.name);
                all.push(Self { origin, value, file: file.take() });
            }
        }
        Ok(all)
    }
}

/// Returns the objects in a document: the document itself, or its items if it is a list.
pub fn objects_mut(document: &mut Value) -> Vec<&mut Value> {
    let list = Identity::of(document);
    let Some(item_kind) = list.kind.strip_suffix("List").filter(|_| document["items"].is_array())
    else {
        return vec![document];
    };
    let items = document["items"].as_array_mut().into_iter().flatten();
    items
        .flat_map(|item| {
            // The API server leaves apiVersion and kind out of the items of a typed list.
            if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
                fields.entry("apiVersion").or_insert_with(|| list.api_version.as_str().into());
                fields.entry("kind").or_insert_with(|| item_kind.into());
            }
            objects_mut(item)
        })
        .collect()
}

/// The fields that identify an object in a manifest. A field that is missing or is not a string
/// reads as empty.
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

    /// Whether the object is of this kind, in any version.
    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group_and_version().0 == group && self.kind == kind
    }

    /// Finds this object's kind among the configured kinds, in the version that is configured.
    pub fn among<'a>(&self, kinds: &'a [Kind]) -> Option<&'a Kind> {
        let (group, version) = self.group_and_version();
        kinds
            .iter()
            .find(|kind| kind.group == group && kind.version == version && kind.kind == self.kind)
    }

    /// Finds this object's kind among the kinds of route that are reviewed, in any version.
    pub fn among_routes(&self, routes: &Routes) -> Option<RouteKind> {
        routes.kinds.iter().copied().find(|kind| self.is(kind.group(), kind.kind()))
    }

    pub fn is_complete(&self) -> bool {
        !self.api_version.is_empty() && !self.kind.is_empty()
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind.escape_debug(), self.name)
    }
}
