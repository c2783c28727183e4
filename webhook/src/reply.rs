//! The answer to a review, and its form on the wire.

use std::sync::OnceLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::{
    json::push_string,
    observe::Withheld,
    refusal::{Reason, Refusal, clipped, defused},
    request::{self, API_VERSION, KIND, Operation},
};

/// A reply stays in memory until its caller reads it, outside the limit on bytes in flight.
const MAX_REPLY_BYTES: usize = 32 << 10;

/// The answer to one review.
#[derive(Debug, Default)]
pub struct Reply {
    pub(crate) uid: String,
    /// The position among the configured kinds.
    pub(crate) kind: Option<usize>,
    pub(crate) operation: Option<Operation>,
    /// As JSON, which is all that the server needs.
    pub(crate) patch: Option<String>,
    pub(crate) parsed_patch: OnceLock<Option<json_patch::Patch>>,
    pub(crate) stamped: Vec<(&'static str, String)>,
    pub(crate) refusals: Vec<Refusal>,
    pub(crate) warnings: Vec<String>,
    /// A rule was cut short. With more time, the answer might differ.
    pub(crate) out_of_time: bool,
    /// In observe mode, what would have been done.
    pub(crate) withheld: Option<Withheld>,
}

impl Reply {
    /// Refuses a body that could not be read as a review.
    pub(crate) fn unreadable(body: &[u8], refusal: Refusal) -> Self {
        let uid = request::salvage_uid(body).unwrap_or_default();
        Self { uid, refusals: vec![refusal], ..Self::default() }
    }

    /// Both phases may come to the same warning.
    pub(crate) fn warn(&mut self, warning: &str) {
        let warning = defused(warning);
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Why the write is refused, if it is.
    pub fn refusal(&self) -> Option<String> {
        let causes: Vec<_> = self.refusals.iter().map(Refusal::to_string).collect();
        (!causes.is_empty()).then(|| defused(&causes.join(". ")))
    }

    /// The stamps of an admitted write, if it lacks any.
    pub fn patch(&self) -> Option<&json_patch::Patch> {
        let text = self.patch_text()?;
        self.parsed_patch.get_or_init(|| serde_json::from_str(text).ok()).as_ref()
    }

    pub(crate) fn patch_text(&self) -> Option<&str> {
        self.patch.as_deref().filter(|_| self.refusals.is_empty())
    }

    /// What the client is told either way.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The `AdmissionReview` to send back.
    pub fn to_json(&self) -> Vec<u8> {
        let json = self.encode();
        if json.len() <= MAX_REPLY_BYTES {
            return json;
        }
        let refusal = Reason::TooLarge
            .at("review", "has a uid or a stored host that is too long to send back");
        let refusals = if self.withheld.is_some() { Vec::new() } else { vec![refusal] };
        Self { uid: clipped(&self.uid).into(), refusals, ..Self::default() }.encode()
    }

    /// By hand, because `serde_json` spent 6% of a create's time looking for escapes.
    fn encode(&self) -> Vec<u8> {
        let mut out = String::with_capacity(768);
        out.extend([r#"{"apiVersion":""#, API_VERSION, r#"","kind":""#, KIND]);
        out.push_str(r#"","response":{"uid":"#);
        push_string(&mut out, &self.uid);
        if let Some(message) = self.refusal() {
            // Always 403: on 409 or 422, `kubectl apply --force` deletes the app and creates it anew.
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
            out.push_str(r#"","auditAnnotations":{"#);
            for (position, (key, value)) in self.stamped.iter().enumerate() {
                out.extend((position > 0).then_some(','));
                push_string(&mut out, key);
                out.push(':');
                push_string(&mut out, value);
            }
            out.push('}');
        }
        out.push_str("}}");
        out.into_bytes()
    }
}
