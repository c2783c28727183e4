//! Why a write is refused, in words that are safe to send.

use std::{borrow::Cow, fmt};

/// One thing wrong with a write: the field, then the cause and the cure.
#[derive(Debug)]
pub struct Refusal {
    pub reason: Reason,
    pub field: String,
    pub text: String,
}

/// The fixed vocabulary of refusals, for logs and metrics.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Reason {
    BadReview,
    TooLarge,
    WrongType,
    NoTenant,
    BadName,
    BadPrefix,
    BadRehost,
    HostChanged,
    HostTaken,
    SecretNameChanged,
    NotStamped,
    FixedFieldChanged,
    BadOidc,
    RuleBroken,
    RuleFailed,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::BadReview => "BadReview",
            Self::TooLarge => "TooLarge",
            Self::WrongType => "WrongType",
            Self::NoTenant => "NoTenant",
            Self::BadName => "BadName",
            Self::BadPrefix => "BadPrefix",
            Self::BadRehost => "BadRehost",
            Self::HostChanged => "HostChanged",
            Self::HostTaken => "HostTaken",
            Self::SecretNameChanged => "SecretNameChanged",
            Self::NotStamped => "NotStamped",
            Self::FixedFieldChanged => "FixedFieldChanged",
            Self::BadOidc => "BadOIDC",
            Self::RuleBroken => "RuleBroken",
            Self::RuleFailed => "RuleFailed",
        }
    }

    pub fn at(self, field: impl Into<String>, text: impl Into<String>) -> Refusal {
        Refusal { reason: self, field: field.into(), text: text.into() }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.text)
    }
}

/// A user's string as it appears in a message: quoted, escaped and of bounded length.
pub fn quoted(text: &str) -> String {
    format!("{:?}", clipped(text))
}

/// Bounds text that a user controls. Every valid host fits.
pub fn clipped(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(253) {
        Some((end, _)) => format!("{}...", &text[..end]).into(),
        None => text.into(),
    }
}

/// Makes a message one line, without the phrases on which Flux's `force` deletes the object and
/// creates it again. They could come from a user's value or from the message of a rule.
pub fn defused(message: &str) -> String {
    message
        .replace(char::is_control, " ")
        .replace("is immutable", "is unchangeable")
        .replace("immutable field", "unchangeable field")
}
