//! The decision: from the bytes of a review to its reply.

use std::{sync::Arc, time::Duration};

use crate::{
    Domain, Kinds, Reply, Tenancy,
    case::Case,
    host,
    instance::{Instance, REHOST},
    invariants,
    json::Json,
    kinds::Kind,
    patch::Patch,
    refusal::{Reason, Refusal},
    request::{Operation, Request},
    rules::Budget,
    stamp::Stamps,
};

/// How long the rules of one review may run: well inside the API server's timeout.
pub const RULE_TIME: Duration = Duration::from_secs(2);

/// What is asked of a review.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Phase {
    /// Stamp, and refuse an edit of a stamp.
    Mutate,
    /// Check the object as it will be stored.
    Validate,
    /// Both, in one call.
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

/// An installation's admission policy.
#[derive(Debug)]
#[non_exhaustive]
pub struct Admission {
    /// The domain of new hosts.
    pub base_domain: Domain,
    /// Earlier or coming domains that are still valid in a host.
    pub accepted_base_domains: Vec<Domain>,
    /// What a tenant is.
    pub tenancy: Tenancy,
    /// The kinds that are apps.
    pub kinds: Arc<Kinds>,
    /// The finalizer for apps whose credentials are bridged, if any are.
    pub finalizer: Option<String>,
    /// The sign-on for apps of mode `platform`, if there is one.
    pub platform: Option<Platform>,
}

/// What the stamps of platform sign-on are made from.
#[derive(Debug)]
pub struct Platform {
    pub(crate) installation: String,
    pub(crate) issuer_url: String,
}

impl Platform {
    /// For this installation's clients at this issuer.
    pub fn new(installation: &str, issuer_url: &str) -> Self {
        Self { installation: installation.to_owned(), issuer_url: issuer_url.to_owned() }
    }
}

impl Admission {
    /// The default policy for a domain.
    pub fn new(base_domain: Domain) -> Self {
        Self {
            base_domain,
            accepted_base_domains: Vec::new(),
            tenancy: Tenancy::default(),
            kinds: Arc::default(),
            finalizer: None,
            platform: None,
        }
    }

    /// Answers an `AdmissionReview`. Anything that cannot be understood is refused.
    pub fn review(&self, phase: Phase, body: &[u8]) -> Reply {
        self.review_within(RULE_TIME, phase, body)
    }

    pub(crate) fn review_within(&self, rule_time: Duration, phase: Phase, body: &[u8]) -> Reply {
        let request = match Request::parse(body) {
            Ok(request) => request,
            Err(refusal) => return Reply::unreadable(body, refusal),
        };
        let reply = Reply {
            uid: request.uid.to_string(),
            operation: Some(request.operation),
            ..Reply::default()
        };
        let mut decision = Decision { reply, budget: Budget::new(rule_time) };
        if let Some(kind) = self.kind_of(&request, &mut decision.reply)
            && let Err(refusal) = decision.run(self, kind, &request, phase)
        {
            decision.reply.refusals.push(refusal);
        }
        Reply { out_of_time: decision.budget.ran_out(), ..decision.reply }
    }

    /// The configured kind, if the request creates or updates an app.
    fn kind_of(&self, request: &Request<'_>, reply: &mut Reply) -> Option<&Kind> {
        let sent = &request.kind;
        let is_sent = |(_, kind): &(_, &Kind)| {
            kind.group == sent.group
                && (kind.kind == sent.kind || kind.resource == request.resource.resource)
        };
        let (index, kind) = self.kinds.iter().enumerate().find(is_sent)?;
        reply.kind = Some(index);
        let writes = matches!(request.operation, Operation::Create | Operation::Update);
        if !writes || !request.sub_resource.is_empty() {
            return None;
        }
        // The API server would send this only if the config had a typo, so it must not go unseen.
        if kind.version != sent.version || kind.kind != sent.kind {
            let Kind { resource, kind, version, .. } = kind;
            reply.warn(&format!(
                "not reviewed: hostmark's config knows {resource} only as {kind} {version}"
            ));
            return None;
        }
        Some(kind)
    }
}

/// A reply in the making.
struct Decision {
    reply: Reply,
    budget: Budget,
}

/// What is wrong with an object as it would be stored.
#[derive(Default)]
struct Findings {
    refusals: Vec<Refusal>,
    warnings: Vec<String>,
}

impl Decision {
    fn run(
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

        let patch = if phase == Phase::Validate { Patch::default() } else { self.mutate(case)? };
        if phase != Phase::Mutate {
            after(&patch, case, |case| self.validate(case))?;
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
    fn faults_once_stamped(&self, case: Case<'_>) -> Vec<Refusal> {
        Stamps::decide(case)
            .and_then(|stamps| after(&stamps.patch(), case, |case| self.inspect(case).refusals))
            .unwrap_or_else(|refusal| vec![refusal])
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
fn after<T>(
    patch: &Patch<'_>,
    case: Case<'_>,
    look: impl FnOnce(Case<'_>) -> T,
) -> Result<T, Refusal> {
    if patch.is_empty() {
        return Ok(look(case));
    }
    let text = patch.apply(case.new.object);
    let object = Json::parse(&text).map_err(|error| {
        Reason::BadReview.at("request.object", format!("cannot be patched: {error}"))
    })?;
    Ok(look(case.with(&Instance::read(object, case.kind))))
}
