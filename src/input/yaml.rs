//! Turns YAML into JSON as kubectl and kube-apiserver do.
//!
//! serde-saphyr parses the text and types its scalars. It is told to hand over merge keys, repeated
//! keys and infinite numbers untouched, because kubectl treats those in ways that it has no option
//! for.

use std::{
    collections::{HashMap, HashSet},
    fmt, iter,
};

use anyhow::Result;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};
use serde_saphyr::{
    DuplicateKeyPolicy, MergeKeyPolicy, NonFiniteFloatPolicy, Options, Spanned, Tagged,
};

use super::InputFile;

/// What to do when a mapping has a key twice.
#[derive(Clone, Copy, PartialEq)]
pub enum RepeatedKey {
    /// The last value counts, as in a manifest.
    LastWins,
    /// It is an error, as in kube-apiserver's own files.
    Refused,
}

impl InputFile {
    /// Parses each YAML document that is not empty, and pairs it with the line on which it begins.
    /// No error quotes a value, which could be a secret.
    pub fn yaml_as_json(&self, repeated_key: RepeatedKey) -> Result<Vec<(usize, Value)>> {
        let converter = Converter { file: self, repeated_key };
        let convert = |(line, node)| Ok((line, converter.value(node)?));
        self.nodes()?.into_iter().map(convert).collect()
    }

    /// Like [`Self::yaml_as_json`], but with the line of each key, and a repeated key is an error.
    pub fn yaml_with_lines(&self) -> Result<Vec<(Lines, Value)>> {
        let converter = Converter { file: self, repeated_key: RepeatedKey::Refused };
        let convert =
            |(_, node): (_, Located)| Ok((Lines::of(&node, &node), converter.value(node)?));
        self.nodes()?.into_iter().map(convert).collect()
    }

    fn nodes(&self) -> Result<Vec<(usize, Located)>> {
        let mut options = self.yaml_options();
        options.with_snippet = false;
        options.duplicate_keys = DuplicateKeyPolicy::PassThrough;
        options.merge_keys = MergeKeyPolicy::AsOrdinary;
        options.non_finite_float_policy = NonFiniteFloatPolicy::PassThrough;
        self.yaml(options)
    }
}

/// The line of a YAML value, and those of the values in it, by key or by index.
#[derive(Clone)]
pub struct Lines {
    pub line: u64,
    below: HashMap<String, Lines>,
}

impl Lines {
    /// `start` is the node at which the value's entry begins: its key, if it has one.
    fn of(start: &Located, node: &Located) -> Self {
        let entry = |(key, value): &(Located, Located)| match &key.value.0 {
            Node::Scalar(Value::String(name)) => Some((name.clone(), Self::of(key, value))),
            _ => None,
        };
        let item = |(index, item): (usize, &Located)| (index.to_string(), Self::of(item, item));
        let below = match &node.value.0 {
            Node::Mapping(entries) => entries.iter().filter_map(entry).collect(),
            Node::Sequence(items) => items.iter().enumerate().map(item).collect(),
            Node::Scalar(_) | Node::Float(_) => HashMap::new(),
        };
        Self { line: start.referenced.line(), below }
    }

    /// Follows `path` as far as the file spells it out.
    pub fn at(&self, path: &[impl AsRef<str>]) -> &Self {
        let Some((key, rest)) = path.split_first() else { return self };
        self.below.get(key.as_ref()).map_or(self, |lines| lines.at(rest))
    }
}

/// A node, with its tag and its place in the file.
type Located = Spanned<Tagged<Node>>;

/// A YAML value, with its aliases expanded and every entry of its mappings kept.
enum Node {
    Scalar(Value),
    Float(f64),
    Sequence(Vec<Located>),
    Mapping(Vec<(Located, Located)>),
}

struct Converter<'a> {
    file: &'a InputFile,
    repeated_key: RepeatedKey,
}

