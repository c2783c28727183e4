//! The `AdmissionReview` that the API server sends, borrowed from the body.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};

use crate::{
    json::{self, Json},
    refusal::{Reason, Refusal, clipped, quoted},
};

pub const API_VERSION: &str = "admission.k8s.io/v1";
pub const KIND: &str = "AdmissionReview";

/// The API server takes objects of 3 MiB, and an update carries two.
pub const MAX_BYTES: usize = 8 << 20;
/// Bounds every recursion over an object.
const MAX_DEPTH: usize = 128;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an AdmissionReview")]
struct Review<'a> {
    #[serde(borrow)]
    api_version: Cow<'a, str>,
    #[serde(borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an admission request")]
pub struct Request<'a> {
    #[serde(borrow)]
    pub uid: Cow<'a, str>,
    #[serde(borrow)]
    pub kind: GroupVersionKind<'a>,
    #[serde(borrow, default)]
    pub resource: Resource<'a>,
    pub operation: Operation,
    #[serde(borrow, default)]
    pub sub_resource: Cow<'a, str>,
    #[serde(borrow, default)]
    pub namespace: Cow<'a, str>,
    #[serde(borrow)]
    pub object: Option<Json<'a>>,
    #[serde(borrow)]
    pub old_object: Option<Json<'a>>,
    pub dry_run: Option<bool>,
    #[serde(borrow)]
    pub options: Option<Json<'a>>,
    /// The whole review, for the rules that read more of the request than this.
    #[serde(skip)]
    text: &'a str,
}

#[derive(Deserialize)]
#[serde(expecting = "a group, version and kind")]
pub struct GroupVersionKind<'a> {
    #[serde(borrow, default)]
    pub group: Cow<'a, str>,
    #[serde(borrow)]
    pub version: Cow<'a, str>,
    #[serde(borrow)]
    pub kind: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a group, version and resource")]
pub struct Resource<'a> {
    #[serde(borrow)]
    pub resource: Cow<'a, str>,
}

#[derive(Clone, Copy, Debug, Deserialize, Hash, PartialEq, Eq)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

impl Operation {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

impl<'a> Request<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Refusal> {
        if body.len() > MAX_BYTES {
            return Err(too_large());
        }
        if json::nests_deeper_than(MAX_DEPTH, body) {
            let text = format!("is nested more than {MAX_DEPTH} levels deep; flatten the object");
            return Err(Reason::TooLarge.at("review", text));
        }
        let text = str::from_utf8(body).map_err(malformed)?;
        let Review { api_version, kind, request } =
            serde_json::from_str(text).map_err(malformed)?;
        if api_version != API_VERSION || kind != KIND {
            let text = format!(
                "is {} of {}; send an {KIND} of {API_VERSION} (admissionReviewVersions: [v1])",
                quoted(&kind),
                quoted(&api_version),
            );
            return Err(Reason::BadReview.at("review", text));
        }
        Ok(Self { text, ..request })
    }

    pub fn as_json(&self) -> Option<Json<'a>> {
        Json::parse(self.text).ok()?.get("request")
    }
}

pub fn too_large() -> Refusal {
    let text = format!("is larger than {} MiB; make the object smaller", MAX_BYTES >> 20);
    Reason::TooLarge.at("review", text)
}

fn malformed(error: impl fmt::Display) -> Refusal {
    let cause = error.to_string();
    let text =
        format!("is malformed: {}; send an {KIND} of {API_VERSION} as JSON", clipped(&cause));
    Reason::BadReview.at("review", text)
}

/// Finds `request.uid` in a body that may be cut short or broken further on. The API server
/// discards a reply without it, and the user would never see the cause.
pub fn salvage_uid(body: &[u8]) -> Option<String> {
    let mut found = None;
    let seek = Seek { path: &["request", "uid"], found: &mut found };
    let _ = seek.deserialize(&mut serde_json::Deserializer::from_slice(body));
    found
}

/// Keeps what it finds outside its result, so that a later error does not lose it.
struct Seek<'a> {
    path: &'a [&'a str],
    found: &'a mut Option<String>,
}

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        if self.path.is_empty() {
            *self.found = Some(String::deserialize(input)?);
            return Ok(());
        }
        input.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == self.path[0] {
                return map.next_value_seed(Seek { path: &self.path[1..], found: self.found });
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}
