//! Changes to an object. They can be encoded as a JSON Patch, or applied to a copy of the object.

use json_patch::jsonptr::Token;

use super::json::{Json, Type, Writer};

/// Changes to the members of one object, by key, in the order in which they were made.
#[derive(Default)]
pub struct Patch<'a>(Vec<(&'a str, Change<'a>)>);

/// A change to one member.
enum Change<'a> {
    /// The member becomes this string.
    Set(String),
    /// The member becomes this number.
    SetNumber(i64),
    /// The member is a list, and gets this string at its end.
    Append(&'a str),
    /// The member is an object, and gets these changes.
    Within(Patch<'a>),
    /// The member is a list, whose objects at these sorted positions each get these changes.
    Items(Vec<usize>, Patch<'a>),
}

impl<'a> Patch<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sets the string at `path`, and creates any parent that is missing.
    pub fn set(&mut self, path: impl IntoIterator<Item = &'a str>, value: String) {
        self.insert(path, Change::Set(value));
    }

    /// Like [`set`](Self::set), for a number.
    pub fn set_number(&mut self, path: impl IntoIterator<Item = &'a str>, value: i64) {
        self.insert(path, Change::SetNumber(value));
    }

    /// Appends a string to the list at `path`, and creates the list and any parent that is missing.
    pub fn append(&mut self, path: impl IntoIterator<Item = &'a str>, value: &'a str) {
        self.insert(path, Change::Append(value));
    }

    /// Makes the changes of `patch` to the items at the sorted `positions` of the list at `path`.
    pub fn change_items(
        &mut self,
        path: impl IntoIterator<Item = &'a str>,
        positions: Vec<usize>,
        patch: Self,
    ) {
        self.insert(path, Change::Items(positions, patch));
    }

    fn insert(&mut self, path: impl IntoIterator<Item = &'a str>, change: Change<'a>) {
        let mut keys = path.into_iter();
        if let Some(first) = keys.next() {
            self.insert_at(first, keys, change);
        }
    }

    fn insert_at(
        &mut self,
        key: &'a str,
        mut rest: impl Iterator<Item = &'a str>,
        change: Change<'a>,
    ) {
        let Some(next) = rest.next() else { return self.0.push((key, change)) };
        let existing = self.0.iter_mut().find(|(changed, _)| *changed == key);
        if let Some((_, Change::Within(inner))) = existing {
            return inner.insert_at(next, rest, change);
        }
        let mut inner = Self::default();
        inner.insert_at(next, rest, change);
        self.0.push((key, Change::Within(inner)));
    }

    /// Encodes the JSON Patch that makes these changes to `object`.
    pub fn operations(&self, object: Json<'_>) -> String {
        let mut out = Writer::default();
        out.list(|out| self.write_operations(object, &mut String::with_capacity(64), out));
        out.into_text()
    }

    /// Writes an operation for each change to `object`, whose JSON Pointer is `path`. A missing
    /// parent is added by one operation, together with all that goes into it.
    fn write_operations(&self, object: Json<'_>, path: &mut String, out: &mut Writer) {
        let parent_length = path.len();
        for (key, change) in &self.0 {
            path.truncate(parent_length);
            path.extend(["/", Token::new(*key).encoded()]);
            let existing = |wanted| object.get(key).filter(|json| json.type_of() == wanted);
            match change {
                Change::Within(inner) if let Some(child) = existing(Type::Object) => {
                    inner.write_operations(child, path, out);
                }
                Change::Items(positions, inner) if let Some(list) = existing(Type::List) => {
                    let changed = |(at, _): &(usize, _)| positions.binary_search(at).is_ok();
                    for (at, item) in list.items().enumerate().filter(changed) {
                        inner.write_operations(item, &mut format!("{path}/{at}"), out);
                    }
                }
                Change::Append(item) if existing(Type::List).is_some() => {
                    path.push_str("/-");
                    write_add(path, |out| out.string(item), out);
                }
                _ => write_add(path, |out| change.write(None, out), out),
            }
        }
    }

    /// Calls `inspect` with a copy of `object` that has these changes.
    pub fn applied_to<T>(&self, object: Json<'_>, inspect: impl FnOnce(Json<'_>) -> T) -> T {
        let mut out = Writer::for_copy_of(object);
        self.write(Some(object), &mut out);
        out.read(inspect)
    }

    /// Writes `object` with these changes: first its unchanged members, then the changed ones.
    fn write(&self, object: Option<Json<'_>>, out: &mut Writer) {
        out.object(|out| {
            for (key, value) in object.into_iter().flat_map(Json::pairs) {
                let changed_keys = self.0.iter().map(|(changed, _)| *changed);
                if key.position_in(changed_keys).is_none() {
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
    /// Writes the value that a member has after this change. `current` is its value before.
    fn write(&self, current: Option<Json<'_>>, out: &mut Writer) {
        match self {
            Self::Set(value) => out.string(value),
            Self::SetNumber(value) => out.number(*value),
            Self::Within(inner) => inner.write(current, out),
            Self::Items(positions, inner) => out.list(|out| {
                for (at, item) in current.into_iter().flat_map(Json::items).enumerate() {
                    match positions.binary_search(&at) {
                        Ok(_) => inner.write(Some(item), out),
                        Err(_) => out.copy(item),
                    }
                }
            }),
            Self::Append(item) => out.list(|out| {
                for existing in current.into_iter().flat_map(Json::items) {
                    out.copy(existing);
                }
                out.string(item);
            }),
        }
    }
}

/// Writes an `add` operation. On a member of an object, `add` also replaces an existing value.
fn write_add(path: &str, value: impl FnOnce(&mut Writer), out: &mut Writer) {
    out.object(|out| {
        out.key("op");
        out.string("add");
        out.key("path");
        out.string(path);
        out.key("value");
        value(out);
    });
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::wire::json::Index;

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
