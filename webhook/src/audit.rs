//! What is wrong with an app that is already stored, by the decision that would admit it.

use serde::Serialize;
use serde_json::json;

use crate::{
    Admission, Kind, Reply,
    admit::RULE_TIME,
    case::Case,
    decision::{Decision, after},
    host,
    instance::{Instance, REHOST},
    refusal::{Refusal, defused, quoted},
    request::{self, API_VERSION, KIND, Request},
    rules::Budget,
    stamp::Stamps,
};

/// A way in which a stored app falls short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub enum Flaw {
    /// It lacks a stamp, or holds a wrong one that a write would replace.
    Unstamped,
    /// Its host is not one that it would be given.
    ForeignHost,
    /// A change of its `spec` would be refused.
    Invalid,
    /// It breaks a rule that only warns.
    RuleWarning,
    /// Another app has its host, or would get it. No one app can show this.
    SharedHost,
}

/// The verdict on one stored app.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Audited {
    /// The host that it has, or would be stamped with.
    pub host: Option<String>,
    /// Each with its field, cause and cure.
    pub flaws: Vec<(Flaw, String)>,
}

impl Admission {
    /// Judges the JSON of a stored app as if it were written back unchanged.
    pub fn audit(&self, kind: &Kind, namespace: &str, object: &str) -> Audited {
        let Kind { group, version, resource, .. } = kind;
        let request = json!({
            "uid": "audit",
            "kind": {"group": group, "version": version, "kind": kind.kind},
            "resource": {"group": group, "version": version, "resource": resource},
            "namespace": namespace,
            "operation": "UPDATE",
            "userInfo": {"username": "", "groups": []},
            "dryRun": true,
        })
        .to_string();
        // Spliced in as text, since an object may be too deep or too large to build.
        let members = &request[1..];
        let review = format!(
            r#"{{"apiVersion":"{API_VERSION}","kind":"{KIND}","request":{{"object":{object},{members}}}"#
        );

        let mut audited = Audited::default();
        let judged = request::index(review.as_bytes()).and_then(|index| {
            let request = &Request::read(index.root())?;
            if let Some(app) = &request.object.map(|object| Instance::read(object, kind)) {
                audited.judge(Case { config: self, kind, request, new: app, old: Some(app) });
            }
            Ok(())
        });
        if let Err(refusal) = judged {
            audited.note(Flaw::Invalid, &refusal.to_string());
        }
        audited
    }
}

impl Audited {
    fn note(&mut self, flaw: Flaw, detail: &str) {
        self.flaws.push((flaw, defused(detail)));
    }

    fn judge(&mut self, case: Case<'_>) {
        self.host = case.new.fqdn.as_deref().map(str::to_owned);
        // It will never be stamped, and holds its host only until it is gone.
        if case.terminating() {
            return;
        }
        if let Some(foreign) = case.new.fqdn.as_deref().filter(|_| host::is_foreign(case)) {
            let field = case.kind.field(host::FIELD);
            let again = if case.new.rehost.is_some() { "remove and again " } else { "" };
            self.note(
                Flaw::ForeignHost,
                &format!(
                    "{field} is {}; to move it, {again}annotate {REHOST} under mode: enforce",
                    quoted(foreign)
                ),
            );
        }
        let decision = Decision { reply: Reply::default(), budget: Budget::new(RULE_TIME) };
        for fault in decision.faults_once_stamped(case).iter().map(Refusal::to_string) {
            self.note(Flaw::Invalid, &fault);
        }
        let Ok(stamps) = Stamps::decide(case) else { return };
        self.host.clone_from(&stamps.host);
        let due: Vec<_> = stamps
            .missing()
            .map(|(field, _, wanted)| {
                format!("{} should be {}", case.kind.field(field), quoted(wanted))
            })
            .collect();
        if !due.is_empty() {
            self.note(Flaw::Unstamped, &due.join(", "));
        }
        let mut warnings = Vec::new();
        after(&stamps.patch(), case, |case| {
            case.kind.rules.check(case, &decision.budget, &mut warnings)
        });
        for warning in warnings {
            self.note(Flaw::RuleWarning, &warning);
        }
    }
}
