//! Checks JSON text and records where each key and value is, in one pass.
//!
//! This is written by hand because a review reads a handful of fields, about ten times over, from
//! objects that can be megabytes long. `serde_json` would either build every value or scan the text
//! again for each read. The parsers that have an index of their own refuse text that a review may
//! hold, such as `1e999`. `benchmark.rs` measures this index against `serde_json`, and the tests
//! below check that the two agree.

use serde::de::IgnoredAny;

use super::Json;

/// The deepest nesting that is indexed. It bounds every recursion over an object.
pub const MAX_DEPTH: usize = 128;
/// The most spans that an index keeps, which take 1.2 MB. Without a limit, the index of a list of
/// zeroes would be six times as large as its text.
const MAX_SPANS: usize = 100_000;
/// The length from which a list or an object counts as long. At most 131,000 can be this long, in a
/// review of 8 MiB that is nested as deeply as allowed.
const LONG_BYTES: usize = 8 << 10;

/// Well-formed JSON text, and the place of each key and value in it.
pub struct Index<'a> {
    /// The text, without the white space around it.
    pub(super) text: &'a str,
    /// The span of each key and value, in the order in which they begin. If the text has too many,
    /// or is too deep, this is empty and each read scans the text.
    pub(super) spans: Vec<Span>,
    /// The spans of the long lists and objects, kept only when `spans` is empty. They let a read
    /// skip a long value, which it would otherwise scan again at every level of nesting.
    long: Vec<Span>,
    /// Whether any part of the text is nested deeper than [`MAX_DEPTH`].
    is_too_deep: bool,
}

/// The range of bytes that one key or value takes in the text.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
    /// For a list or an object, the number of keys and values inside it, at any depth. For a
    /// string, a number that is above zero if it has escapes.
    pub inner_count: u32,
}

/// The error for a text that is not JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

impl<'a> Index<'a> {
    /// Checks and indexes `text`, which must be shorter than 4 GiB.
    pub fn of(text: &'a str) -> Result<Self, Malformed> {
        Self::with_span_limit(text, MAX_SPANS)
    }

    pub(super) fn with_span_limit(text: &'a str, span_limit: usize) -> Result<Self, Malformed> {
        let text = text.trim_matches([' ', '\n', '\r', '\t']);
        let mut scanner = Scanner::new(text, span_limit);
        if scanner.value(0, 0) != Some(text.len()) {
            return Err(Malformed);
        }
        if scanner.spans.len() < span_limit && !scanner.is_too_deep {
            return Ok(Self::with_spans(text, scanner.spans));
        }
        scanner.long.sort_unstable_by_key(|span| span.start);
        Ok(Self { text, spans: Vec::new(), long: scanner.long, is_too_deep: scanner.is_too_deep })
    }

    /// Makes an index from spans that are already known, without checking the text.
    pub(super) fn with_spans(text: &'a str, spans: Vec<Span>) -> Self {
        Self { text, spans, long: Vec::new(), is_too_deep: false }
    }

    /// Whether the value at `span`, which is `depth` levels down, goes deeper than [`MAX_DEPTH`].
    pub(super) fn goes_too_deep(&self, span: Span, depth: usize) -> bool {
        self.is_too_deep && {
            let mut scanner = Scanner::new(self.text, 0);
            scanner.value(span.start as usize, depth);
            scanner.is_too_deep
        }
    }

    /// The value that the whole text is.
    pub fn root(&self) -> Json<'_> {
        let span = self.spans.first().copied().unwrap_or(Span::new(0, self.text.len(), 0));
        Json { index: self, span, position: 0 }
    }

    /// Scans the text for the next key or value after `offset`, in the same list or object. It is
    /// for an index without spans, and returns `None` for any other.
    #[cold]
    pub(super) fn scan_next(&self, offset: u32) -> Option<Span> {
        if !self.spans.is_empty() {
            return None;
        }
        let mut scanner = Scanner::new(self.text, 0);
        let (start, first) = match scanner.token(offset as usize) {
            (separator, b',' | b':') => scanner.token(separator + 1),
            token => token,
        };
        if matches!(first, b'[' | b'{')
            && let Ok(known) = self.long.binary_search_by_key(&start, |span| span.start as usize)
        {
            return Some(self.long[known]);
        }
        let end = scanner.value(start, 0)?;
        let escapes = first == b'"' && self.text[start..end].contains('\\');
        Some(Span::new(start, end, escapes.into()))
    }
}

