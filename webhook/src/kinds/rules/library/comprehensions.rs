//! The macros with two variables, such as `all(key, value, test)`.
//!
//! The interpreter's loops have one variable. So each macro loops over a list of pairs, and its two
//! names become the two items of the pair.

use std::{collections::HashMap, mem};

use cel::{
    DeclarationError, Env, IdedExpr, ParseError,
    common::{
        ast::{ComprehensionExpr, Expr, operators},
        types::{CelInt, CelList, CelMap, CelMapKey},
        value::{CowVal, Val},
    },
    parser::{Macro, MacroExprHelper},
};

use super::replacement_of;
use crate::kinds::rules::{
    budget::{Budget, ENTRY_BYTES, VALUE_BYTES, bytes_of},
    call::{Call, Fault, Outcome, Overload, failed, function, list},
    tree::{self, boolean, int, list_of, node, operation, variable},
};

/// `@pairs(a)` lists each key or index of `a` with its value.
const PAIRS: &str = "@pairs";
/// `@toMap(a)` makes a map of a list of pairs.
const TO_MAP: &str = "@toMap";
/// `@merge(a)` makes one map of a list of maps.
const MERGE: &str = "@merge";
/// The name that the interpreter's own loops give their result.
const RESULT: &str = "@result";

pub const OVERLOADS: &[Overload] =
    &[function(PAIRS, pairs), function(TO_MAP, to_map), function(MERGE, merge)];

#[derive(Clone, Copy)]
enum Shape {
    All,
    Exists,
    ExistsOne,
    List,
    Map,
    MapEntry,
}

pub fn add_macros(env: &mut Env) -> Result<(), DeclarationError> {
    for (name, shape, most_arguments) in [
        ("all", Shape::All, 3),
        ("exists", Shape::Exists, 3),
        ("existsOne", Shape::ExistsOne, 3),
        ("exists_one", Shape::ExistsOne, 3),
        ("transformList", Shape::List, 4),
        ("transformMap", Shape::Map, 4),
        ("transformMapEntry", Shape::MapEntry, 4),
    ] {
        for count in 3..=most_arguments {
            env.add_macro(Macro::receiver(name, count, move |helper, range, args| {
                expand(shape, helper, range.take().unwrap_or_default(), mem::take(args)).map(Some)
            }))?;
        }
    }
    Ok(())
}

fn expand(
    shape: Shape,
    helper: &MacroExprHelper<'_>,
    range: IdedExpr,
    mut args: Vec<IdedExpr>,
) -> Result<IdedExpr, ParseError> {
    let mut rest = args.split_off(2);
    let (Expr::Ident(key), Expr::Ident(value)) = (&args[0].expr, &args[1].expr) else {
        return Err(helper.new_error(args[0].id, "the first two arguments must be simple names"));
    };
    if key == value {
        return Err(helper.new_error(args[1].id, format!("both variables are named {key}")));
    }
    let pair = format!("@{key},{value}");
    let item = |index| operation(operators::INDEX, vec![variable(&pair), int(index)]);
    for part in &mut rest {
        substitute(part, key, &item(0));
        substitute(part, value, &item(1));
    }
    let (body, filter) = (rest.pop().unwrap_or_default(), rest.pop());

    let so_far = || variable(RESULT);
    let with = |operator, other| operation(operator, vec![so_far(), other]);
    let only_if = |test, step| operation(operators::CONDITIONAL, vec![test, step, so_far()]);
    let unless_false = |test| operation(operators::NOT_STRICTLY_FALSE, vec![test]);
    let (accu_init, loop_cond, loop_step) = match shape {
        Shape::All => (boolean(true), unless_false(so_far()), with(operators::LOGICAL_AND, body)),
        Shape::Exists => {
            let is_not_found = operation(operators::LOGICAL_NOT, vec![so_far()]);
            (boolean(false), unless_false(is_not_found), with(operators::LOGICAL_OR, body))
        }
        Shape::ExistsOne => (int(0), boolean(true), only_if(body, with(operators::ADD, int(1)))),
        Shape::List | Shape::Map | Shape::MapEntry => {
            let element = if let Shape::Map = shape { list_of(vec![item(0), body]) } else { body };
            let append = with(operators::ADD, list_of(vec![element]));
            let step = match filter {
                Some(filter) => only_if(filter, append),
                None => append,
            };
            (list_of(Vec::new()), boolean(true), step)
        }
    };
    let looped = node(Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: operation(PAIRS, vec![range]),
        iter_var: pair.clone(),
        iter_var2: None,
        accu_var: RESULT.to_owned(),
        accu_init,
        loop_cond,
        loop_step,
        result: so_far(),
    })));
    Ok(match shape {
        Shape::All | Shape::Exists | Shape::List => looped,
        Shape::ExistsOne => operation(operators::EQUALS, vec![looped, int(1)]),
        Shape::Map => operation(TO_MAP, vec![looped]),
        Shape::MapEntry => operation(MERGE, vec![looped]),
    })
}

