//! A kind's `variables`: named expressions that are evaluated when a rule first reads them.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use cel::{
    Context, ExecutionError, Value,
    common::{
        types::{
            CelBool, CelBytes, CelDouble, CelDuration, CelInt, CelList, CelMap, CelNull,
            CelOptional, CelString, CelTimestamp, CelType, CelUInt, Type,
        },
        value::{CowVal, StaticVal, Val},
    },
};

use super::{
    Expression, Variable,
    budget::{Budget, bytes_of},
    call::{Argument, Call, Fault, Outcome, Overload, function},
    opaque::{HIDDEN_TYPE, Native, Opaque},
    sums,
};
use crate::wire::refusal::clipped;

/// `@variable('name')` is what `variables.name` compiles to.
pub const READ: &str = "@variable";
/// The name under which a scope holds the [`Values`].
pub const VALUES: &str = "@values";
/// The most levels of an expression together with the variables that it reads, in turn. The
/// interpreter recurses through all of them, and a stack overflow cannot be caught.
const MAX_HEIGHT: usize = 100;

pub const OVERLOADS: &[Overload] = &[function(READ, read)];

/// Checks the names of a kind's variables, and links each to the earlier ones that it reads.
pub fn link_all(mut variables: Vec<Variable>) -> Result<Arc<[Variable]>, String> {
    for index in 0..variables.len() {
        let (earlier, rest) = variables.split_at_mut(index);
        let Variable { name, expression } = &mut rest[0];
        let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_word || !name.starts_with(|c: char| !c.is_ascii_digit()) {
            return Err(format!("{name:?} cannot name a variable: write a name such as maxCPU"));
        }
        if earlier.iter().any(|other| other.name == *name) {
            return Err(format!("two variables are named {name}; rename one"));
        }
        link(expression, earlier).map_err(|cause| format!("the variable {name} {cause}"))?;
    }
    Ok(variables.into())
}

/// Adds to `expression` what the variables which it reads need, and what their types are.
pub fn link(expression: &mut Expression, known: &[Variable]) -> Result<(), String> {
    let own_height = expression.height;
    for name in expression.inputs.variables.clone() {
        let Some(variable) = known.iter().find(|variable| variable.name == name) else {
            return Err(format!(
                "reads variables.{name}, which is not defined; list it under variables, before any \
                 variable that reads it"
            ));
        };
        expression.inputs.merge(&variable.expression.inputs);
        expression.height = expression.height.max(own_height + variable.expression.height);
        if expression.height > MAX_HEIGHT {
            return Err(format!(
                "has more than {MAX_HEIGHT} levels of nesting through variables.{name}; shorten \
                 that chain of variables"
            ));
        }
    }
    expression.summand = sums::add_zeros(&mut expression.tree, known, &[]);
    Ok(())
}

/// The results that a kind's variables have had so far, for one object.
#[derive(Debug)]
pub struct Values {
    variables: Arc<[Variable]>,
    results: Box<[OnceLock<Evaluated>]>,
}

type Evaluated = Result<Box<dyn Val>, ExecutionError>;

impl Values {
    pub fn unevaluated(variables: &Arc<[Variable]>) -> Opaque {
        let results = variables.iter().map(|_| OnceLock::new()).collect();
        Opaque::new(Self { variables: variables.clone(), results })
    }
}

impl Native for Values {
    const TYPE: &'static Type = HIDDEN_TYPE;
}

fn read<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let name: &str = call.only()?;
    // The variables of the loops around the call must not hide `object` from the expression.
    let mut scope = call.scope;
    while let Context::Child { parent: parent @ Context::Child { .. }, .. } = scope {
        scope = parent;
    }
    let Some(CowVal::Borrowed(values)) = scope.get_variable(VALUES) else {
        return Err(Fault::WrongTypes);
    };
    let Values { variables, results } = <&Values>::of(values).ok_or(Fault::WrongTypes)?;
    let mut all = variables.iter().zip(results);
    let (variable, slot) = all.find(|(it, _)| it.name == name).ok_or(Fault::WrongTypes)?;

    let result = if let Some(result) = slot.get() {
        result
    } else {
        let before = budget.bytes_in_use();
        let result = Value::resolve_val(&variable.expression.tree, scope);
        budget.return_to(before);
        // This also fails if a limit cut the evaluation short, so that such a result is not kept.
        budget.keep(result.as_ref().map_or(0, |value| bytes_of(&**value)))?;
        slot.get_or_init(|| result.map(|value| detached(&*value)).map_err(|it| about(name, it)))
    };
    match result {
        Ok(value) => Ok(CowVal::Borrowed(&**value)),
        Err(error) => Err(error.clone().into()),
    }
}

/// Makes an error name the variable in which it arose, unless it names one already.
fn about(name: &str, error: ExecutionError) -> ExecutionError {
    const PREFIX: &str = "variables.";
    match &error {
        ExecutionError::FunctionError { function, .. } if function.starts_with(PREFIX) => error,
        _ => ExecutionError::function_error(&[PREFIX, name].concat(), clipped(&error.to_string())),
    }
}

/// Copies a value so that it borrows nothing, and can outlive the scope that it was computed in.
fn detached(value: &dyn Val) -> Box<dyn Val> {
    fn copy<T: StaticVal>(value: &dyn Val) -> Option<Box<dyn Val>> {
        value.downcast_ref::<T>().map(Val::clone_as_boxed)
    }

    if let Some(text) = value.downcast_ref::<CelString>() {
        Box::new(text.clone().into_static())
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        Box::new(bytes.clone().into_static())
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        Box::new(CelList::from(list.iter().map(|item| detached(&**item)).collect::<Vec<_>>()))
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        let entries =
            map.iter().map(|(key, value)| (key.clone().into_static(), detached(&**value)));
        Box::new(CelMap::from(entries.collect::<HashMap<_, _>>()))
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        Box::new(CelOptional::from(optional.option().map(detached)))
    } else {
        let scalars = [
            copy::<CelBool>,
            copy::<CelInt>,
            copy::<CelUInt>,
            copy::<CelDouble>,
            copy::<CelDuration>,
            copy::<CelTimestamp>,
            copy::<CelType>,
            copy::<Opaque>,
        ];
        scalars.into_iter().find_map(|copy| copy(value)).unwrap_or_else(|| Box::new(CelNull))
    }
}
