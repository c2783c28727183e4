//! The admission decision: a pure function from one write of an app to its patch, warnings and
//! refusals.
//!
//! Nothing here reads a clock, draws a random number, takes a lock or changes shared state. What
//! [`decide`] needs beyond the [`Write`] comes in as [`Facts`], and a host to reserve goes out in
//! the [`Decision`]. The `review` module gathers the facts and makes the reservation.

pub mod app;
pub mod checks;
pub mod conflicts;
pub mod facts;
mod invariants;
pub mod naming;
pub mod routes;
pub mod scale;
pub mod settings;
pub mod sharing;
pub mod stamps;
pub mod tenancy;
mod versions;
pub mod write;

use std::sync::Arc;

use self::{
    app::REHOST,
    checks::Checker,
    conflicts::{Claim, Conflict, HostConflicts},
    facts::{Facts, Holders, MissingFact},
    settings::Settings,
    stamps::Stamps,
    write::Write,
};
use crate::wire::{
    patch::Patch,
    refusal::{Reason, Refusal},
};

/// The phase of admission that a review belongs to.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Phase {
    /// The mutating phase adds the stamps, and refuses an edit of one.
    Mutate,
    /// The validating phase checks the object as it will be stored.
    Validate,
    /// Both phases, in one call.
    Admit,
}

impl Phase {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Mutate => "mutate",
            Self::Validate => "validate",
            Self::Admit => "admit",
        }
    }
}

/// What happens to a write. It is admitted if there are no refusals.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Decision {
    /// The JSON Patch that adds the stamps, if the object lacks any.
    pub patch: Option<String>,
    /// The audit key and the value of each change in the patch.
    pub audit_annotations: Vec<(&'static str, String)>,
    pub refusals: Vec<Refusal>,
    /// Both phases may give the same warning, so this list can hold repeats.
    pub warnings: Vec<String>,
    /// The names of the rules that did not hold, and gave only a warning.
    pub warned_rules: Vec<Arc<str>>,
    /// The hosts that the caller must reserve for the object.
    pub reservation: Option<Box<Claim>>,
    /// Whether other labels on the Namespace could have spared the write a skip or a refusal.
    pub rests_on_labels: bool,
    /// Whether a CEL rule was cut short. With a larger allowance, the decision might differ.
    pub cut_short: bool,
}

/// How far [`decide`] got.
pub enum Outcome {
    Decided(Decision),
    /// The write has passed every other check, and gives its object a new host.
    AwaitsHolders(Pending),
}

/// A decision that lacks only its last step: whether another object holds a new host.
///
/// The step is separate so that the caller can look up the holders, finish the decision and make
/// its reservation under one lock, without holding that lock while the CEL rules run.
pub struct Pending {
    pub claim: Box<Claim>,
    pub decision: Decision,
    pub is_dry_run: bool,
    denies: bool,
    is_relied_on: bool,
}

/// Decides on a write.
///
/// If a fact is missing, the error names it. The caller then adds that fact and asks again.
pub fn decide(write: Write<'_>, phase: Phase, facts: &Facts<'_>) -> Result<Outcome, MissingFact> {
    if write.request.sub_resource == "status" {
        // A write of `status` stores the whole app again, as the client's version has it.
        let refusals = versions::check(write, false, facts)?.into_iter().collect();
        return Ok(Outcome::Decided(Decision { refusals, ..Decision::default() }));
    }
    let checker = Checker::new(facts);
    let stamps = checker.stamps_of(write);
    let mut decision = Decision::default();

    // In observe mode the validating phase gets an object that was never patched. It repeats the
    // mutating phase for itself, but leaves that phase's patch and refusal out of its answer.
    let repeats_mutation = phase == Phase::Validate && write.settings.observing;
    let mutates = phase != Phase::Validate || repeats_mutation;
    let will_stamp = mutates && !must_stay_unstamped(write, &checker, &mut decision.warnings)?;
    if let Some(refusal) = versions::check(write, will_stamp, facts)? {
        // Any other fault or warning would be about an app that the review shows only in part.
        let refusals = if repeats_mutation { Vec::new() } else { vec![refusal] };
        let cut_short = checker.was_cut_short();
        return Ok(Outcome::Decided(Decision { refusals, cut_short, ..Decision::default() }));
    }

    let mut patch = Patch::default();
    if will_stamp {
        match &stamps {
            Ok(stamps) => {
                decision.warnings.extend_from_slice(&stamps.warnings);
                patch = stamps.patch(write);
                if !repeats_mutation && !patch.is_empty() {
                    decision.patch = Some(patch.operations(write.new.object));
                    decision.audit_annotations = stamps.audit_annotations(write);
                }
            }
            Err(refusal) => {
                if !repeats_mutation {
                    decision.refusals.push(refusal.clone());
                }
                decision.cut_short = checker.was_cut_short();
                return Ok(Outcome::Decided(decision));
            }
        }
    }

    let mut claim = None;
    if phase != Phase::Mutate {
        write.after(&patch, |patched| {
            decision.refusals = validate(patched, &stamps, &checker, &mut decision);
            // A write that is refused anyway must not reserve a host.
            if decision.refusals.is_empty() && write.settings.host_conflicts.is_some() {
                claim = Claim::of(patched);
            }
        });
    }
    decision.cut_short = checker.was_cut_short();

    Ok(Outcome::of(decision, claim, write.settings, write.request.dry_run))
}

