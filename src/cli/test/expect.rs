//! What a case expects, and how that is compared with the webhook's answer.

use anyhow::{Result, ensure};
use hostmark_webhook::Reply;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::input::Lines;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a mapping, such as {allowed: true}")]
pub struct Expect {
    #[serde(deserialize_with = "not_null")]
    allowed: Option<bool>,
    /// The name or the label of a rule that refuses the write.
    #[serde(deserialize_with = "not_null")]
    rule: Option<String>,
    /// A part of the refusal or, beside `rule`, of what that rule says.
    #[serde(deserialize_with = "not_null")]
    message: Option<String>,
    /// A part of each warning.
    #[serde(deserialize_with = "not_null")]
    warnings: Option<Vec<String>>,
    /// Values in the admitted object, by path. Null stands for a field that is absent.
    fields: Map<String, Value>,
}

/// Refuses a key that has no value, which would look like an expectation and check nothing.
fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

impl Expect {
    /// Refuses expectations that every answer meets, or that none can.
    pub fn check(&self) -> Result<()> {
        let Self { allowed, rule, message, warnings, fields } = self;
        ensure!(
            allowed.is_some() || self.names_refusal() || warnings.is_some() || !fields.is_empty(),
            "the case asserts nothing; expect allowed, rule, message, warnings or fields"
        );
        let mut texts = rule.iter().chain(message).chain(warnings.iter().flatten());
        ensure!(texts.all(|text| !text.trim().is_empty()), "an empty text asserts nothing");
        ensure!(
            !(self.is_allowed() && self.names_refusal()),
            "rule and message are about a refusal; for a rule that only warns, expect warnings"
        );
        ensure!(self.is_allowed() || fields.is_empty(), "a refused write has no fields to expect");
        for path in fields.keys() {
            ensure!(
                is_path(path),
                "{path:?} is not a path: write one such as spec.rules[0].host or \
                 metadata.labels.example.com/team"
            );
        }
        Ok(())
    }

    /// The paths that are expected to be null.
    pub fn absent_fields(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().filter(|(_, value)| value.is_null()).map(|(path, _)| path.as_str())
    }

    fn names_refusal(&self) -> bool {
        self.rule.is_some() || self.message.is_some()
    }

    fn is_allowed(&self) -> bool {
        self.allowed.unwrap_or(!self.names_refusal())
    }

    /// Lists the expectations that `reply` and the stamped `object` miss, each with its line.
    pub fn compare(&self, reply: &Reply, object: &Value, lines: &Lines) -> Vec<(u64, String)> {
        let mut failures = Vec::new();
        let mut fail = |path: &[&str], expected: String, got: String| {
            let key = path.join(": ");
            failures.push((lines.at(path).line, format!("{key}: expected {expected}, got {got}")));
        };
        match (self.is_allowed(), reply.refusal()) {
            (true, Some(refusal)) => fail(&["allowed"], "true".into(), format!("false: {refusal}")),
            (false, None) => fail(&["allowed"], "false".into(), "true".into()),
            (false, Some(refusal)) => {
                let own = self.rule.as_ref().and_then(|rule| reply.refusal_by(rule.trim()));
                if let (Some(rule), None) = (&self.rule, &own) {
                    fail(&["rule"], format!("{rule:?}"), format!("the refusal: {refusal}"));
                }
                let refusal = own.unwrap_or(refusal);
                if let Some(part) = self.message.as_ref().filter(|part| !has(&refusal, part)) {
                    fail(&["message"], format!("{part:?}"), format!("the refusal: {refusal}"));
                }
            }
            (true, None) => {
                for (path, expected) in &self.fields {
                    let got = value_at(object, path).unwrap_or(&Value::Null);
                    if got != expected {
                        fail(&["fields", path], expected.to_string(), got.to_string());
                    }
                }
            }
        }
        if let Some(parts) = &self.warnings {
            let got = reply.warnings();
            let has_all = parts.iter().all(|part| got.iter().any(|warning| has(warning, part)));
            let has_more = got.iter().any(|warning| !parts.iter().any(|part| has(warning, part)));
            if !has_all || has_more {
                fail(&["warnings"], format!("{parts:?}"), format!("{got:?}"));
            }
        }
        failures
    }
}

/// A block scalar ends with a line break, which no message has.
fn has(message: &str, part: &str) -> bool {
    message.contains(part.trim_end_matches('\n'))
}

/// Whether `path` is free of other tools' syntax, which would find nothing and so pass as null.
fn is_path(path: &str) -> bool {
    let is_index = |rest: &str| rest.split_once(']').is_some_and(|(n, _)| n.parse::<u32>().is_ok());
    path.starts_with(char::is_alphabetic)
        && !path.contains(['*', '\\', '"', '\''])
        && !path.contains(char::is_control)
        && path.split('[').skip(1).all(is_index)
}

/// Follows a dotted path. A key may hold dots, as that of a label does.
pub fn value_at<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    let below = |value: &'a Value, rest: &str| match rest.chars().next() {
        None => Some(value),
        Some('.') => value_at(value, &rest[1..]),
        Some('[') => value_at(value, rest),
        Some(_) => None,
    };
    match value {
        Value::Object(members) => members
            .get(path)
            .or_else(|| members.iter().find_map(|(key, it)| below(it, path.strip_prefix(key)?))),
        Value::Array(items) => {
            let dotted = || path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
            let bracketed = path.strip_prefix('[').and_then(|path| path.split_once(']'));
            let (index, rest) = bracketed.unwrap_or_else(dotted);
            below(items.get(index.parse::<usize>().ok()?)?, rest)
        }
        _ => None,
    }
}
