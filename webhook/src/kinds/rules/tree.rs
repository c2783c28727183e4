//! Builds and walks the nodes of a CEL syntax tree.

use cel::{
    IdedExpr,
    common::ast::{CallExpr, EntryExpr, Expr, ListExpr, LiteralValue},
};

pub fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

pub fn variable(name: &str) -> IdedExpr {
    node(Expr::Ident(name.to_owned()))
}

pub fn operation(operator: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: operator.to_owned(), target: None, args }))
}

pub fn list_of(elements: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::List(ListExpr::new(elements)))
}

pub fn boolean(value: bool) -> IdedExpr {
    node(Expr::Literal(LiteralValue::Boolean(value.into())))
}

pub fn int(value: i64) -> IdedExpr {
    node(Expr::Literal(LiteralValue::Int(value.into())))
}

pub fn string(value: &str) -> IdedExpr {
    node(Expr::Literal(LiteralValue::String(value.to_owned().into())))
}

pub fn null() -> IdedExpr {
    node(Expr::Literal(LiteralValue::Null))
}

/// Lists the nodes directly below `parent`. A loop's first two are outside its variables' scope.
pub fn children(parent: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    match &mut parent.expr {
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Comprehension(looped) => vec![
            &mut looped.iter_range,
            &mut looped.accu_init,
            &mut looped.loop_cond,
            &mut looped.loop_step,
            &mut looped.result,
        ],
        Expr::Select(select) => vec![&mut select.operand],
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => (map.entries.iter_mut())
            .flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                EntryExpr::StructField(field) => vec![&mut field.value],
            })
            .collect(),
        Expr::Struct(_) | Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    }
}

/// The number of levels in a tree, which is how deep the interpreter recurses.
pub fn height(tree: &mut IdedExpr) -> usize {
    1 + children(tree).into_iter().map(height).max().unwrap_or(0)
}