/// A recursive-descent checker of JSON that records spans as it goes.
///
/// Each method that is named after a part of the grammar takes the offset at which that part
/// begins, and returns the offset after it. It returns `None` if the text is not acceptable.
struct Scanner<'a> {
    bytes: &'a [u8],
    spans: Vec<Span>,
    /// The most spans to record.
    span_limit: usize,
    long: Vec<Span>,
    is_too_deep: bool,
}

#[expect(clippy::inline_always, reason = "scanning takes a quarter more instructions without it")]
impl<'a> Scanner<'a> {
    fn new(text: &'a str, span_limit: usize) -> Self {
        let spans = Vec::with_capacity(span_limit.min(text.len().div_ceil(8)));
        Self { bytes: text.as_bytes(), spans, span_limit, long: Vec::new(), is_too_deep: false }
    }

    #[inline(always)]
    fn record(&mut self, span: Span) {
        if self.spans.len() < self.span_limit {
            self.spans.push(span);
        }
    }

    #[inline(always)]
    fn value(&mut self, at: usize, depth: usize) -> Option<usize> {
        match self.token(at) {
            (at, b'"') => self.string(at),
            (at, b'{') => self.container::<b'}'>(at, depth),
            (at, b'[') => self.container::<b']'>(at, depth),
            (at, _) => self.scalar(at),
        }
    }

    /// Scans a list or an object, whichever ends with `CLOSE`.
    fn container<const CLOSE: u8>(&mut self, start: usize, depth: usize) -> Option<usize> {
        if depth == MAX_DEPTH {
            return self.too_deep(start);
        }
        // The container's span comes before those of its contents, so its place is kept for it.
        let slot = self.spans.len();
        self.record(Span::default());
        let (mut at, mut next) = self.token(start + 1);
        while next != CLOSE {
            if CLOSE == b'}' {
                at = self.key(at)?;
            }
            let end = self.value(at, depth + 1)?;
            (at, next) = self.token(end);
            if next == b',' {
                at += 1;
            } else if next != CLOSE {
                return None;
            }
        }
        if let [own, contents @ ..] = &mut self.spans[slot..] {
            *own = Span::new(start, at + 1, contents.len());
        }
        if at - start >= LONG_BYTES {
            self.long.push(Span::new(start, at + 1, 0));
        }
        Some(at + 1)
    }

    /// Steps over a list or an object with `serde_json`, which does that without recursion.
    #[cold]
    fn too_deep(&mut self, start: usize) -> Option<usize> {
        self.is_too_deep = true;
        let mut values = serde_json::Deserializer::from_slice(&self.bytes[start..]).into_iter();
        let _: IgnoredAny = values.next()?.ok()?;
        Some(start + values.byte_offset())
    }

    /// Scans a key and the colon after it.
    #[inline(always)]
    fn key(&mut self, at: usize) -> Option<usize> {
        let (start, b'"') = self.token(at) else { return None };
        let end = self.string(start)?;
        let (colon, b':') = self.token(end) else { return None };
        Some(colon + 1)
    }

    #[inline(always)]
    fn string(&mut self, start: usize) -> Option<usize> {
        let mut at = start + 1;
        let mut escapes = 0;
        loop {
            at += plain_length(self.bytes.get(at..)?);
            if *self.bytes.get(at)? == b'"' {
                self.record(Span::new(start, at + 1, escapes));
                return Some(at + 1);
            }
            at = self.escape(at)?;
            escapes += 1;
        }
    }

    #[cold]
    fn escape(&self, at: usize) -> Option<usize> {
        match &self.bytes[at..] {
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Some(at + 2),
            [b'\\', b'u', rest @ ..] => {
                rest.get(..4)?.iter().all(u8::is_ascii_hexdigit).then_some(at + 6)
            }
            _ => None,
        }
    }

