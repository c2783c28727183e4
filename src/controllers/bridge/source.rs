//! The source Secret, in which a tenant keeps the client secrets of its apps.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::api::core::v1::Secret;
use secrecy::SecretSlice;
use sha2::{Digest as _, Sha256};

use super::{BridgeController, app::App, config::SourceConfig, status::Outcome};
use crate::{cluster::Metadata, idp::Fingerprint, reconcile::Key};

/// The most data keys of one source Secret that are cached.
const CACHED_KEYS: usize = 1024;

/// A secret value itself. It is read only when a write may be due, and is never cached.
pub type SecretValue = SecretSlice<u8>;

/// The hash that stands for a secret value in caches and plans. It is never stored or logged,
/// because a weak value could be guessed from it.
#[derive(Clone, Copy, Hash, PartialEq, Eq)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(value: &[u8]) -> Self {
        Self(Sha256::digest(value).into())
    }

    /// Hashes all of a Secret's data, which must be in the order of its keys.
    pub fn of_data<'a>(data: impl Iterator<Item = (&'a str, &'a [u8])>) -> Self {
        let mut hasher = Sha256::new();
        for part in data.flat_map(|(key, value)| [key.as_bytes(), value]) {
            hasher.update(part.len().to_be_bytes());
            hasher.update(part);
        }
        Self(hasher.finalize().into())
    }
}

impl From<Fingerprint> for Digest {
    fn from(fingerprint: Fingerprint) -> Self {
        Self(fingerprint.0)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Digest(..)")
    }
}

/// Identifies a source Secret. All of them have the same name, so that is left out.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceLocation {
    pub tenant: String,
    namespace: String,
}

impl SourceLocation {
    /// Returns the location of an app's source Secret.
    pub fn for_app(app: &Key, controller: &BridgeController) -> Self {
        let source = &controller.config.source;
        let namespace = source.namespace(app, controller.tenancy);
        // A shared Secret is cached like any other, with its own namespace as its tenant.
        let tenant = if source.is_shared(controller.tenancy) { namespace } else { &app.tenant };
        Self { tenant: tenant.to_owned(), namespace: namespace.to_owned() }
    }
}

/// The data keys of a source Secret that may be copied, each with the digest of its value.
pub struct SourceSecret {
    digests: Vec<(String, Digest)>,
    /// Whether it has more keys than are cached. Only a live read can then show that one is missing.
    pub is_partial: bool,
}

impl SourceSecret {
    pub fn cache_entry(
        secret: &Secret,
        controller: &BridgeController,
    ) -> Option<(SourceLocation, Self)> {
        let location = SourceLocation {
            tenant: secret.tenant(controller.tenancy)?.to_owned(),
            namespace: secret.namespace().to_owned(),
        };
        let config = &controller.config.source;
        Some((location, Self::read(secret, |key| config.allows_key(key))))
    }

    fn read(secret: &Secret, is_wanted: impl Fn(&str) -> bool) -> Self {
        let mut wanted = secret.data.iter().flatten().filter(|(key, _)| is_wanted(key));
        let cached = wanted.by_ref().take(CACHED_KEYS);
        let digests = cached.map(|(key, value)| (key.clone(), Digest::of(&value.0))).collect();
        Self { digests, is_partial: wanted.next().is_some() }
    }
}

/// Returns the digest of the value that `app` asks for, or the reason why it gets none.
pub fn digest_for(
    app: &App,
    source: Option<&SourceSecret>,
    config: &SourceConfig,
) -> Result<Digest, Outcome> {
    let wanted = app.wanted_key(config);
    if !config.allows_key(wanted) {
        return Err(Outcome::SourceKeyNotAllowed);
    }
    let source = source.ok_or(Outcome::SourceMissing)?;
    match source.digests.iter().find(|(key, _)| key == wanted) {
        None => Err(Outcome::SourceKeyMissing),
        Some((_, digest)) if *digest == Digest::of(b"") => Err(Outcome::SourceKeyEmpty),
        Some((_, digest)) => Ok(*digest),
    }
}

/// Returns the value that `app` asks for, after the same checks as [`digest_for`] makes.
pub fn value_for(
    app: &App,
    secret: Option<Secret>,
    config: &SourceConfig,
) -> Result<SecretValue, Outcome> {
    let is_wanted = |key: &str| key == app.wanted_key(config);
    let source = secret.as_ref().map(|secret| SourceSecret::read(secret, is_wanted));
    digest_for(app, source.as_ref(), config)?;
    let mut data: BTreeMap<_, _> = secret.and_then(|secret| secret.data).unwrap_or_default();
    let value = data.remove(app.wanted_key(config)).ok_or(Outcome::SourceKeyMissing)?;
    Ok(value.0.into())
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn a_key_that_is_not_cached_is_still_read_live() {
        let config = SourceConfig::default();
        let key = |index: usize| format!("{}{index:05}", config.key());
        let data = (0..=CACHED_KEYS).map(|index| (key(index), ByteString(key(index).into())));
        let secret = Secret { data: Some(data.collect()), ..Secret::default() };

        let cached = SourceSecret::read(&secret, |_| true);
        assert_eq!((cached.digests.len(), cached.is_partial), (CACHED_KEYS, true));
        let app = App { source_key: Some(key(CACHED_KEYS).into()), ..App::default() };
        let value = value_for(&app, Some(secret), &config).unwrap();
        assert_eq!(value.expose_secret(), key(CACHED_KEYS).as_bytes());
    }
}
