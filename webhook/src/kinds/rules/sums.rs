//! Gives the sum of an empty list the type that the API server's type checker would.
//!
//! There, `[].map(x, double(x)).sum()` is `0.0`. An empty list does not show its type at run time,
//! so the type is read from the expression that builds the list.

use cel::{
    IdedExpr,
    common::ast::{CallExpr, Expr, LiteralValue, operators},
};

use super::{
    Variable,
    library::{limits::ELEMENT, lists::SUM_FROM, optionals::UNLESS_OPTIONAL},
    tree::{self, node, operation},
    variables::READ,
};

/// A type, other than `int`, that can be summed.
#[derive(Clone, Copy, Debug)]
pub enum Summand {
    Double,
    Unsigned,
    Duration,
}

/// The variables of the loops around a node, outermost first.
type Locals = [(String, Option<Summand>)];

/// Gives each `sum` in a compiled tree its zero. Returns the type of the tree's value or, for a
/// list, of its items, if the tree shows that it is a [`Summand`].
pub fn add_zeros(tree: &mut IdedExpr, variables: &[Variable], locals: &Locals) -> Option<Summand> {
    if let Expr::Comprehension(looped) = &mut tree.expr {
        let item = add_zeros(&mut looped.iter_range, variables, locals);
        let start = add_zeros(&mut looped.accu_init, variables, locals);
        let mut inner = locals.to_vec();
        inner.extend([(looped.iter_var.clone(), item), (looped.accu_var.clone(), start)]);
        let step = add_zeros(&mut looped.loop_step, variables, &inner);
        inner.push((looped.accu_var.clone(), start.or(step)));
        return add_zeros(&mut looped.result, variables, &inner);
    }
    let children = tree::children(tree).into_iter();
    let parts: Vec<_> = children.map(|child| add_zeros(child, variables, locals)).collect();
    match &mut tree.expr {
        Expr::Literal(LiteralValue::Double(_)) => Some(Summand::Double),
        Expr::Literal(LiteralValue::UInt(_)) => Some(Summand::Unsigned),
        Expr::Ident(name) => locals.iter().rfind(|(local, _)| local == name)?.1,
        // A list with an item of an unknown type is a list of `dyn`, but `[]` fits every type.
        Expr::List(list) => (list.elements.iter().zip(parts))
            .filter_map(|(item, part)| (!is_empty_list(item)).then_some(part))
            .reduce(Option::and)?,
        Expr::Call(call) if call.func_name == "@.sum" && parts.len() == 1 => {
            call.args.push(parts[0]?.zero());
            SUM_FROM.clone_into(&mut call.func_name);
            parts[0]
        }
        Expr::Call(call) => result_of(call, &parts, variables),
        _ => None,
    }
}

fn is_empty_list(tree: &IdedExpr) -> bool {
    match &tree.expr {
        Expr::List(list) => list.elements.is_empty(),
        Expr::Call(call) => {
            call.func_name == ELEMENT && call.args.last().is_some_and(is_empty_list)
        }
        _ => false,
    }
}

/// The type of a call, given those of its receiver and its arguments.
fn result_of(
    call: &CallExpr,
    parts: &[Option<Summand>],
    variables: &[Variable],
) -> Option<Summand> {
    match (call.func_name.as_str(), parts) {
        ("@double" | "@.asApproximateFloat", _) => Some(Summand::Double),
        ("@uint", _) => Some(Summand::Unsigned),
        ("@duration", _) => Some(Summand::Duration),
        (
            operators::ADD | operators::SUBSTRACT | operators::MULTIPLY | operators::DIVIDE,
            [a, b],
        ) => a.or(*b),
        (operators::CONDITIONAL, [_, a, b]) => match &call.args[2].expr {
            // The step of a loop can leave its result as it is.
            Expr::Ident(name) if name.starts_with('@') => *a,
            _ => a.and(*b),
        },
        (ELEMENT, [_, same])
        | (
            operators::NEGATE
            | operators::INDEX
            | UNLESS_OPTIONAL
            | "@.min"
            | "@.max"
            | "@.distinct"
            | "flatten"
            | "reverse"
            | "slice"
            | "sort",
            [same, ..],
        ) => *same,
        (READ, _) => {
            let Expr::Literal(LiteralValue::String(name)) = &call.args[0].expr else { return None };
            variables.iter().find(|variable| variable.name == name.inner())?.expression.summand
        }
        _ => None,
    }
}

impl Summand {
    fn zero(self) -> IdedExpr {
        match self {
            Self::Double => node(Expr::Literal(LiteralValue::Double(0.0.into()))),
            Self::Unsigned => node(Expr::Literal(LiteralValue::UInt(0.into()))),
            Self::Duration => operation("@duration", vec![tree::string("0")]),
        }
    }
}
