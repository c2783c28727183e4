//! Strings that are checked as the config is read, so that an error has its line.

use hostmark_webhook::names;

/// Declares one, from a test and the words for what would pass it.
macro_rules! checked_string {
    ($name:ident, $valid:expr, $expected:literal) => {
        #[derive(Clone, serde::Deserialize, PartialEq, Eq, PartialOrd, Ord)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                let valid: fn(&str) -> bool = $valid;
                if valid(&text) {
                    Ok(Self(text))
                } else {
                    Err(format!("{text:?} is not valid here: write {}", $expected))
                }
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }
    };
}
pub(crate) use checked_string;

checked_string!(Name, names::is_dns_name, "lower-case letters, digits, hyphens and dots");
