//! The variables of a rule, cut down to the fields that it reads.

use std::collections::{BTreeMap, HashMap};

use cel::{
    Context,
    common::{
        types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString},
        value::Val,
    },
};

use super::Budget;
use crate::{
    case::Case,
    json::{Json, Type},
};

pub const VARIABLES: [&str; 4] = ["object", "oldObject", "request", "tenant"];

/// The parts of a value that are read. At the top, the members are the [`VARIABLES`].
#[derive(Debug, Default)]
pub struct Inputs {
    whole: bool,
    members: BTreeMap<String, Inputs>,
}

impl Inputs {
    /// Notes that `path` is followed. That alone shows its type, but nothing inside it.
    pub fn reach(&mut self, path: &[&str]) -> &mut Self {
        path.iter().fold(self, |node, key| node.members.entry((*key).to_owned()).or_default())
    }

    /// Notes that all of the value at `path` may be read.
    pub fn read(&mut self, path: &[&str]) {
        self.reach(path).whole = true;
    }

    pub fn merge(&mut self, other: &Self) {
        self.whole |= other.whole;
        for (key, inner) in &other.members {
            self.reach(&[key]).merge(inner);
        }
    }

    pub fn bind<'v>(&self, case: Case<'v>, budget: &Budget, scope: &mut Context<'_, 'v>) {
        for (variable, inputs) in &self.members {
            let value = match variable.as_str() {
                "object" => Some(inputs.convert(case.new.object, budget)),
                "oldObject" => case.old.map(|old| inputs.convert(old.object, budget)),
                // As in Kubernetes' own policies, the objects are not repeated inside it.
                "request" => Some(inputs.map(case.request.json, &VARIABLES, budget)),
                _ => case.tenant().ok().map(|tenant| Box::new(CelString::from(tenant)) as _),
            };
            scope.add_variable_as_val(variable, value.unwrap_or_else(|| Box::new(CelNull)));
        }
    }

    fn convert<'v>(&self, json: Json<'v>, budget: &Budget) -> Box<dyn Val + 'v> {
        match json.type_of() {
            Type::Null => Box::new(CelNull),
            Type::Boolean => Box::new(CelBool::from(json.is_true())),
            Type::String => Box::new(CelString::from(json.str_or_text())),
            Type::Number => match json.text().parse::<i64>() {
                Ok(whole) => Box::new(CelInt::from(whole)),
                Err(_) => Box::new(CelDouble::from(json.text().parse().unwrap_or(f64::NAN))),
            },
            Type::List => {
                let items = json.items().take_while(|_| budget.in_time());
                Box::new(CelList::from(
                    items.map(|item| self.convert(item, budget)).collect::<Vec<_>>(),
                ))
            }
            Type::Object => self.map(json, &[], budget),
        }
    }

    fn map<'v>(&self, json: Json<'v>, hidden: &[&str], budget: &Budget) -> Box<dyn Val + 'v> {
        let mut map = HashMap::new();
        for (key, value) in json.members() {
            let inputs = if self.whole { Some(self) } else { self.members.get(&*key) };
            if let Some(inputs) = inputs
                && !hidden.contains(&&*key)
                && budget.in_time()
            {
                map.insert(CelMapKey::String(key.into()), inputs.convert(value, budget));
            }
        }
        Box::new(CelMap::from(map))
    }
}
