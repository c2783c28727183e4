//! Gives rules the values of their variables. Only the parts that the rules read are converted from
//! JSON to CEL, because an object can be large.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cel::{
    Context,
    common::{
        types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString},
        value::Val,
    },
};

use super::{
    budget::{Budget, ENTRY_BYTES, Exceeded, TABLE_BYTES, VALUE_BYTES},
    opaque::Opaque,
    pattern::{Pattern, Purpose},
};
use crate::wire::json::{Json, MAX_DEPTH, Type, push_string};

/// The names of the variables that a rule can read.
pub const VARIABLES: [&str; 5] = ["object", "oldObject", "request", "tenant", NAMESPACE];
const NAMESPACE: &str = "namespaceObject";

/// The values of a rule's variables for one write. A `None` is null in CEL.
pub struct Variables<'a> {
    pub object: Json<'a>,
    pub old_object: Option<Json<'a>>,
    pub request: Json<'a>,
    pub tenant: Option<&'a str>,
    /// The Namespace, if the rules read it, or the reason why it could not be read.
    pub namespace: Result<Option<Json<'a>>, &'a str>,
}

/// All that some rules need in their scope.
#[derive(Debug, Default)]
pub struct Inputs {
    /// The parts of the [`VARIABLES`] that are read.
    pub parts: Parts,
    /// The names of the kind's `variables` that are read.
    pub variables: BTreeSet<String>,
    /// The literal patterns, by the name of the variable that holds each.
    patterns: BTreeMap<String, Opaque>,
    /// The pairs of fields that are compared, by the name of the variable that holds each result.
    comparisons: BTreeMap<String, [Vec<String>; 2]>,
}

/// A tree of the parts of a value that rules read.
#[derive(Clone, Debug, Default)]
pub struct Parts {
    /// Whether anything inside the value may be read, and not only `members`.
    whole: bool,
    members: BTreeMap<String, Parts>,
}

type Converted<'v> = Result<Box<dyn Val + 'v>, Exceeded>;

impl Inputs {
    /// Adds a compiled pattern, and returns the name of the variable that will hold it.
    pub fn add_pattern(&mut self, text: &str, purpose: Purpose, pattern: Pattern) -> String {
        let name = format!("@{purpose:?} {text}");
        self.patterns.insert(name.clone(), Opaque::new(pattern));
        name
    }

    /// Adds a comparison of two fields of `object` or `oldObject`, and returns the name of the
    /// variable that will hold its result. They are compared as JSON, which takes no memory.
    pub fn add_comparison(&mut self, paths: [&[&str]; 2]) -> String {
        let name = format!("@same {paths:?}");
        let owned = paths.map(|path| {
            self.parts.add_path(path);
            path.iter().map(|key| (*key).to_owned()).collect()
        });
        self.comparisons.insert(name.clone(), owned);
        name
    }

    /// Adds everything that `other` needs.
    pub fn merge(&mut self, other: &Self) {
        self.parts.merge(&other.parts);
        self.variables.extend(other.variables.clone());
        self.patterns.extend(other.patterns.clone());
        self.comparisons.extend(other.comparisons.clone());
    }

    /// The parts of the Namespace that are read, if any are.
    pub fn namespace(&self) -> Option<&Parts> {
        self.parts.members.get(NAMESPACE)
    }

    /// Defines, in `scope`, each variable that the rules need.
    pub fn bind<'v>(
        &self,
        values: &Variables<'v>,
        budget: &Budget,
        scope: &mut Context<'_, 'v>,
    ) -> Result<(), Exceeded> {
        let null = || Box::new(CelNull) as Box<dyn Val>;
        for (variable, parts) in &self.parts.members {
            let value = match (variable.as_str(), values.object_named(variable)) {
                (_, Some(object)) => parts.convert(object, 0, budget)?,
                // As in Kubernetes' own policies, the objects are not repeated inside `request`.
                ("request", _) => parts.convert_object(values.request, &VARIABLES, 0, budget)?,
                ("tenant", _) if let Some(tenant) = values.tenant => {
                    Box::new(CelString::from(tenant))
                }
                _ => null(),
            };
            scope.add_variable_as_val(variable, value);
        }
        for (name, pattern) in &self.patterns {
            scope.add_variable_as_val(name, Box::new(pattern.clone()));
        }
        for (name, [a, b]) in &self.comparisons {
            let same = values.field(a).zip(values.field(b)).map(|(a, b)| CelBool::from(a == b));
            scope.add_variable_as_val(name, same.map_or_else(null, |same| Box::new(same)));
        }
        Ok(())
    }
}

