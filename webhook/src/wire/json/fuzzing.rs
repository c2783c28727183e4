//! The entry point for the fuzz target of the JSON index. It exists only under cargo-fuzz.

use serde_json::Value;

use super::{Index, Json, MAX_DEPTH, Type};

/// Reads `text` through an index of at most `spans` spans. Returns `None` if it is malformed, and
/// `Some(None)` if a [`Value`] cannot hold it.
pub fn read_json(text: &str, spans: usize) -> Option<Option<Value>> {
    Index::with_span_limit(text, spans).ok().map(|index| value_of(index.root(), 0))
}

fn value_of(json: Json<'_>, depth: usize) -> Option<Value> {
    let inner = |json| value_of(json, depth + 1);
    match json.type_of() {
        _ if depth > 2 * MAX_DEPTH => None,
        Type::Object => json.members().map(|(key, json)| Some((key, inner(json)?))).collect(),
        Type::List => json.items().map(inner).collect(),
        Type::String => json.as_str().map(Value::from),
        _ => json.text().parse().ok(),
    }
}