/// Replaces the variable `name` wherever no inner loop hides it.
fn substitute(tree: &mut IdedExpr, name: &str, replacement: &IdedExpr) {
    let is_name = |tree: &IdedExpr| matches!(&tree.expr, Expr::Ident(own) if own == name);
    let visible = match &tree.expr {
        _ if is_name(tree) => return tree.clone_from(replacement),
        Expr::Comprehension(inner) if inner.iter_var == name || inner.accu_var == name => 0..2,
        // In `ip.isCanonical(ip)`, the first `ip` is part of the function's name.
        Expr::Call(call)
            if call.target.as_deref().is_some_and(is_name)
                && replacement_of(&format!("{name}.{}", call.func_name), false).is_some() =>
        {
            1..usize::MAX
        }
        _ => 0..usize::MAX,
    };
    for child in tree::children(tree).into_iter().take(visible.end).skip(visible.start) {
        substitute(child, name, replacement);
    }
}

fn pairs<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let range: &(dyn Val + 'v) = call.only()?;
    let mut pairs = Vec::new();
    let mut add = |key: Box<dyn Val + 'v>, value: &(dyn Val + 'v)| {
        budget.take(VALUE_BYTES + bytes_of(&*key) + bytes_of(value))?;
        pairs.push(list(vec![key, value.clone_as_boxed()]).into_owned());
        Ok::<_, Fault>(())
    };
    if let Some(map) = range.downcast_ref::<CelMap>() {
        map.iter().try_for_each(|(key, value)| add(key.inner().clone_as_boxed(), &**value))?;
    } else {
        let items = range.downcast_ref::<CelList>().ok_or(Fault::WrongTypes)?;
        for (index, item) in (0_i64..).zip(items.iter()) {
            add(Box::new(CelInt::from(index)), &**item)?;
        }
    }
    Ok(list(pairs))
}

fn to_map<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let mut map = HashMap::new();
    for pair in call.only::<&CelList>()?.iter() {
        let Some([key, value]) = pair.downcast_ref::<CelList>().map(CelList::inner) else {
            return Err(Fault::WrongTypes);
        };
        insert(&mut map, CowVal::Borrowed(&**key).try_into()?, &**value, budget)?;
    }
    Ok(CowVal::owned(CelMap::from(map)))
}

fn merge<'b, 'v>(call: &mut Call<'b, 'v>, budget: &Budget) -> Outcome<'b, 'v> {
    let mut map = HashMap::new();
    for part in call.only::<&CelList>()?.iter() {
        for (key, value) in part.downcast_ref::<CelMap>().ok_or(Fault::WrongTypes)?.iter() {
            insert(&mut map, key.clone(), &**value, budget)?;
        }
    }
    Ok(CowVal::owned(CelMap::from(map)))
}

fn insert<'v>(
    map: &mut HashMap<CelMapKey<'v>, Box<dyn Val + 'v>>,
    key: CelMapKey<'v>,
    value: &(dyn Val + 'v),
    budget: &Budget,
) -> Result<(), Fault> {
    budget.take(ENTRY_BYTES + bytes_of(key.inner()) + bytes_of(value))?;
    match map.insert(key, value.clone_as_boxed()) {
        None => Ok(()),
        Some(_) => Err(failed("two entries of the new map have the same key")),
    }
}