impl<'a> Variables<'a> {
    fn object_named(&self, variable: &str) -> Option<Json<'a>> {
        match variable {
            "object" => Some(self.object),
            "oldObject" => self.old_object,
            NAMESPACE => self.namespace.ok()?,
            _ => None,
        }
    }

    /// Finds the value at a path that starts with `object` or `oldObject`.
    fn field(&self, path: &[String]) -> Option<Json<'a>> {
        let (variable, keys) = path.split_first()?;
        keys.iter().try_fold(self.object_named(variable)?, |value, key| value.get(key))
    }
}

impl Parts {
    /// Records that a rule needs the type of the value at `path`, but nothing inside it.
    pub fn add_path(&mut self, path: &[&str]) -> &mut Self {
        let mut node = self;
        for key in path {
            node = node.members.entry((*key).to_owned()).or_default();
        }
        node
    }

    /// Records that a rule may read all of the value at `path`.
    pub fn add_whole(&mut self, path: &[&str]) {
        self.add_path(path).whole = true;
    }

    pub fn merge(&mut self, other: &Self) {
        self.whole |= other.whole;
        for (key, inner) in &other.members {
            self.add_path(&[key]).merge(inner);
        }
    }

    /// Appends the JSON of the parts of `json` that are read.
    pub fn write(&self, json: Json<'_>, out: &mut String) {
        if self.whole || json.type_of() != Type::Object {
            return out.push_str(json.text());
        }
        out.push('{');
        let mut separator = "";
        for (key, value) in json.members() {
            if let Some(parts) = self.members.get(&*key) {
                out.push_str(separator);
                push_string(out, &key);
                out.push(':');
                parts.write(value, out);
                separator = ",";
            }
        }
        out.push('}');
    }

    /// Converts the parts of `json` that are read. It lies `depth` levels below its variable.
    fn convert<'v>(&self, json: Json<'v>, depth: usize, budget: &Budget) -> Converted<'v> {
        // Only an app that was stored unreviewed is this deep. Its text stands for the rest.
        let json_type = if depth < MAX_DEPTH { json.type_of() } else { Type::String };
        let length = if json_type == Type::String { json.text().len() } else { 0 };
        budget.take(VALUE_BYTES + length)?;
        Ok(match json_type {
            Type::Null => Box::new(CelNull),
            Type::Boolean => Box::new(CelBool::from(json.is_true())),
            Type::String => Box::new(CelString::from(json.str_or_text())),
            Type::Number => match json.text().parse::<i64>() {
                Ok(whole) => Box::new(CelInt::from(whole)),
                Err(_) => Box::new(CelDouble::from(json.text().parse().unwrap_or(f64::NAN))),
            },
            Type::List if !self.whole => Box::new(CelList::default()),
            Type::List => {
                let items = json.items().map(|item| self.convert(item, depth + 1, budget));
                Box::new(CelList::from(items.collect::<Result<Vec<_>, _>>()?))
            }
            Type::Object => self.convert_object(json, &[], depth, budget)?,
        })
    }

    /// Converts the members of an object that are read, except those named in `hidden`.
    fn convert_object<'v>(
        &self,
        json: Json<'v>,
        hidden: &[&str],
        depth: usize,
        budget: &Budget,
    ) -> Converted<'v> {
        budget.take(TABLE_BYTES)?;
        let mut map = HashMap::new();
        for (key, value) in json.members() {
            let parts = if self.whole { Some(self) } else { self.members.get(&*key) };
            if let Some(parts) = parts.filter(|_| !hidden.contains(&&*key)) {
                budget.take(ENTRY_BYTES + key.len())?;
                map.insert(CelMapKey::String(key.into()), parts.convert(value, depth + 1, budget)?);
            }
        }
        Ok(Box::new(CelMap::from(map)))
    }
}
