//! The config's `hostConflicts`.

use hostmark_webhook::HostConflicts;
use schemars::JsonSchema;
use serde::Deserialize;

/// How hosts are compared. The public [`HostConflicts`] cannot gain a variant, so this has `reserve`.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub enum ConflictCheck {
    #[default]
    Ignore,
    Warn,
    Deny,
    /// As `Deny`, but exact across replicas.
    Reserve,
}

impl ConflictCheck {
    /// What a conflict leads to.
    pub fn action(self) -> HostConflicts {
        match self {
            Self::Ignore => HostConflicts::Ignore,
            Self::Warn => HostConflicts::Warn,
            Self::Deny | Self::Reserve => HostConflicts::Deny,
        }
    }
}
