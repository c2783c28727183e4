//! The CEL rules that administrators write for a kind. Only this module knows the CEL interpreter.

mod budget;
mod call;
mod compile;
mod inputs;
mod library;
mod namespace;
mod opaque;
mod operators;
mod pattern;
mod sums;
mod tree;
mod variables;

use std::{
    panic::{self, AssertUnwindSafe},
    sync::Arc,
};

use cel::{
    Context, IdedExpr, Value,
    common::{types::CelBool, value::CowVal},
};
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::{
    budget::{Allowance, Budget, RuleLimits},
    inputs::Variables,
    namespace::NamespaceFields,
};
use self::{call::Argument, inputs::Inputs, library::ROOT, opaque::Opaque, variables::Values};
use super::delivery::first_repeat;
use crate::{
    names::is_label_value,
    wire::refusal::{Reason, Refusal, clipped},
};

/// The longest result of a `messageExpression`, in bytes. The API server has the same limit.
const MAX_MESSAGE_BYTES: usize = 5 << 10;
/// The most bytes of such results for one object, so that a reply stays within its own limit.
const MAX_MESSAGES_BYTES: usize = 6 << 10;

/// The compiled rules of one kind.
#[derive(Debug, Default)]
pub struct Rules {
    all: Vec<Rule>,
    variables: Arc<[Variable]>,
    /// All that any of the rules needs in its scope. Their messages are seldom needed, and get a
    /// scope of their own.
    inputs: Inputs,
    namespace_fields: NamespaceFields,
}

/// One entry of a kind's `rules` in the config.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "the fields are named after the config's keys")]
pub struct Rule {
    /// The rule's name in messages, metrics and audit annotations. By default, messages give its
    /// position.
    name: Option<Arc<str>>,
    /// The CEL expression, which must be true.
    rule: Expression,
    /// The message for the user. The default quotes the expression.
    message: Option<String>,
    /// A CEL expression that gives the message. If it fails, `message` is used.
    message_expression: Option<Expression>,
    /// Whether a write that breaks the rule is refused, or only gets a warning.
    #[serde(default)]
    #[schemars(extend("default" = "deny"))]
    action: Action,
    /// What messages call the rule, such as `rule 1 of WebApp`.
    #[serde(skip)]
    label: String,
}

/// One entry of a kind's `variables` in the config.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Variable {
    /// The name by which rules and later variables read it, as `variables.NAME`.
    name: String,
    /// The CEL expression. It is evaluated once for an object, when it is first read.
    expression: Expression,
}

/// A compiled CEL expression.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
struct Expression {
    /// The expression's text on one line, for messages.
    source: String,
    tree: IdedExpr,
    /// The levels of the tree, with those of the variables that it reads.
    height: usize,
    /// What a `sum` over the value, or over a list of it, starts from.
    summand: Option<sums::Summand>,
    inputs: Inputs,
}

/// What happens to a write that breaks a rule.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Action {
    #[default]
    Deny,
    Warn,
}

/// What all the expressions that are evaluated for one object share.
struct Run<'r, 'v> {
    variables: &'r Variables<'v>,
    values: Option<Opaque>,
    budget: &'v Budget,
}

impl Rules {
    /// Joins the rules of the kind named `kind` with its variables.
    pub fn new(kind: &str, mut all: Vec<Rule>, variables: Vec<Variable>) -> Result<Self, String> {
        let variables = variables::link_all(variables)?;
        let (mut inputs, mut namespace_fields) = (Inputs::default(), NamespaceFields::default());
        for (index, rule) in all.iter_mut().enumerate() {
            let name = match rule.name.as_deref() {
                None => (index + 1).to_string(),
                // A name that is a number could be taken for another rule's position.
                Some(name) if name.starts_with(char::is_alphabetic) && is_label_value(name) => {
                    name.to_owned()
                }
                Some(name) => {
                    return Err(format!(
                        "{name:?} cannot name a rule: write a label's value that starts with a \
                         letter, such as cpu-limit"
                    ));
                }
            };
            let message =
                rule.message_expression.as_mut().map(|it| ("the messageExpression of ", it));
            for (part, expression) in message.into_iter().chain([("", &mut rule.rule)]) {
                variables::link(expression, &variables)
                    .map_err(|cause| format!("{part}rule {name} {cause}"))?;
                namespace_fields.add(&expression.inputs);
            }
            inputs.merge(&rule.rule.inputs);
            rule.label = format!("rule {name} of {kind}");
        }
        if let Some(name) = first_repeat(all.iter().filter_map(|rule| rule.name.as_ref())) {
            return Err(format!("two rules are named {name}; rename one"));
        }
        Ok(Self { all, variables, inputs, namespace_fields })
    }

