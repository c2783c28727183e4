//! Audits an app that is already stored, with the same checks that a write of it would get.

use serde::Serialize;
use serde_json::json;

use super::Admission;
use crate::{
    decision::{
        Decision,
        app::{App, REHOST},
        checks::Checker,
        conflicts::{Claim, Holder, Obstacle},
        facts::{Facts, LiveReads, MissingFact},
        routes::{self, RouteWrite},
        stamps::host::foreign_host,
        write::Write,
    },
    kinds::{Field, Kind, routes::RouteKind, rules::Allowance},
    names::canonical_host,
    wire::{
        refusal::{Refusal, quoted, sanitized},
        request::{self, API_VERSION, KIND, Request},
    },
};

/// A kind of problem that an audit finds in a stored app.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub enum Flaw {
    /// The app lacks a stamp, or has a wrong one that the next write would replace.
    Unstamped,
    /// The app's host is not one that hostmark would give it.
    ForeignHost,
    /// A write that changes the app's `spec` would be refused.
    Invalid,
    /// The app breaks a rule that only warns.
    RuleWarning,
    /// Another app has this app's host, or would get it. [`Admission::audit`] sees one app at a
    /// time, so its caller has to find this flaw.
    SharedHost,
}

/// The result of auditing one stored app.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Audited {
    /// The host that the app has, or would be stamped with.
    pub host: Option<String>,
    /// The app's flaws, each with a message that names the field, the cause and the fix.
    pub flaws: Vec<(Flaw, String)>,
}

impl Admission {
    /// Audits the JSON of a stored app, by checking it as if it were written back unchanged. An app
    /// whose Namespace is not selected has no flaws.
    pub fn audit(&self, kind: &Kind, namespace: &str, object: &str) -> Audited {
        let review =
            review_of(&kind.group, &kind.version, &kind.kind, &kind.resource, namespace, object);
        self.audit_review(kind, &review).unwrap_or_else(|refusal| {
            let mut audited = Audited::default();
            audited.add(Flaw::Invalid, &refusal.to_string());
            audited
        })
    }

    /// Audits the JSON of a stored route, by checking it as if it were being created. Whether it may
    /// have its hosts also depends on their other holders, which [`Claim::flaws`] is told.
    pub fn audit_route(
        &self,
        kind: RouteKind,
        namespace: &str,
        object: &str,
    ) -> (Audited, Option<Claim>) {
        let review = review_of(
            kind.group(),
            RouteKind::VERSION,
            kind.kind(),
            kind.resource(),
            namespace,
            object,
        );
        let mut audited = Audited::default();
        let claim =
            self.audit_route_review(kind, &review, &mut audited).unwrap_or_else(|refusal| {
                audited.add(Flaw::Invalid, &refusal.to_string());
                None
            });
        (audited, claim)
    }

    fn audit_route_review(
        &self,
        kind: RouteKind,
        review: &str,
        audited: &mut Audited,
    ) -> Result<Option<Claim>, Refusal> {
        let index = request::index(review.as_bytes())?;
        let request = Request::read(index.root())?;
        let Some(new) = request.object else { return Ok(None) };
        let (settings, labels) = (self.settings(), self.cached_labels(&request.namespace));
        let namespace = labels.as_ref().into();
        let (other_hosts, is_selected) = (self.routes.other_hosts, self.selects(namespace));
        let write = RouteWrite {
            settings: &settings,
            kind,
            other_hosts,
            request: &request,
            namespace,
            is_selected,
            new,
            old: None,
        };
        let (refusals, claim) = routes::audit(write);
        for refusal in refusals {
            audited.add(Flaw::ForeignHost, &refusal.to_string());
        }
        Ok(Some(claim))
    }

    /// Audits the object in `review`. It fails if that is not JSON within the limits.
    fn audit_review(&self, kind: &Kind, review: &str) -> Result<Audited, Refusal> {
        let index = request::index(review.as_bytes())?;
        let request = Request::read(index.root())?;
        let Some(object) = request.object else { return Ok(Audited::default()) };

        let app = App::read(object, kind);
        let settings = self.settings();
        let labels = self.cached_labels(&request.namespace);
        let namespace = labels.as_ref().into();
        if !self.selects(namespace) {
            return Ok(Audited::of_host(&app));
        }
        let write = Write {
            settings: &settings,
            kind,
            request: &request,
            namespace,
            new: &app,
            old: Some(&app),
        };
        // The object is the stored app, so nothing is left to read from the cluster.
        let live = LiveReads::default();
        Ok(self
            .with_facts(Allowance::FULL, &live, |facts| find_flaws(write, facts))
            .unwrap_or_default())
    }
}