impl Converter<'_> {
    fn value(&self, node: Located) -> Result<Value> {
        let written = self.written(&node);
        let Tagged(content, tag) = node.value;
        Ok(match content {
            Node::Scalar(Value::Bool(_)) if has_mixed_case(written) => written.into(),
            Node::Scalar(Value::String(text)) if tag.is_none() && text == written => {
                lenient_number(written, self.file.yaml_options()).unwrap_or(Value::String(text))
            }
            Node::Scalar(value) => value,
            Node::Float(number) if number.is_finite() => finite_number(number),
            // A number that overflows is a string. It is usually a commit hash, such as 5e81234.
            Node::Float(_) if written.contains(|c: char| c.is_ascii_digit()) => written.into(),
            Node::Float(_) => {
                let cause = "JSON has no infinity or NaN; put the value in quotes";
                return Err(self.file.error(node.defined.line(), cause));
            }
            Node::Sequence(items) => {
                items.into_iter().map(|item| self.value(item)).collect::<Result<_>>()?
            }
            Node::Mapping(entries) => self.mapping(entries)?.into(),
        })
    }

    /// Applies the entries in their order, so a merge replaces the keys that come before it.
    fn mapping(&self, entries: Vec<(Located, Located)>) -> Result<Map<String, Value>> {
        let (mut fields, mut seen) = (Map::new(), HashSet::new());
        for (key, value) in entries {
            let line = key.referenced.line();
            let error = |cause: &str| self.file.error(line, cause);
            if self.written(&key) == "<<" {
                let sources = match self.value(value)? {
                    Value::Array(sources) => sources,
                    source => vec![source],
                };
                // Among the mappings of one merge, the first wins.
                for source in sources.into_iter().rev() {
                    match source {
                        Value::Object(merged) => fields.extend(merged),
                        _ => return Err(error("<< needs a mapping, or a list of mappings")),
                    }
                }
                continue;
            }
            let key = match self.value(key)? {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => return Err(error("this key is not a string; put it in quotes")),
            };
            if self.repeated_key == RepeatedKey::Refused && !seen.insert(key.clone()) {
                return Err(error(&format!("duplicate key {key:?}; keep only one")));
            }
            fields.insert(key, self.value(value)?);
        }
        Ok(fields)
    }

    /// Returns a scalar as the file spells it, with its quotes.
    fn written(&self, node: &Located) -> &str {
        let span = node.defined.span();
        let text = || {
            let start = usize::try_from(span.byte_offset()?).ok()?;
            self.file.text.get(start..)?.get(..usize::try_from(span.byte_len()?).ok()?)
        };
        text().unwrap_or_default()
    }
}

/// Whether a word is spelt like `yEs`. kubectl takes only `yes`, `Yes` and `YES` for a boolean.
fn has_mixed_case(word: &str) -> bool {
    word.chars().all(char::is_alphabetic)
        && word.chars().any(char::is_lowercase)
        && word.chars().skip(1).any(char::is_uppercase)
}

/// Reads the numbers that only kubectl knows: those with an upper-case base, such as `0X1f`, and
/// those with underscores anywhere after the first character.
fn lenient_number(word: &str, options: Options) -> Option<Value> {
    let is_number_like = word.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c));
    if !is_number_like || !word.contains(['_', 'X', 'O', 'B']) {
        return None;
    }
    let usual = word.replace('_', "").to_ascii_lowercase();
    match serde_saphyr::from_str_with_options(&usual, options).ok()? {
        Node::Scalar(number @ Value::Number(_)) => Some(number),
        Node::Float(number) => Some(finite_number(number)),
        _ => None,
    }
}

/// kubectl sends `1.0` and `1e3` as integers, and a rule can tell the difference.
fn finite_number(number: f64) -> Value {
    number.to_string().parse::<i64>().map_or_else(|_| number.into(), Value::from)
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        Ok(Node::Float(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let items = iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Node::Sequence)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let entries = iter::from_fn(|| entries.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Node::Mapping)
    }
}
