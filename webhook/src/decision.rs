//! What becomes of one write of an app: its stamps, and then its faults.

use crate::{
    Admission, Mode, Phase, Reply,
    case::Case,
    host,
    instance::{Instance, REHOST},
    invariants,
    kinds::Kind,
    patch::Patch,
    refusal::{Reason, Refusal},
    request::{Operation, Request},
    rules::Budget,
    stamp::Stamps,
};

/// A reply in the making.
pub struct Decision {
    pub reply: Reply,
    pub budget: Budget,
}

/// What is wrong with an object as it would be stored.
#[derive(Default)]
struct Findings {
    refusals: Vec<Refusal>,
    warnings: Vec<String>,
}

impl Decision {
    pub fn run(
        &mut self,
        config: &Admission,
        kind: &Kind,
        request: &Request<'_>,
        phase: Phase,
    ) -> Result<(), Refusal> {
        let read = |object: Option<_>, field| match object {
            Some(object) => Ok(Instance::read(object, kind)),
            None => Err(Reason::BadReview.at(field, "is missing; send the object under review")),
        };
        let new = &read(request.object, "request.object")?;
        let update = request.operation == Operation::Update;
        let old = update.then(|| read(request.old_object, "request.oldObject")).transpose()?;
        let case = Case { config, kind, request, new, old: old.as_ref() };

        if (phase, config.mode) == (Phase::Validate, Mode::Observe) {
            // The mutating phase withheld its stamps, and has told of its own refusals.
            let Ok(patch) = self.mutate(case) else { return Ok(()) };
            after(&patch, case, |case| self.validate(case));
            return Ok(());
        }
        let patch = if phase == Phase::Validate { Patch::default() } else { self.mutate(case)? };
        if phase != Phase::Mutate {
            after(&patch, case, |case| self.validate(case));
        }
        self.reply.patch = (!patch.is_empty()).then(|| patch.operations(new.object));
        Ok(())
    }

    fn mutate<'a>(&mut self, case: Case<'a>) -> Result<Patch<'a>, Refusal> {
        if let Some(old) = case.old_with_same_spec() {
            // A stamp would change `spec`, and the old faults would then refuse this write.
            let faults = self.faults_once_stamped(case.with(old));
            if old.terminating || !faults.is_empty() {
                if host::requested_move(case).is_some() {
                    self.reply.warn(&format!("{REHOST} is ignored while the app is invalid; cure it, then remove the annotation and add it again"));
                }
                self.excuse(faults);
                return Ok(Patch::default());
            }
        }
        let stamps = Stamps::decide(case)?;
        self.warn(&stamps.warnings);
        self.reply.stamped = stamps.audit_annotations();
        Ok(stamps.patch())
    }

    fn validate(&mut self, case: Case<'_>) {
        let Findings { mut refusals, warnings } = self.inspect(case);
        self.warn(&warnings);
        if !refusals.is_empty()
            && let Some(old) = case.old_with_same_spec()
        {
            let stored = self.inspect(case.with(old)).refusals;
            // A rule may read metadata, so an old fault is no licence to break another rule.
            let newly_broken = |refusal: &Refusal| {
                matches!(refusal.reason, Reason::RuleBroken | Reason::RuleFailed)
                    && stored.iter().all(|fault| fault.field != refusal.field)
            };
            let excused = |refusal: &mut Refusal| {
                old.terminating || !(stored.is_empty() || newly_broken(refusal))
            };
            self.excuse(refusals.extract_if(.., excused));
        }
        // Last, so that a write which is refused anyway holds no host.
        if let Some(hosts) = case.config.hosts.as_ref().filter(|_| refusals.is_empty()) {
            refusals.extend(hosts.claim(case, &mut self.reply));
        }
        self.reply.refusals = refusals;
    }

    fn inspect(&self, case: Case<'_>) -> Findings {
        let mut findings = Findings::default();
        let Findings { refusals, warnings } = &mut findings;
        if let Err(refusal) = case.tenant().and_then(|_| case.new.well_typed()) {
            refusals.push(refusal);
            return findings;
        }
        let mut exposed = false;
        match Stamps::decide(case) {
            Err(refusal) => refusals.push(refusal),
            Ok(mut stamps) => {
                exposed = stamps.host.is_some();
                refusals.extend(stamps.refuse_missing());
                // Otherwise they would tell of replacements that only the mutating phase makes.
                if refusals.is_empty() {
                    warnings.append(&mut stamps.warnings);
                }
            }
        }
        refusals.extend(invariants::fixed_fields(case));
        refusals.extend(invariants::oidc(case, exposed, warnings));
        refusals.extend(case.kind.rules.check(case, &self.budget, warnings));
        findings
    }

    /// Lacking stamps is no fault in the mutating phase: it is about to add them.
    pub fn faults_once_stamped(&self, case: Case<'_>) -> Vec<Refusal> {
        let faults = |case: Case<'_>| {
            let mut faults = self.inspect(case).refusals;
            faults.extend(case.config.hosts.as_ref().and_then(|hosts| hosts.would_refuse(case)));
            faults
        };
        Stamps::decide(case)
            .map_or_else(|refusal| vec![refusal], |stamps| after(&stamps.patch(), case, faults))
    }

    fn excuse(&mut self, faults: impl IntoIterator<Item = Refusal>) {
        // Beside other faults, a stamp was withheld on purpose and is no other webhook's doing.
        let (unstamped, causes): (Vec<_>, Vec<_>) =
            faults.into_iter().partition(|fault| fault.reason == Reason::NotStamped);
        for fault in if causes.is_empty() { unstamped } else { causes } {
            self.reply.warn(&format!("admitted only because spec is unchanged: {fault}"));
        }
    }

    fn warn(&mut self, warnings: &[String]) {
        for warning in warnings {
            self.reply.warn(warning);
        }
    }
}

/// Calls `look` with the write as the API server would present it after `patch`.
pub fn after<T>(patch: &Patch<'_>, case: Case<'_>, look: impl FnOnce(Case<'_>) -> T) -> T {
    if patch.is_empty() {
        return look(case);
    }
    patch.applied_to(case.new.object, |object| look(case.with(&Instance::read(object, case.kind))))
}
