//! A borrowed view of JSON text.
//!
//! A decision reads a handful of fields from objects that may be megabytes long. It steps over the
//! rest by their [`Index`], and builds nothing of them.

mod index;
mod writer;

use std::{borrow::Cow, collections::BTreeMap, fmt, iter};

use self::index::Span;
pub use self::{
    index::{Index, MAX_DEPTH, MAX_VALUES, Unfit},
    writer::{Writer, push_string},
};

/// One well-formed JSON value.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    index: &'a Index<'a>,
    at: usize,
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
    fn span(self) -> Span {
        self.index.spans[self.at]
    }

    pub fn text(self) -> &'a str {
        let Span { start, end, .. } = self.span();
        &self.index.text[start as usize..end as usize]
    }

    pub fn type_of(self) -> Type {
        match self.index.text.as_bytes()[self.span().start as usize] {
            b'{' => Type::Object,
            b'[' => Type::List,
            b'"' => Type::String,
            b't' | b'f' => Type::Boolean,
            b'n' => Type::Null,
            _ => Type::Number,
        }
    }

    pub fn not_null(self) -> Option<Self> {
        (self.type_of() != Type::Null).then_some(self)
    }

    /// `None` also for a string with half a surrogate pair.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let Span { start, end, within: escapes } = self.span();
        match self.type_of() {
            Type::String if escapes == 0 => {
                Some(self.index.text[start as usize + 1..end as usize - 1].into())
            }
            Type::String => serde_json::from_str(self.text()).ok().map(Cow::Owned),
            _ => None,
        }
    }

    /// The string, or if that cannot be read, the text as it was sent.
    pub fn lossy_str(self) -> Cow<'a, str> {
        self.as_str().unwrap_or_else(|| self.text().into())
    }

    pub fn is_true(self) -> bool {
        self.text() == "true"
    }

    /// The position in the index of whatever follows this value.
    fn after(self) -> usize {
        let holds_values = matches!(self.type_of(), Type::List | Type::Object);
        self.at + 1 + if holds_values { self.span().within as usize } else { 0 }
    }

    /// The positions in the index of all that this holds, if it has the `wanted` type.
    fn contents(self, wanted: Type) -> (usize, usize) {
        (self.at + 1, if self.type_of() == wanted { self.after() } else { 0 })
    }

    /// The items of a list. Anything else has none.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let (mut at, end) = self.contents(Type::List);
        iter::from_fn(move || {
            let item = (at < end).then_some(Self { at, ..self })?;
            at = item.after();
            Some(item)
        })
    }

    /// The keys and values of an object, in order. Anything else has none.
    pub fn pairs(self) -> impl Iterator<Item = (Self, Self)> {
        let (mut at, end) = self.contents(Type::Object);
        iter::from_fn(move || {
            let pair = (at < end).then_some((Self { at, ..self }, Self { at: at + 1, ..self }))?;
            at = pair.1.after();
            Some(pair)
        })
    }

    /// The same, with each key as a string.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Self)> {
        self.pairs().map(|(key, value)| (key.lossy_str(), value))
    }

    /// Whether this key is `name`. For most, their length settles it.
    #[inline]
    pub fn spells(self, name: &str) -> bool {
        let Span { start, end, within: escapes } = self.span();
        if escapes > 0 {
            return self.as_str().is_some_and(|key| key == name);
        }
        (end - start) as usize == name.len() + 2
            && self.index.text.as_bytes()[start as usize + 1..].starts_with(name.as_bytes())
    }

    /// Picks several members in one pass. Of two with one key, the last counts.
    #[inline]
    pub fn pick<const N: usize>(self, names: [&str; N]) -> [Option<Self>; N] {
        let mut found = [None; N];
        for (key, value) in self.pairs() {
            if let Some(position) = names.iter().position(|name| key.spells(name)) {
                found[position] = Some(value);
            }
        }
        found
    }

    pub fn get(self, key: &str) -> Option<Self> {
        let [value] = self.pick([key]);
        value
    }

    fn same_members(self, other: Self) -> bool {
        let keys = |json: Self| json.pairs().map(|(key, _)| key.text());
        // The API server sorts keys, so there is seldom a need to sort them here.
        if keys(self).eq(keys(other)) {
            return self.pairs().eq(other.pairs());
        }
        let sorted = |json: Self| json.members().collect::<BTreeMap<_, _>>();
        self.pairs().count() == other.pairs().count() && sorted(self) == sorted(other)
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
            (Type::Object, Type::Object) => self.same_members(*other),
            (Type::List, Type::List) => self.items().eq(other.items()),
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

#[cfg(test)]
mod tests {
    use super::*;

    fn same(a: &str, b: &str) -> bool {
        Index::of(a).unwrap().root() == Index::of(b).unwrap().root()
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
        let index = Index::of(r#"{"\ud800":1,"n\u0061me":"shop"}"#).unwrap();
        assert_eq!(index.root().get("name").unwrap().as_str().unwrap(), "shop");
    }
}
