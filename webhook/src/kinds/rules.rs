//! The CEL rules that administrators write for a kind. Only this module knows the CEL interpreter.

mod budget;
mod compile;
mod functions;
mod inputs;
mod pattern;

use std::{
    panic::{self, AssertUnwindSafe},
    sync::{Arc, LazyLock},
};

use cel::{Context, Env, IdedExpr, Value, common::types::CelBool, extensions};
use schemars::JsonSchema;
use serde::Deserialize;

use self::inputs::Inputs;
pub use self::{
    budget::{Allowance, Budget, RuleLimits},
    inputs::Variables,
};
use crate::wire::refusal::{Reason, Refusal, clipped};

/// The functions that rules may call: CEL's standard library and four of its extensions.
static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    for extension in
        [extensions::strings, extensions::lists, extensions::math, extensions::encoders]
    {
        // This fails only when two libraries declare one name, which the tests would show.
        let _ = env.add_extension(extension);
    }
    Arc::new(env)
});

/// The context that all reviews share, because building one costs more than the rest of a review.
static ROOT: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut root = Context::with_env(ENV.clone());
    functions::add_to(&mut root);
    root
});

/// The compiled rules of one kind.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(from = "Vec<Rule>")]
#[schemars(with = "Vec<Rule>")]
pub struct Rules {
    rules: Vec<Rule>,
    /// All that any of the rules needs in its scope.
    inputs: Inputs,
}

/// One entry of a kind's `rules` in the config.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(clippy::struct_field_names, reason = "the fields are named after the config's keys")]
struct Rule {
    /// The CEL expression, which must be true.
    rule: Expression,
    /// The message for the user. The default quotes the expression.
    message: Option<String>,
    /// Whether a write that breaks the rule is refused, or only gets a warning.
    #[serde(default)]
    #[schemars(extend("default" = "deny"))]
    action: Action,
}

/// A compiled CEL expression.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
struct Expression {
    /// The expression's text on one line, for messages.
    source: String,
    tree: IdedExpr,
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

impl From<Vec<Rule>> for Rules {
    fn from(rules: Vec<Rule>) -> Self {
        let mut inputs = Inputs::default();
        for rule in &rules {
            inputs.merge(&rule.rule.inputs);
        }
        Self { rules, inputs }
    }
}

impl Rules {
    /// Runs every rule of the kind named `kind`. A rule that does not give `true` adds a refusal to
    /// the result, or a warning to `warnings`, as its `action` says.
    pub fn check(
        &self,
        kind: &str,
        variables: &Variables<'_>,
        budget: &Budget,
        warnings: &mut Vec<String>,
    ) -> Vec<Refusal> {
        let mut refusals = Vec::new();
        if self.rules.is_empty() {
            return refusals;
        }
        let before = budget.bytes_in_use();
        // The rules share one copy of their inputs. If that is too large, each gets its own in
        // turn, so that only the rules which read the large parts fail.
        let shared = scope_with(&self.inputs, variables, budget);
        if shared.is_none() {
            budget.end_rule();
            budget.return_to(before);
        }
        let between_rules = budget.bytes_in_use();

        for (index, rule) in self.rules.iter().enumerate() {
            let own = shared.is_none().then(|| scope_with(&rule.rule.inputs, variables, budget));
            let scope = shared.as_ref().or(own.as_ref().and_then(Option::as_ref));
            let mut outcome =
                scope.map_or(Ok(false), |scope| without_panic(|| rule.rule.evaluate(scope)));
            budget.return_to(between_rules);
            // Loops are cut short at a limit, so any result is then meaningless.
            if let Some(exceeded) = budget.end_rule() {
                outcome = Err(exceeded.to_string());
            }
            if let Err(cause) = &mut outcome
                && variables.old_object.is_none()
                && rule.rule.source.contains("oldObject")
            {
                cause.push_str(" (on CREATE, oldObject is null)");
            }
            let Some((reason, text)) = rule.explain(outcome) else { continue };
            let refusal = reason.at(format!("rule {} of {kind}", index + 1), text);
            match rule.action {
                Action::Deny => refusals.push(refusal),
                Action::Warn => warnings.push(refusal.to_string()),
            }
        }
        budget.return_to(before);
        refusals
    }
}

/// Returns a scope that holds `inputs`, or `None` if the budget does not allow for them.
fn scope_with<'v>(
    inputs: &Inputs,
    variables: &Variables<'v>,
    budget: &'v Budget,
) -> Option<Context<'v, 'v>> {
    budget.check(0).ok()?;
    let mut scope = ROOT.new_inner_scope();
    scope.set_variable_resolver(budget);
    inputs.bind(variables, budget, &mut scope).ok()?;
    Some(scope)
}

impl Rule {
    /// Returns the reason and the message for a result of this rule, or `None` if the rule passed.
    fn explain(&self, outcome: Result<bool, String>) -> Option<(Reason, String)> {
        match outcome {
            Ok(true) => None,
            Ok(false) => Some((Reason::RuleBroken, self.broken_message())),
            Err(cause) => Some((Reason::RuleFailed, self.failed_message(&cause))),
        }
    }

    fn broken_message(&self) -> String {
        match &self.message {
            Some(message) => message.trim().to_owned(),
            None => format!("the object must satisfy `{}`", clipped(&self.rule.source)),
        }
    }

    fn failed_message(&self, cause: &str) -> String {
        let about = match &self.message {
            Some(message) => format!(" ({})", message.trim()),
            None => String::new(),
        };
        format!(
            "`{}`{about} could not be evaluated: {}; correct the object, or ask an \
             administrator to correct the rule",
            clipped(&self.rule.source),
            clipped(cause),
        )
    }
}

impl Expression {
    fn evaluate(&self, scope: &Context<'_, '_>) -> Result<bool, String> {
        let value = Value::resolve_val(&self.tree, scope).map_err(|error| error.to_string())?;
        match value.downcast_ref::<CelBool>() {
            Some(result) => Ok(*result.inner()),
            None => Err(format!("it gave {}, not a boolean", value.get_type().name())),
        }
    }
}

/// Runs `work`, and turns a panic into an error. The interpreter can panic, and that must refuse
/// the write rather than drop the connection.
fn without_panic<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err("the CEL interpreter panicked".to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_fails_closed_and_names_the_rule() {
        let mut rule: Rule = serde_json::from_str(r#"{"rule": "1 == 1"}"#).unwrap();
        // The interpreter panics on this node, which its parser never produces.
        rule.rule.tree = IdedExpr::default();

        let outcome = without_panic(|| rule.rule.evaluate(&ROOT));
        let (reason, text) = rule.explain(outcome).unwrap();
        assert_eq!(reason, Reason::RuleFailed);
        assert!(
            text.starts_with("`1 == 1` could not be evaluated: the CEL interpreter panicked"),
            "{text}"
        );
    }
}