    fn scalar(&mut self, start: usize) -> Option<usize> {
        let end = match &self.bytes[start..] {
            [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => start + 4,
            [b'f', b'a', b'l', b's', b'e', ..] => start + 5,
            _ => self.number(start)?,
        };
        self.record(Span::new(start, end, 0));
        Some(end)
    }

    fn number(&self, start: usize) -> Option<usize> {
        let mut at = start;
        if self.byte(at) == b'-' {
            at += 1;
        }
        at = if self.byte(at) == b'0' { at + 1 } else { self.digits(at)? };
        if self.byte(at) == b'.' {
            at = self.digits(at + 1)?;
        }
        if matches!(self.byte(at), b'e' | b'E') {
            at += 1;
            if matches!(self.byte(at), b'+' | b'-') {
                at += 1;
            }
            at = self.digits(at)?;
        }
        Some(at)
    }

    fn digits(&self, start: usize) -> Option<usize> {
        let count = self.bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(start + count)
    }

    /// Skips white space from `at` on, and returns the offset and the value of the next byte.
    #[inline(always)]
    fn token(&self, mut at: usize) -> (usize, u8) {
        loop {
            let byte = self.byte(at);
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return (at, byte);
            }
            at += 1;
        }
    }

    /// Returns the byte at `at`. Past the end of the text it returns zero, which JSON allows
    /// nowhere.
    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        self.bytes.get(at).copied().unwrap_or(0)
    }
}

/// Counts the bytes before the first quote, backslash or control character.
///
/// It tests eight bytes at a time, in one integer. Most strings are too short to repay a call to a
/// search library, and the compiler cannot be relied on to turn a loop into vector instructions.
#[inline]
pub(super) fn plain_length(bytes: &[u8]) -> usize {
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    // This sets the top bit of the first byte that is below `limit`, and of none before that.
    let below = |word: u64, limit: u8| word.wrapping_sub(each(limit)) & !word & each(0x80);
    let mut rest = bytes;
    while let Some((word, later)) = rest.split_first_chunk() {
        let word = u64::from_le_bytes(*word);
        let hits = below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1) | below(word, b' ');
        if hits != 0 {
            return bytes.len() - rest.len() + hits.trailing_zeros() as usize / 8;
        }
        rest = later;
    }
    let is_plain = |byte: &&u8| !matches!(byte, b'"' | b'\\' | ..b' ');
    bytes.len() - rest.len() + rest.iter().take_while(is_plain).count()
}

impl Span {
    /// Whether the string at this span has escapes.
    pub fn has_escapes(self) -> bool {
        self.inner_count > 0
    }

