//! The checked type for a base domain.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{MAX_LABEL, MAX_NAME, is_dns_name};

/// A base domain: the part of a host after its first label.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Eq)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Domain(String);

impl Domain {
    /// The longest base domain. It leaves room in a host for the longest first label and its dot.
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
    fn a_domain_is_a_bare_dns_name() {
        let too_long = format!("{0}.{0}.{0}", "a".repeat(63));
        for bad in
            ["", "https://a.com", "*.a.com", "a.com.", "A.com", "a..com", "-a.com", &too_long]
        {
            assert!(bad.parse::<Domain>().unwrap_err().contains("is not a base domain"), "{bad}");
        }
    }
}
