//! Turns the text of a rule into a tree that is safe to run.
//!
//! The interpreter has no checker, and would find a misspelt name only when a tenant's write
//! reaches it. One walk finds those at start-up, notes what the rule reads, and puts the time
//! limit into its loops.

use std::{mem, thread};

use cel::{
    ExecutionError, IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators},
};

use super::{
    ENV, Expression, ROOT,
    budget::IN_TIME,
    inputs::{Inputs, VARIABLES},
};

const MAX_LENGTH: usize = 4096;
/// Parsing and evaluation both recurse, and a stack overflow cannot be caught.
const MAX_DEPTH: u16 = 48;
const PARSER_STACK_BYTES: usize = 64 << 20;

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!(
                "the rule is longer than {MAX_LENGTH} bytes: split it into several"
            ));
        }
        let source = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let mut walk = Walk::default();
        let tree = on_large_stack(|| {
            let mut tree = parse(&text)?;
            walk.visit(&mut tree)?;
            Ok(tree)
        })
        .map_err(|cause| format!("the rule `{source}` does not compile: {cause}"))?;
        Ok(Self { source, tree, inputs: walk.inputs })
    }
}

fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    thread::scope(|scope| {
        let thread =
            thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn_scoped(scope, work);
        thread.map_err(|error| error.to_string())?.join().map_err(|_| "the CEL parser panicked")?
    })
}

fn parse(text: &str) -> Result<IdedExpr, String> {
    ENV.parser().max_recursion_depth(MAX_DEPTH).parse(text).map_err(|errors| {
        match errors.errors.first() {
            Some(error) => {
                format!("{} (at {}:{} of the rule)", error.msg, error.pos.0, error.pos.1)
            }
            None => errors.to_string(),
        }
    })
}

#[derive(Default)]
struct Walk {
    /// The variables of the enclosing loops.
    locals: Vec<String>,
    inputs: Inputs,
}

impl Walk {
    fn visit(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        if let Some(path) = path_of(node) {
            return self.reference(node, &path);
        }
        match &mut node.expr {
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::Select(select) => self.visit(&mut select.operand),
            Expr::List(list) => list.elements.iter_mut().try_for_each(|item| self.visit(item)),
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => {
                    self.visit(&mut entry.key).and(self.visit(&mut entry.value))
                }
                EntryExpr::StructField(field) => self.visit(&mut field.value),
            }),
            Expr::Struct(message) => Err(format!("unknown type `{}`", message.type_name)),
            Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Ok(()),
        }
    }

    fn is_local(&self, name: &str) -> bool {
        self.locals.iter().any(|local| local == name)
    }

    fn is_input(&self, name: &str) -> bool {
        VARIABLES.contains(&name) && !self.is_local(name)
    }

    fn reference(&mut self, node: &IdedExpr, path: &[&str]) -> Result<(), String> {
        if self.is_input(path[0]) {
            self.inputs.read(path);
        } else if !self.is_local(path[0]) && is_undeclared(node) {
            return Err(format!("unknown variable `{}`; use {}", path[0], VARIABLES.join(", ")));
        }
        Ok(())
    }

    fn call(&mut self, call: &mut CallExpr) -> Result<(), String> {
        // `oldObject == null` is common, and reads nothing of the old object.
        if [operators::EQUALS, operators::NOT_EQUALS].contains(&call.func_name.as_str())
            && let [left, IdedExpr { expr: Expr::Literal(LiteralValue::Null), .. }] = &call.args[..]
            && let Some(path) = path_of(left).filter(|path| self.is_input(path[0]))
        {
            self.inputs.reach(&path);
            return Ok(());
        }

        let name = &call.func_name;
        let is_declared = |target: Option<IdedExpr>| {
            let probe = CallExpr {
                func_name: name.clone(),
                target: target.map(Box::new),
                args: Vec::new(),
            };
            !is_undeclared(&node(Expr::Call(probe)))
        };
        // In `math.abs(x)`, `math` is part of the function's name and not a variable.
        let qualified = call.target.as_deref().is_some_and(|target| {
            matches!(&target.expr, Expr::Ident(root) if !self.is_local(root))
                && is_declared(Some(target.clone()))
        });
        if !qualified {
            let is_operator = !name.starts_with(|c: char| c.is_ascii_alphabetic());
            let receiver = call.target.is_some().then(|| node(Expr::Literal(LiteralValue::Null)));
            if !is_operator && !is_declared(receiver) {
                return Err(format!("unknown function `{name}`"));
            }
            call.target.iter_mut().try_for_each(|target| self.visit(target))?;
        }
        call.args.iter_mut().try_for_each(|argument| self.visit(argument))
    }

    fn comprehension(&mut self, looped: &mut ComprehensionExpr) -> Result<(), String> {
        self.visit(&mut looped.iter_range)?;
        self.visit(&mut looped.accu_init)?;

        let outer = self.locals.len();
        self.locals.extend([looped.iter_var.clone(), looped.accu_var.clone()]);
        self.locals.extend(looped.iter_var2.clone());
        for part in [&mut looped.loop_cond, &mut looped.loop_step, &mut looped.result] {
            self.visit(part)?;
        }
        self.locals.truncate(outer);

        limit_time(looped);
        Ok(())
    }
}

/// Makes a loop do nothing more once time is up. The interpreter runs `map` and `filter` in
/// linear time only while their condition is a literal, so those are guarded in their step.
fn limit_time(looped: &mut ComprehensionExpr) {
    let in_time = node(Expr::Ident(IN_TIME.to_owned()));
    let accumulator = node(Expr::Ident(looped.accu_var.clone()));
    let guard = match &mut looped.loop_step.expr {
        _ if !matches!(looped.loop_cond.expr, Expr::Literal(_)) => &mut looped.loop_cond,
        Expr::Call(step) if step.func_name == operators::CONDITIONAL => &mut step.args[0],
        _ => {
            let step = mem::take(&mut looped.loop_step);
            looped.loop_step = operation(operators::CONDITIONAL, vec![in_time, step, accumulator]);
            return;
        }
    };
    *guard = operation(operators::LOGICAL_AND, vec![in_time, mem::take(guard)]);
}

/// The variable and the keys of a chain such as `object.spec.?env['A']`.
fn path_of(node: &IdedExpr) -> Option<Vec<&str>> {
    const SELECTORS: [&str; 3] = [operators::OPT_SELECT, operators::INDEX, operators::OPT_INDEX];

    let (parent, key) = match &node.expr {
        Expr::Ident(name) => return Some(vec![name]),
        Expr::Select(select) => (&*select.operand, select.field.as_str()),
        Expr::Call(call) if SELECTORS.contains(&call.func_name.as_str()) => match &call.args[..] {
            [parent, IdedExpr { expr: Expr::Literal(LiteralValue::String(key)), .. }] => {
                (parent, key.inner())
            }
            _ => return None,
        },
        _ => return None,
    };
    let mut path = path_of(parent)?;
    path.push(key);
    Some(path)
}

/// Asks the interpreter itself, so that its types and libraries need no second list here.
fn is_undeclared(node: &IdedExpr) -> bool {
    matches!(ROOT.resolve(node), Err(ExecutionError::UndeclaredReference(_)))
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

fn operation(operator: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: operator.to_owned(), target: None, args }))
}
