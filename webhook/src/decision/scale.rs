//! Judges a write of the `scale` subresource as the edit of the app that it amounts to.

use super::{Decision, checks::Checker, facts::Facts, invariants, write::Write};
use crate::{
    kinds::FieldPath,
    wire::{json::Json, patch::Patch, refusal::Refusal},
};

/// The number of replicas that a `Scale` asks for. The API server leaves out a count of 0.
pub fn count_of(scale: Json<'_>) -> i64 {
    count(scale.get("spec").and_then(|spec| spec.get("replicas")))
}

fn count(value: Option<Json<'_>>) -> i64 {
    value.and_then(|value| value.text().parse().ok()).unwrap_or(0)
}

/// Decides on setting the field at `path` to `replicas`. `stored` is a write that sends the stored
/// app back unchanged.
///
/// Only what the new count newly breaks is refused. An autoscaler cannot cure an app's other
/// faults, and must be able to move a count back towards what a rule allows.
pub fn decide(stored: Write<'_>, path: &FieldPath, replicas: i64, facts: &Facts<'_>) -> Decision {
    let mut decision = Decision::default();
    if count(path.value_in(stored.new.spec)) == replicas {
        return decision;
    }
    let checker = Checker::new(facts);
    let mut patch = Patch::default();
    patch.set_number(path.keys(), replicas);
    let faults = stored.after(&patch, |scaled| faults_of(scaled, &checker, &mut decision));
    if !faults.is_empty() {
        // If the rules could not run, every one of them would seem to be broken already.
        let old_faults = if checker.is_inconclusive(stored) {
            Vec::new()
        } else {
            faults_of(stored, &checker, &mut Decision::default())
        };
        for fault in faults {
            if old_faults.iter().any(|old| old.field == fault.field) {
                decision.warnings.push(format!(
                    "admitted only because the stored app has this fault too: {fault}"
                ));
                decision.warned_rules.extend(fault.rule);
            } else {
                decision.refusals.push(fault);
            }
        }
    }
    decision.cut_short = checker.was_cut_short();
    decision
}

fn faults_of(write: Write<'_>, checker: &Checker<'_>, decision: &mut Decision) -> Vec<Refusal> {
    let mut faults = invariants::check_immutable_paths(write);
    faults.extend(checker.check_rules(write, decision));
    faults
}