    /// The names of the rules that have one.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.all.iter().filter_map(|rule| rule.name.as_deref())
    }

    /// What the rules and their messages read of `namespaceObject`.
    pub fn namespace_fields(&self) -> &NamespaceFields {
        &self.namespace_fields
    }

    pub fn reads_namespace(&self) -> bool {
        !self.namespace_fields.is_empty()
    }

    /// Whether `refusal` comes from a rule that reads `namespaceObject`.
    pub fn rests_on_namespace(&self, refusal: &Refusal) -> bool {
        let is_cause = |rule: &&Rule| rule.label == refusal.field;
        self.all.iter().find(is_cause).is_some_and(|rule| rule.rule.inputs.namespace().is_some())
    }

    /// Runs every rule. One that does not give `true` is added to the result, or to `warnings`, as
    /// its `action` says.
    pub fn check(
        &self,
        variables: &Variables<'_>,
        budget: &Budget,
        warnings: &mut Vec<Refusal>,
    ) -> Vec<Refusal> {
        let mut refusals = Vec::new();
        if self.all.is_empty() {
            return refusals;
        }
        let values = (!self.variables.is_empty()).then(|| Values::unevaluated(&self.variables));
        let run = Run { variables, values, budget };
        let before = budget.bytes_in_use();
        // The rules share one copy of their inputs. If that is too large, each gets its own in
        // turn, so that only the rules which read the large parts fail.
        let shared = run.scope_with(&self.inputs);
        if shared.is_none() {
            budget.end_rule();
            budget.return_to(before);
        }

        let mut room_for_messages = MAX_MESSAGES_BYTES;
        for rule in &self.all {
            let (reason, text) = match run.evaluate(&rule.rule, shared.as_ref(), as_boolean) {
                Ok(true) => continue,
                Ok(false) => {
                    (Reason::RuleBroken, rule.broken_message(&run, &mut room_for_messages))
                }
                Err(cause) => (Reason::RuleFailed, rule.failed_message(cause, variables)),
            };
            let refusal = Refusal { rule: rule.name.clone(), ..reason.at(&rule.label, text) };
            match rule.action {
                Action::Deny => refusals.push(refusal),
                Action::Warn => warnings.push(refusal),
            }
        }
        budget.return_to(before);
        budget.release_kept();
        refusals
    }
}

impl<'v> Run<'_, 'v> {
    /// Returns a scope that holds `inputs`, or `None` if the budget does not allow for them.
    fn scope_with(&self, inputs: &Inputs) -> Option<Context<'v, 'v>> {
        self.budget.check(0).ok()?;
        let mut scope = ROOT.new_inner_scope();
        scope.set_variable_resolver(self.budget);
        inputs.bind(self.variables, self.budget, &mut scope).ok()?;
        if let Some(values) = &self.values {
            scope.add_variable_as_val(variables::VALUES, Box::new(values.clone()));
        }
        Some(scope)
    }

    /// Evaluates an expression in the `shared` scope, or else in one of its own, and passes its
    /// value to `read`.
    fn evaluate<T>(
        &self,
        expression: &Expression,
        shared: Option<&Context<'v, 'v>>,
        read: impl FnOnce(&CowVal<'_, '_>) -> Result<T, String>,
    ) -> Result<T, String> {
        if let Err(cause) = self.variables.namespace
            && expression.inputs.namespace().is_some()
        {
            return Err(format!("its Namespace cannot be read now, because {cause}"));
        }
        let before = self.budget.bytes_in_use();
        let own = if shared.is_none() { self.scope_with(&expression.inputs) } else { None };
        let outcome = shared.or(own.as_ref()).map(|scope| expression.evaluate(scope, read));
        self.budget.return_to(before);
        // Loops are cut short at a limit, so any result is then meaningless.
        match (self.budget.end_rule(), outcome) {
            (None, Some(outcome)) => outcome,
            (exceeded, _) => Err(exceeded.map(|it| it.to_string()).unwrap_or_default()),
        }
    }
}

