//! `hosts.grants`, which give tenants hosts that no template makes.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    kinds::{LabelSelector, Labels, or_default},
    names::{canonical_host, is_dns_name, is_within},
};

/// All grants, indexed by host, so that their number does not slow a review.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(from = "Vec<Grant>")]
#[schemars(with = "Vec<Written>")]
pub struct Grants {
    all: Vec<Grant>,
    /// The positions of the grants of each exact host.
    exact: HashMap<String, Vec<usize>>,
    /// The positions of the grants of each wildcard, by the domain after its `*.`.
    wildcards: HashMap<String, Vec<usize>>,
    /// Whether any grant selects its tenants by their Namespaces.
    pub select_namespaces: bool,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "Written")]
struct Grant {
    grantee: Grantee,
    hosts: Vec<String>,
}

#[derive(Debug)]
enum Grantee {
    Tenants(Vec<String>),
    Namespaces(LabelSelector),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a grant")]
struct Written {
    /// The exact names of the tenants that get this grant.
    #[serde(default, deserialize_with = "or_default")]
    tenants: Vec<String>,
    /// In place of `tenants`, a selector of the Namespaces that get it.
    namespace_selector: Option<LabelSelector>,
    /// Exact hosts, or `*.example.com` for any host at any depth below that domain.
    hosts: Vec<String>,
}

/// Whom the grants give a host, as one tenant sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrantedTo {
    Tenant,
    Others,
    Nobody,
}

impl Grants {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn label_keys(&self) -> impl Iterator<Item = &str> {
        let selectors = self.all.iter().filter_map(|grant| match &grant.grantee {
            Grantee::Namespaces(selector) => Some(selector),
            Grantee::Tenants(_) => None,
        });
        selectors.flat_map(LabelSelector::keys)
    }

    /// Whether a wildcard covers every host below `domain`.
    pub fn cover(&self, domain: &str) -> bool {
        self.wildcards.keys().any(|granted| is_within(domain, granted))
    }

    /// Whether any host below `domain` is granted, but not to `tenant`.
    pub fn any_for_others_below(
        &self,
        domain: &str,
        tenant: &str,
        labels: Option<&Labels>,
    ) -> bool {
        let exact = self.exact.keys().filter(|host| *host != domain).cloned();
        let wildcards = self.wildcards.keys().map(|domain| format!("*.{domain}"));
        let mut below = exact.chain(wildcards).filter(|host| is_within(host, domain));
        below.any(|host| self.of(&host, tenant, labels) == GrantedTo::Others)
    }

    /// Finds whose a host is. Only the most specific grants count: those of the exact host, or else
    /// those of the longest wildcard. `labels` is `None` if the tenant's Namespace is not known.
    pub fn of(&self, host: &str, tenant: &str, labels: Option<&Labels>) -> GrantedTo {
        if self.is_empty() {
            return GrantedTo::Nobody;
        }
        let mut domains = host.match_indices('.').map(|(at, _)| &host[at + 1..]);
        let closest =
            self.exact.get(host).or_else(|| domains.find_map(|it| self.wildcards.get(it)));
        let Some(positions) = closest else { return GrantedTo::Nobody };
        let is_for_tenant = |position: &usize| match &self.all[*position].grantee {
            Grantee::Tenants(tenants) => tenants.iter().any(|name| name == tenant),
            Grantee::Namespaces(selector) => labels.is_some_and(|labels| selector.matches(labels)),
        };
        if positions.iter().any(is_for_tenant) { GrantedTo::Tenant } else { GrantedTo::Others }
    }
}

impl From<Vec<Grant>> for Grants {
    fn from(grants: Vec<Grant>) -> Self {
        let mut indexed = Self::default();
        for (position, grant) in grants.iter().enumerate() {
            indexed.select_namespaces |=
                matches!(&grant.grantee, Grantee::Namespaces(it) if !it.selects_all());
            for host in &grant.hosts {
                let (index, key) = match host.strip_prefix("*.") {
                    Some(domain) => (&mut indexed.wildcards, domain),
                    None => (&mut indexed.exact, host.as_str()),
                };
                index.entry(key.to_owned()).or_default().push(position);
            }
        }
        Self { all: grants, ..indexed }
    }
}

impl TryFrom<Written> for Grant {
    type Error = String;

    fn try_from(Written { tenants, namespace_selector, hosts }: Written) -> Result<Self, String> {
        if let Some(tenant) = tenants.iter().find(|tenant| !is_dns_name(tenant)) {
            return Err(format!(
                "{tenant:?} is not a tenant: write its exact name, or use a namespaceSelector"
            ));
        }
        let grantee = match namespace_selector {
            Some(selector) if tenants.is_empty() => Grantee::Namespaces(selector),
            None if !tenants.is_empty() => Grantee::Tenants(tenants),
            _ => return Err("a grant needs either tenants or a namespaceSelector, not both".into()),
        };
        let hosts: Vec<_> = hosts.iter().map(|host| canonical_host(host).into_owned()).collect();
        let is_valid = |host: &&String| is_dns_name(host.strip_prefix("*.").unwrap_or(host));
        match hosts.iter().find(|host| !is_valid(host)) {
            Some(host) => Err(format!(
                "{host:?} is not a host: write one such as shop.example.com or \"*.shop.example.com\""
            )),
            None if hosts.is_empty() => Err("a grant needs at least one host".into()),
            None => Ok(Self { grantee, hosts }),
        }
    }
}
