//! The config's JSON Schema. The comment on each field of a config type is that key's description.

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::Config;

/// YAML 1.1's booleans. JSON Schema's patterns have no flag that ignores case.
const BOOLEAN: &str =
    "^([Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]|[Yy]([Ee][Ss])?|[Nn][Oo]?|[Oo]([Nn]|[Ff][Ff]))$";
const INTEGER: &str = "^[-+]?([0-9_]+|0[BbOoXx][0-9A-Fa-f_]+)$";

impl Config {
    /// Describes every key. The schema checks keys and types, and leaves the rest to start-up.
    pub fn schema() -> Value {
        // Draft 7 is the newest that every editor and every version of Helm reads.
        let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
        let mut schema = settings.into_generator().into_root_schema_for::<Self>().to_value();
        schema["title"] = "hostmark's config file".into();
        adapt(&mut schema);
        schema
    }
}

/// Rewrites a derived schema, at every depth, to accept all that the YAML loader does.
fn adapt(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    flatten_enum(schema);
    widen_type(schema);
    // The formats are Rust's integer types, which validators do not know.
    schema.retain(|key, value| key != "format" && !value.is_null());
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("description", Value::String(text)) => *text = text.replace('\n', " "),
            ("properties", Value::Object(keys)) => keys.values_mut().for_each(adapt),
            ("items" | "additionalProperties", entry) => {
                // An entry has only its type's comment, which is written for readers of the code.
                if let Some(entry) = entry.as_object_mut() {
                    entry.shift_remove("description");
                }
                adapt(entry);
            }
            _ => {}
        }
    }
}

/// Turns the alternatives that a commented enum derives into one list of values, for which
/// validators give one short error.
fn flatten_enum(schema: &mut Map<String, Value>) {
    let Some(Value::Array(variants)) = schema.get("oneOf").or(schema.get("anyOf")) else { return };
    if let Some(values) = values_of(variants) {
        schema.retain(|key, _| key != "oneOf" && key != "anyOf");
        schema.insert("enum".to_owned(), values.into());
    }
}

/// Lists the values that `variants` allow, or returns `None` if one of them is not a constant.
fn values_of(variants: &[Value]) -> Option<Vec<Value>> {
    let mut values = Vec::new();
    for variant in variants {
        match (variant.get("const"), &variant["enum"], &variant["oneOf"]) {
            (Some(value), ..) => values.push(value.clone()),
            (_, Value::Array(listed), _) => values.extend_from_slice(listed),
            (_, _, Value::Array(nested)) => values.extend(values_of(nested)?),
            _ if variant["type"] == "null" => values.push(Value::Null),
            _ => return None,
        }
    }
    Some(values)
}

/// The loader reads a scalar as the type that its key needs, with or without quotes. It takes null
/// for most lists and mappings, and their types do not say for which, so this allows it for all.
fn widen_type(schema: &mut Map<String, Value>) {
    if schema.contains_key("enum") {
        schema.shift_remove("type");
    }
    let Some(derived) = schema.get("type") else { return };
    let (mut types, pattern) = match derived.as_str().or(derived[0].as_str()) {
        Some(own @ ("array" | "object")) => (vec![own, "null"], None),
        Some("string") => (vec!["string", "number", "boolean"], None),
        Some("boolean") => (vec!["boolean", "string"], Some(BOOLEAN)),
        Some("integer") => (vec!["integer", "string"], Some(INTEGER)),
        _ => return,
    };
    if derived[1] == "null" && !types.contains(&"null") {
        types.push("null");
    }
    let types = json!(types);
    schema.insert("type".to_owned(), types);
    schema.extend(pattern.map(|pattern| ("pattern".to_owned(), pattern.into())));
}