impl Rule {
    /// The message for an object that breaks the rule. A computed one takes its length from `room`.
    fn broken_message(&self, run: &Run<'_, '_>, room: &mut usize) -> String {
        let most = MAX_MESSAGE_BYTES.min(*room);
        let as_line = |value: &CowVal<'_, '_>| {
            let text = <&str>::of(&**value).unwrap_or_default().trim();
            Ok((!text.is_empty() && text.len() <= most && !text.contains('\n'))
                .then(|| text.to_owned()))
        };
        if let Some(expression) = &self.message_expression {
            if let Ok(Some(computed)) = run.evaluate(expression, None, as_line) {
                *room -= computed.len();
                return computed;
            }
            // The cause is not logged, because it can quote the object.
            tracing::debug!(rule = self.label, "a messageExpression gave no message");
        }
        match &self.message {
            Some(message) => message.trim().to_owned(),
            None => format!("the object must satisfy `{}`", clipped(&self.rule.source)),
        }
    }

    fn failed_message(&self, mut cause: String, variables: &Variables<'_>) -> String {
        if variables.old_object.is_none() && self.rule.source.contains("oldObject") {
            cause.push_str(" (on CREATE, oldObject is null)");
        }
        let about = match &self.message {
            Some(message) => format!(" ({})", message.trim()),
            None => String::new(),
        };
        let cure = if variables.namespace.is_err() && self.rule.inputs.namespace().is_some() {
            "try again"
        } else {
            "correct the object, or ask an administrator to correct the rule"
        };
        let (source, cause) = (clipped(&self.rule.source), clipped(&cause));
        format!("`{source}`{about} could not be evaluated: {cause}; {cure}")
    }
}

impl Expression {
    /// Evaluates the expression, and turns a panic into an error. The interpreter can panic, and
    /// that must refuse the write rather than drop the connection.
    fn evaluate<T>(
        &self,
        scope: &Context<'_, '_>,
        read: impl FnOnce(&CowVal<'_, '_>) -> Result<T, String>,
    ) -> Result<T, String> {
        let work = || read(&Value::resolve_val(&self.tree, scope).map_err(|it| it.to_string())?);
        panic::catch_unwind(AssertUnwindSafe(work))
            .unwrap_or_else(|_| Err("the CEL interpreter panicked".to_owned()))
    }
}

fn as_boolean(value: &CowVal<'_, '_>) -> Result<bool, String> {
    match value.downcast_ref::<CelBool>() {
        Some(result) => Ok(*result.inner()),
        None => Err(format!("it gave {}, not a boolean", value.get_type().name())),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::wire::json::Index;

    #[test]
    fn a_panic_fails_closed_and_names_the_rule() {
        let mut rule: Rule = serde_json::from_str(r#"{"rule": "1 == 1"}"#).unwrap();
        // The interpreter panics on this node, which its parser never produces.
        rule.rule.tree = IdedExpr::default();
        let rules = Rules::new("App", vec![rule], Vec::new()).unwrap();

        let index = Index::of("{}").unwrap();
        let (object, request) = (index.root(), index.root());
        let variables =
            Variables { object, old_object: None, request, tenant: None, namespace: Ok(None) };
        let budget = Budget::new(Allowance::FULL.starting(Instant::now));
        let Refusal { reason, text, .. } = &rules.check(&variables, &budget, &mut Vec::new())[0];
        assert_eq!(*reason, Reason::RuleFailed);
        assert!(
            text.starts_with("`1 == 1` could not be evaluated: the CEL interpreter panicked"),
            "{text}"
        );
    }
}
