//! `mode: observe`: every decision is made, and then only told.

use serde::Deserialize;

use crate::{Reply, refusal::Reason};

/// Whether decisions take effect.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    /// Patch and refuse.
    #[default]
    Enforce,
    /// Warn of what would have been patched or refused.
    Observe,
}

#[derive(Clone, Copy, Debug)]
pub enum Withheld {
    Nothing,
    Patch,
    Refusal(Reason),
}

impl Mode {
    /// Begins every warning in observe mode.
    pub const OBSERVING: &str = "observe mode: ";

    pub(crate) fn applied_to(self, mut reply: Reply) -> Reply {
        if self == Self::Enforce {
            return reply;
        }
        let withheld = match (reply.refusals.first(), &reply.patch) {
            (Some(refusal), _) => Withheld::Refusal(refusal.reason),
            (None, Some(_)) => Withheld::Patch,
            (None, None) => Withheld::Nothing,
        };
        let told: Vec<_> = match withheld {
            Withheld::Refusal(_) => {
                reply.refusals.iter().map(|refusal| format!("would refuse: {refusal}")).collect()
            }
            Withheld::Patch => reply
                .stamped
                .iter()
                .map(|(stamp, value)| format!("would set {stamp} to {value:?}"))
                .collect(),
            Withheld::Nothing => Vec::new(),
        };
        for warning in [told, std::mem::take(&mut reply.warnings)].concat() {
            reply.warn(&[Self::OBSERVING, &warning].concat());
        }
        Reply { patch: None, refusals: Vec::new(), withheld: Some(withheld), ..reply }
    }
}
