//! What a copy should hold, and how a delivery of a kind's `secrets` makes that of its source.

use std::collections::BTreeMap;

use hostmark_webhook::{Delivery, Tenancy};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use secrecy::ExposeSecret;

use super::{
    config::SECRET_KEY,
    copy::{self, SecretCopy},
    source::{Digest, SecretValue},
    status::Outcome,
};
use crate::{
    cluster::{Metadata, Selector},
    reconcile::{Key, abridged},
};

const BASIC_AUTH: &str = "kubernetes.io/basic-auth";

/// The data and the type of a copy. It is read only when a write may be due, and is never cached.
pub struct Content {
    data: BTreeMap<String, SecretValue>,
    /// `None` stands for `Opaque`.
    pub secret_type: Option<String>,
    pub summary: Summary,
}

/// What caches and plans know of a [`Content`].
#[derive(Clone, PartialEq, Eq)]
pub struct Summary {
    pub digest: Digest,
    pub secret_type: Option<Box<str>>,
}

/// Identifies the source of a delivery. The tenant is empty for an administrator's Secret.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceKey {
    pub tenant: String,
    pub namespace: String,
    pub name: String,
}

impl SourceKey {
    pub fn new(delivery: &Delivery, app: &Key, name: &str) -> Self {
        let (tenant, namespace) = match &delivery.from.namespace {
            Some(namespace) => ("", namespace.as_str()),
            None if app.namespace.is_empty() => (&*app.tenant, "default"),
            None => (&*app.tenant, &*app.namespace),
        };
        Self { tenant: tenant.to_owned(), namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

/// Returns the narrowest selector that shows every source of a delivery.
pub fn selector(delivery: &Delivery) -> Selector {
    match delivery.from.fixed_name() {
        Some(name) => Selector::Name(name.to_owned()),
        None if delivery.from.requires_label => {
            Selector::Labels(format!("{}=true", Delivery::LABEL))
        }
        None => Selector::All,
    }
}

pub fn cache_entry(
    secret: &Secret,
    delivery: &Delivery,
    tenancy: Tenancy,
) -> Option<(SourceKey, Result<Summary, Outcome>)> {
    let name = Some(secret.name()).filter(|name| delivery.from.could_be(name))?.to_owned();
    let tenant = if delivery.from.namespace.is_some() { "" } else { secret.tenant(tenancy)? };
    let key = SourceKey { tenant: tenant.to_owned(), namespace: secret.namespace().into(), name };
    Some((key, Content::of(delivery, Some(secret)).map(|content| content.summary)))
}

/// Returns a Secret's type in the form of [`Summary::secret_type`].
pub fn cached_type(secret_type: Option<&str>) -> Option<Box<str>> {
    secret_type.filter(|name| *name != "Opaque").map(|name| abridged(name).into())
}

/// Returns the keys that Kubernetes demands of a type. Basic authentication needs only one of its.
fn keys_of(secret_type: &str) -> &'static [&'static str] {
    match secret_type {
        "kubernetes.io/dockerconfigjson" => &[".dockerconfigjson"],
        "kubernetes.io/dockercfg" => &[".dockercfg"],
        "kubernetes.io/tls" => &["tls.crt", "tls.key"],
        "kubernetes.io/ssh-auth" => &["ssh-privatekey"],
        BASIC_AUTH => &["password", "username"],
        _ => &[],
    }
}

impl Content {
    pub fn of_client_secret(value: SecretValue) -> Self {
        let summary = Summary { digest: Digest::of(value.expose_secret()), secret_type: None };
        Self { data: [(SECRET_KEY.to_owned(), value)].into(), secret_type: None, summary }
    }

    /// Returns the client secret under another data key.
    pub fn under_key(&self, key: &str) -> Self {
        let value = self.client_secret().map(|it| (key.into(), it.expose_secret().to_vec().into()));
        Self { data: value.into_iter().collect(), secret_type: None, summary: self.summary.clone() }
    }

    /// Makes a copy's content of its source, or returns the reason why there is none.
    pub fn of(delivery: &Delivery, source: Option<&Secret>) -> Result<Self, Outcome> {
        // A Secret without the label counts as missing, so an app cannot even tell that it exists.
        let is_offered = |secret: &&Secret| {
            !delivery.from.requires_label || secret.label(Delivery::LABEL) == Some("true")
        };
        let Some(source) = source.filter(is_offered) else {
            return Err(if delivery.optional {
                Outcome::NotWanted
            } else {
                Outcome::SourceMissing
            });
        };
        if source.type_.as_deref() == Some(Delivery::TOKEN_TYPE) || copy::is_copy(source) {
            return Err(Outcome::SourceNotAllowed);
        }

        let none = BTreeMap::new();
        let all = source.data.as_ref().unwrap_or(&none);
        let mut data = BTreeMap::<&str, &[u8]>::new();
        if delivery.keys.is_empty() {
            data.extend(all.iter().map(|(key, value)| (key.as_str(), value.0.as_slice())));
        }
        for (from, to) in &delivery.keys {
            let value = all.get(from).ok_or_else(|| Outcome::SourceLacksKey(from.clone()))?;
            data.insert(to, &value.0);
        }

        let secret_type = if let Some(name) = &delivery.secret_type {
            let has = |key: &&str| data.contains_key(key);
            let is_enough = name == BASIC_AUTH && keys_of(name).iter().any(has);
            if let Some(key) = keys_of(name).iter().find(|key| !has(key) && !is_enough) {
                return Err(Outcome::SourceLacksKey((*key).to_owned()));
            }
            Some(name)
        } else {
            // Of a type that Kubernetes does not check, any key may be what makes it that type.
            source.type_.as_ref().filter(|name| {
                let known = keys_of(name);
                let mut needed =
                    all.keys().filter(|key| known.is_empty() || known.contains(&&***key));
                delivery.keys.is_empty() || needed.all(|key| delivery.keys.get(key) == Some(key))
            })
        };

        let digest = Digest::of_data(data.iter().map(|(key, value)| (*key, *value)));
        Ok(Self {
            summary: Summary { digest, secret_type: cached_type(secret_type.map(String::as_str)) },
            secret_type: secret_type.cloned(),
            data: data.iter().map(|(key, value)| ((*key).into(), value.to_vec().into())).collect(),
        })
    }

    pub fn client_secret(&self) -> Option<&SecretValue> {
        self.data.get(SECRET_KEY)
    }

    pub fn has_keys_of(&self, copy: &SecretCopy) -> bool {
        copy::hash_keys(self.data.keys()) == copy.hash_of_keys
    }

    /// Returns the data, for a request that writes the copy.
    pub fn exposed(&self) -> BTreeMap<String, ByteString> {
        let expose = |value: &SecretValue| ByteString(value.expose_secret().to_vec());
        self.data.iter().map(|(key, value)| (key.clone(), expose(value))).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Returns the type and the keys of the copy of a labelled TLS Secret, after both `changes`.
    fn copied(changes: &Value, source_changes: &Value) -> Result<String, Outcome> {
        let mut delivery = json!({"name": "a", "from": {"nameField": "spec.a"}, "to": "{name}-a"});
        let mut source = json!({
            "metadata": {"labels": {Delivery::LABEL: "true"}},
            "type": "kubernetes.io/tls",
            "data": {"ca.crt": "", "tls.crt": "", "tls.key": ""},
        });
        json_patch::merge(&mut delivery, changes);
        json_patch::merge(&mut source, source_changes);
        let source = serde_json::from_value(source).unwrap();
        let content = Content::of(&serde_json::from_value(delivery).unwrap(), Some(&source))?;
        let keys: Vec<_> = content.data.into_keys().collect();
        Ok(format!("{}: {}", content.secret_type.as_deref().unwrap_or("Opaque"), keys.join(" ")))
    }

    #[test]
    fn keys_and_types_follow_from_the_source() {
        let lacks = |key: &str| Err(Outcome::SourceLacksKey(key.into()));
        let (same, unlabelled) = (json!({}), json!({"metadata": {"labels": null}}));
        let pair = json!({"keys": {"tls.crt": "tls.crt", "tls.key": "tls.key"}});
        let swapped = json!({"keys": {"tls.crt": "tls.key", "tls.key": "tls.crt"}});
        let whole = Ok("kubernetes.io/tls: ca.crt tls.crt tls.key");
        let placed = json!({"metadata": {"annotations": {copy::PLACED_IN: "a"}}});
        for (changes, source, expected) in [
            (&same, &same, whole.clone()),
            (&pair, &same, Ok("kubernetes.io/tls: tls.crt tls.key")),
            (&pair, &json!({"type": "example.com/own"}), Ok("Opaque: tls.crt tls.key")),
            (&swapped, &same, Ok("Opaque: tls.crt tls.key")),
            (&json!({"keys": {"ca.crt": "CA"}}), &same, Ok("Opaque: CA")),
            (&json!({"keys": {"token": "CA"}}), &same, lacks("token")),
            (&json!({"type": "kubernetes.io/tls"}), &json!({"type": "Opaque"}), whole.clone()),
            (&json!({"type": "kubernetes.io/ssh-auth"}), &same, lacks("ssh-privatekey")),
            (&same, &unlabelled, Err(Outcome::SourceMissing)),
            (&json!({"optional": true}), &unlabelled, Err(Outcome::NotWanted)),
            (&json!({"from": {"nameField": null, "name": "fixed"}}), &unlabelled, whole),
            (&same, &json!({"type": Delivery::TOKEN_TYPE}), Err(Outcome::SourceNotAllowed)),
            (&same, &placed, Err(Outcome::SourceNotAllowed)),
        ] {
            assert_eq!(copied(changes, source), expected.map(str::to_owned), "{changes} {source}");
        }
    }
}