impl Claim {
    /// Lists the hosts that the object would be refused, given the holders that `look_up` finds for
    /// a [query](crate::ClaimedHost::queries).
    pub fn flaws(&self, look_up: impl Fn(&str) -> Vec<Holder>) -> Vec<(Flaw, String)> {
        let mut audited = Audited::default();
        for host in &self.hosts {
            let holders: Vec<_> = host.queries().flat_map(&look_up).collect();
            if let Some(obstacle) = self.obstacle(host, &holders) {
                let flaw = if obstacle == Obstacle::NotItsOwn {
                    Flaw::ForeignHost
                } else {
                    Flaw::SharedHost
                };
                audited.add(flaw, &self.refusal(host, &obstacle).to_string());
            }
        }
        audited.flaws
    }
}

impl Audited {
    /// The result for an app without flaws, which holds the host that it has.
    fn of_host(app: &App<'_>) -> Self {
        let host = app.text(Field::Host).map(|host| canonical_host(host).into_owned());
        Self { host, flaws: Vec::new() }
    }

    fn add(&mut self, flaw: Flaw, message: &str) {
        self.flaws.push((flaw, sanitized(message)));
    }
}

/// Builds the `AdmissionReview` of a dry-run update that sends `object`.
fn review_of(
    group: &str,
    version: &str,
    kind: &str,
    resource: &str,
    namespace: &str,
    object: &str,
) -> String {
    let request = json!({
        "uid": "audit",
        "kind": {"group": group, "version": version, "kind": kind},
        "resource": {"group": group, "version": version, "resource": resource},
        "namespace": namespace,
        "operation": "UPDATE",
        "userInfo": {"username": "", "groups": []},
        "dryRun": true,
    })
    .to_string();
    // The object is spliced in as text, because it may be too deep or too large for a `Value`.
    let members = request.trim_start_matches('{');
    format!(
        r#"{{"apiVersion":"{API_VERSION}","kind":"{KIND}","request":{{"object":{object},{members}}}"#
    )
}

/// Finds the flaws of the app in `write`, which sends the stored object back unchanged.
fn find_flaws(write: Write<'_>, facts: &Facts<'_>) -> Result<Audited, MissingFact> {
    let mut audited = Audited::of_host(write.new);
    // A terminating app will never be stamped, and holds its host only until it is gone.
    if write.is_terminating() {
        return Ok(audited);
    }

    if write.new.object.is_too_deep() {
        audited.add(Flaw::Invalid, &request::too_deep().to_string());
    }
    if let Some(host) = foreign_host(write) {
        let again = if write.new.rehost.is_some() { "remove and again " } else { "" };
        let message = format!(
            "{} is {}; to move it, {again}annotate {REHOST} under mode: enforce",
            write.kind.path(Field::Host),
            quoted(host),
        );
        audited.add(Flaw::ForeignHost, &message);
    }

    let checker = Checker::new(facts);
    let stamps = checker.stamps_of(write);
    for fault in checker.faults_once_stamped(write, &stamps)? {
        audited.add(Flaw::Invalid, &fault.to_string());
    }
    let Ok(stamps) = stamps else { return Ok(audited) };
    audited.host = stamps.host().map(|host| canonical_host(host).into_owned());

    let mut missing_stamps = Vec::new();
    for missing in stamps.missing(write) {
        missing_stamps.push(format!("{} should be {}", missing.path, quoted(missing.wanted)));
    }
    if !missing_stamps.is_empty() {
        audited.add(Flaw::Unstamped, &missing_stamps.join(", "));
    }

    let mut decision = Decision::default();
    write.after(&stamps.patch(write), |patched| checker.check_rules(patched, &mut decision));
    for warning in decision.warnings {
        audited.add(Flaw::RuleWarning, &warning);
    }
    Ok(audited)
}
