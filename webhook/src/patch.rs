//! Changes to an object, as a JSON Patch for the API server or applied to the text.

use json_patch::{AddOperation, PatchOperation, jsonptr::PointerBuf};
use serde_json::Value;

use crate::json::{Json, Type};

/// Changes to the members of one object.
#[derive(Default)]
pub struct Patch<'a>(Vec<(&'a str, Change<'a>)>);

enum Change<'a> {
    Set(String),
    Append(&'a str),
    Within(Patch<'a>),
}

impl<'a> Patch<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sets a string, creating its parents.
    pub fn set(&mut self, path: impl IntoIterator<Item = &'a str>, value: String) {
        self.insert(path, Change::Set(value));
    }

    /// Appends a string to a list, creating the list and its parents.
    pub fn append(&mut self, path: impl IntoIterator<Item = &'a str>, value: &'a str) {
        self.insert(path, Change::Append(value));
    }

    fn insert(&mut self, path: impl IntoIterator<Item = &'a str>, change: Change<'a>) {
        let keys: Vec<_> = path.into_iter().collect();
        self.insert_at(&keys, change);
    }

    fn insert_at(&mut self, keys: &[&'a str], change: Change<'a>) {
        match keys {
            [] => {}
            [key] => self.0.push((key, change)),
            [key, rest @ ..] => {
                if let Some((_, Change::Within(inner))) = self.0.iter_mut().find(|(k, _)| k == key)
                {
                    return inner.insert_at(rest, change);
                }
                let mut inner = Self::default();
                inner.insert_at(rest, change);
                self.0.push((key, Change::Within(inner)));
            }
        }
    }

    /// The operations that make these changes to `object`.
    pub fn operations(&self, object: Json<'_>) -> json_patch::Patch {
        let mut operations = Vec::new();
        self.collect(object, &PointerBuf::new(), &mut operations);
        json_patch::Patch(operations)
    }

    fn collect(&self, object: Json<'_>, parent: &PointerBuf, into: &mut Vec<PatchOperation>) {
        for (key, change) in &self.0 {
            let mut path = parent.with_trailing_token(*key);
            let existing = |wanted| object.get(key).filter(|json| json.type_of() == wanted);
            let value = match change {
                Change::Within(inner) if let Some(child) = existing(Type::Object) => {
                    inner.collect(child, &path, into);
                    continue;
                }
                Change::Append(item) if existing(Type::List).is_some() => {
                    path.push_back("-");
                    Value::from(*item)
                }
                _ => change.fresh_value(),
            };
            // On an object's member, `add` also replaces.
            into.push(PatchOperation::Add(AddOperation { path, value }));
        }
    }

    /// The text of `object` with these changes made. Untouched members are copied, not parsed.
    pub fn apply(&self, object: Json<'_>) -> String {
        let mut text = Vec::with_capacity(object.text().len() + 256);
        self.write(object, &mut text);
        String::from_utf8(text).unwrap_or_default()
    }

    fn write(&self, object: Json<'_>, out: &mut Vec<u8>) {
        let is_changed = |key: Json<'_>| self.0.iter().any(|(changed, _)| key.spells(changed));
        out.push(b'{');
        for (key, value) in object.pairs().filter(|(key, _)| !is_changed(*key)) {
            for part in [key.text(), ":", value.text(), ","] {
                out.extend(part.as_bytes());
            }
        }
        for (key, change) in &self.0 {
            write_json(key, out);
            out.push(b':');
            change.write(object.get(key), out);
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(b'}');
    }
}

impl Change<'_> {
    /// The value that results where there was none.
    fn fresh_value(&self) -> Value {
        match self {
            Self::Set(value) => Value::from(value.as_str()),
            Self::Append(item) => Value::from([*item]),
            Self::Within(Patch(changes)) => {
                changes.iter().map(|(key, change)| (*key, change.fresh_value())).collect()
            }
        }
    }

    fn write(&self, current: Option<Json<'_>>, out: &mut Vec<u8>) {
        match (self, current) {
            (Self::Set(value), _) => write_json(value, out),
            (Self::Within(inner), Some(object)) => inner.write(object, out),
            (Self::Append(item), Some(list)) => {
                out.push(b'[');
                for existing in list.items() {
                    out.extend(existing.text().as_bytes());
                    out.push(b',');
                }
                write_json(item, out);
                out.push(b']');
            }
            _ => write_json(&self.fresh_value(), out),
        }
    }
}

fn write_json(value: &impl serde::Serialize, out: &mut Vec<u8>) {
    // Strings and `Value`s always serialize, and a `Vec` takes every write.
    let _ = serde_json::to_writer(out, value);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::json::Index;

    #[test]
    fn text_and_operations_agree() {
        let mut patch = Patch::default();
        patch.set(["spec", "a/b~", "fqdn"], "h\"st".to_owned());
        patch.set(["spec", "secret"], "s".to_owned());
        patch.append(["metadata", "finalizers"], "ours");

        for mut object in [
            json!({}),
            json!({"spec": {}, "metadata": {"finalizers": null}}),
            json!({"spec": {"a/b~": {"fqdn": "old", "x": {}}}, "metadata": {"finalizers": []}}),
            json!({"k\"ey": [1], "metadata": {"finalizers": ["theirs"]}}),
        ] {
            let text = object.to_string();
            let index = Index::of(&text).unwrap();
            let json = index.root();
            json_patch::patch(&mut object, &patch.operations(json)).unwrap();

            assert_eq!(serde_json::from_str::<Value>(&patch.apply(json)).unwrap(), object);
            assert_eq!(object["spec"]["a/b~"]["fqdn"], "h\"st");
            assert_eq!(
                object["metadata"]["finalizers"].as_array().unwrap().last().unwrap(),
                "ours"
            );
        }
    }
}
