//! Compiles the text of a CEL rule into a syntax tree that is safe to run.
//!
//! The interpreter has no type checker, and would find a misspelt name only when a tenant's write
//! reaches it. So one walk over the tree, at start-up, finds unknown names, records what the rule
//! reads, compiles its patterns, and puts the limits on time and memory into it.

use std::{mem, thread};

use cel::{
    ExecutionError, IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators},
};

use super::{
    Expression,
    budget::{BYTES_IN_USE, MAY_GO_ON},
    inputs::{Inputs, VARIABLES},
    library::{
        ENV, ROOT,
        limits::{ELEMENT, EQUAL, TEST},
        replacement_of,
    },
    operators::{SELECTORS, adapt},
    pattern::{LITERAL_BYTES, Pattern, Purpose},
    tree::{self, node, null, operation, variable},
    variables,
};

/// The longest rule, in bytes.
const MAX_LENGTH: usize = 4096;
/// The deepest nesting in a rule. Parsing and evaluation both recurse, and a stack overflow cannot
/// be caught.
const MAX_DEPTH: u16 = 48;
const PARSER_STACK_BYTES: usize = 64 << 20;

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!(
                "the expression is longer than {MAX_LENGTH} bytes: split it into several"
            ));
        }
        let source = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let mut walk = Walk::default();
        let (height, tree) = on_large_stack(|| {
            let mut tree = parse(&text)?;
            walk.visit(&mut tree)?;
            adapt(&mut tree)?;
            Ok((tree::height(&mut tree), tree))
        })
        .map_err(|cause| format!("the expression `{source}` does not compile: {cause}"))?;
        Ok(Self { source, tree, height, summand: None, inputs: walk.inputs })
    }
}

/// Runs `work` on a thread whose stack is large enough for the parser.
fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(PARSER_STACK_BYTES);
        let thread = builder.spawn_scoped(scope, work).map_err(|error| error.to_string())?;
        thread.join().unwrap_or_else(|_| Err("the CEL parser panicked".to_owned()))
    })
}

/// Parses a rule, and reports only its first error.
fn parse(text: &str) -> Result<IdedExpr, String> {
    let parsed = ENV.parser().max_recursion_depth(MAX_DEPTH).parse(text);
    parsed.map_err(|errors| match errors.errors.first() {
        Some(error) => format!("{} (at {}:{} of it)", error.msg, error.pos.0, error.pos.1),
        None => errors.to_string(),
    })
}

/// The state of the walk over a rule's syntax tree.
#[derive(Default)]
struct Walk {
    /// The variables of the loops around the current node.
    locals: Vec<String>,
    /// What the rule has been seen to read so far.
    inputs: Inputs,
    /// The number of places seen so far that take memory from the budget.
    charges: usize,
}

