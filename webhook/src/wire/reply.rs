//! The reply to a review, and its encoding as an `AdmissionReview`.
//!
//! [`json::writer`](super::json::writer) says why the encoding is written by hand.

use std::sync::{Arc, OnceLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use super::{
    json::push_string,
    refusal::{Reason, Refusal, clipped, sanitized},
    request::{self, API_VERSION, KIND, Operation},
};

/// The largest reply that is sent. A reply needs a limit of its own, because it stays in memory
/// until the client reads it, and the limit on bytes in flight counts only requests.
const MAX_REPLY_BYTES: usize = 32 << 10;

/// The answer to one review.
#[derive(Debug, Default)]
pub struct Reply {
    pub(crate) uid: String,
    /// The position of the request's kind among the configured kinds, which the routes follow.
    pub(crate) kind: Option<usize>,
    pub(crate) operation: Option<Operation>,
    /// The JSON Patch as text, which is all that the server needs.
    pub(crate) patch: Option<String>,
    /// The same patch, parsed when [`patch`](Self::patch) is first called.
    pub(crate) parsed_patch: OnceLock<Option<json_patch::Patch>>,
    /// The audit key and the value of each change in the patch.
    pub(crate) audit_annotations: Vec<(&'static str, String)>,
    pub(crate) refusals: Vec<Refusal>,
    pub(crate) warnings: Vec<String>,
    /// The named rules that did not hold, each with what came of that.
    pub(crate) violations: Vec<(Arc<str>, Violation)>,
    /// What observe mode kept from happening. It is `None` in enforce mode.
    pub(crate) withheld: Option<Withheld>,
}

/// What enforce mode would have done to a write that observe mode admitted unchanged.
#[derive(Clone, Copy, Debug)]
pub enum Withheld {
    Nothing,
    Patch,
    /// A refusal, with its first reason.
    Refusal(Reason),
}

/// What came of a rule that did not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    Refused,
    /// Only observe mode let the write through.
    WouldRefuse,
    Warned,
}

impl Violation {
    pub const ALL: [Self; 3] = [Self::Refused, Self::WouldRefuse, Self::Warned];

    /// The value of the label `outcome` in metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Refused => "refused",
            Self::WouldRefuse => "would_refuse",
            Self::Warned => "warned",
        }
    }

    fn audit_key(self) -> &'static str {
        match self {
            Self::Refused => "rules-refused",
            Self::WouldRefuse => "rules-would-refuse",
            Self::Warned => "rules-warned",
        }
    }
}

impl Reply {
    /// Refuses a body that could not be read as a review.
    pub(crate) fn unreadable(body: &[u8], refusal: Refusal) -> Self {
        let uid = request::salvage_uid(body).unwrap_or_default();
        Self { uid, refusals: vec![refusal], ..Self::default() }
    }

    /// Adds a warning, unless the reply has it already. Both phases may give the same one.
    pub(crate) fn warn(&mut self, warning: &str) {
        let warning = sanitized(warning);
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// The message of the refusal, or `None` if the write is admitted.
    pub fn refusal(&self) -> Option<String> {
        if self.refusals.is_empty() {
            return None;
        }
        let causes: Vec<_> = self.refusals.iter().map(Refusal::to_string).collect();
        Some(sanitized(&causes.join(". ")))
    }

    /// One rule's part of the refusal. `rule` is its `name`, or a label such as `rule 1 of WebApp`.
    pub fn refusal_by(&self, rule: &str) -> Option<String> {
        let own = self.refusals.iter().find(|it| {
            matches!(it.reason, Reason::RuleBroken | Reason::RuleFailed)
                && (it.field == rule || it.rule.as_deref() == Some(rule))
        });
        own.map(|refusal| sanitized(&refusal.to_string()))
    }

    /// The patch that stamps the object, or `None` if the write is refused or lacks no stamp.
    pub fn patch(&self) -> Option<&json_patch::Patch> {
        let text = self.patch_text()?;
        self.parsed_patch.get_or_init(|| serde_json::from_str(text).ok()).as_ref()
    }

    /// The text of the patch. A refused write has none.
    pub(crate) fn patch_text(&self) -> Option<&str> {
        if self.refusals.is_empty() { self.patch.as_deref() } else { None }
    }

    /// The warnings for the client, which it gets whether or not the write is admitted.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Encodes the reply as the `AdmissionReview` to send back.
    pub fn to_json(&self) -> Vec<u8> {
        let json = self.encode();
        if json.len() <= MAX_REPLY_BYTES {
            return json;
        }
        let mut short = Self { uid: clipped(&self.uid).into(), ..Self::default() };
        let is_enforcing = self.withheld.is_none();
        if is_enforcing {
            let text = "has a uid or a stored host that is too long to send back";
            short.refusals.push(Reason::TooLarge.at("review", text));
        }
        short.encode()
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = String::with_capacity(768);
        out.extend([r#"{"apiVersion":""#, API_VERSION, r#"","kind":""#, KIND]);
        out.push_str(r#"","response":{"uid":"#);
        push_string(&mut out, &self.uid);
        if let Some(message) = self.refusal() {
            // The code is always 403. On 409 or 422, `kubectl apply --force` would delete the app
            // and create it again.
            let status = json!({"status": "Failure", "code": 403, "reason": "Forbidden", "message": message});
            out.extend([r#","allowed":false,"status":"#, &status.to_string()]);
        } else {
            out.push_str(r#","allowed":true"#);
        }
        if !self.warnings.is_empty() {
            out.extend([r#","warnings":"#, &json!(self.warnings).to_string()]);
        }
        if let Some(patch) = self.patch_text() {
            out.push_str(r#","patchType":"JSONPatch","patch":""#);
            BASE64_STANDARD.encode_string(patch, &mut out);
            out.push('"');
        }
        if self.patch_text().is_some() || !self.violations.is_empty() {
            self.encode_audit_annotations(&mut out);
        }
        out.push_str("}}");
        out.into_bytes()
    }

    /// Lists what the patch writes, and the named rules that did not hold.
    fn encode_audit_annotations(&self, out: &mut String) {
        out.push_str(r#","auditAnnotations":{"#);
        let mut add = |key: &str, value: &str| {
            if !out.ends_with('{') {
                out.push(',');
            }
            push_string(out, key);
            out.push(':');
            push_string(out, value);
        };
        if self.patch_text().is_some() {
            for (key, value) in &self.audit_annotations {
                add(key, value);
            }
        }
        for violation in Violation::ALL {
            let rules = self.violations.iter().filter(|(_, own)| *own == violation);
            let names: Vec<&str> = rules.map(|(name, _)| &**name).collect();
            if !names.is_empty() {
                add(violation.audit_key(), &names.join(","));
            }
        }
        out.push('}');
    }
}
