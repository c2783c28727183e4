//! Runs every check on an app, in the order in which faults are reported: its tenant and types,
//! its stamps, the built-in invariants, and its kind's CEL rules.

use super::{
    Decision,
    conflicts::{Claim, Conflict, HostConflicts},
    facts::{Facts, MissingFact},
    invariants,
    stamps::Stamps,
    write::Write,
};
use crate::{
    kinds::rules::{Budget, Variables},
    wire::{json::Index, refusal::Refusal},
};

/// Runs the checks of one review. All of them share one budget for CEL rules.
pub struct Checker<'a> {
    facts: &'a Facts<'a>,
    budget: Budget,
}

impl<'a> Checker<'a> {
    pub fn new(facts: &'a Facts<'a>) -> Self {
        Self { facts, budget: Budget::new(facts.rule_limits) }
    }

    /// Whether a CEL rule was cut short in any check so far.
    pub fn was_cut_short(&self) -> bool {
        self.budget.was_cut_short()
    }

    /// Whether a CEL rule may have failed for want of time, memory or its Namespace. Such a failure
    /// on the stored app does not show that the app breaks the rule.
    pub fn is_inconclusive(&self, write: Write<'_>) -> bool {
        self.was_cut_short()
            || write.namespace.is_unreadable() && write.kind.rules.reads_namespace()
    }

    /// Computes the stamps of a write from this review's facts.
    pub fn stamps_of(&self, write: Write<'_>) -> Result<Stamps, Refusal> {
        Stamps::compute(write, self.facts.name_suffix)
    }

    /// Finds what is wrong with the object of `write`, if it were stored as it is. `stamps` is what
    /// [`Stamps::compute`] gave for that object, before or after their patch was applied.
    /// Warnings are added to `decision`.
    pub fn faults(
        &self,
        write: Write<'_>,
        stamps: &Result<Stamps, Refusal>,
        decision: &mut Decision,
    ) -> Vec<Refusal> {
        if let Err(refusal) = write.tenant() {
            return vec![refusal];
        }
        if let Err(refusal) = write.new.check_types() {
            return vec![refusal];
        }

        let mut faults = Vec::new();
        let mut has_host = false;
        match stamps {
            Err(refusal) => faults.push(refusal.clone()),
            Ok(stamps) => {
                has_host = stamps.host().is_some();
                faults.extend(stamps.refuse_missing(write));
                // While a stamp is missing, these warnings would tell of a replacement that only
                // the mutating phase makes.
                if faults.is_empty() {
                    decision.warnings.extend_from_slice(&stamps.warnings);
                }
            }
        }
        faults.extend(invariants::check_immutable_paths(write));
        faults.extend(invariants::check_login(write, has_host, &mut decision.warnings));
        faults.extend(self.check_rules(write, decision));
        faults
    }

    /// Finds what would still be wrong with the object of `write` after it got its stamps. Under
    /// `hostConflicts: deny` that includes a host which another app holds.
    pub fn faults_once_stamped(
        &self,
        write: Write<'_>,
        stamps: &Result<Stamps, Refusal>,
    ) -> Result<Vec<Refusal>, MissingFact> {
        let patch = match stamps {
            Ok(stamps) => stamps.patch(write),
            Err(refusal) => return Ok(vec![refusal.clone()]),
        };
        write.after(&patch, |patched| {
            // The host is checked first, so that no rule runs in vain if its holders are missing.
            let host_taken = self.denied_host(patched)?;
            let mut faults = self.faults(patched, stamps, &mut Decision::default());
            faults.extend(host_taken);
            Ok(faults)
        })
    }

    /// Runs the kind's CEL rules. It returns the refusals, and adds the warnings to `decision`.
    pub fn check_rules(&self, write: Write<'_>, decision: &mut Decision) -> Vec<Refusal> {
        let rules = &write.kind.rules;
        let json =
            rules.reads_namespace().then(|| write.namespace.object(&write.request.namespace));
        let index = json.iter().flatten().find_map(|json| Index::of(json).ok());
        let variables = Variables {
            object: write.new.object,
            old_object: write.old.map(|old| old.object),
            request: write.request.json,
            tenant: write.tenant().ok(),
            namespace: match json {
                Some(Err(cause)) => Err(cause),
                _ => Ok(index.as_ref().map(Index::root)),
            },
        };
        let mut warnings = Vec::new();
        let refusals = rules.check(&variables, &self.budget, &mut warnings);
        for warning in warnings {
            decision.warnings.push(warning.to_string());
            decision.warned_rules.extend(warning.rule);
        }
        refusals
    }

    /// Returns the refusal that `hostConflicts: deny` has for the new host of `write`, if any.
    fn denied_host(&self, write: Write<'_>) -> Result<Option<Refusal>, MissingFact> {
        if write.settings.host_conflicts != Some(HostConflicts::Deny) {
            return Ok(None);
        }
        let Some(claim) = Claim::of(write) else { return Ok(None) };
        let holders = self.facts.holders_of(&claim.hosts[0].host)?;
        match claim.conflict(write.settings.relies_on_conflict_check, |_| holders.clone()) {
            Some(Conflict::Taken(refusal)) => Ok(Some(refusal)),
            Some(Conflict::Unchecked(_)) | None => Ok(None),
        }
    }
}