    #[expect(clippy::cast_possible_truncation, reason = "the text is shorter than 4 GiB")]
    pub fn new(start: usize, end: usize, inner_count: usize) -> Self {
        Self { start: start as u32, end: end as u32, inner_count: inner_count as u32 }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::Value;

    use super::{super::Type, *};

    fn text(rng: &mut Rng) -> String {
        let awkward = ['"', '\\', '{', '}', '[', ']', ',', ':', ' ', '#', '\n', '\u{1}', 'é', '¢'];
        (0..rng.u8(..20)).filter_map(|_| rng.choice(awkward)).collect()
    }

    fn value(rng: &mut Rng, depth: u8) -> Value {
        let scalars =
            [Value::Null, true.into(), false.into(), (-1.5e30).into(), 0.into(), 70.into()];
        match rng.u8(..if depth == 0 { 3 } else { 5 }) {
            0 => rng.choice(scalars).unwrap(),
            1 | 2 => text(rng).into(),
            3 => (0..rng.u8(..4)).map(|_| value(rng, depth - 1)).collect(),
            _ => (0..rng.u8(..4)).map(|_| (text(rng), value(rng, depth - 1))).collect(),
        }
    }

    fn rebuilt(json: Json<'_>) -> Value {
        let built = match json.type_of() {
            Type::Object => json.members().map(|(key, value)| (key, rebuilt(value))).collect(),
            Type::List => json.items().map(rebuilt).collect(),
            Type::String => json.as_str().unwrap().into(),
            _ => json.text().parse().unwrap(),
        };
        assert_eq!(json.text().parse::<Value>().unwrap(), built);
        built
    }

    #[test]
    fn it_finds_the_values_that_serde_json_does() {
        for seed in 0..3000 {
            let whole = value(&mut Rng::with_seed(seed), 4);
            for text in [format!("{whole}"), format!(" {whole:#}\r\n\t")] {
                for span_limit in [2, 9, MAX_SPANS] {
                    let index = Index::with_span_limit(&text, span_limit).unwrap();
                    assert_eq!(rebuilt(index.root()), whole, "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn it_refuses_the_text_that_serde_json_does() {
        let alphabet: Vec<char> = "\"\\{}[],: \n\x0c\0\x1f\x7f/u019aAg-+.eEtné".chars().collect();
        let mut counts = [0; 2];
        for seed in 0..100_000 {
            let rng = &mut Rng::with_seed(seed);
            let mut chars: Vec<_> = value(rng, 2).to_string().chars().collect();
            for _ in 0..rng.u8(1..3) {
                let at = rng.usize(..=chars.len());
                let removed = at..chars.len().min(at + rng.usize(..2));
                chars.splice(removed, rng.choice(&alphabet).copied().filter(|_| rng.u8(..4) > 0));
            }
            let text = String::from_iter(chars);
            let well_formed = serde_json::from_str::<IgnoredAny>(&text).is_ok();
            assert_eq!(Index::of(&text).is_ok(), well_formed, "{text:?}");
            counts[usize::from(well_formed)] += 1;
        }
        assert!(counts.iter().all(|count| *count > 10_000), "{counts:?}");
    }

    #[test]
    fn plain_text_ends_at_the_first_special_byte_whatever_surrounds_it() {
        let is_special = |byte: &u8| *byte == b'"' || *byte == b'\\' || *byte < b' ';
        for filling in 0..=u8::MAX {
            for (byte, at) in (0..=u8::MAX).flat_map(|byte| [0, 3, 7, 8, 17].map(|at| (byte, at))) {
                let mut bytes = [filling; 19];
                bytes[at] = byte;
                let first = bytes.iter().position(is_special).unwrap_or(bytes.len());
                assert_eq!(plain_length(&bytes), first, "{bytes:?}");
            }
        }
    }

    #[test]
    fn a_long_list_is_stepped_over_unread_at_any_depth() {
        let nested = |filling: &str| {
            "[ ".repeat(100) + &filling.repeat(LONG_BYTES) + "0" + &"],7".repeat(99) + "]"
        };
        let (text, unreadable) = (nested("0,"), nested("??"));
        let index = Index { text: &unreadable, ..Index::with_span_limit(&text, 9).unwrap() };
        let mut list = index.root();
        for _ in 0..99 {
            let [inner, last] = list.items().collect::<Vec<_>>()[..] else { panic!("not two") };
            assert_eq!(last.text(), "7");
            list = inner;
        }
        assert!(list.text().starts_with("[ ??") && list.text().ends_with("??0]"));
    }

    #[test]
    fn the_limits_are_exact() {
        let nested = |depth| "[".repeat(depth) + r#""\"[[""# + &"]".repeat(depth);
        assert!(!Index::of(&nested(MAX_DEPTH)).unwrap().is_too_deep);
        assert!(Index::of(&nested(MAX_DEPTH + 1)).unwrap().is_too_deep);
        assert_eq!(Index::of(&nested(1000).replace("\"]", "\",]")).err(), Some(Malformed));
        let flat = |values: usize| format!("[{}0]", "0,".repeat(values - 2));
        assert_eq!(Index::of(&flat(MAX_SPANS - 1)).unwrap().spans.len(), MAX_SPANS - 1);
        assert_eq!(Index::of(&flat(MAX_SPANS)).unwrap().spans.capacity(), 0);
    }
}
