//! What can be saved of a body that is no review.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};

/// Finds `request.uid` in a body that may be cut short or broken further on. The API server
/// discards a reply without it, and the user would never see the cause.
pub fn salvage_uid(body: &[u8]) -> Option<String> {
    let mut found = None;
    let seek = Seek { path: &["request", "uid"], found: &mut found };
    let _ = seek.deserialize(&mut serde_json::Deserializer::from_slice(body));
    found
}

/// Keeps what it finds outside its result, so that a later error does not lose it.
struct Seek<'a> {
    path: &'a [&'a str],
    found: &'a mut Option<String>,
}

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        if self.path.is_empty() {
            *self.found = Some(String::deserialize(input)?);
            return Ok(());
        }
        input.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == self.path[0] {
                return map.next_value_seed(Seek { path: &self.path[1..], found: self.found });
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}
