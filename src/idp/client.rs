//! An OAuth client in terms that fit every provider, and when its secret is due for renewal.

use std::{fmt, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use secrecy::SecretString;
use sha2::{Digest, Sha256};

use super::{Abilities, Error};

/// The annotation with which a tenant asks for a new secret. Each new value renews it once.
pub const RENEW: &str = "hostmark.dev/renew";

/// A client as its provider has it. It holds no secret, so it may be cached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_field_names, reason = "`client_id` is OAuth's own word")]
pub struct Client {
    /// What the provider's API addresses the client by.
    pub id: String,
    pub client_id: String,
    pub name: String,
    pub redirect_uris: Vec<String>,
    pub confidential: Option<bool>,
    pub scopes: Option<Vec<String>>,
    /// The [`Registration::record`], if the provider keeps one that only hostmark can write.
    pub record: Option<String>,
    /// Whether the provider shows that hostmark did not make it. Only its ids are filled in then.
    pub is_foreign: bool,
    /// Whether somebody has changed a setting that hostmark gives all clients of this provider.
    pub is_altered: bool,
    /// Whether an administrator has switched it off. That is how an incident is stopped, so it is
    /// reported and never undone.
    pub is_disabled: bool,
    pub secret: SecretState,
}

/// A client together with its secret.
pub struct Credentials {
    pub client: Client,
    pub secret: SecretString,
}

/// A client as hostmark wants it.
pub struct Registration {
    /// It counts only with [`Abilities::reads_back`].
    pub client_id: String,
    pub name: String,
    pub redirect_uris: Vec<String>,
    pub confidential: bool,
    /// `None` leaves the scopes to the provider.
    pub scopes: Option<Vec<String>>,
    /// Says whose client it is, in characters that a URL's fragment may have.
    pub record: String,
    /// The value of the annotation [`RENEW`] that a new secret fulfils.
    pub renewal_request: Option<String>,
    /// The time of issue, for a provider that keeps none of its own. `None` leaves it unknown.
    pub issued_at: Option<Timestamp>,
}

impl Registration {
    /// Returns the [`SecretState::request`] of a new secret. A tenant's text stays on the cluster.
    pub(super) fn request(&self) -> Option<String> {
        self.renewal_request.as_ref().map(|request| Fingerprint::of(request).encoded())
    }
}

/// What a provider tells about a client's secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SecretState {
    pub fingerprint: Option<Fingerprint>,
    pub issued_at: Option<Timestamp>,
    /// When the provider stops accepting it.
    pub expires_at: Option<Timestamp>,
    /// The encoded fingerprint of the last renewal request that it fulfils.
    pub request: Option<String>,
    /// Whether a renewal has begun, and has not replaced it yet.
    pub is_renewing: bool,
    pub overlap: Overlap,
}

impl SecretState {
    pub fn fulfils(&self, request: &str) -> bool {
        self.request == Some(Fingerprint::of(request).encoded())
    }

    /// Returns when two thirds of its life are over, if it expires. The rest is left for outages.
    pub fn renew_by(&self) -> Option<Timestamp> {
        let (issued_at, expires_at) = (self.issued_at.unwrap_or_default(), self.expires_at?);
        let life = expires_at.duration_since(issued_at);
        // An expiry from before the last renewal would cause one renewal after the other.
        life.is_positive().then(|| expires_at.checked_sub(life / 3).ok()).flatten()
    }

    /// Whether it must be renewed. With a `period`, a secret of unknown age counts as due.
    pub fn is_due(&self, request: Option<&str>, period: Option<Duration>, now: Timestamp) -> bool {
        let has_passed = |period| {
            self.issued_at.is_none_or(|at| at.checked_add(period).is_ok_and(|end| end <= now))
        };
        self.is_renewing
            || request.is_some_and(|request| !self.fulfils(request))
            || period.is_some_and(has_passed)
            || self.renew_by().is_some_and(|time| time <= now)
    }
}

/// Whether a client's old secret outlives a renewal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overlap {
    /// No renewal has shown it yet.
    #[default]
    Unknown,
    /// There was no renewal, and nothing shows that the provider is set up for an overlap.
    NotSetUp,
    /// The last renewal ended the old secret at once.
    None,
    /// The last renewal left the old secret valid until then.
    Until(Timestamp),
}

impl Overlap {
    /// Returns what a condition's message ends with.
    pub fn note(self, abilities: &Abilities) -> String {
        let product = abilities.product;
        let why = if abilities.overlaps {
            format!("ask an administrator for a secret rotation policy in {product}")
        } else {
            format!("{product} cannot let two secrets overlap")
        };
        match self {
            Self::Unknown => String::new(),
            Self::NotSetUp => format!("; a renewal would end the old secret at once; {why}"),
            Self::None => format!("; the last renewal ended the old secret at once; {why}"),
            Self::Until(end) => format!("; the last renewal left the old secret valid until {end}"),
        }
    }
}

/// The SHA-256 of a secret. It does not print, because a weak secret could be guessed from it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint(pub [u8; 32]);

impl Fingerprint {
    pub fn of(value: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(value).into())
    }

    pub(super) fn encoded(self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.0)
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Fingerprint(..)")
    }
}

/// Returns 32 random bytes, in base64url.
pub fn random_secret() -> Result<SecretString, Error> {
    let mut bytes = [0; 32];
    let filled = hostmark_certs::provider().secure_random.fill(&mut bytes);
    filled.map_err(|_| Error::Unsupported("the system", "give random bytes"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_due_on_request_by_period_and_before_it_expires() {
        let at = |second| Timestamp::from_second(second).ok();
        let issued = || SecretState { issued_at: at(100), ..SecretState::default() };
        let expiring = |second| SecretState { expires_at: at(second), ..issued() };
        let asked = || SecretState { request: Some(Fingerprint::of("1").encoded()), ..issued() };
        for (name, state, request, period, expected) in [
            ("nothing asks for it", issued(), None, None, false),
            ("a first request", issued(), Some("1"), None, true),
            ("a fulfilled request", asked(), Some("1"), None, false),
            ("another request", asked(), Some("2"), None, true),
            ("a removed request", asked(), None, None, false),
            ("it was cut short", SecretState { is_renewing: true, ..asked() }, None, None, true),
            ("the period has ended", issued(), None, Some(60), true),
            ("the period has not ended", issued(), None, Some(61), false),
            ("unknown age", SecretState::default(), None, Some(61), true),
            ("a third of its life is left", expiring(190), None, Some(999), true),
            ("more is left", expiring(193), None, None, false),
            ("the expiry is an earlier secret's", expiring(90), None, None, false),
        ] {
            let is_due = state.is_due(request, period.map(Duration::from_secs), at(160).unwrap());
            assert_eq!(is_due, expected, "{name}");
        }
    }
}
