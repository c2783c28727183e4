//! Decides which write one app's policy needs on one cluster. It does no I/O.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    Answer, Gate, GateOutcome, SignIn,
    policy::{Policy, Route, digest_of},
    status::Unusable,
};
use crate::controllers::bridge::{
    app::{App, LoginMode},
    status::Outcome,
};

/// What an app asks of its policy on one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    /// The policy must exist, and the app reports on it.
    Enforce,
    /// The app is leaving the cluster, and may still run there.
    KeepCurrent,
    /// The app no longer serves, but its route may. An edited policy is made to deny, and so is a
    /// missing one if the app `needs_policy`.
    KeepShut { needs_policy: bool },
    /// The app has chosen to have no login.
    Remove,
    /// A policy that exists stays as it is, until the sweep finds its route gone.
    Nothing,
}

impl Demand {
    /// Whether the policy may go once its routes have.
    pub fn lets_go(self) -> bool {
        matches!(self, Self::KeepShut { .. } | Self::Nothing)
    }

    /// `is_match` says whether the app matches the cluster, and the other two what it has there.
    pub fn of(app: &App, is_match: bool, has_copy: bool, has_policy: bool) -> Self {
        match app.login_mode {
            LoginMode::None if is_match && !app.terminating => Self::Remove,
            LoginMode::None => Self::Nothing,
            _ if (app.unexposed || app.unselected) && !has_copy && !has_policy => Self::Nothing,
            _ if app.terminating || app.unexposed => {
                // A deletion does not read the labels that select an app, so the finalizer or a
                // condition must show that the bridge has served it.
                let was_served = app.has_finalizer || app.first_condition().is_some();
                Self::KeepShut { needs_policy: is_match && !app.unexposed && was_served }
            }
            _ if is_match => Self::Enforce,
            _ if has_copy => Self::KeepCurrent,
            _ => Self::Nothing,
        }
    }
}

pub struct Snapshot {
    pub demand: Demand,
    pub gate: &'static dyn Gate,
    pub sign_in: Result<SignIn, Unusable>,
    /// The name of the app's route.
    pub route: String,
    pub host: Option<String>,
    /// The policy that has the name of the app's, whoever owns it.
    pub policy: Option<Policy>,
    /// Those that exist of the app's route and the routes that the policy records.
    pub routes: BTreeMap<String, Route>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct GatePlan {
    pub write: Option<PolicyWrite>,
    /// The outcome if the write succeeds, unless there is nothing to report.
    pub outcome: Option<Outcome>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum PolicyWrite {
    /// Creates the policy, or changes it in place. To replace it would open the route for a moment.
    Set {
        spec: Value,
        routes: Vec<String>,
    },
    Delete,
}

impl GatePlan {
    /// Plans no write, because of a fault that only an app which must have a policy reports.
    pub fn blocked(demand: Demand, fault: Outcome) -> Self {
        Self { write: None, outcome: (demand == Demand::Enforce).then_some(fault) }
    }
}

pub fn plan(snapshot: &Snapshot) -> GatePlan {
    let Snapshot { demand, gate, sign_in, route, host, policy, routes } = snapshot;
    match (demand, policy) {
        (Demand::Remove, Some(policy)) if policy.is_ours && !policy.terminating => {
            return GatePlan { write: Some(PolicyWrite::Delete), outcome: None };
        }
        (Demand::Remove | Demand::Nothing, _) => return GatePlan::default(),
        (Demand::KeepShut { needs_policy }, None) if !needs_policy || routes.is_empty() => {
            return GatePlan::default();
        }
        (_, Some(policy)) if !policy.is_ours => {
            return GatePlan::blocked(*demand, Outcome::Gate(GateOutcome::NameConflict));
        }
        _ => {}
    }

    let recorded = policy.iter().flat_map(|policy| &policy.recorded_routes);
    let earlier = recorded.filter(|name| *name != route && routes.contains_key(*name));
    let targets: Vec<_> = [route].into_iter().chain(earlier).cloned().collect();
    let if_current = |spec: &Value| policy.as_ref().filter(|it| is_current(it, spec, &targets));
    let mut spec = gate.spec(&targets, sign_in.as_ref().ok());
    if matches!(demand, Demand::KeepShut { .. }) && if_current(&spec).is_none() {
        spec = gate.spec(&targets, None);
    }
    let current = if_current(&spec);

    let outcome = match (sign_in, routes.get(route), current) {
        (Err(why), ..) => GateOutcome::Shut(*why),
        (_, None, _) => GateOutcome::RouteNotFound,
        (_, Some(route), _) if !host.as_ref().is_some_and(|host| route.serves(host)) => {
            GateOutcome::RouteLacksHost
        }
        (_, _, None) => GateOutcome::Answered(Answer::Outstanding),
        (_, Some(route), Some(policy)) => GateOutcome::Answered(answer(policy, route)),
    };
    GatePlan {
        write: current.is_none().then_some(PolicyWrite::Set { spec, routes: targets }),
        outcome: (*demand == Demand::Enforce).then_some(Outcome::Gate(outcome)),
    }
}

pub fn is_current(policy: &Policy, spec: &Value, routes: &[String]) -> bool {
    policy.is_marked
        && policy.recorded_routes == routes
        && policy.spec == Some(digest_of(spec.clone()))
}

/// A Gateway of another make never answers, and would serve the route with no login. A route
/// without any Gateway may still show the answers for an earlier one of its name.
fn answer(policy: &Policy, route: &Route) -> Answer {
    let has_answered = |parent| policy.answers.iter().any(|(gateway, _)| gateway.is(parent));
    let is_silent = route.gateways.is_empty() || !route.gateways.iter().all(has_answered);
    let silence = is_silent.then_some(Answer::Outstanding);
    let answers = policy.answers.iter().map(|(_, answer)| answer.clone());
    answers.chain(silence).max().unwrap_or(Answer::Outstanding)
}

#[cfg(test)]
mod tests {
    use super::{Demand::*, *};

    #[test]
    fn only_the_mode_none_removes_a_policy() {
        let app = |login_mode| App { login_mode, ..App::default() };
        let (byo, none) = (app(LoginMode::Byo), app(LoginMode::None));
        let unselected = App { unselected: true, ..byo.clone() };
        let unexposed = App { unexposed: true, ..byo.clone() };
        let deleted = App { terminating: true, has_finalizer: true, ..byo.clone() };
        for (name, app, is_match, has_copy, expected) in [
            ("new", &byo, true, false, Enforce),
            ("a mistyped mode", &app(LoginMode::Unknown), true, true, Enforce),
            ("no provider", &app(LoginMode::PlatformUnsupported), true, false, Enforce),
            ("no login", &none, true, true, Remove),
            ("no login, on a cluster that it has left", &none, false, false, Nothing),
            ("deleted", &App { terminating: true, ..none.clone() }, true, true, Nothing),
            ("deleted with a login", &deleted, true, false, KeepShut { needs_policy: true }),
            ("never exposed", &unexposed, true, false, Nothing),
            ("no longer exposed", &unexposed, true, true, KeepShut { needs_policy: false }),
            ("leaving", &byo, false, true, KeepCurrent),
            ("left", &byo, false, false, Nothing),
            ("never selected", &unselected, true, false, Nothing),
            ("no longer selected", &unselected, true, true, Enforce),
        ] {
            assert_eq!(Demand::of(app, is_match, has_copy, false), expected, "{name}");
        }
    }
}
