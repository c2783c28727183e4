//! A kind's `login`: a policy that makes the gateway send an app's users to sign in.
//!
//! The policy reads the client secret from a copy, which is a delivery like any other. The policy
//! itself is written before anything else is even read, so that no source and no identity provider
//! can hold it up. It then shuts the route until that copy arrives, and again once the copy goes.
//! Only the mode `none` takes it from a route that exists.

mod diagnose;
mod envoy;
mod keep;
mod plan;
mod policy;
mod status;
mod sweep;

use hostmark_webhook::{Kind, Kinds, RouteKind};
use kube::core::ApiResource;
use serde_json::Value;

pub use self::{
    diagnose::check_policies,
    plan::GatePlan,
    policy::{GateCaches, Policy},
    status::{GateOutcome, PENDING},
};
use crate::{
    cluster::{RawObject, route_resource},
    reconcile::Permission,
};

/// Every gate that `login.gate` can name.
const GATES: &[&dyn Gate] = &[&envoy::EnvoyGateway];

/// A gateway that signs users in for the routes at which a policy is aimed.
pub trait Gate: Sync {
    /// Returns its name in the config.
    fn name(&self) -> &'static str;

    /// Describes the resource of its policies.
    fn resource(&self) -> ApiResource;

    /// Returns the data key under which it expects the client secret.
    fn secret_key(&self) -> &'static str;

    /// Builds a policy's `spec` as the API server stores it, with every default. Without `sign_in`,
    /// the policy must refuse every request, as it must while the Secret is missing.
    fn spec(&self, routes: &[String], sign_in: Option<&SignIn>) -> Value;

    /// Returns the names of the routes at which a policy is aimed.
    fn routes(&self, policy: &RawObject) -> Vec<String>;

    fn redirect(&self, policy: &RawObject) -> Option<String>;

    /// Reads what each Gateway says of a policy's present generation.
    fn answers(&self, policy: &RawObject) -> Vec<(GatewayName, Answer)>;
}

/// How a gate signs an app's users in.
#[derive(Clone)]
pub struct SignIn {
    pub issuer: String,
    pub client_id: String,
    pub redirect: String,
    /// The name of the copy that holds the client secret.
    pub secret: String,
}

#[derive(Clone, Debug)]
pub struct GatewayName {
    /// `None` if a status leaves it out.
    namespace: Option<String>,
    name: String,
}

/// What a Gateway says of a policy. Of several answers, the greatest counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Answer {
    Accepted,
    /// It has not answered for this generation.
    Outstanding,
    /// It has refused the policy, for this reason.
    Rejected(String),
    /// Another policy takes its place on a part of the route. The text is the gateway's.
    Overridden(String),
    /// Another policy takes its place on the whole route.
    Conflicted,
}

/// Returns the gate of a kind's apps, if it has `login`.
pub fn of(kind: &Kind) -> Option<&'static dyn Gate> {
    let login = kind.login.as_ref()?;
    GATES.iter().copied().find(|gate| gate.name() == login.gate)
}

fn is_gate_of(gate: &dyn Gate, kind: &Kind) -> bool {
    kind.login.as_ref().is_some_and(|login| login.gate == gate.name())
}

fn in_use(kinds: &Kinds) -> impl Iterator<Item = &'static dyn Gate> {
    GATES.iter().copied().filter(|gate| kinds.iter().any(|kind| is_gate_of(*gate, kind)))
}

fn routes() -> ApiResource {
    route_resource(RouteKind::HttpRoute)
}

/// Checks that each kind's `login` can be served.
pub fn check(kinds: &Kinds, is_bridge_enabled: bool) -> anyhow::Result<()> {
    for kind in kinds.iter() {
        let (Some(login), name) = (&kind.login, &kind.kind) else { continue };
        anyhow::ensure!(
            of(kind).is_some(),
            "login of {name} has the unknown gate {:?}; write {}",
            login.gate,
            GATES.iter().map(|gate| gate.name()).collect::<Vec<_>>().join(" or ")
        );
        anyhow::ensure!(is_bridge_enabled, "login of {name} needs the bridge; set bridge.enabled");
    }
    Ok(())
}

/// The permissions that the gates of these kinds need on each cluster where apps run.
pub fn permissions(kinds: &Kinds) -> Vec<Permission> {
    let on_policies =
        |gate: &dyn Gate| Permission::on_custom(gate.resource(), Permission::READ_WRITE);
    let mut all: Vec<_> = in_use(kinds).map(on_policies).collect();
    if !all.is_empty() {
        all.push(Permission::on_custom(routes(), Permission::READ));
    }
    all
}
