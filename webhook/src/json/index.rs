//! Checks JSON text and notes where each value is, in one pass.
//!
//! A decision looks into the same objects about ten times. Timed alone, that of the recorded create
//! takes 6 µs with this index, and 26 µs on `serde_json`'s raw values, which each look reads afresh.
//! The parsers with an index of their own refuse text that a review may hold, such as `1e999`.

use super::Json;

/// Bounds every recursion over an object.
pub const MAX_DEPTH: usize = 128;
/// Bounds an index to 1.2 MB, where a list of zeroes would otherwise cost six times its text.
const MAX_SPANS: usize = 100_000;
/// Of 8 MiB at the greatest depth, 131,000 lists and objects can be this long.
const LONG_BYTES: usize = 8 << 10;

/// Well-formed JSON, and the place of each key and value in it.
pub struct Index<'a> {
    /// With no white space around it.
    pub(super) text: &'a str,
    /// In the order in which they begin. Empty if there are too many: each look then reads the text.
    pub(super) spans: Vec<Span>,
    /// The long lists and objects, which such a look would otherwise read again at every level.
    long: Vec<Span>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
    /// How many keys and values a list or an object holds, at any depth. For a string, see
    /// [`has_escapes`](Self::has_escapes).
    pub within: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfit {
    Malformed,
    TooDeep,
}

impl<'a> Index<'a> {
    /// The text must be shorter than 4 GiB.
    pub fn of(text: &'a str) -> Result<Self, Unfit> {
        Self::with_room(text, MAX_SPANS)
    }

    pub(super) fn with_room(text: &'a str, room: usize) -> Result<Self, Unfit> {
        let text = text.trim_matches([' ', '\n', '\r', '\t']);
        let mut scanner = Scanner::new(text, room);
        if scanner.value(0, 0) != Some(text.len()) {
            return Err(scanner.unfit);
        }
        if scanner.spans.len() < room {
            return Ok(Self::with_spans(text, scanner.spans));
        }
        scanner.long.sort_unstable_by_key(|span| span.start);
        Ok(Self { text, spans: Vec::new(), long: scanner.long })
    }

    pub(super) fn with_spans(text: &'a str, spans: Vec<Span>) -> Self {
        Self { text, spans, long: Vec::new() }
    }

    pub fn root(&self) -> Json<'_> {
        let span = self.spans.first().copied().unwrap_or(Span::new(0, self.text.len(), 0));
        Json { index: self, span, at: 0 }
    }

    /// The key or value that follows `offset` in its list or object, if there are no spans to tell.
    #[cold]
    pub(super) fn read_part(&self, offset: u32) -> Option<Span> {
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

/// Each method takes the offset at which its part begins, and returns the offset after it.
struct Scanner<'a> {
    bytes: &'a [u8],
    spans: Vec<Span>,
    /// How many spans to keep.
    room: usize,
    long: Vec<Span>,
    /// Why a method returned `None`.
    unfit: Unfit,
}

#[expect(clippy::inline_always, reason = "as calls, they take a quarter more instructions")]
impl<'a> Scanner<'a> {
    fn new(text: &'a str, room: usize) -> Self {
        let spans = Vec::with_capacity(room.min(text.len().div_ceil(8)));
        Self { bytes: text.as_bytes(), spans, room, long: Vec::new(), unfit: Unfit::Malformed }
    }

