//! The `routes` section of the config, and where each kind of route has its hosts.

use schemars::JsonSchema;
use serde::Deserialize;

use super::or_default;
use crate::{
    names::canonical_host,
    wire::json::{Index, Json},
};

/// Which routes are reviewed. The default is none.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(try_from = "Written")]
#[non_exhaustive]
#[schemars(with = "Written")]
pub struct Routes {
    /// The kinds of route that are reviewed.
    pub kinds: Vec<RouteKind>,
    pub(crate) other_hosts: OtherHosts,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a mapping with kinds")]
struct Written {
    /// The kinds of route to review.
    #[serde(deserialize_with = "or_default")]
    #[schemars(extend("uniqueItems" = true))]
    kinds: Vec<RouteKind>,
    /// Whether a route may have a host that no template or grant gives its tenant.
    #[serde(default)]
    #[schemars(extend("default" = "allow"))]
    other_hosts: OtherHosts,
}

/// What a route gets for a host that no template and no grant is about.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub enum OtherHosts {
    #[default]
    Allow,
    Deny,
}

/// A kind of object that sends a host's traffic somewhere.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Eq)]
#[non_exhaustive]
pub enum RouteKind {
    /// Kubernetes' Ingress.
    Ingress,
    /// The Gateway API's `HTTPRoute`.
    #[serde(rename = "HTTPRoute")]
    HttpRoute,
    /// The Gateway API's `GRPCRoute`.
    #[serde(rename = "GRPCRoute")]
    GrpcRoute,
}

/// One host of a route, and the field that has it.
pub(crate) struct RouteHost {
    pub host: String,
    pub field: String,
}

impl RouteHost {
    /// Whether the route gets the host's requests, and does not merely name it in `tls`.
    pub fn takes_requests(&self) -> bool {
        !self.field.starts_with("spec.tls")
    }
}

impl TryFrom<Written> for Routes {
    type Error = String;

    fn try_from(Written { kinds, other_hosts }: Written) -> Result<Self, String> {
        match (1..kinds.len()).find(|index| kinds[..*index].contains(&kinds[*index])) {
            Some(index) => Err(format!("{} is listed twice", kinds[index].kind())),
            None => Ok(Self { kinds, other_hosts }),
        }
    }
}

impl RouteKind {
    /// The version at which each kind is reviewed. The API server converts the others.
    pub const VERSION: &str = "v1";

    /// The kind, as a manifest spells it.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Ingress => "Ingress",
            Self::HttpRoute => "HTTPRoute",
            Self::GrpcRoute => "GRPCRoute",
        }
    }

    /// The API group.
    pub fn group(self) -> &'static str {
        if self == Self::Ingress { "networking.k8s.io" } else { "gateway.networking.k8s.io" }
    }

    /// The plural name, as a URL spells it.
    pub fn resource(self) -> &'static str {
        match self {
            Self::Ingress => "ingresses",
            Self::HttpRoute => "httproutes",
            Self::GrpcRoute => "grpcroutes",
        }
    }

    /// The kind's full name, in the form `Kind.group`.
    pub fn qualified(self) -> String {
        [self.kind(), ".", self.group()].concat()
    }

    /// Whether `qualified` is the full name of a kind of route.
    pub fn is_one(qualified: &str) -> bool {
        let all = [Self::Ingress, Self::HttpRoute, Self::GrpcRoute];
        all.iter().any(|route| qualified.split_once('.') == Some((route.kind(), route.group())))
    }

    /// Lists the hosts in the JSON of a route's `spec`, once each and in their canonical spelling.
    pub fn hosts_in(self, spec: &str) -> Vec<String> {
        let Ok(index) = Index::of(spec) else { return Vec::new() };
        self.hosts(Some(index.root())).into_iter().map(|found| found.host).collect()
    }

    /// Lists a route's hosts in alphabetical order, each with the first field that has it.
    pub(crate) fn hosts(self, spec: Option<Json<'_>>) -> Vec<RouteHost> {
        let mut found = Vec::new();
        let mut add = |value: Option<Json<'_>>, field: String| {
            let host = value.and_then(Json::as_str).filter(|host| !host.is_empty());
            found.extend(host.map(|host| RouteHost { host: canonical_host(&host).into(), field }));
        };
        if self == Self::Ingress {
            for (at, rule) in items(spec, "rules").enumerate() {
                add(rule.get("host"), format!("spec.rules[{at}].host"));
            }
            for (at, tls) in items(spec, "tls").enumerate() {
                for (inner, host) in items(Some(tls), "hosts").enumerate() {
                    add(Some(host), format!("spec.tls[{at}].hosts[{inner}]"));
                }
            }
        } else {
            for (at, host) in items(spec, "hostnames").enumerate() {
                add(Some(host), format!("spec.hostnames[{at}]"));
            }
        }
        found.sort_by(|a, b| a.host.cmp(&b.host));
        found.dedup_by(|later, first| later.host == first.host);
        found
    }
}

/// Iterates over the list that `parent` has under `key`.
pub(crate) fn items<'a>(
    parent: Option<Json<'a>>,
    key: &str,
) -> impl Iterator<Item = Json<'a>> + use<'a> {
    parent.and_then(|parent| parent.get(key)).into_iter().flat_map(Json::items)
}
