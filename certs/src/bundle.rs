//! All that the replicas share, and its form as the entries of a Secret.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Error, Identity, identity, issue::Pair};

const SERVING: [&str; 2] = ["tls.crt", "tls.key"];
const SIGNER: [&str; 2] = ["ca.crt", "ca.key"];
const NEXT: [&str; 2] = ["next-ca.crt", "next-ca.key"];
const PROGRESS: &str = "rotation.json";

/// A CA, a certificate that it signed, and the state of the CA's rotation.
#[derive(Clone)]
pub struct Bundle {
    pub(crate) signer: Pair,
    pub(crate) serving: Pair,
    /// The CA that signs next, trusted ahead of time.
    pub(crate) next: Option<Pair>,
    pub(crate) progress: Progress,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// When the next CA was first seen in every `caBundle`.
    pub next_trusted_since: Option<Timestamp>,
    /// Earlier CAs, still trusted for replicas that have yet to see the switch.
    pub retired: Vec<Retired>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Retired {
    pub certificate: String,
    pub until: Timestamp,
}

pub type Entries = BTreeMap<String, Vec<u8>>;

impl Bundle {
    /// Reads the entries of a Secret.
    ///
    /// # Errors
    /// When any part is missing, garbled, or does not belong with the rest.
    pub fn decode(entries: &Entries) -> Result<Self, Error> {
        let signer = Self::signer_in(entries)?;
        let serving = pair(entries, SERVING)?;
        if !serving.is_signed_by(&signer) {
            return Err(Error::Corrupt(SERVING[0]));
        }
        let next = entries.contains_key(NEXT[0]).then(|| authority(entries, NEXT)).transpose()?;
        let progress = match entries.get(PROGRESS) {
            None => Progress::default(),
            Some(json) => serde_json::from_slice(json).map_err(|_| Error::Corrupt(PROGRESS))?,
        };
        for retired in &progress.retired {
            identity::certificates(retired.certificate.as_bytes())
                .map_err(|_| Error::Corrupt(PROGRESS))?;
        }
        Ok(Self { signer, serving, next, progress })
    }

    pub(crate) fn signer_in(entries: &Entries) -> Result<Pair, Error> {
        authority(entries, SIGNER)
    }

    /// Whether the entries are a working certificate that no bundle would hold: somebody else's.
    pub fn is_foreign(entries: &Entries) -> bool {
        pair(entries, SERVING).is_ok() && !entries.contains_key(SIGNER[1])
    }

    /// The entries of the Secret. `None` is one that must be absent.
    pub fn encode(&self) -> Vec<(&'static str, Option<Vec<u8>>)> {
        let mut entries = vec![(PROGRESS, serde_json::to_vec(&self.progress).ok())];
        let pairs = [
            (SIGNER, Some(&self.signer)),
            (SERVING, Some(&self.serving)),
            (NEXT, self.next.as_ref()),
        ];
        for ([certificate, key], pair) in pairs {
            entries.push((certificate, pair.map(|pair| pair.certificate.clone().into())));
            entries.push((key, pair.map(|pair| pair.key.clone().into())));
        }
        entries
    }

    /// What to serve.
    pub fn identity(&self) -> &Identity {
        &self.serving.identity
    }

    /// Whether the serving certificate is for this DNS name or IP address.
    pub fn certifies(&self, host: &str) -> bool {
        self.serving.names().iter().any(|name| name.eq_ignore_ascii_case(host))
    }

    /// When the CA that signs now expires.
    pub fn ca_not_after(&self) -> Timestamp {
        self.signer.identity.not_after()
    }

    /// The CAs that callers must trust, as PEM.
    pub fn ca_bundle(&self) -> String {
        let current = [Some(&self.signer), self.next.as_ref()].into_iter().flatten();
        let retired = self.progress.retired.iter().map(|retired| &retired.certificate);
        current
            .map(|pair| &pair.certificate)
            .chain(retired)
            .flat_map(|pem| [pem.trim(), "\n"])
            .collect()
    }

    /// Whether a caller with this `caBundle` accepts what is served now.
    pub fn is_trusted_by(&self, ca_bundle: &[u8]) -> bool {
        identity::certificates(ca_bundle)
            .is_ok_and(|trusted| trusted.contains(&self.signer.identity.key.cert[0]))
    }
}

fn authority(entries: &Entries, keys: [&'static str; 2]) -> Result<Pair, Error> {
    Some(pair(entries, keys)?).filter(Pair::is_authority).ok_or(Error::Corrupt(keys[0]))
}

fn pair(entries: &Entries, [certificate, key]: [&'static str; 2]) -> Result<Pair, Error> {
    let text = |name| {
        entries
            .get(name)
            .and_then(|bytes| String::from_utf8(bytes.clone()).ok())
            .ok_or(Error::Corrupt(name))
    };
    Pair::parse(text(certificate)?, text(key)?)
}
