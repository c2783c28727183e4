//! Administrators' CEL rules. Nothing outside this module knows the interpreter.

mod budget;
mod compile;
mod inputs;

use std::{
    panic::{self, AssertUnwindSafe},
    sync::{Arc, LazyLock},
};

use cel::{Context, Env, IdedExpr, Value, common::types::CelBool, extensions};
use serde::Deserialize;

pub use self::budget::Budget;
use self::inputs::Inputs;
use crate::{
    case::Case,
    refusal::{Reason, Refusal, clipped},
};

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

/// Building a context costs more than the rest of a review, so all reviews share this one.
static ROOT: LazyLock<Context<'static, 'static>> = LazyLock::new(|| Context::with_env(ENV.clone()));

/// The rules of one kind, compiled.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "Vec<Rule>")]
pub struct Rules {
    rules: Vec<Rule>,
    /// All that any of them reads.
    inputs: Inputs,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(clippy::struct_field_names, reason = "the config names them")]
struct Rule {
    rule: Expression,
    message: Option<String>,
    #[serde(default)]
    action: Action,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Expression {
    /// The source on one line, for messages.
    source: String,
    tree: IdedExpr,
    inputs: Inputs,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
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
    /// Runs every rule. One that does not give `true` refuses or warns, as its `action` says.
    pub fn check(
        &self,
        case: Case<'_>,
        budget: &Budget,
        warnings: &mut Vec<String>,
    ) -> Vec<Refusal> {
        let mut refusals = Vec::new();
        if self.rules.is_empty() {
            return refusals;
        }
        let mut scope = ROOT.new_inner_scope();
        scope.set_variable_resolver(budget);
        self.inputs.bind(case, budget, &mut scope);

        for (index, rule) in self.rules.iter().enumerate() {
            let mut outcome = without_panic(|| rule.rule.evaluate(&scope));
            // Loops and inputs are cut short once time is up, so any result is meaningless.
            if budget.ran_out() {
                outcome = Err("the rules ran out of time".to_owned());
            }
            if let (Err(cause), None) = (&mut outcome, case.old)
                && rule.rule.source.contains("oldObject")
            {
                cause.push_str(" (on CREATE, oldObject is null)");
            }
            let Some((reason, text)) = rule.complaint(outcome) else { continue };
            let refusal = reason.at(format!("rule {} of {}", index + 1, case.kind.kind), text);
            match rule.action {
                Action::Deny => refusals.push(refusal),
                Action::Warn => warnings.push(refusal.to_string()),
            }
        }
        refusals
    }
}

impl Rule {
    fn complaint(&self, outcome: Result<bool, String>) -> Option<(Reason, String)> {
        let source = || clipped(&self.rule.source);
        Some(match (outcome, &self.message) {
            (Ok(true), _) => return None,
            (Ok(false), Some(message)) => (Reason::RuleBroken, message.trim().to_owned()),
            (Ok(false), None) => {
                (Reason::RuleBroken, format!("the object must satisfy `{}`", source()))
            }
            (Err(cause), message) => {
                let about =
                    message.as_ref().map(|text| format!(" ({})", text.trim())).unwrap_or_default();
                let text = format!(
                    "`{}`{about} could not be evaluated: {}; correct the object, or ask an \
                     administrator to correct the rule",
                    source(),
                    clipped(&cause),
                );
                (Reason::RuleFailed, text)
            }
        })
    }
}

impl Expression {
    fn evaluate(&self, scope: &Context<'_, '_>) -> Result<bool, String> {
        let value = Value::resolve_val(&self.tree, scope).map_err(|error| error.to_string())?;
        match value.downcast_ref::<CelBool>() {
            Some(verdict) => Ok(*verdict.inner()),
            None => Err(format!("it gave {}, not a boolean", value.get_type().name())),
        }
    }
}

/// The interpreter still has a few panics. One must cost a refusal, not a connection.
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
        let (reason, text) = rule.complaint(outcome).unwrap();
        assert_eq!(reason, Reason::RuleFailed);
        assert!(
            text.starts_with("`1 == 1` could not be evaluated: the CEL interpreter panicked"),
            "{text}"
        );
    }
}
