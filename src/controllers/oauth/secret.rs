//! The Secret that holds a client's credentials.
//!
//! Its annotations hold all the state that must not be lost, because one write can then change
//! the credentials and that state together.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;

use super::client::KIND;
use crate::{
    api::oauth_client::Spec,
    cluster::{Cluster, Error, Metadata},
    idp::{Fingerprint, RENEW},
    reconcile::{InstallationName, Key, Owner, Ownership, abridged, consumers::RESTART_PENDING},
};

pub const CLIENT_ID_KEY: &str = "application_id";
pub const CLIENT_SECRET_KEY: &str = "secret";
/// The annotation that says when the secret was issued. It is written together with the secret, so
/// a renewal is never forgotten or done twice.
pub const ISSUED_AT: &str = "hostmark.dev/issued-at";
/// The annotation that is set before a renewal and removed with its result. While it is there,
/// the provider may already have revoked the stored secret.
pub const RENEWING: &str = "hostmark.dev/renewing";
/// The annotation that hands a Secret and its application to the sweep. It names the provider.
pub const ORPHANED: &str = "hostmark.dev/orphaned";

/// Identifies a Secret by the key of the client that owns it, and by its own name.
pub type SecretKey = (Key, String);

/// What the controller needs to know of a client's Secret. It leaves out the secret itself.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are separate facts")]
pub struct ClientSecret {
    pub uid: String,
    pub resource_version: String,
    /// Whether the Secret belongs to the client that names it.
    pub is_ours: bool,
    /// Whether the Secret still has all of its ownership labels and its owner annotation.
    pub has_ownership_metadata: bool,
    pub is_immutable: bool,
    /// Whether the Secret has the [`RENEWING`] annotation.
    pub is_renewing: bool,
    /// The stored client ID. It counts as missing unless a secret is stored with it.
    pub client_id: Option<String>,
    pub fingerprint: Option<Fingerprint>,
    pub issued_at: Option<Timestamp>,
    /// The value that the client's [`RENEW`] annotation had when the secret was issued.
    pub renewal_request: Option<String>,
    /// The token of a restart that has not reached every Deployment yet.
    pub restart_token: Option<String>,
    /// The provider that the [`ORPHANED`] annotation names.
    pub orphaned_in: Option<String>,
}

impl ClientSecret {
    /// Reads the Secret that the client `owner` names, whoever it belongs to.
    pub fn parse(secret: &Secret, owner: &Owner) -> Self {
        let stored = secret.data.as_ref().and_then(|data| data.get(CLIENT_SECRET_KEY));
        Self {
            uid: secret.uid().to_owned(),
            resource_version: secret.resource_version().to_owned(),
            is_ours: owner.ownership_of(secret) == Ownership::Ours,
            has_ownership_metadata: owner.is_fully_recorded_on(secret),
            is_immutable: secret.immutable.unwrap_or(false),
            is_renewing: secret.annotation(RENEWING).is_some(),
            client_id: stored_client_id(secret),
            fingerprint: stored.map(|value| Fingerprint::of(&value.0)),
            issued_at: secret.annotation(ISSUED_AT).and_then(|time| time.parse().ok()),
            renewal_request: secret.annotation(RENEW).map(abridged),
            restart_token: secret.annotation(RESTART_PENDING).map(abridged),
            orphaned_in: secret.annotation(ORPHANED).map(abridged),
        }
    }

    /// Reads a Secret together with its key, if this installation created it for a client in the
    /// Secret's own namespace.
    pub fn entry(secret: &Secret, installation: &InstallationName) -> Option<(SecretKey, Self)> {
        let owner = Owner::recorded_on(secret)?;
        if owner.installation != *installation
            || &*owner.key.kind != KIND
            || &*owner.key.namespace != secret.namespace()
        {
            return None;
        }
        let parsed = Self::parse(secret, &owner);
        Some(((owner.key, secret.name().to_owned()), parsed))
    }

    /// Whether new credentials can be stored in it.
    pub fn is_writable(&self) -> bool {
        self.is_ours && !self.is_immutable
    }

    /// Returns when the secret is due for renewal, if it has a period and a time of issue.
    pub fn next_renewal(&self, spec: &Spec) -> Option<Timestamp> {
        let days = u64::try_from(spec.renewal_period_days?).ok()?;
        self.issued_at?.checked_add(Duration::from_hours(24 * days)).ok()
    }
}

/// Lists the Secrets of all of an installation's clients, for a command that keeps no watch.
pub async fn list(
    home: &Cluster,
    installation: &InstallationName,
) -> Result<Vec<(SecretKey, ClientSecret)>, Error> {
    let mut entries = Vec::new();
    home.all::<Secret>()
        .for_each(&installation.selector(), |secret, _| {
            entries.extend(ClientSecret::entry(&secret, installation));
        })
        .await?;
    Ok(entries)
}

fn stored_client_id(secret: &Secret) -> Option<String> {
    let data = secret.data.as_ref()?;
    let (client_id, client_secret) = (data.get(CLIENT_ID_KEY)?, data.get(CLIENT_SECRET_KEY)?);
    if client_id.0.is_empty() || client_secret.0.is_empty() {
        return None;
    }
    str::from_utf8(&client_id.0).ok().map(abridged)
}