impl Walk {
    fn visit(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        if let Some(path) = path_of(node).filter(|path| !self.is_variables(path[0])) {
            return self.reference(node, &path);
        }
        match &mut node.expr {
            Expr::Select(select)
                if !select.test
                    && matches!(&select.operand.expr, Expr::Ident(it) if self.is_variables(it)) =>
            {
                self.inputs.variables.insert(select.field.clone());
                *node = operation(variables::READ, vec![tree::string(&select.field)]);
                Ok(())
            }
            Expr::Ident(_) => Err("hostmark reads `variables` only as variables.NAME".to_owned()),
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::Select(select) => self.visit(&mut select.operand),
            Expr::List(list) => list.elements.iter_mut().try_for_each(|item| self.element(item)),
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    match &mut entry.expr {
                        EntryExpr::MapEntry(entry) => {
                            self.element(&mut entry.key)?;
                            self.element(&mut entry.value)?;
                        }
                        EntryExpr::StructField(field) => self.visit(&mut field.value)?,
                    }
                }
                Ok(())
            }
            Expr::Struct(message) => Err(format!("unknown type `{}`", message.type_name)),
            Expr::Literal(_) | Expr::Unspecified => Ok(()),
        }
    }

    /// Visits a value that a list or a map will keep, and has the budget count it. This covers the
    /// results of `map` and `filter` too, which add to a list one element at a time.
    fn element(&mut self, element: &mut IdedExpr) -> Result<(), String> {
        self.visit(element)?;
        if !matches!(element.expr, Expr::Literal(_)) {
            self.charges += 1;
            settle_with(ELEMENT, element);
        }
        Ok(())
    }

    fn is_local(&self, name: &str) -> bool {
        self.locals.iter().any(|local| local == name)
    }

    /// Whether `name` is one of the [`VARIABLES`], and no loop variable hides it.
    fn is_input(&self, name: &str) -> bool {
        VARIABLES.contains(&name) && !self.is_local(name)
    }

    /// Whether `name` stands for the kind's `variables`.
    fn is_variables(&self, name: &str) -> bool {
        name == "variables" && !self.is_local(name)
    }

    /// Visits a variable, or a chain of keys that starts at one.
    fn reference(&mut self, node: &IdedExpr, path: &[&str]) -> Result<(), String> {
        if self.is_input(path[0]) {
            if is_presence_test(node) {
                self.inputs.parts.add_path(path);
            } else {
                self.inputs.parts.add_whole(path);
            }
        } else if !self.is_local(path[0]) && is_undeclared(node) {
            return Err(match path[0] {
                name @ ("authorizer" | "params") => {
                    format!(
                        "hostmark has no `{name}`; keep this check in a ValidatingAdmissionPolicy"
                    )
                }
                name => {
                    format!("unknown variable `{name}`; use {} or variables", VARIABLES.join(", "))
                }
            });
        }
        Ok(())
    }

    /// Visits a call of a function or an operator.
    fn call(&mut self, call: &mut CallExpr) -> Result<(), String> {
        if self.comparison(call) {
            return Ok(());
        }
        if is_concatenation(call) {
            // The result holds both operands. Those of an inner `+` are counted there.
            return call.args.iter_mut().try_for_each(|operand| match &operand.expr {
                Expr::Call(inner) if is_concatenation(inner) => self.visit(operand),
                _ => self.element(operand),
            });
        }

        let namespace = Self::namespace_of(call);
        let is_method = call.target.is_some() && namespace.is_none();
        let name = match namespace {
            Some(namespace) => format!("{namespace}.{}", call.func_name),
            None => call.func_name.clone(),
        };
        if is_method && let Some(receiver) = &mut call.target {
            self.visit(receiver)?;
        }
        let replacement = replacement_of(&name, is_method);
        let is_operator = !name.starts_with(|c: char| c.is_ascii_alphabetic());
        // Any receiver will do to ask whether a method of this name exists.
        if replacement.is_none() && !is_operator && !is_function(&name, is_method.then(null)) {
            return Err(format!("unknown function `{name}`"));
        }
        call.args.iter_mut().try_for_each(|arg| self.visit(arg))?;

        let Some(replacement) = replacement else { return Ok(()) };
        self.charges += 1;
        call.func_name = replacement;
        if let Some(receiver) = call.target.take().filter(|_| is_method) {
            call.args.insert(0, *receiver);
        }
        if let Some(purpose) = Purpose::of_function(&name)
            && let [_, argument, ..] = &mut call.args[..]
            && let Expr::Literal(LiteralValue::String(text)) = &argument.expr
        {
            let pattern = Pattern::new(text, purpose, LITERAL_BYTES)?;
            *argument = variable(&self.inputs.add_pattern(text, purpose, pattern));
        }
        Ok(())
    }

    /// Visits a call if it is an `==` or `!=` that needs no converted copy of what it compares, and
    /// returns whether it is. Most rules on `oldObject` are of this sort.
    fn comparison(&mut self, call: &mut CallExpr) -> bool {
        let is_negated = call.func_name == operators::NOT_EQUALS;
        let [left, right] = &call.args[..] else { return false };
        let field = |node| {
            let is_field = |path: &Vec<&str>| self.is_input(path[0]) && !is_presence_test(node);
            path_of(node).filter(is_field)
        };
        if !is_negated && call.func_name != operators::EQUALS {
            return false;
        }
        let is_in_object = |path: &[&str]| matches!(path[0], "object" | "oldObject");
        match (field(left), field(right)) {
            (Some(path), _) if matches!(right.expr, Expr::Literal(LiteralValue::Null)) => {
                self.inputs.parts.add_path(&path);
            }
            (Some(a), Some(b)) if is_in_object(&a) && is_in_object(&b) => {
                let same = variable(&self.inputs.add_comparison([&a, &b]));
                call.args.push(same);
                EQUAL.clone_into(&mut call.func_name);
                if is_negated {
                    call.args = vec![operation(EQUAL, mem::take(&mut call.args))];
                    operators::LOGICAL_NOT.clone_into(&mut call.func_name);
                }
            }
            _ => return false,
        }
        true
    }

    /// Returns `math` for a call like `math.abs(x)`, where that is part of the function's name and
    /// not a variable.
    fn namespace_of(call: &CallExpr) -> Option<String> {
        let target = call.target.as_deref()?;
        let Expr::Ident(namespace) = &target.expr else { return None };
        // As in the API server, no loop variable hides a function: `all(ip, ip.isCanonical(ip))`.
        let name = format!("{namespace}.{}", call.func_name);
        (replacement_of(&name, false).is_some() || is_function(&name, None))
            .then(|| namespace.clone())
    }

    /// Visits a loop, which is what macros such as `all` and `map` expand to.
    fn comprehension(&mut self, looped: &mut ComprehensionExpr) -> Result<(), String> {
        self.visit(&mut looped.iter_range)?;
        self.visit(&mut looped.accu_init)?;

        let outer = self.locals.len();
        self.locals.extend([looped.iter_var.clone(), looped.accu_var.clone()]);
        self.locals.extend(looped.iter_var2.clone());
        let charges_before = self.charges;
        for part in [&mut looped.loop_cond, &mut looped.loop_step, &mut looped.result] {
            self.visit(part)?;
        }
        self.locals.truncate(outer);

        if self.charges > charges_before
            && let Some(test) = test_of(&mut looped.loop_step)
        {
            settle_with(TEST, test);
        }
        limit_time(looped);
        Ok(())
    }
}