impl Outcome {
    fn of(
        decision: Decision,
        claim: Option<Claim>,
        settings: &Settings<'_>,
        is_dry_run: bool,
    ) -> Self {
        let Some(claim) = claim else { return Self::Decided(decision) };
        Self::AwaitsHolders(Pending {
            claim: Box::new(claim),
            decision,
            is_dry_run,
            denies: settings.host_conflicts == Some(HostConflicts::Deny),
            is_relied_on: settings.relies_on_conflict_check,
        })
    }

    pub fn warn(&mut self, warning: String) {
        match self {
            Self::Decided(decision) => decision.warnings.push(warning),
            Self::AwaitsHolders(pending) => pending.decision.warnings.push(warning),
        }
    }

    /// The decision, as far as it has been made.
    pub fn so_far(&self) -> &Decision {
        match self {
            Self::Decided(decision) => decision,
            Self::AwaitsHolders(pending) => &pending.decision,
        }
    }
}

impl From<Decision> for Outcome {
    fn from(decision: Decision) -> Self {
        Self::Decided(decision)
    }
}

impl From<Refusal> for Outcome {
    fn from(refusal: Refusal) -> Self {
        Self::Decided(Decision { refusals: vec![refusal], ..Decision::default() })
    }
}

impl Pending {
    /// Completes the decision, given a function that finds the holders of a host.
    pub fn finish(self, look_up: impl Fn(&str) -> Holders) -> Decision {
        let Self { claim, mut decision, is_dry_run, denies, is_relied_on } = self;
        match claim.conflict(is_relied_on, look_up) {
            None => {}
            Some(Conflict::Taken(refusal)) if denies => {
                decision.refusals.push(refusal);
                return decision;
            }
            Some(Conflict::Taken(refusal)) => decision.warnings.push(refusal.to_string()),
            Some(Conflict::Unchecked(warning)) => decision.warnings.push(warning),
        }
        if !is_dry_run {
            decision.reservation = Some(claim);
        }
        decision
    }
}

/// Whether the mutating phase must leave the object as it is, and if so, warns of the cause.
///
/// An update that leaves `spec` alone, such as the removal of a finalizer, has to succeed even if
/// the stored app is invalid or terminating. A stamp would change `spec`, and the app's old faults
/// would then refuse the write.
fn must_stay_unstamped(
    write: Write<'_>,
    checker: &Checker<'_>,
    warnings: &mut Vec<String>,
) -> Result<bool, MissingFact> {
    let Some(stored) = write.stored_if_spec_is_unchanged() else { return Ok(false) };
    let faults = checker.faults_once_stamped(stored, &checker.stamps_of(stored))?;
    if faults.is_empty() && !write.is_terminating() {
        return Ok(false);
    }
    if write.requested_move().is_some() {
        warnings.push(format!(
            "{REHOST} is ignored while the app is invalid; cure it, then remove the annotation \
             and add it again"
        ));
    }
    warn_of_tolerated(&faults, warnings);
    Ok(true)
}

/// Runs the validating phase. It returns the refusals, and adds the warnings to `decision`.
///
/// An update that leaves `spec` alone only gets warnings if the stored app is already invalid, or
/// is terminating.
fn validate(
    write: Write<'_>,
    stamps: &Result<Stamps, Refusal>,
    checker: &Checker<'_>,
    decision: &mut Decision,
) -> Vec<Refusal> {
    let faults = checker.faults(write, stamps, decision);
    if faults.is_empty() {
        return faults;
    }
    let Some(stored) = write.stored_if_spec_is_unchanged() else { return faults };
    let old_faults = checker.faults(stored, &checker.stamps_of(stored), &mut Decision::default());

    // A rule that reaches a limit on the stored app is not known to be broken. If that excused it,
    // a tenant could make an app costly in order to edit the metadata that the rule protects.
    let is_unproven = |fault: &Refusal| {
        fault.reason == Reason::RuleFailed
            && checker.is_inconclusive(write)
            && write.edits_labels_or_annotations()
    };
    let (tolerated, refusals): (Vec<_>, Vec<_>) = faults.into_iter().partition(|fault| {
        write.is_terminating() || is_covered_by(&old_faults, fault) && !is_unproven(fault)
    });
    warn_of_tolerated(&tolerated, &mut decision.warnings);
    decision.warned_rules.extend(tolerated.into_iter().filter_map(|fault| fault.rule));
    refusals
}

/// Whether the faults that the stored app already has are a reason to tolerate `fault`.
fn is_covered_by(old_faults: &[Refusal], fault: &Refusal) -> bool {
    if matches!(fault.reason, Reason::RuleBroken | Reason::RuleFailed) {
        // A rule can read metadata, so an update can break one without changing `spec`.
        old_faults.iter().any(|old| old.field == fault.field)
    } else {
        !old_faults.is_empty()
    }
}

/// Adds a warning for each fault that is tolerated because `spec` is unchanged.
fn warn_of_tolerated(faults: &[Refusal], warnings: &mut Vec<String>) {
    // The message for a missing stamp blames another webhook. That would mislead when there are
    // other faults, because hostmark then left the stamp out on purpose.
    let has_other_faults = faults.iter().any(|fault| fault.reason != Reason::NotStamped);
    for fault in faults {
        if fault.reason != Reason::NotStamped || !has_other_faults {
            warnings.push(format!("admitted only because spec is unchanged: {fault}"));
        }
    }
}
