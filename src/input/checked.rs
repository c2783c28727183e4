//! Config values that are checked during deserialization, so that an error can name its line.

use hostmark_webhook::names;

/// Declares a string type from a predicate and a description of the strings that it accepts.
macro_rules! checked_string {
    ($name:ident, $valid:expr, $expected:literal) => {
        #[derive(
            Clone, serde::Deserialize, schemars::JsonSchema, PartialEq, Eq, PartialOrd, Ord,
        )]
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
