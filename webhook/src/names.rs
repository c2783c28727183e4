//! How hosts, Secrets and generated objects are named.

use std::{fmt, str::FromStr};

use hyper::Uri;
use serde::Deserialize;
use sha2::{Digest, Sha256};

const MAX_LABEL: usize = 63;
const MAX_NAME: usize = 253;
const HASH_DIGITS: usize = 12;
/// What a label has left after the hyphen and the tenant hash.
pub(crate) const MAX_PREFIX: usize = MAX_LABEL - 1 - HASH_DIGITS;

const SECRET_PREFIX: &str = "cloud-credentials-";
/// The longest instance name whose Secret name is still a valid name.
pub(crate) const MAX_NAME_WITH_CREDENTIALS: usize = MAX_NAME - SECRET_PREFIX.len();

/// The first 12 hex digits of the SHA-256 of `tenant`. It can never change: hosts hold it, and so
/// do the names of GitLab applications and the annotations that restart Deployments.
pub fn tenant_hash(tenant: &str) -> String {
    hex(&Sha256::digest(tenant)[..HASH_DIGITS / 2])
}

fn hex(bytes: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(digit).collect()
}

/// The name of the Secret that holds an instance's credentials.
pub fn credentials_secret_name(instance: &str) -> String {
    [SECRET_PREFIX, instance].concat()
}

/// Whether `text` is a lower-case RFC 1123 label.
pub fn is_dns_label(text: &str) -> bool {
    (1..=MAX_LABEL).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !text.starts_with('-')
        && !text.ends_with('-')
}

/// Whether `text` is a lower-case RFC 1123 name: labels joined by dots.
pub fn is_dns_name(text: &str) -> bool {
    text.len() <= MAX_NAME && text.split('.').all(is_dns_label)
}

/// Whether `url` could be an OIDC issuer.
pub fn is_issuer_url(url: &str) -> bool {
    !url.contains(['?', '#'])
        && url.parse::<Uri>().is_ok_and(|uri| {
            uri.scheme_str() == Some("https")
                && uri.authority().is_some_and(|authority| {
                    // Anything beside the host must be a port.
                    let rest = authority.as_str().strip_prefix(authority.host());
                    !authority.host().is_empty()
                        && !authority.as_str().contains('@')
                        && (rest == Some("") || authority.port().is_some())
                })
        })
}

/// Whether `host` is exactly the label of this prefix and tenant, under one of `domains`.
pub fn is_valid_host<'a>(
    host: &str,
    prefix: &str,
    tenant: &str,
    domains: impl IntoIterator<Item = &'a Domain>,
) -> bool {
    host.split_once('.').is_some_and(|(label, domain)| {
        is_dns_label(label)
            && is_dns_label(prefix)
            && label.rsplit_once('-') == Some((prefix, &tenant_hash(tenant)))
            && domains.into_iter().any(|accepted| accepted.0 == domain)
    })
}

/// Stands for one object, from its installation, tenant, namespace, `Kind.group` and name.
pub fn owner_id(parts: [&str; 5]) -> String {
    hex(&Sha256::digest(parts.join("/"))[..16])
}

/// The id of an app's client at the platform's provider, from the parts of its [`owner_id`].
pub fn platform_client_id(parts: [&str; 5]) -> String {
    format!("hostmark-{}", owner_id(parts))
}

/// Completes a `generateName` as the API server does, but short enough to be a host prefix.
pub(crate) fn generate(base: &str) -> String {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    const SUFFIX: usize = 5;

    let suffix = (0..SUFFIX).map(|_| char::from(ALPHABET[fastrand::usize(..ALPHABET.len())]));
    base.chars().take(MAX_PREFIX - SUFFIX).chain(suffix).collect()
}

/// A domain under which hosts are made.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "String")]
pub struct Domain(String);

impl Domain {
    /// Leaves room for the longest first label and its dot.
    const MAX: usize = MAX_NAME - MAX_LABEL - 1;

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Domain {
    type Error = String;

    fn try_from(domain: String) -> Result<Self, String> {
        if domain.len() <= Self::MAX && is_dns_name(&domain) {
            Ok(Self(domain))
        } else {
            Err(format!(
                "{domain:?} is not a base domain: write a lower-case DNS name of at most {} \
                 characters, such as apps.example.com, with no scheme, wildcard or final dot",
                Self::MAX
            ))
        }
    }
}

impl FromStr for Domain {
    type Err = String;

    fn from_str(domain: &str) -> Result<Self, String> {
        domain.to_owned().try_into()
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_are_the_head_of_sha256() {
        assert_eq!(tenant_hash("default"), "37a8eec1ce19");
        assert_eq!(tenant_hash("root"), "4813494d137e");
        assert_eq!(tenant_hash("886"), "000f21ac06ac", "leading zeros stay");
    }

    #[test]
    fn generated_names_fit_a_prefix() {
        assert_eq!(generate("shop-").len(), 10);
        let long = generate(&"a".repeat(200));
        assert!(long.len() == MAX_PREFIX && is_dns_label(&long), "{long}");
    }

    #[test]
    fn a_domain_is_a_bare_dns_name() {
        let too_long = format!("{0}.{0}.{0}", "a".repeat(63));
        for bad in
            ["", "https://a.com", "*.a.com", "a.com.", "A.com", "a..com", "-a.com", &too_long]
        {
            assert!(bad.parse::<Domain>().unwrap_err().contains("is not a base domain"), "{bad}");
        }
    }
}
