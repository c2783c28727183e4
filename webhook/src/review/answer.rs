//! The last steps of a review: reserves the hosts that it has admitted, and applies the mode.

use super::{Admission, live, observe::Mode};
use crate::{
    decision::{Decision, Outcome, facts::Holders},
    wire::reply::{Reply, Violation},
};

/// A review that has been decided, except perhaps for who holds its new hosts.
pub struct Answer {
    /// The reply, with what is known of the request but nothing of the decision.
    pub reply: Reply,
    pub outcome: Outcome,
}

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        Self { reply, outcome: Decision::default().into() }
    }
}

impl Answer {
    /// Whether a CEL rule was cut short. With a larger allowance, the answer might differ.
    pub fn was_cut_short(&self) -> bool {
        self.outcome.so_far().cut_short
    }

    /// Finishes the review, with a call to the cluster if it has new hosts to reserve there.
    pub async fn finish(self, admission: &Admission) -> Reply {
        let reserver = admission.hosts.as_ref().and_then(|hosts| hosts.reserver());
        match (self.outcome, reserver) {
            (Outcome::AwaitsHolders(mut pending), Some(reserver)) => {
                let dry_run = pending.is_dry_run || admission.mode == Mode::Observe;
                let refusal = Box::pin(live::reserve(&**reserver, &pending.claim, dry_run)).await;
                pending.decision.refusals.extend(refusal);
                complete(self.reply, pending.decision, admission.mode)
            }
            (outcome, _) => Self { outcome, ..self }.finish_in_memory(admission),
        }
    }

    /// Finishes the review with what this process knows of who holds which host.
    pub fn finish_in_memory(self, admission: &Admission) -> Reply {
        let decision = match (self.outcome, &admission.hosts) {
            (Outcome::Decided(decision), _) => decision,
            (Outcome::AwaitsHolders(pending), Some(hosts)) => hosts.finish_and_reserve(pending),
            (Outcome::AwaitsHolders(pending), None) => pending.finish(|_| Holders::Unknown),
        };
        complete(self.reply, decision, admission.mode)
    }
}

fn complete(mut reply: Reply, decision: Decision, mode: Mode) -> Reply {
    reply.patch = decision.patch;
    reply.audit_annotations = decision.audit_annotations;
    let refused = if mode == Mode::Observe { Violation::WouldRefuse } else { Violation::Refused };
    for name in decision.refusals.iter().filter_map(|refusal| refusal.rule.clone()) {
        reply.violations.push((name, refused));
    }
    for name in decision.warned_rules {
        reply.violations.push((name, Violation::Warned));
    }
    reply.refusals.extend(decision.refusals);
    for warning in &decision.warnings {
        reply.warn(warning);
    }
    mode.applied_to(reply)
}
