//! Checks JSON text and notes where each value is, in one pass.
//!
//! A decision looks into the same objects about ten times. Over `serde_json`'s raw values, which
//! each look reads afresh, the recorded create takes 26 µs; over this index, 6 µs. The parsers
//! with an index of their own refuse text that a stored object may hold, such as `1e999`.

use super::Json;

/// Bounds every recursion over an object.
pub const MAX_DEPTH: usize = 128;
/// Bounds an index to 19 MB. Two objects of etcd's default limit, 1.5 MiB, cannot hold more.
pub const MAX_VALUES: usize = 1_600_000;

/// Well-formed JSON, and the place of each key and value in it.
pub struct Index<'a> {
    pub(super) text: &'a str,
    /// In the order in which they begin.
    pub(super) spans: Vec<Span>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
    /// How many keys and values a list or an object holds, at any depth. For a string, it is above
    /// zero if there are escapes.
    pub within: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfit {
    Malformed,
    TooDeep,
    TooManyValues,
}

impl<'a> Index<'a> {
    pub fn of(text: &'a str) -> Result<Self, Unfit> {
        u32::try_from(text.len()).map_err(|_| Unfit::TooManyValues)?;
        let spans = Vec::with_capacity(text.len().div_ceil(8));
        let mut reader = Reader { bytes: text.as_bytes(), spans, unfit: Unfit::Malformed };
        match reader.value(0, 0) {
            Some(end) if reader.token(end).0 == text.len() => {
                Ok(Self { text, spans: reader.spans })
            }
            _ => Err(reader.unfit),
        }
    }

    pub fn root(&self) -> Json<'_> {
        Json { index: self, at: 0 }
    }
}

/// Each method takes the offset at which its part begins, and returns the offset after it.
struct Reader<'a> {
    bytes: &'a [u8],
    spans: Vec<Span>,
    /// Why a method returned `None`.
    unfit: Unfit,
}

#[expect(clippy::inline_always, reason = "as calls, they take a quarter more instructions")]
impl Reader<'_> {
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
            return self.give_up(Unfit::TooDeep);
        }
        let slot = self.spans.len();
        self.spans.push(Span::default());
        let (mut at, mut next) = self.token(start + 1);
        while next != CLOSE {
            if CLOSE == b'}' {
                at = self.key(at)?;
            }
            let end = self.value(at, depth + 1)?;
            if self.spans.len() > MAX_VALUES {
                return self.give_up(Unfit::TooManyValues);
            }
            (at, next) = match self.token(end) {
                (comma, b',') => (comma + 1, b','),
                (close, byte) if byte == CLOSE => (close, CLOSE),
                _ => return None,
            };
        }
        self.spans[slot] = Span::new(start, at + 1, self.spans.len() - slot - 1);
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
                self.spans.push(Span::new(start, at + 1, escapes));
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
        self.spans.push(Span::new(start, end, 0));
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

    fn give_up(&mut self, unfit: Unfit) -> Option<usize> {
        self.unfit = unfit;
        None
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
    // Most strings are too short to repay a call to `memchr`.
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
                assert_eq!(rebuilt(Index::of(&text).unwrap().root()), whole, "seed {seed}");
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
    fn the_limits_are_exact() {
        let nested = |depth| "[".repeat(depth) + r#""\"[[""# + &"]".repeat(depth);
        assert_eq!(Index::of(&nested(MAX_DEPTH)).err(), None);
        assert_eq!(Index::of(&nested(MAX_DEPTH + 1)).err(), Some(Unfit::TooDeep));
        let flat = |values: usize| format!("[{}0]", "0,".repeat(values - 2));
        assert_eq!(Index::of(&flat(MAX_VALUES)).err(), None);
        assert_eq!(Index::of(&flat(MAX_VALUES + 1)).err(), Some(Unfit::TooManyValues));
    }
}
