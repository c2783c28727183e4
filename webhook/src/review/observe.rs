//! Observe mode: each decision is made as usual, and is then reported in warnings, not enforced.

use std::mem;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::wire::reply::{Reply, Withheld};

/// Whether the webhook enforces its decisions or only reports them.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    /// The webhook patches and refuses writes.
    #[default]
    Enforce,
    /// The webhook admits every write unchanged, and warns of what it would have patched or
    /// refused.
    Observe,
}

impl Mode {
    /// The text that begins every warning in observe mode.
    pub const OBSERVING: &str = "observe mode: ";

    /// Turns the reply that enforce mode would give into the reply of this mode.
    pub(crate) fn applied_to(self, mut reply: Reply) -> Reply {
        if self == Self::Enforce {
            return reply;
        }
        let refusals = mem::take(&mut reply.refusals);
        let patch = reply.patch.take();
        let own_warnings = mem::take(&mut reply.warnings);

        if let Some(first) = refusals.first() {
            reply.withheld = Some(Withheld::Refusal(first.reason));
            for refusal in &refusals {
                reply.warn(&format!("{}would refuse: {refusal}", Self::OBSERVING));
            }
        } else if patch.is_some() {
            reply.withheld = Some(Withheld::Patch);
            for (key, value) in mem::take(&mut reply.audit_annotations) {
                reply.warn(&format!("{}would set {key} to {value:?}", Self::OBSERVING));
            }
        } else {
            reply.withheld = Some(Withheld::Nothing);
        }
        for warning in own_warnings {
            reply.warn(&[Self::OBSERVING, &warning].concat());
        }
        reply
    }
}
