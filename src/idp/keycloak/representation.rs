//! Translates between Keycloak's JSON for a client and hostmark's terms.

use std::collections::BTreeMap;

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ABILITIES, mark::MarkKey};
use crate::idp::{Client, Credentials, Fingerprint, Overlap, Registration, SecretState};

/// The client scope that puts the subject into access tokens.
pub const BASIC: &str = "basic";

/// The attribute by which a realm's client policy can select hostmark's clients. It proves nothing.
const MANAGED: &str = "hostmark.dev/managed";
const RECORD: &str = "hostmark.dev/owner";
const MARK: &str = "hostmark.dev/mark";
/// The attribute that holds [`SecretState::request`].
pub const REQUEST: &str = "hostmark.dev/renew";
/// The attribute that holds the fingerprint of the secret which the last renewal was to replace.
pub const REPLACES: &str = "hostmark.dev/replaces";
/// Keycloak sets this attribute only for a secret that it has drawn itself.
const ISSUED_AT: &str = "client.secret.creation.time";

/// The settings of every client of hostmark's. It gets only the code flow, and its tokens carry none
/// of a user's roles, which would otherwise let a tenant act as an administrator who signs in.
const SWITCHES: [(&str, bool); 6] = [
    ("standardFlowEnabled", true),
    ("implicitFlowEnabled", false),
    ("directAccessGrantsEnabled", false),
    ("serviceAccountsEnabled", false),
    ("fullScopeAllowed", false),
    ("bearerOnly", false),
];
const AUTHENTICATOR: &str = "client-secret";

/// It has no `Debug`, because it holds the secret, and the previous one among its attributes.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Representation {
    pub id: String,
    pub client_id: String,
    pub access: Access,
    name: Option<String>,
    enabled: bool,
    secret: Option<SecretString>,
    client_authenticator_type: Option<String>,
    public_client: bool,
    redirect_uris: Vec<String>,
    default_client_scopes: Vec<String>,
    optional_client_scopes: Vec<String>,
    attributes: BTreeMap<String, Option<SecretString>>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

/// What the caller may do with a client.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Access {
    pub manage: bool,
}

impl Representation {
    /// Returns the record, if its mark was made with `key`.
    pub fn record(&self, key: Option<&MarkKey>) -> Option<&str> {
        let (record, mark) = (self.attribute(RECORD)?, self.attribute(MARK)?);
        key?.verifies(&self.client_id, record, mark).then_some(record)
    }

    pub fn read(self, key: Option<&MarkKey>) -> Credentials {
        let Some(record) = self.record(key).map(str::to_owned) else {
            let Self { id, client_id, .. } = self;
            let client = Client { id, client_id, is_foreign: true, ..Client::default() };
            return Credentials { client, secret: SecretString::default() };
        };
        let is_set =
            |(name, on): &(&str, bool)| self.others.get(*name).is_some_and(|value| value == on);
        let is_altered = !SWITCHES.iter().all(is_set)
            || self.client_authenticator_type.as_deref() != Some(AUTHENTICATOR)
            || self.attribute(MANAGED) != Some("true");
        let client = Client {
            secret: self.secret_state(),
            id: self.id,
            client_id: self.client_id,
            name: self.name.unwrap_or_default(),
            redirect_uris: self.redirect_uris,
            confidential: Some(!self.public_client),
            scopes: Some([self.default_client_scopes, self.optional_client_scopes].concat()),
            record: Some(record),
            is_foreign: false,
            is_altered,
            is_disabled: !self.enabled,
        };
        Credentials { client, secret: self.secret.unwrap_or_default() }
    }

    fn secret_state(&self) -> SecretState {
        let request = self.attribute(REQUEST).map(str::to_owned);
        if self.public_client {
            return SecretState { request, ..SecretState::default() };
        }
        let secret = self.secret.as_ref().map(ExposeSecret::expose_secret).unwrap_or_default();
        let fingerprint = Fingerprint::of(secret);
        let replaces = self.attribute(REPLACES);
        let is_replaced = replaces.map(|old| old != fingerprint.encoded());
        let expires_at = self.time("client.secret.expiration.time");
        let overlap = match self.time("client.secret.rotated.expiration.time") {
            Some(end) => Overlap::Until(end),
            None if is_replaced == Some(true) => Overlap::None,
            // The policy that allows an overlap also makes secrets expire.
            None if expires_at.is_some() => Overlap::Unknown,
            None => Overlap::NotSetUp,
        };
        SecretState {
            fingerprint: Some(fingerprint),
            issued_at: self.time(ISSUED_AT),
            expires_at,
            request,
            is_renewing: is_replaced == Some(false) || secret.is_empty(),
            overlap,
        }
    }

    fn attribute(&self, name: &str) -> Option<&str> {
        Some(self.attributes.get(name)?.as_ref()?.expose_secret())
    }

    fn time(&self, attribute: &str) -> Option<Timestamp> {
        let seconds = self.attribute(attribute)?.parse().ok().filter(|seconds| *seconds > 0)?;
        Timestamp::from_second(seconds).ok()
    }
}

/// Returns only the fields that hostmark keeps, because a whole client would restore an old secret.
pub fn to_update(wanted: &Registration) -> Value {
    let mut body = json!({
        "name": wanted.name,
        "redirectUris": wanted.redirect_uris,
        "publicClient": !wanted.confidential,
        "clientAuthenticatorType": AUTHENTICATOR,
        "attributes": {MANAGED: "true"},
    });
    for (name, on) in SWITCHES {
        body[name] = on.into();
    }
    body
}

pub fn to_create(wanted: &Registration, key: &MarkKey, secret: &str) -> Value {
    let Registration { client_id, record, .. } = wanted;
    let mut body = to_update(wanted);
    body["clientId"] = json!(client_id);
    body["enabled"] = json!(true);
    body["protocol"] = json!("openid-connect");
    body["secret"] = json!(secret);
    // `+` stands for the origins of the redirect URIs, whatever those become.
    body["webOrigins"] = json!(["+"]);
    if let Some(scopes) = &wanted.scopes {
        let is_optional = |scope: &&String| !ABILITIES.implicit_scopes.contains(&scope.as_str());
        body["defaultClientScopes"] = json!([BASIC]);
        body["optionalClientScopes"] = scopes.iter().filter(is_optional).cloned().collect();
    }
    let attributes = &mut body["attributes"];
    attributes[ISSUED_AT] = json!(Timestamp::now().as_second().to_string());
    attributes[RECORD] = json!(record);
    attributes[MARK] = json!(key.sign(client_id, record));
    if let Some(request) = wanted.request() {
        attributes[REQUEST] = request.into();
    }
    body
}
