//! Fuzzes the JSON index against `serde_json`: both take the same texts, and find the same values.
#![no_main]

use hostmark_webhook::fuzzing::read_json;
use serde::de::IgnoredAny;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let is_json = serde_json::from_str::<IgnoredAny>(text).is_ok();
    // An index with few spans finds values in another way, as it does in a very large review.
    for spans in [2, 9, 100_000] {
        let read = read_json(text, spans);
        assert_eq!(read.is_some(), is_json, "with {spans} spans");
        // The index also takes some text that a `Value` cannot hold, such as 1e999.
        if let Ok(expected) = serde_json::from_str::<Value>(text) {
            assert_eq!(read.flatten(), Some(expected), "with {spans} spans");
        }
    }
});
