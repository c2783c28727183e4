//! A read-only view of JSON text, which finds values through an [`Index`] and borrows them.
//!
//! [`index`] says why this is written by hand.

#[cfg(test)]
mod benchmark;
#[cfg(fuzzing)]
pub mod fuzzing;
mod index;
pub(super) mod writer;

use std::{borrow::Cow, collections::BTreeMap, fmt, iter};

use self::index::Span;
pub use self::{
    index::{Index, MAX_DEPTH, Malformed},
    writer::{Writer, push_string},
};

/// One well-formed JSON value inside an indexed text.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    index: &'a Index<'a>,
    span: Span,
    /// The position of `span` among the index's spans. It means nothing if the index has none.
    position: u32,
}

/// The type of a JSON value. It prints as a message needs it, such as "a list".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Null,
    Boolean,
    Number,
    String,
    List,
    Object,
}

impl<'a> Json<'a> {
    /// The value's JSON text, exactly as it was sent.
    pub fn text(self) -> &'a str {
        let Span { start, end, .. } = self.span;
        &self.index.text[start as usize..end as usize]
    }

    pub fn type_of(self) -> Type {
        match self.index.text.as_bytes()[self.span.start as usize] {
            b'{' => Type::Object,
            b'[' => Type::List,
            b'"' => Type::String,
            b't' | b'f' => Type::Boolean,
            b'n' => Type::Null,
            _ => Type::Number,
        }
    }

    /// Returns this value, unless it is null.
    pub fn not_null(self) -> Option<Self> {
        (self.type_of() != Type::Null).then_some(self)
    }

    /// Decodes a string. It returns `None` for any other type, and for a string with half a
    /// surrogate pair, which is not Unicode.
    #[inline]
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let Span { start, end, .. } = self.span;
        match self.type_of() {
            Type::String if !self.span.has_escapes() => {
                Some(self.index.text[start as usize + 1..end as usize - 1].into())
            }
            Type::String => serde_json::from_str(self.text()).ok().map(Cow::Owned),
            _ => None,
        }
    }

    /// Decodes a string, or returns the JSON text if [`as_str`](Self::as_str) cannot.
    pub fn str_or_text(self) -> Cow<'a, str> {
        self.as_str().unwrap_or_else(|| self.text().into())
    }

    pub fn is_true(self) -> bool {
        self.text() == "true"
    }

    /// Whether this object, as the `object` of a review, is nested deeper than [`MAX_DEPTH`].
    pub fn is_too_deep(self) -> bool {
        self.index.goes_too_deep(self.span, 2)
    }

    /// The number of spans that this value takes in the index, with everything inside it.
    fn span_count(self) -> u32 {
        match self.type_of() {
            Type::List | Type::Object => 1 + self.span.inner_count,
            _ => 1,
        }
    }

    /// The first item of a list or the first key of an object, if this value has the `wanted` type.
    #[inline]
    fn first_child(self, wanted: Type) -> Option<Self> {
        if self.type_of() != wanted {
            return None;
        }
        self.child_at(self.position + 1, self.span.start + 1)
    }

    /// The item or key that follows `child` in this list or object.
    #[inline]
    fn child_after(self, child: Self) -> Option<Self> {
        self.child_at(child.position + child.span_count(), child.span.end)
    }

    /// The key or value at `position` among the index's spans, unless this list or object ends
    /// before it. If the index has no spans, it is the next key or value after `offset` in the
    /// text.
    #[inline]
    fn child_at(self, position: u32, offset: u32) -> Option<Self> {
        let span = match self.index.spans.get(position as usize) {
            Some(span) => *span,
            None => self.index.scan_next(offset)?,
        };
        (span.start < self.span.end).then_some(Self { span, position, ..self })
    }

    /// Iterates over the items of a list. A value of any other type has none.
    pub fn items(self) -> impl Iterator<Item = Self> {
        iter::successors(self.first_child(Type::List), move |item| self.child_after(*item))
    }

    /// Iterates over the keys and values of an object, in order. A value of any other type has
    /// none.
    #[inline]
    pub fn pairs(self) -> impl Iterator<Item = (Self, Self)> {
        let mut next = self.first_child(Type::Object);
        iter::from_fn(move || {
            let key = next?;
            let value = self.child_at(key.position + 1, key.span.end)?;
            next = self.child_after(value);
            Some((key, value))
        })
    }

    /// Iterates over the members of an object like [`pairs`](Self::pairs), with each key decoded.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Self)> {
        self.pairs().map(|(key, value)| (key.str_or_text(), value))
    }

    /// Finds this key among `names`. It decodes the key only if that has escapes.
    #[inline]
    pub fn position_in<'n>(self, names: impl IntoIterator<Item = &'n str>) -> Option<usize> {
        let mut names = names.into_iter();
        if self.span.has_escapes() {
            let key = self.as_str()?;
            return names.position(|name| name == key);
        }
        let Span { start, end, .. } = self.span;
        let key = &self.index.text.as_bytes()[start as usize + 1..end as usize - 1];
        names.position(|name| name.as_bytes() == key)
    }

    /// Finds several members of an object in one pass. If a key is repeated, the last one counts.
    #[inline]
    pub fn pick<const N: usize>(self, names: [&str; N]) -> [Option<Self>; N] {
        let mut found = [None; N];
        for (key, value) in self.pairs() {
            if let Some(position) = key.position_in(names) {
                found[position] = Some(value);
            }
        }
        found
    }

    /// Finds one member of an object.
    pub fn get(self, key: &str) -> Option<Self> {
        let [value] = self.pick([key]);
        value
    }

    /// Compares two values that lie `depth` levels below where the comparison began. From
    /// [`MAX_DEPTH`] on, only equal text counts as equal.
    fn same(self, other: Self, depth: usize) -> bool {
        if self.text() == other.text() {
            return true;
        }
        match (self.type_of(), other.type_of()) {
            _ if depth == MAX_DEPTH => false,
            (Type::Object, Type::Object) => self.same_members(other, depth + 1),
            (Type::List, Type::List) => {
                let mut theirs = other.items();
                self.items()
                    .all(|ours| theirs.next().is_some_and(|item| ours.same(item, depth + 1)))
                    && theirs.next().is_none()
            }
            (Type::String, Type::String) => {
                self.as_str().is_some_and(|a| Some(a) == other.as_str())
            }
            (Type::Number, Type::Number) => self.same_number(other),
            _ => false,
        }
    }

    /// Whether two objects have the same members, in any order.
    ///
    /// The API server sorts keys and repeats none, so the objects can nearly always be compared
    /// side by side. Only the members from the first differing key onwards are sorted here.
    fn same_members(self, other: Self, depth: usize) -> bool {
        let mut ours = self.members().peekable();
        let mut theirs = other.members().peekable();
        while let Some((our_key, our_value)) = ours.peek()
            && let Some((their_key, their_value)) = theirs.peek()
            && our_key == their_key
        {
            if !our_value.same(*their_value, depth) {
                return false;
            }
            ours.next();
            theirs.next();
        }

        // A key that was added or removed settles the question without any sorting.
        if ours.peek().is_some_and(|(key, _)| !other.has_key(key))
            || theirs.peek().is_some_and(|(key, _)| !self.has_key(key))
        {
            return false;
        }
        let (ours, theirs): (BTreeMap<_, _>, BTreeMap<_, _>) = (ours.collect(), theirs.collect());
        ours.keys().eq(theirs.keys())
            && ours.values().zip(theirs.values()).all(|(ours, theirs)| ours.same(*theirs, depth))
    }

    fn has_key(self, wanted: &str) -> bool {
        self.members().any(|(key, _)| key == wanted)
    }

    /// Whether two numbers are equal. Integers are compared exactly, because `f64` rounds large
    /// ones.
    fn same_number(self, other: Self) -> bool {
        let (a, b) = (self.text(), other.text());
        match (a.parse::<i128>(), b.parse::<i128>()) {
            (Ok(a), Ok(b)) => a == b,
            _ => a.parse::<f64>() == b.parse::<f64>(),
        }
    }
}

/// Two values are equal if they mean the same. Key order, white space and the spelling of strings
/// and numbers do not count.
impl PartialEq for Json<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.same(*other, 0)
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
        assert!(!same(r#"{"a":1,"c":3}"#, r#"{"a":1,"b":2,"c":3}"#));
        assert!(!same(r#"{"a":1,"b":2}"#, r#"{"b":2,"a":0}"#));
        assert!(!same("9007199254740993", "9007199254740992"));
    }

    #[test]
    fn a_broken_key_hides_no_other() {
        let index = Index::of(r#"{"\ud800":1,"n\u0061me":"shop"}"#).unwrap();
        assert_eq!(index.root().get("name").unwrap().as_str().unwrap(), "shop");
    }
}