/// Whether a call is a `+` that may join strings or lists. The `+` with which a loop adds to its
/// result is not one, because the interpreter does not copy there.
fn is_concatenation(call: &CallExpr) -> bool {
    let rules_it_out = |operand: &IdedExpr| match &operand.expr {
        Expr::Ident(name) => name.starts_with('@'),
        Expr::Literal(value) => !matches!(value, LiteralValue::String(_) | LiteralValue::Bytes(_)),
        _ => false,
    };
    call.func_name == operators::ADD && !call.args.iter().any(rules_it_out)
}

/// Finds the test that a loop applies to each item, as `all` and `filter` do.
fn test_of(step: &mut IdedExpr) -> Option<&mut IdedExpr> {
    let Expr::Call(step) = &mut step.expr else { return None };
    match step.func_name.as_str() {
        operators::CONDITIONAL => step.args.first_mut(),
        operators::LOGICAL_AND | operators::LOGICAL_OR => step.args.last_mut(),
        _ => None,
    }
}

/// Passes `value` through `function`, which gives back the memory that computing it took.
fn settle_with(function: &str, value: &mut IdedExpr) {
    *value = operation(function, vec![variable(BYTES_IN_USE), mem::take(value)]);
}

/// Rewrites a loop so that it does no more work once a limit is reached.
fn limit_time(looped: &mut ComprehensionExpr) {
    let in_time = variable(MAY_GO_ON);
    if !matches!(looped.loop_cond.expr, Expr::Literal(_)) {
        require_first(in_time, &mut looped.loop_cond);
        return;
    }
    // The interpreter runs `map` and `filter` in linear time only while their condition is a
    // literal, so the test goes into their step.
    if let Expr::Call(step) = &mut looped.loop_step.expr
        && step.func_name == operators::CONDITIONAL
    {
        require_first(in_time, &mut step.args[0]);
        return;
    }
    let step = mem::take(&mut looped.loop_step);
    let accumulator = variable(&looped.accu_var);
    looped.loop_step = operation(operators::CONDITIONAL, vec![in_time, step, accumulator]);
}

/// Replaces `condition` with `first && condition`.
fn require_first(first: IdedExpr, condition: &mut IdedExpr) {
    *condition = operation(operators::LOGICAL_AND, vec![first, mem::take(condition)]);
}

/// Returns the variable and the keys of a chain such as `object.spec.?env['A']`, or `None` if
/// `node` is no such chain.
fn path_of(node: &IdedExpr) -> Option<Vec<&str>> {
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

/// Whether `node` is a call of `has`, which the parser turns into a selection.
fn is_presence_test(node: &IdedExpr) -> bool {
    matches!(&node.expr, Expr::Select(select) if select.test)
}

/// Whether the interpreter has a function called `name`, as a method if there is a `target`.
fn is_function(name: &str, target: Option<IdedExpr>) -> bool {
    let call = CallExpr { func_name: name.to_owned(), target: target.map(Box::new), args: vec![] };
    !is_undeclared(&node(Expr::Call(call)))
}

/// Whether `node` uses a name that the interpreter does not know. The interpreter itself is asked,
/// so that its types and functions need no second list here.
fn is_undeclared(node: &IdedExpr) -> bool {
    matches!(ROOT.resolve(node), Err(ExecutionError::UndeclaredReference(_)))
}
