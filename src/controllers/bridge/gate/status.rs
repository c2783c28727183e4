//! The ways in which a gate can fare, and what the app's condition says for each.

use hostmark_webhook::{Field, Kind};

use super::{Answer, policy};
use crate::controllers::bridge::status::{ASK, Subject, field_name};

/// The reason of a login that is on its way, which is worth no Event.
pub const PENDING: &str = "Pending";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GateOutcome {
    Answered(Answer),
    RouteNotFound,
    RouteLacksHost,
    /// The policy refuses every request, because it could not sign anybody in.
    Shut(Unusable),
    /// The identity provider does not have the app's client yet.
    AwaitsClient,
    NameConflict,
    NotInstalled,
}

/// The part of an app that is of no use to a gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unusable {
    Mode,
    PlatformMode,
    Host,
    Issuer,
    ClientId,
    /// Somebody else's Secret has the name of the copy, and must not go to the app's issuer.
    Secret,
}

impl GateOutcome {
    /// Whether the policy is written, and only the gateway or the route's maker has more to do.
    pub fn is_up_to_others(&self) -> bool {
        matches!(self, Self::Answered(_) | Self::RouteNotFound | Self::RouteLacksHost)
    }

    /// Whether its cure would go unnoticed by the watches.
    pub fn needs_retry(&self) -> bool {
        matches!(self, Self::AwaitsClient | Self::NameConflict | Self::Shut(Unusable::Secret))
    }

    pub fn has_policy(&self) -> bool {
        !matches!(self, Self::NameConflict | Self::NotInstalled)
    }

    /// Returns the reason and the message, for an app whose runtime namespace is `namespace`.
    pub fn word(&self, subject: Subject<'_>, namespace: &str) -> Option<(&'static str, String)> {
        let Subject { key, kind, cluster, .. } = subject;
        let resource = super::of(kind)?.resource();
        let policy = format!("{} {namespace}/{} on {cluster}", resource.kind, policy::name(key));
        let route = format!("HTTPRoute {namespace}/{}", kind.login.as_ref()?.route_of(&key.name));
        let field = |field| field_name(kind, field);
        Some(match self {
            Self::Answered(Answer::Accepted) => {
                ("Enforced", format!("the gateway has accepted {policy}, for {route}"))
            }
            Self::Answered(Answer::Outstanding) => (
                PENDING,
                format!(
                    "not every Gateway of {route} has accepted {policy} yet; if this lasts, {ASK} \
                     check that each is one that reads such policies"
                ),
            ),
            // The gateway's message could tell a tenant what answers at any address that it names.
            Self::Answered(Answer::Rejected(reason)) => (
                "PolicyRejected",
                format!(
                    "the gateway has rejected {policy} as {reason:?}; check that the issuer \
                     answers, or {ASK} read the policy's status"
                ),
            ),
            Self::Answered(Answer::Overridden(words)) => (
                "PolicyOverridden",
                format!(
                    "another policy overrides {policy} on a part of {route}, which may be open; \
                     delete the other policy. The gateway says {words:?}"
                ),
            ),
            Self::Answered(Answer::Conflicted) => (
                "PolicyConflicted",
                format!(
                    "an older policy on {route} takes the place of {policy}, so the route may be \
                     open; delete the older policy"
                ),
            ),
            Self::RouteNotFound => (
                "RouteNotFound",
                format!("there is no {route} for {policy} to guard; create a route of that name"),
            ),
            Self::RouteLacksHost => (
                "RouteLacksHost",
                format!(
                    "{route} does not serve the host in {}, so {policy} does not guard that; add \
                     the host to the route's hostnames",
                    field(Field::Host)
                ),
            ),
            Self::Shut(why) => {
                let (reason, cure) = why.word(kind);
                (reason, format!("{policy} refuses every request; {cure}"))
            }
            Self::AwaitsClient => (
                PENDING,
                format!("{policy} waits for the app's client; if this lasts, read OIDCConfigured"),
            ),
            Self::NameConflict => (
                "NameConflict",
                format!(
                    "{policy} is not this app's, so the route may be open; use another name, or \
                     {ASK} remove it"
                ),
            ),
            Self::NotInstalled => (
                "GateNotInstalled",
                format!(
                    "{cluster} does not serve {}.{}, so the route may be open; {ASK} install the \
                     gateway and its CRDs",
                    resource.plural, resource.group
                ),
            ),
        })
    }
}

impl Unusable {
    /// Returns the reason and the cure.
    fn word(self, kind: &Kind) -> (&'static str, String) {
        let field = |field| field_name(kind, field);
        match self {
            Self::Mode => {
                ("UnknownMode", format!("set {} to none, byo or platform", field(Field::LoginMode)))
            }
            Self::PlatformMode => (
                "PlatformSSOUnsupported",
                format!("set {} to byo, as there is no platform sign-on", field(Field::LoginMode)),
            ),
            Self::Host => (
                "HostNotValid",
                format!(
                    "give {} a host that is valid for this app, with the annotation \
                             hostmark.dev/rehost",
                    field(Field::Host)
                ),
            ),
            Self::Issuer => (
                "BadOIDC",
                format!("set {} to an https URL of at most 2048 bytes", field(Field::Issuer)),
            ),
            Self::ClientId => (
                "BadOIDC",
                format!("set {} to an id of at most 2048 bytes", field(Field::ClientId)),
            ),
            Self::Secret => (
                "NameConflict",
                format!(
                    "the name of its Secret is taken, so use another name, or {ASK} remove that Secret"
                ),
            ),
        }
    }
}
