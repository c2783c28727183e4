//! Rewrites the operators and the few calls that the interpreter evaluates differently from the API
//! server, and that a function alone cannot replace.

use std::mem;

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators},
};

use super::{
    library::{
        optionals::{CONTAINS, FIELD, HAS, IS_NONE, SELECT, UNLESS_OPTIONAL},
        time::{ACCESSORS, IN_ZONE},
    },
    tree::{self, boolean, list_of, node, null, operation, string, variable},
    variables::READ,
};

/// The operators that select a member of their first argument.
pub const SELECTORS: [&str; 3] = [operators::OPT_SELECT, operators::INDEX, operators::OPT_INDEX];

/// Rewrites a tree whose calls already have their compiled names.
pub fn adapt(tree: &mut IdedExpr) -> Result<(), String> {
    adapt_within(tree, &[])
}

/// Rewrites a tree inside loops whose variables are `locals`.
fn adapt_within(tree: &mut IdedExpr, locals: &[String]) -> Result<(), String> {
    let mut inner = locals.to_vec();
    if let Expr::Comprehension(looped) = &tree.expr {
        inner.push(looped.iter_var.clone());
    }
    tree::children(tree).into_iter().try_for_each(|child| adapt_within(child, &inner))?;
    if let Some(parent) = parent_of(tree).filter(|parent| is_variable(parent)) {
        *parent = operation(UNLESS_OPTIONAL, vec![mem::take(parent)]);
    }
    match &mut tree.expr {
        Expr::Select(select) if select.test || is_optional(&select.operand) => {
            let args = vec![mem::take(&mut *select.operand), string(&select.field)];
            *tree = operation(if select.test { HAS } else { SELECT }, args);
        }
        Expr::Select(select) if !is_global_name(&select.operand, locals) => {
            *tree = operation(FIELD, vec![mem::take(&mut *select.operand), string(&select.field)]);
        }
        Expr::Call(call) if has_costly_fallback(call) => {
            *tree = with_lazy_fallback(mem::take(call));
        }
        Expr::Call(call) => adapt_call(call),
        Expr::Map(map) => {
            for entry in &map.entries {
                if let EntryExpr::MapEntry(entry) = &entry.expr
                    && matches!(entry.key.expr, Expr::Literal(LiteralValue::Double(_)))
                {
                    return Err("hostmark has no maps with a double as a key".to_owned());
                }
            }
        }
        _ => {}
    }
    Ok(())
}

fn adapt_call(call: &mut CallExpr) {
    if ACCESSORS.contains(&call.func_name.as_str())
        && let Some(target) = &mut call.target
    {
        let mut args = vec![mem::take(&mut **target)];
        args.append(&mut call.args);
        **target = operation(IN_ZONE, args);
        return;
    }
    let [left, right] = &call.args[..] else { return };
    let replacement = match call.func_name.as_str() {
        operators::OPT_SELECT | operators::OPT_INDEX if is_literal(right) => SELECT,
        operators::INDEX if is_optional(left) && is_literal(right) => SELECT,
        operators::IN if !matches!(right.expr, Expr::List(_)) => CONTAINS,
        _ => return,
    };
    replacement.clone_into(&mut call.func_name);
}

/// The value whose member `tree` selects, if it selects one.
fn parent_of(tree: &mut IdedExpr) -> Option<&mut IdedExpr> {
    match &mut tree.expr {
        Expr::Select(select) => Some(&mut select.operand),
        Expr::Call(call) if SELECTORS.contains(&&*call.func_name) => call.args.first_mut(),
        _ => None,
    }
}

fn is_variable(tree: &IdedExpr) -> bool {
    matches!(&tree.expr, Expr::Call(call) if call.func_name == READ)
}

fn is_literal(tree: &IdedExpr) -> bool {
    matches!(tree.expr, Expr::Literal(_))
}

/// Whether `tree` is a name such as `object.spec` or `net.IP`, which is never an optional.
fn is_global_name(tree: &IdedExpr, locals: &[String]) -> bool {
    match &tree.expr {
        Expr::Ident(name) => !locals.contains(name),
        Expr::Select(select) => is_global_name(&select.operand, locals),
        _ => false,
    }
}

/// Whether `tree` is a chain of selections of which one is optional, and so all after it.
fn is_optional(tree: &IdedExpr) -> bool {
    matches!(&tree.expr, Expr::Call(call) if [SELECT, operators::OPT_INDEX].contains(&&*call.func_name))
}

/// Whether a call is an `or` or `orValue` whose fallback could fail, or take time.
fn has_costly_fallback(call: &CallExpr) -> bool {
    let ("@.or" | "@.orValue", [_, fallback]) = (call.func_name.as_str(), &call.args[..]) else {
        return false;
    };
    match &fallback.expr {
        Expr::List(list) => !list.elements.iter().all(is_literal),
        Expr::Map(map) => !map.entries.is_empty(),
        _ => !is_literal(fallback),
    }
}

/// Rewrites an `or` or `orValue` so that its fallback is evaluated only if it is needed. A loop over
/// nothing is how a tree gives a name to a value.
fn with_lazy_fallback(mut call: CallExpr) -> IdedExpr {
    const NAME: &str = "@optional";

    let receiver = mem::replace(&mut call.args[0], variable(NAME));
    let fallback = mem::replace(&mut call.args[1], null());
    let is_none = operation(IS_NONE, vec![variable(NAME)]);
    node(Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: list_of(Vec::new()),
        iter_var: "#unused".to_owned(),
        iter_var2: None,
        accu_var: NAME.to_owned(),
        accu_init: receiver,
        loop_cond: boolean(false),
        loop_step: variable(NAME),
        result: operation(operators::CONDITIONAL, vec![is_none, fallback, node(Expr::Call(call))]),
    })))
}
