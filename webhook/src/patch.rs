//! Changes to an object, as a JSON Patch for the API server or applied to a copy.

use json_patch::jsonptr::Token;

use crate::json::{Json, Type, Writer};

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

    /// The JSON Patch that makes these changes to `object`.
    pub fn operations(&self, object: Json<'_>) -> String {
        let mut out = Writer::default();
        out.list(|out| self.collect(object, &mut String::with_capacity(64), out));
        out.into_text()
    }

    fn collect(&self, object: Json<'_>, path: &mut String, out: &mut Writer) {
        let parent = path.len();
        for (key, change) in &self.0 {
            path.truncate(parent);
            path.extend(["/", Token::new(*key).encoded()]);
            let existing = |wanted| object.get(key).filter(|json| json.type_of() == wanted);
            match change {
                Change::Within(inner) if let Some(child) = existing(Type::Object) => {
                    inner.collect(child, path, out);
                }
                Change::Append(item) if existing(Type::List).is_some() => {
                    path.push_str("/-");
                    add(path, |out| out.string(item), out);
                }
                _ => add(path, |out| change.write(None, out), out),
            }
        }
    }

    /// Calls `look` with `object` as these changes would leave it.
    pub fn applied_to<T>(&self, object: Json<'_>, look: impl FnOnce(Json<'_>) -> T) -> T {
        let mut out = Writer::sized_for(object);
        self.write(Some(object), &mut out);
        out.read(look)
    }

    fn write(&self, object: Option<Json<'_>>, out: &mut Writer) {
        out.object(|out| {
            for (key, value) in object.into_iter().flat_map(Json::pairs) {
                if key.position_in(self.0.iter().map(|(changed, _)| *changed)).is_none() {
                    out.copy_member(key, value);
                }
            }
            for (key, change) in &self.0 {
                out.key(key);
                change.write(object.and_then(|object| object.get(key)), out);
            }
        });
    }
}

impl Change<'_> {
    fn write(&self, current: Option<Json<'_>>, out: &mut Writer) {
        match self {
            Self::Set(value) => out.string(value),
            Self::Within(inner) => inner.write(current, out),
            Self::Append(item) => out.list(|out| {
                current.into_iter().flat_map(Json::items).for_each(|existing| out.copy(existing));
                out.string(item);
            }),
        }
    }
}

/// On an object's member, `add` also replaces.
fn add(path: &str, value: impl FnOnce(&mut Writer), out: &mut Writer) {
    out.object(|out| {
        for (key, text) in [("op", "add"), ("path", path)] {
            out.key(key);
            out.string(text);
        }
        out.key("value");
        value(out);
    });
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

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
            let operations: json_patch::Patch =
                serde_json::from_str(&patch.operations(json)).unwrap();
            json_patch::patch(&mut object, &operations).unwrap();

            let wanted = object.to_string();
            patch.applied_to(json, |patched| {
                assert_eq!(patched.text().parse::<Value>().unwrap(), object);
                assert!(patched == Index::of(&wanted).unwrap().root(), "its index is wrong");
            });
            assert_eq!(object["spec"]["a/b~"]["fqdn"], "h\"st");
            assert_eq!(
                object["metadata"]["finalizers"].as_array().unwrap().last().unwrap(),
                "ours"
            );
        }
    }
}
