//! A borrowed view of JSON text.
//!
//! A decision reads a handful of fields from objects that may be megabytes long. It steps over the
//! rest by their [`Index`], and builds nothing of them.

mod index;
mod writer;

use std::{borrow::Cow, collections::BTreeMap, fmt, iter};

use self::index::Span;
pub use self::{
    index::{Index, MAX_DEPTH, Unfit},
    writer::{Writer, push_string},
};

/// One well-formed JSON value.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    index: &'a Index<'a>,
    span: Span,
    /// Its position among the spans, if the index has them.
    at: u32,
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

    pub fn not_null(self) -> Option<Self> {
        (self.type_of() != Type::Null).then_some(self)
    }

    /// `None` also for a string with half a surrogate pair.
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

    /// The string, or if that cannot be read, the text as it was sent.
    pub fn str_or_text(self) -> Cow<'a, str> {
        self.as_str().unwrap_or_else(|| self.text().into())
    }

    pub fn is_true(self) -> bool {
        self.text() == "true"
    }

    /// How many spans it takes, with all that it holds.
    fn extent(self) -> u32 {
        1 + if matches!(self.type_of(), Type::List | Type::Object) { self.span.within } else { 0 }
    }

    /// Its first item or key, if it has the `wanted` type.
    #[inline]
    fn first(self, wanted: Type) -> Option<Self> {
        (self.type_of() == wanted).then(|| self.part(self.at + 1, self.span.start + 1))?
    }

    /// Whatever follows `part` in this list or object.
    #[inline]
    fn following(self, part: Self) -> Option<Self> {
        self.part(part.at + part.extent(), part.span.end)
    }

    /// It is at this position of the spans or, without those, the next from this offset of the text.
    #[inline]
    fn part(self, at: u32, offset: u32) -> Option<Self> {
        let span = match self.index.spans.get(at as usize) {
            Some(span) => *span,
            None => self.index.read_part(offset)?,
        };
        (span.start < self.span.end).then_some(Self { span, at, ..self })
    }

    /// The items of a list. Anything else has none.
    pub fn items(self) -> impl Iterator<Item = Self> {
        iter::successors(self.first(Type::List), move |item| self.following(*item))
    }

    /// The keys and values of an object, in order. Anything else has none.
    #[inline]
    pub fn pairs(self) -> impl Iterator<Item = (Self, Self)> {
        let mut next = self.first(Type::Object);
        iter::from_fn(move || {
            let key = next?;
            let value = self.part(key.at + 1, key.span.end)?;
            next = self.following(value);
            Some((key, value))
        })
    }

    /// The same, with each key as a string.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Self)> {
        self.pairs().map(|(key, value)| (key.str_or_text(), value))
    }

    /// Which of `names` this key is.
    #[inline]
    pub fn position_in<'n>(self, names: impl IntoIterator<Item = &'n str>) -> Option<usize> {
        let (Span { start, end, .. }, mut names) = (self.span, names.into_iter());
        if self.span.has_escapes() {
            return self.as_str().and_then(|key| names.position(|name| name == key));
        }
        let key = &self.index.text.as_bytes()[start as usize + 1..end as usize - 1];
        names.position(|name| name.as_bytes() == key)
    }

    /// Picks several members in one pass. Of two with one key, the last counts.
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

    pub fn get(self, key: &str) -> Option<Self> {
        let [value] = self.pick([key]);
        value
    }

    /// The API server sorts keys, so there is seldom a need to sort them here. It repeats none.
    fn same_members(self, other: Self) -> bool {
        let (mut ours, mut theirs) = (self.members().peekable(), other.members().peekable());
        while let (Some((key, a)), Some((other_key, b))) = (ours.peek(), theirs.peek())
            && key == other_key
        {
            if a != b {
                return false;
            }
            _ = (ours.next(), theirs.next());
        }
        let lacks = |object: Self, member: Option<&(Cow<'_, str>, Self)>| {
            member.is_some_and(|(wanted, _)| object.members().all(|(key, _)| key != *wanted))
        };
        !lacks(other, ours.peek())
            && !lacks(self, theirs.peek())
            && ours.collect::<BTreeMap<_, _>>() == theirs.collect()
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
