//! A borrowed view of JSON text that parses a level only when asked.
//!
//! A decision reads a handful of fields from objects that may be megabytes long. Skipping the
//! rest allocates nothing.

mod scan;

use std::{borrow::Cow, collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// One well-formed JSON value.
#[derive(Clone, Copy)]
pub struct Json<'a>(&'a str);

impl<'de: 'a, 'a> Deserialize<'de> for Json<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(input).map(|raw| Self(raw.get()))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Null,
    Boolean,
    Number,
    String,
    List,
    Object,
}

impl<'a> Json<'a> {
    pub fn parse(text: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }

    /// For text that was put together from well-formed parts.
    pub fn assembled(text: &'a str) -> Self {
        Self(text)
    }

    pub fn text(self) -> &'a str {
        self.0
    }

    pub fn type_of(self) -> Type {
        match self.text().as_bytes().first() {
            Some(b'{') => Type::Object,
            Some(b'[') => Type::List,
            Some(b'"') => Type::String,
            Some(b't' | b'f') => Type::Boolean,
            Some(b'n') => Type::Null,
            _ => Type::Number,
        }
    }

    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let inner = self.text().strip_prefix('"')?.strip_suffix('"')?;
        if inner.bytes().any(|byte| byte == b'\\') {
            serde_json::from_str(self.text()).ok().map(Cow::Owned)
        } else {
            Some(Cow::Borrowed(inner))
        }
    }

    pub fn is_true(self) -> bool {
        self.text() == "true"
    }

    /// The items of a list. Anything else has none.
    pub fn items(self) -> Vec<Self> {
        if self.type_of() != Type::List {
            return Vec::new();
        }
        scan::parts(self.0).map(Self).collect()
    }

    /// Visits the members of an object, in order. Anything else has none.
    pub fn for_each_member(self, mut visit: impl FnMut(Cow<'a, str>, Self)) {
        if self.type_of() != Type::Object {
            return;
        }
        let mut parts = scan::parts(self.0).map(Self);
        while let (Some(key), Some(value)) = (parts.next(), parts.next()) {
            // A key with half a surrogate pair must not hide the members after it.
            visit(key.as_str().unwrap_or(Cow::Borrowed(key.text())), value);
        }
    }

    /// Picks several members in one pass.
    pub fn pick<const N: usize>(self, keys: [&str; N]) -> [Option<Self>; N] {
        let mut found = [None; N];
        self.for_each_member(|key, value| {
            if let Some(index) = keys.iter().position(|wanted| *wanted == key) {
                found[index] = Some(value);
            }
        });
        found
    }

    pub fn get(self, key: &str) -> Option<Self> {
        let [value] = self.pick([key]);
        value
    }

    fn sorted_members(self) -> BTreeMap<Cow<'a, str>, Self> {
        let mut members = BTreeMap::new();
        self.for_each_member(|key, value| {
            members.insert(key, value);
        });
        members
    }

    fn same_number(self, other: Self) -> bool {
        let (a, b) = (self.text(), other.text());
        match (a.parse::<i128>(), b.parse::<i128>()) {
            (Ok(a), Ok(b)) => a == b,
            _ => a.parse::<f64>() == b.parse::<f64>(),
        }
    }
}

/// Compares meaning: key order, white space and the spelling of scalars do not count.
impl PartialEq for Json<'_> {
    fn eq(&self, other: &Self) -> bool {
        if self.text() == other.text() {
            return true;
        }
        match (self.type_of(), other.type_of()) {
            (Type::Object, Type::Object) => self.sorted_members() == other.sorted_members(),
            (Type::List, Type::List) => self.items() == other.items(),
            (Type::String, Type::String) => {
                self.as_str().is_some_and(|a| Some(a) == other.as_str())
            }
            (Type::Number, Type::Number) => self.same_number(*other),
            _ => false,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::String => "a string",
            Self::List => "a list",
            Self::Object => "an object",
        })
    }
}

/// Whether lists and objects nest deeper than `limit`. The text need not be well-formed.
pub fn nests_deeper_than(limit: usize, text: &[u8]) -> bool {
    let opens = |byte: u8| byte == b'{' || byte == b'[';
    // Counting in bytes vectorises, and settles nearly every review.
    let count =
        |chunk: &[u8]| usize::from(chunk.iter().map(|&byte| u8::from(opens(byte))).sum::<u8>());
    if text.chunks(128).map(count).sum::<usize>() <= limit {
        return false;
    }
    let (mut depth, mut in_string) = (0_usize, false);
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            _ if in_string => {}
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ if opens(byte) && depth == limit => return true,
            _ if opens(byte) => depth += 1,
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(a: &str, b: &str) -> bool {
        Json::parse(a).unwrap() == Json::parse(b).unwrap()
    }

    #[test]
    fn equality_ignores_spelling() {
        assert!(same(r#"{"a":[1,"<"],"b":2}"#, r#"{ "b": 2.0, "a": [1, "\u003c"] }"#));
        assert!(!same("[1,2]", "[2,1]"));
        assert!(!same("1", r#""1""#));
        assert!(!same(r#"{"a":null}"#, "{}"));
        assert!(!same("9007199254740993", "9007199254740992"));
    }

    #[test]
    fn a_broken_key_hides_no_other() {
        let json = Json::parse(r#"{"\ud800":1,"n\u0061me":"shop"}"#).unwrap();
        assert_eq!(json.get("name").unwrap().as_str().unwrap(), "shop");
    }

    #[test]
    fn brackets_in_strings_are_not_nesting() {
        assert!(!nests_deeper_than(2, br#"[["\"[[[["],[],[]]"#));
        assert!(nests_deeper_than(2, br#"[["\\",[]]]"#));
    }
}
