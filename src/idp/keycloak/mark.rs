//! The mark that shows a client to be hostmark's.
//!
//! Whoever may register a client chooses its id and its attributes, so the mark is a MAC. Its key is
//! kept in a client scope that no client uses. Only administrators of the realm can read it
//! there, and it depends on neither hostmark's credential nor its cluster.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::idp::{Error, random_secret};

/// The name of the client scope that holds the key.
pub const SCOPE: &str = "hostmark-ownership";
const KEY: &str = "hostmark.dev/key";
const OPENID_CONNECT: &str = "openid-connect";

#[derive(Deserialize)]
pub struct ClientScope {
    pub id: String,
    pub name: String,
    protocol: Option<String>,
    #[serde(default)]
    attributes: BTreeMap<String, Option<SecretString>>,
}

impl ClientScope {
    pub fn is_for_sign_in(&self) -> bool {
        self.protocol.as_deref() == Some(OPENID_CONNECT) && self.name != SCOPE
    }
}

#[derive(Clone)]
pub struct MarkKey(SecretString);

impl MarkKey {
    pub fn random() -> Result<Self, Error> {
        random_secret().map(Self)
    }

    pub fn among(scopes: &[ClientScope]) -> Option<Self> {
        let key = scopes.iter().find(|scope| scope.name == SCOPE)?.attributes.get(KEY)?.clone();
        key.filter(|key| !key.expose_secret().is_empty()).map(Self)
    }

    pub fn to_scope(&self) -> Value {
        json!({
            "name": SCOPE,
            "description": "hostmark recognises its clients by a key in this scope. Do not delete it.",
            "protocol": OPENID_CONNECT,
            "attributes": {KEY: self.0.expose_secret(), "include.in.openid.provider.metadata": "false"},
        })
    }

    pub fn sign(&self, client_id: &str, record: &str) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&self.hmac(), &message(client_id, record)))
    }

    pub fn verifies(&self, client_id: &str, record: &str, mark: &str) -> bool {
        let tag = BASE64_URL_SAFE_NO_PAD.decode(mark).unwrap_or_default();
        hmac::verify(&self.hmac(), &message(client_id, record), &tag).is_ok()
    }

    fn hmac(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.0.expose_secret().as_bytes())
    }
}

fn message(client_id: &str, record: &str) -> Vec<u8> {
    format!("{}:{client_id}{record}", client_id.len()).into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_holds_for_one_key_one_client_and_one_record() {
        let key = MarkKey("key".into());
        let mark = key.sign("shop", "owner");
        // Marks are stored in Keycloak, so their form may never change.
        assert_eq!(mark, "MY01-bVsli4OJ8zyNHA9nNjqZ0NOhB1iJpLljm9swRE");
        assert!(key.verifies("shop", "owner", &mark));
        assert!(!MarkKey("other".into()).verifies("shop", "owner", &mark));
        for (client_id, record) in [("bank", "owner"), ("shop", "thief"), ("shopo", "wner")] {
            assert!(!key.verifies(client_id, record, &mark), "{client_id} {record}");
        }
        assert!(!key.verifies("shop", "owner", ""));
    }
}
