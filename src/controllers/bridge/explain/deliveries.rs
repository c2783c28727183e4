//! Words the plan of each delivery on one cluster: its copy, and the client or gate that goes with it.

use super::{Explanation, stated};
use crate::{
    controllers::bridge::{
        app::{App, LoginMode},
        delivery::DeliveryId,
        fleet::{Placement, RuntimeCluster},
        pass::{Planned, Work},
        plan::{ClientState, RuntimeState, Snapshot, Step},
        results::clusters,
        status::{Outcome, Subject},
    },
    reconcile::{PlannedWrite, State},
};

impl Explanation<'_> {
    /// `of_gate` are the writes that are due for the app's policy.
    pub(super) fn add_deliveries(
        &mut self,
        cluster: &RuntimeCluster,
        work: &Work,
        of_gate: &[PlannedWrite],
    ) {
        let (app, at) = (&work.app, &*cluster.handle.name);
        for planned @ Planned { snapshot, plan, gate, .. } in &work.deliveries {
            let id = snapshot.delivery;
            if let Some(why) = self.why_unread(planned) {
                self.unread.insert(id.condition());
                self.add(State::Unread.of("copy", why).about(id.name(self.pass.kind())).on(at));
                // The controller too reports a fault of the source before one of the cluster.
                if snapshot
                    .source
                    .as_ref()
                    .is_err_and(|fault| *fault == plan.outcome && unread_because(fault).is_none())
                    && !self.lacks_provider(snapshot)
                {
                    self.add_outcome(app, id, at, &plan.outcome, false);
                }
                continue;
            }
            if id == DeliveryId::Login {
                for write in of_gate {
                    self.add_write(id, "gate", write);
                }
                if let Some(outcome) = gate {
                    self.add_outcome(app, id, at, outcome, !of_gate.is_empty());
                }
            }
            let (delivery, mut is_due) = (self.pass.delivery(cluster, id), false);
            for step in &plan.steps {
                for write in delivery.describe(step) {
                    let part = if let Step::Client(_) = step { "client" } else { "copy" };
                    self.add_write(id, part, &write);
                    is_due = true;
                }
            }
            self.add_outcome(app, id, at, &plan.outcome, is_due);
            if !is_due {
                self.add_unreported_copies(planned, at);
            }
            self.add_client(snapshot);
        }
    }

    fn add_write(&mut self, id: DeliveryId, part: &'static str, write: &PlannedWrite) {
        let [verb, system, object] = write.cells();
        self.due.insert(id.condition());
        let due = State::Due.of(part, format!("the controller has yet to {verb} {object}"));
        self.add(if part == "client" {
            due.about(&system)
        } else {
            due.about(id.name(self.pass.kind())).on(&system)
        });
    }

    /// Adds an outcome on the cluster named `at`. If a write `is_due`, it is not true until then.
    pub(super) fn add_outcome(
        &mut self,
        app: &App,
        id: DeliveryId,
        at: &str,
        outcome: &Outcome,
        is_due: bool,
    ) {
        let (pass, has_fleet) = (self.pass, self.pass.reconciler.fleet.is_configured);
        // The controller tells such an app nothing, and that is what needs explaining.
        let outcome = if *outcome == Outcome::Ignored && app.wants(id) {
            &Outcome::NotSelected
        } else {
            outcome
        };
        let cluster = &clusters(has_fleet.then_some(at).as_slice(), has_fleet);
        let Some(mut condition) =
            outcome.condition(Subject { delivery: id, cluster, ..pass.subject(app) })
        else {
            return;
        };
        if is_due {
            if condition.is_true {
                return;
            }
            condition.message.insert_str(0, "after that write: ");
        }
        let name = id.name(pass.kind());
        self.add(match outcome {
            Outcome::Gate(_) => stated("gate", condition).about(name).on(at),
            Outcome::ClientIdTaken(_) | Outcome::ProviderRefused(_) | Outcome::HostNotValid => {
                stated("client", condition).about(pass.reconciler.product())
            }
            Outcome::GateDisabled
            | Outcome::NotExposed
            | Outcome::UnknownMode
            | Outcome::PlatformUnsupported => stated("login", condition),
            Outcome::NotWanted => stated("copy", condition).about(name),
            _ => stated("copy", condition).about(name).on(at),
        });
    }

    /// Adds the copies that are in order, and that no condition mentions.
    fn add_unreported_copies(&mut self, Planned { snapshot, plan, .. }: &Planned, at: &str) {
        let words = match plan.outcome {
            Outcome::SecretBridged if snapshot.delivery == DeliveryId::Login => {
                "holds the client secret for the gate"
            }
            _ if snapshot.placement == Placement::Leaving => {
                "stays until the app's other clusters have theirs"
            }
            _ => return,
        };
        for copy in snapshot.runtime.iter().flat_map(RuntimeState::own_copies) {
            let message = format!("Secret {}/{} {words}", copy.namespace, copy.name);
            self.add(
                State::Ok
                    .of("copy", message)
                    .about(snapshot.delivery.name(self.pass.kind()))
                    .on(at),
            );
        }
    }

    /// Adds the app's client, if it is in order.
    fn add_client(&mut self, snapshot: &Snapshot) {
        let id = self.pass.client_id();
        if let Some(platform) = &self.pass.reconciler.platform
            && snapshot.delivery == DeliveryId::ClientSecret
            && snapshot.is_issued()
            && snapshot.source.is_ok()
            && let (ClientState::UpToDate, Some(client)) = (&snapshot.client, platform.cached(&id))
        {
            let message = format!("{id} redirects to {}", client.redirect_uris.join(", "));
            self.add(State::Ok.of("client", message).about(platform.product()));
        }
    }

    fn lacks_provider(&self, Snapshot { app, delivery, .. }: &Snapshot) -> bool {
        let has_client = app.login_mode == LoginMode::Platform && app.wants_copy();
        self.no_provider.is_some() && has_client && delivery.has_client_secret()
    }

    /// Says what the plan lacks, if it rests on a read that failed.
    fn why_unread(&self, Planned { snapshot, gate, .. }: &Planned) -> Option<String> {
        if let Some(error) = self.no_provider.as_ref().filter(|_| self.lacks_provider(snapshot)) {
            return Some(format!(
                "the identity provider cannot be called from here; make its files in the config local ones: {error:#}"
            ));
        }
        let Snapshot { app, delivery, source, runtime, .. } = snapshot;
        let needs_cluster = app.wants(*delivery) || app.can_be_released();
        let faults = [
            source.as_ref().err(),
            runtime.as_ref().err().filter(|_| needs_cluster),
            gate.as_ref(),
        ];
        faults.into_iter().flatten().find_map(unread_because)
    }
}

/// Words an outcome that comes of the caller's own rights or connection.
fn unread_because(outcome: &Outcome) -> Option<String> {
    Some(match outcome {
        Outcome::SourceForbidden => {
            "you may not read its source Secret; use a kubeconfig that may".to_owned()
        }
        Outcome::RuntimeRefused { doing, code } => format!(
            "the cluster answered {code} to {doing} with your kubeconfig; use one that may read there"
        ),
        Outcome::RuntimeUnreachable(_) => {
            "the cluster cannot be read from here; its own line, or the log, says why".to_owned()
        }
        Outcome::ProviderUnreachable => {
            "a call from here to the identity provider failed; see the cause in the log".to_owned()
        }
        _ => return None,
    })
}
