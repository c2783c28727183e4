//! The answer to a review, and its form on the wire.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;

use crate::{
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
    pub(crate) patch: Option<json_patch::Patch>,
    pub(crate) stamped: BTreeMap<&'static str, String>,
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
        self.patch.as_ref().filter(|_| self.refusals.is_empty())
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

    fn encode(&self) -> Vec<u8> {
        let patch = self.patch().map(|patch| BASE64_STANDARD.encode(to_vec(patch)));
        // Always 403: on 409 or 422, `kubectl apply --force` deletes the app and creates it anew.
        let forbid =
            |message| Status { status: "Failure", code: 403, reason: "Forbidden", message };
        let response = Response {
            uid: &self.uid,
            allowed: self.refusals.is_empty(),
            status: self.refusal().map(forbid),
            patch_type: patch.is_some().then_some("JSONPatch"),
            audit_annotations: patch.is_some().then_some(&self.stamped),
            patch,
            warnings: &self.warnings,
        };
        to_vec(&Review { api_version: API_VERSION, kind: KIND, response })
    }
}

fn to_vec(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(768);
    // These types hold only strings, numbers and string-keyed maps, which always serialize.
    let _ = serde_json::to_writer(&mut bytes, value);
    bytes
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a> {
    api_version: &'static str,
    kind: &'static str,
    response: Response<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    warnings: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    audit_annotations: Option<&'a BTreeMap<&'static str, String>>,
}

#[derive(Serialize)]
#[expect(clippy::struct_field_names, reason = "the wire format names them")]
struct Status {
    status: &'static str,
    code: u16,
    reason: &'static str,
    message: String,
}
