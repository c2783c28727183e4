//! Checks JSON text and notes where each value is, in one pass.
//!
//! A decision looks into the same objects about ten times. Over `serde_json`'s raw values, which
//! each look reads afresh, the recorded create takes 26 µs; over this index, MEASURE. The parsers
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
    /// How many keys and values a list or an object holds, at any depth. For a string, its escapes.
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
        Self::with_room(text, MAX_VALUES)
    }

    /// For text that was put together from well-formed parts. Any other reads as null.
    pub fn assembled(text: &'a str) -> Self {
        let null = || Self { text: "null", spans: vec![Span { start: 0, end: 4, within: 0 }] };
        Self::with_room(text, usize::MAX).unwrap_or_else(|_| null())
    }

    fn with_room(text: &'a str, room: usize) -> Result<Self, Unfit> {
        u32::try_from(text.len()).map_err(|_| Unfit::TooManyValues)?;
        let spans = Vec::with_capacity(text.len() / 8);
        let mut reader = Reader { bytes: text.as_bytes(), spans, room };
        let end = reader.value(reader.skip_space(0), 0)?;
        if reader.skip_space(end) < text.len() {
            return Err(Unfit::Malformed);
        }
        Ok(Self { text, spans: reader.spans })
    }

    pub fn root(&self) -> Json<'_> {
        Json { index: self, at: 0 }
    }
}

/// Each method takes the offset at which its part begins, and returns the offset after it.
struct Reader<'a> {
    bytes: &'a [u8],
    spans: Vec<Span>,
    room: usize,
}

impl Reader<'_> {
    #[inline]
    fn value(&mut self, at: usize, depth: usize) -> Result<usize, Unfit> {
        match self.byte(at) {
            b'"' => self.string(at),
            b'{' => self.container::<b'}'>(at, depth),
            b'[' => self.container::<b']'>(at, depth),
            _ => self.scalar(at),
        }
    }

    fn container<const CLOSE: u8>(&mut self, start: usize, depth: usize) -> Result<usize, Unfit> {
        if depth == MAX_DEPTH {
            return Err(Unfit::TooDeep);
        }
        let slot = self.spans.len();
        self.spans.push(Span::default());
        let mut at = self.skip_space(start + 1);
        if self.byte(at) != CLOSE {
            loop {
                if CLOSE == b'}' {
                    at = self.key(at)?;
                }
                let end = self.value(at, depth + 1)?;
                if self.spans.len() > self.room {
                    return Err(Unfit::TooManyValues);
                }
                at = self.skip_space(end);
                match self.byte(at) {
                    b',' => at = self.skip_space(at + 1),
                    byte if byte == CLOSE => break,
                    _ => return Err(Unfit::Malformed),
                }
            }
        }
        self.spans[slot] = Span::new(start, at + 1, self.spans.len() - slot - 1);
        Ok(at + 1)
    }

    #[inline]
    fn key(&mut self, start: usize) -> Result<usize, Unfit> {
        require(self.byte(start) == b'"')?;
        let end = self.string(start)?;
        let colon = self.skip_space(end);
        require(self.byte(colon) == b':')?;
        Ok(self.skip_space(colon + 1))
    }

    #[inline]
    fn string(&mut self, start: usize) -> Result<usize, Unfit> {
        let (mut at, mut escapes) = (self.skip_plain_text(start + 1), 0);
        while self.byte(at) != b'"' {
            (at, escapes) = (self.skip_plain_text(self.escape(at)?), escapes + 1);
        }
        self.spans.push(Span::new(start, at + 1, escapes));
        Ok(at + 1)
    }

    fn escape(&self, at: usize) -> Result<usize, Unfit> {
        match &self.bytes[at..] {
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Ok(at + 2),
            [b'\\', b'u', rest @ ..] => {
                require(rest.get(..4).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit)))?;
                Ok(at + 6)
            }
            _ => Err(Unfit::Malformed),
        }
    }

    fn scalar(&mut self, start: usize) -> Result<usize, Unfit> {
        let end = match &self.bytes[start..] {
            [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => start + 4,
            [b'f', b'a', b'l', b's', b'e', ..] => start + 5,
            _ => self.number(start)?,
        };
        self.spans.push(Span::new(start, end, 0));
        Ok(end)
    }

    fn number(&self, start: usize) -> Result<usize, Unfit> {
        let past = |at, any_of: &[u8]| at + usize::from(any_of.contains(&self.byte(at)));
        let mut at = past(start, b"-");
        at = if self.byte(at) == b'0' { at + 1 } else { self.digits(at)? };
        if self.byte(at) == b'.' {
            at = self.digits(at + 1)?;
        }
        if matches!(self.byte(at), b'e' | b'E') {
            at = self.digits(past(at + 1, b"+-"))?;
        }
        Ok(at)
    }

    fn digits(&self, start: usize) -> Result<usize, Unfit> {
        let count = self.bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        require(count > 0).map(|()| start + count)
    }

    /// Up to a quote, a backslash, a control character or the end. It takes eight bytes at a time,
    /// as most strings are too short to repay a call to `memchr`.
    #[inline]
    fn skip_plain_text(&self, mut at: usize) -> usize {
        const ONES: u64 = u64::from_le_bytes([1; 8]);
        // The lowest bit that this sets is in the first byte that is less than `limit`.
        let below = |limit: u8, word: u64| word.wrapping_sub(ONES * u64::from(limit)) & !word;
        let equal = |byte: u8, word: u64| below(1, word ^ (ONES * u64::from(byte)));
        while let Some(word) = self.bytes[at..].first_chunk().copied().map(u64::from_le_bytes) {
            let hits = (equal(b'"', word) | equal(b'\\', word) | below(b' ', word)) & (ONES << 7);
            if hits != 0 {
                return at + hits.trailing_zeros() as usize / 8;
            }
            at += 8;
        }
        while !matches!(self.byte(at), b'"' | b'\\' | ..b' ') {
            at += 1;
        }
        at
    }

    #[inline]
    fn skip_space(&self, mut at: usize) -> usize {
        while matches!(self.byte(at), b' ' | b'\n' | b'\r' | b'\t') {
            at += 1;
        }
        at
    }

    /// Past the end it is zero, which JSON allows nowhere.
    #[inline]
    fn byte(&self, at: usize) -> u8 {
        self.bytes.get(at).copied().unwrap_or(0)
    }
}

impl Span {
    #[expect(clippy::cast_possible_truncation, reason = "the length of the text fits")]
    fn new(start: usize, end: usize, within: usize) -> Self {
        Self { start: start as u32, end: end as u32, within: within as u32 }
    }
}

fn require(well_formed: bool) -> Result<(), Unfit> {
    if well_formed { Ok(()) } else { Err(Unfit::Malformed) }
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
