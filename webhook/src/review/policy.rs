//! What an installation's policy says apart from any review: whether it is sound, and which hosts
//! it gives an app.

use std::collections::BTreeSet;

use super::Admission;
use crate::{
    decision::{
        conflicts::Holder,
        naming::{Naming, NoHost},
        sharing::Sharing,
        tenancy::Tenancy,
    },
    kinds::{
        Kind, Labels,
        hosts::{fixed_ending, overlap},
        routes::RouteKind,
    },
    names::tenant_hash,
};

impl Admission {
    /// Checks the parts of the policy that depend on each other.
    ///
    /// # Errors
    /// When they do not fit, with a message that names the key at fault.
    pub fn check(&self) -> Result<(), String> {
        let domains: Vec<_> = self.naming().domains().collect();
        self.hosts_config.check(&self.kinds, &domains)?;
        if let Some(kind) = self.kinds.iter().find(|kind| RouteKind::is_one(&kind.qualified()))
            && !self.routes.kinds.is_empty()
        {
            return Err(format!(
                "{} is a route: list it under routes.kinds, not under kinds",
                kind.kind
            ));
        }
        if self.tenancy == Tenancy::Kcp {
            if !self.routes.kinds.is_empty() {
                return Err("routes: under `tenancy: kcp`, routes are on other clusters, where \
                            hostmark cannot tell whose they are; remove the key"
                    .to_owned());
            }
            if let Some(kind) = self.kinds.iter().find(|kind| kind.rules.reads_namespace()) {
                return Err(format!(
                    "the rules of {} read namespaceObject, and under `tenancy: kcp` a tenant is a \
                     workspace; use `tenant` instead",
                    kind.kind
                ));
            }
            if self.reads_labels() {
                return Err("namespaceSelector, hosts.variables and grants by namespaceSelector read \
                            a tenant's Namespace, and under `tenancy: kcp` a tenant is a workspace; \
                            remove them"
                    .to_owned());
            }
            if let Some(kind) = self.kinds.iter().find(|kind| kind.scale.is_some()) {
                return Err(format!(
                    "scale of {}: under `tenancy: kcp`, a write of scale does not say whose app it \
                     is; remove the key, and deny that subresource with RBAC",
                    kind.kind
                ));
            }
        }
        Ok(())
    }

    /// Says why two tenants could ask for the same host, or returns `None` if they cannot. If they
    /// can, only a check for host conflicts keeps them apart.
    pub fn why_tenants_can_collide(&self) -> Option<String> {
        if !self.hosts_config.grants.is_empty() {
            return Some("hosts.grants can give one host to several tenants".to_owned());
        }
        if !self.routes.kinds.is_empty() {
            return Some("routes lets any tenant name a host".to_owned());
        }
        overlap::find(&self.naming().all_templates(), self.tenancy == Tenancy::Namespace)
    }

    /// Picks, from the `holders` of a host, those with which `object` may not share it.
    pub fn rivals<'a>(
        &self,
        object: &'a Holder,
        holders: &'a [Holder],
    ) -> impl Iterator<Item = &'a Holder> + use<'a> {
        Sharing::new(object, holders, self.runtime_namespace.as_deref()).rivals()
    }

    /// Whether any decision depends on a Namespace.
    pub fn reads_namespaces(&self) -> bool {
        self.reads_labels() || self.kinds.iter().any(|kind| kind.rules.reads_namespace())
    }

    /// Whether the selector, or any host, depends on the labels of a Namespace.
    pub(super) fn reads_labels(&self) -> bool {
        !self.namespace_selector.selects_all() || self.hosts_config.reads_namespaces()
    }

    /// Whether `host` is valid for an app. `prefix` is its own host prefix, and `labels` are those
    /// of its Namespace.
    pub fn is_valid_host(
        &self,
        kind: &Kind,
        app: &Holder,
        prefix: Option<&str>,
        labels: Option<&Labels>,
        host: &str,
    ) -> bool {
        let hosts = self.naming().of(Some(kind), &app.tenant, &app.namespace, labels.into());
        hosts.is_valid(&hosts.spelling(host), prefix.unwrap_or(&app.name))
    }

    /// Whether `host` has the default form for `tenant`, under a base domain that is no longer in
    /// force. No label and no grant can make it valid again.
    pub fn is_retired_host(&self, kind: &Kind, tenant: &str, host: &str) -> bool {
        host.contains(&format!("-{}.", tenant_hash(tenant)))
            && (self.hosts_config.is_default_for(kind) || !self.naming().is_managed(host))
    }

    /// Lists the domains of templates that one wildcard grant covers entirely.
    pub fn wholly_granted_domains(&self) -> BTreeSet<String> {
        let templates = self.naming().all_templates();
        let domains = templates.iter().map(fixed_ending);
        domains.filter(|domain| self.hosts_config.grants.cover(domain)).map(str::to_owned).collect()
    }

    /// The host that the template gives a new app with no prefix of its own, if it gives one.
    pub fn new_host(&self, kind: &Kind, app: &Holder, labels: Option<&Labels>) -> Option<String> {
        self.naming()
            .of(Some(kind), &app.tenant, &app.namespace, labels.into())
            .preferred(&app.name)
            .ok()
    }

    /// Says why the template gives no app of `kind` a host in a Namespace, whatever the app's name.
    pub fn why_no_host_in(&self, kind: &Kind, namespace: &str, labels: &Labels) -> Option<String> {
        match self.naming().of(Some(kind), namespace, namespace, Some(labels).into()).preferred("a")
        {
            Err(NoHost::Other(refusal)) => Some(refusal.to_string()),
            Ok(_) | Err(NoHost::Prefix { .. }) => None,
        }
    }

    pub(super) fn naming(&self) -> Naming<'_> {
        Naming {
            config: &self.hosts_config,
            base_domain: &self.base_domain,
            accepted_base_domains: &self.accepted_base_domains,
            kinds: &self.kinds,
            has_routes: !self.routes.kinds.is_empty(),
        }
    }
}
