//! Makes CAs and serving certificates.

use std::{net::IpAddr, time::SystemTime};

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use x509_parser::extensions::GeneralName;

use crate::{Error, Identity};

/// Certificates are valid from this long ago, for API servers whose clocks are behind.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(1);

/// A certificate and its key, as stored and as parsed. It has no `Debug`, to keep the key unseen.
#[derive(Clone)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
    pub identity: Identity,
}

impl Pair {
    pub fn parse(certificate: String, key: String) -> Result<Self, Error> {
        let identity = Identity::from_pem(certificate.as_bytes(), key.as_bytes())?;
        Ok(Self { certificate, key, identity })
    }

    pub fn new_authority(now: Timestamp, not_after: Timestamp) -> Result<Self, Error> {
        let mut params = params(&[], &format!("hostmark CA {now}"), now, not_after)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate().map_err(failed)?;
        Self::parse(params.self_signed(&key).map_err(failed)?.pem(), key.serialize_pem())
    }

    /// A serving certificate signed by this CA, which it never outlives.
    pub fn issue(
        &self,
        names: &[String],
        now: Timestamp,
        not_after: Timestamp,
    ) -> Result<Self, Error> {
        let mut params = params(names, "hostmark", now, not_after.min(self.identity.not_after()))?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(failed)?;
        Self::parse(
            params.signed_by(&key, &self.issuer()?).map_err(failed)?.pem(),
            key.serialize_pem(),
        )
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>, Error> {
        Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key).map_err(failed)?)
            .map_err(failed)
    }

    pub fn is_authority(&self) -> bool {
        self.identity.certificate().is_ok_and(|parsed| parsed.is_ca()) && self.issuer().is_ok()
    }

    pub fn is_signed_by(&self, authority: &Self) -> bool {
        match (self.identity.certificate(), authority.identity.certificate()) {
            (Ok(own), Ok(theirs)) => own.verify_signature(Some(theirs.public_key())).is_ok(),
            _ => false,
        }
    }

    /// The DNS names and IP addresses that it is valid for.
    pub fn names(&self) -> Vec<String> {
        let Ok(parsed) = self.identity.certificate() else { return Vec::new() };
        let Ok(Some(extension)) = parsed.subject_alternative_name() else { return Vec::new() };
        let text = |name: &GeneralName<'_>| match *name {
            GeneralName::DNSName(name) => Some(name.to_owned()),
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                Some(v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
            }
            _ => None,
        };
        extension.value.general_names.iter().filter_map(text).collect()
    }
}

fn params(
    names: &[String],
    subject: &str,
    now: Timestamp,
    not_after: Timestamp,
) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(names).map_err(failed)?;
    params.distinguished_name.push(DnType::CommonName, subject);
    params.not_before = SystemTime::from(now - CLOCK_SKEW).into();
    params.not_after = SystemTime::from(not_after).into();
    Ok(params)
}

#[expect(clippy::needless_pass_by_value, reason = "it is given to map_err")]
fn failed(error: rcgen::Error) -> Error {
    Error::Issue(error.to_string())
}
