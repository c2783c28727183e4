//! The reasons for refusing a write, and helpers that make a user's text safe to put in a message.

use std::{borrow::Cow, fmt, sync::Arc};

/// One thing that is wrong with a write. It prints as `field: text`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    /// The path of the field at fault, or the name of the rule that failed.
    pub field: String,
    /// The cause, and then what to do about it.
    pub text: String,
    /// The `name` of the rule that failed, if it has one.
    pub rule: Option<Arc<str>>,
}

/// The reason for a refusal, as logs and metrics show it. The manual lists each one.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Reason {
    BadReview,
    TooLarge,
    WrongType,
    NoTenant,
    BadName,
    BadPrefix,
    BadNamespace,
    Unreadable,
    BadRehost,
    HostNotGranted,
    HostChanged,
    HostTaken,
    SecretNameChanged,
    NotStamped,
    LossyVersion,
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
            Self::BadNamespace => "BadNamespace",
            Self::Unreadable => "Unreadable",
            Self::BadRehost => "BadRehost",
            Self::HostNotGranted => "HostNotGranted",
            Self::HostChanged => "HostChanged",
            Self::HostTaken => "HostTaken",
            Self::SecretNameChanged => "SecretNameChanged",
            Self::NotStamped => "NotStamped",
            Self::LossyVersion => "LossyVersion",
            Self::FixedFieldChanged => "FixedFieldChanged",
            Self::BadOidc => "BadOIDC",
            Self::RuleBroken => "RuleBroken",
            Self::RuleFailed => "RuleFailed",
        }
    }

    /// Whether other labels on the Namespace could have led to another answer.
    pub fn may_rest_on_labels(self) -> bool {
        matches!(
            self,
            Self::BadPrefix
                | Self::BadNamespace
                | Self::BadRehost
                | Self::HostNotGranted
                | Self::HostTaken
                | Self::NotStamped
        )
    }

    /// Builds a refusal with this reason.
    pub fn at(self, field: impl Into<String>, text: impl Into<String>) -> Refusal {
        Refusal { reason: self, field: field.into(), text: text.into(), rule: None }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.text)
    }
}

/// Formats a user's string for a message: quoted, escaped and of bounded length.
pub fn quoted(text: &str) -> String {
    format!("{:?}", clipped(text))
}

/// Shortens text that a user controls to 253 characters, which is enough for any valid host.
pub fn clipped(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(253) {
        Some((end, _)) => format!("{}...", &text[..end]).into(),
        None => text.into(),
    }
}

/// Makes a message safe to send: one line, without the phrases that make Flux recreate an object.
///
/// With `force`, Flux deletes an object and creates it again when an error has one of those
/// phrases. They could come from a user's value, or from the message of a rule.
pub fn sanitized(message: &str) -> String {
    message
        .replace(char::is_control, " ")
        .replace("is immutable", "is unchangeable")
        .replace("immutable field", "unchangeable field")
}