    #[inline(always)]
    fn note(&mut self, span: Span) {
        if self.spans.len() < self.room {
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

    fn container<const CLOSE: u8>(&mut self, start: usize, depth: usize) -> Option<usize> {
        if depth == MAX_DEPTH {
            self.unfit = Unfit::TooDeep;
            return None;
        }
        let slot = self.spans.len();
        self.note(Span::default());
        let (mut at, mut next) = self.token(start + 1);
        while next != CLOSE {
            if CLOSE == b'}' {
                at = self.key(at)?;
            }
            let end = self.value(at, depth + 1)?;
            (at, next) = match self.token(end) {
                (comma, b',') => (comma + 1, b','),
                (close, byte) if byte == CLOSE => (close, CLOSE),
                _ => return None,
            };
        }
        if let [own, held @ ..] = &mut self.spans[slot..] {
            *own = Span::new(start, at + 1, held.len());
        }
        if at - start >= LONG_BYTES {
            self.long.push(Span::new(start, at + 1, 0));
        }
        Some(at + 1)
    }

    /// With its colon.
    #[inline(always)]
    fn key(&mut self, at: usize) -> Option<usize> {
        let (start, b'"') = self.token(at) else { return None };
        let end = self.string(start)?;
        let (colon, b':') = self.token(end) else { return None };
        Some(colon + 1)
    }

    #[inline(always)]
    fn string(&mut self, start: usize) -> Option<usize> {
        let (mut at, mut escapes) = (start + 1, 0);
        loop {
            at += plain_length(self.bytes.get(at..)?);
            if *self.bytes.get(at)? == b'"' {
                self.note(Span::new(start, at + 1, escapes));
                return Some(at + 1);
            }
            (at, escapes) = (self.escape(at)?, escapes + 1);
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
        self.note(Span::new(start, end, 0));
        Some(end)
    }

    fn number(&self, start: usize) -> Option<usize> {
        let past = |at, any_of: &[u8]| at + usize::from(any_of.contains(&self.byte(at)));
        let mut at = past(start, b"-");
        at = if self.byte(at) == b'0' { at + 1 } else { self.digits(at)? };
        if self.byte(at) == b'.' {
            at = self.digits(at + 1)?;
        }
        if matches!(self.byte(at), b'e' | b'E') {
            at = self.digits(past(at + 1, b"+-"))?;
        }
        Some(at)
    }

    fn digits(&self, start: usize) -> Option<usize> {
        let count = self.bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(start + count)
    }

    /// The first byte from `at` on that is not white space, and its offset.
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

    /// Past the end it is zero, which JSON allows nowhere.
    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        self.bytes.get(at).copied().unwrap_or(0)
    }
}

/// How many bytes come before a quote, a backslash or a control character.
#[inline]
#[expect(
    clippy::needless_bitwise_bool,
    reason = "with no branch, it compiles to vector instructions"
)]
pub(super) fn plain_length(bytes: &[u8]) -> usize {
    let is_special = |byte: u8| (byte == b'"') | (byte == b'\\') | (byte < b' ');
    let mut length = 0;
    // In line, as most strings are too short to repay a call to a searching library.
    while let Some(chunk) = bytes[length..].first_chunk::<16>() {
        let hits = u128::from_le_bytes(chunk.map(|byte| if is_special(byte) { 0xff } else { 0 }));
        if hits != 0 {
            return length + hits.trailing_zeros() as usize / 8;
        }
        length += 16;
    }
    length + bytes[length..].iter().take_while(|byte| !is_special(**byte)).count()
}

impl Span {
    /// Of a string.
    pub fn has_escapes(self) -> bool {
        self.within > 0
    }

    #[expect(clippy::cast_possible_truncation, reason = "the length of the text fits")]
    pub fn new(start: usize, end: usize, within: usize) -> Self {
        Self { start: start as u32, end: end as u32, within: within as u32 }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde::de::IgnoredAny;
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
                for room in [2, 9, MAX_SPANS] {
                    let index = Index::with_room(&text, room).unwrap();
                    assert_eq!(rebuilt(index.root()), whole, "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn it_refuses_the_text_that_serde_json_does() {
        let alphabet: Vec<char> = "\"\\{}[],: \n\x0c\0\x1f\x7f/u019aAg-+.eEtné".chars().collect();
        let mut verdicts = [0; 2];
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
            verdicts[usize::from(well_formed)] += 1;
        }
        assert!(verdicts.iter().all(|count| *count > 10_000), "{verdicts:?}");
    }

    #[test]
    fn a_long_list_is_stepped_over_unread_at_any_depth() {
        let nested = |filling: &str| {
            "[ ".repeat(100) + &filling.repeat(LONG_BYTES) + "0" + &"],7".repeat(99) + "]"
        };
        let (text, unreadable) = (nested("0,"), nested("??"));
        let index = Index { text: &unreadable, ..Index::with_room(&text, 9).unwrap() };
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
        assert_eq!(Index::of(&nested(MAX_DEPTH)).err(), None);
        assert_eq!(Index::of(&nested(MAX_DEPTH + 1)).err(), Some(Unfit::TooDeep));
        let flat = |values: usize| format!("[{}0]", "0,".repeat(values - 2));
        assert_eq!(Index::of(&flat(MAX_SPANS - 1)).unwrap().spans.len(), MAX_SPANS - 1);
        assert_eq!(Index::of(&flat(MAX_SPANS)).unwrap().spans.capacity(), 0);
    }
}
