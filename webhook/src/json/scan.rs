//! Splits JSON that is already known to be well-formed.
//!
//! A decision looks into the same objects several times. With `serde_json` checking them again
//! each time, that was 70% of its work; this takes the recorded create from 26 µs to 13 µs.

/// The items of a list, or the keys and values of an object in turn.
pub fn parts(container: &str) -> impl Iterator<Item = &str> {
    let (bytes, mut at) = (container.as_bytes(), 1);
    std::iter::from_fn(move || {
        let is_filler = |byte: &u8| matches!(byte, b',' | b':') || byte.is_ascii_whitespace();
        let start = at + bytes.get(at..)?.iter().position(|byte| !is_filler(byte))?;
        at = match bytes[start] {
            b'}' | b']' => return None,
            b'"' => end_of_string(bytes, start),
            b'{' | b'[' => end_of_container(bytes, start),
            _ => {
                start
                    + bytes[start..]
                        .iter()
                        .position(|byte| is_filler(byte) || b"}]".contains(byte))?
            }
        };
        container.get(start..at)
    })
}

fn end_of_container(bytes: &[u8], mut at: usize) -> usize {
    let mut depth = 0_usize;
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' => {
                at = end_of_string(bytes, at);
                continue;
            }
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return at + 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    at
}

#[inline]
fn end_of_string(bytes: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    while let Some(found) = bytes.get(at..).and_then(quote_or_backslash) {
        if bytes[at + found] == b'"' {
            return at + found + 1;
        }
        at += found + 2;
    }
    bytes.len()
}

/// Eight bytes at a time. Most strings are too short to repay a call to `memchr`.
#[inline]
fn quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // The lowest bit that this sets is in the first byte that is zero.
    let zeroes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let hits =
            zeroes(word ^ (ONES * u64::from(b'"'))) | zeroes(word ^ (ONES * u64::from(b'\\')));
        if hits != 0 {
            return Some(index * 8 + hits.trailing_zeros() as usize / 8);
        }
    }
    Some(words.len() * 8 + rest.iter().position(|byte| b"\"\\".contains(byte))?)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::Value;

    use super::*;

    fn text(rng: &mut Rng) -> String {
        (0..rng.u8(..20))
            .filter_map(|_| {
                rng.choice(['"', '\\', '{', '}', '[', ']', ',', ':', ' ', '#', '\n', 'é', '¢'])
            })
            .collect()
    }

    fn value(rng: &mut Rng, depth: u8) -> Value {
        match rng.u8(..if depth == 0 { 3 } else { 5 }) {
            0 => rng.choice([Value::Null, true.into(), (-1.5e30).into(), 7.into()]).unwrap(),
            1 | 2 => text(rng).into(),
            3 => (0..rng.u8(..4)).map(|_| value(rng, depth - 1)).collect(),
            _ => (0..rng.u8(..4)).map(|_| (text(rng), value(rng, depth - 1))).collect(),
        }
    }

    #[test]
    fn it_splits_as_serde_json_does() {
        for seed in 0..5000 {
            let whole = value(&mut Rng::with_seed(seed), 4);
            let wanted = match &whole {
                Value::Array(items) => items.clone(),
                Value::Object(members) => members
                    .iter()
                    .flat_map(|(key, value)| [key.as_str().into(), value.clone()])
                    .collect(),
                _ => continue,
            };
            for text in [format!("{whole}"), format!("{whole:#}")] {
                let found: Vec<Value> =
                    parts(&text).map(|part| serde_json::from_str(part).unwrap()).collect();
                assert_eq!(found, wanted, "seed {seed}");
            }
        }
    }
}
