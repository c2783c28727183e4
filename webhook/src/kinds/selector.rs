//! Labels, and Kubernetes' selectors of them.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::Deserialize;

use super::or_default;
use crate::names::{is_label_key, is_label_value};

/// The labels of a Namespace, and what rules read of it. A clone shares them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels {
    pairs: Arc<[(Box<str>, Box<str>)]>,
    object: Option<Arc<str>>,
}

impl Labels {
    /// The value of the label `key`, if there is one.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.pairs.iter().find(|(own, _)| **own == *key).map(|(_, value)| &**value)
    }

    /// Adds the JSON that rules get as `namespaceObject`.
    #[must_use]
    pub fn with_object(self, json: Option<String>) -> Self {
        Self { object: json.map(Arc::from), ..self }
    }

    pub(crate) fn object(&self) -> Option<&str> {
        self.object.as_deref()
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Labels {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(labels: I) -> Self {
        let pairs = labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        Self { pairs, object: None }
    }
}

/// A label selector, as Kubernetes writes it. The default selects everything.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(try_from = "Written")]
#[schemars(with = "Written")]
pub struct LabelSelector(Vec<Requirement>);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase", expecting = "a label selector")]
struct Written {
    /// Labels that the object must have, with their values.
    #[serde(deserialize_with = "or_default")]
    match_labels: BTreeMap<String, String>,
    /// Tests that its labels must pass.
    #[serde(deserialize_with = "or_default")]
    #[schemars(extend("default" = []))]
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Eq)]
#[serde(deny_unknown_fields)]
struct Requirement {
    /// The key of the label to test.
    key: String,
    /// How the label is tested.
    operator: Operator,
    /// The values for `In` and `NotIn`.
    #[serde(default, deserialize_with = "or_default")]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Eq)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|Requirement { key, operator, values }| {
            let value = labels.get(key);
            let is_listed = value.is_some_and(|value| values.iter().any(|listed| listed == value));
            match operator {
                Operator::In => is_listed,
                Operator::NotIn => !is_listed,
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
            }
        })
    }

    /// Whether this selector makes every test that `other` makes, and perhaps more.
    pub fn includes(&self, other: &Self) -> bool {
        other.0.iter().all(|requirement| self.0.contains(requirement))
    }

    /// The keys of the labels that the selector tests.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|requirement| requirement.key.as_str())
    }

    /// Whether the selector tests nothing, and so selects everything.
    pub fn selects_all(&self) -> bool {
        self.0.is_empty()
    }
}

impl TryFrom<Written> for LabelSelector {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let equal = |(key, value)| Requirement { key, operator: Operator::In, values: vec![value] };
        let all: Vec<_> =
            written.match_labels.into_iter().map(equal).chain(written.match_expressions).collect();
        for Requirement { key, operator, values } in &all {
            check_label_key(key)?;
            if let Some(value) = values.iter().find(|value| !is_label_value(value)) {
                return Err(format!(
                    "{value:?} is not a label's value, so {key} can never have it"
                ));
            }
            let takes_values = matches!(operator, Operator::In | Operator::NotIn);
            if takes_values == values.is_empty() {
                let wanted = if takes_values { "needs" } else { "takes no" };
                return Err(format!("the operator {operator:?} on {key} {wanted} values"));
            }
        }
        Ok(Self(all))
    }
}

pub(super) fn check_label_key(key: &str) -> Result<(), String> {
    if is_label_key(key) {
        return Ok(());
    }
    Err(format!("{key:?} is not a label's key: write one such as team or example.com/team"))
}
