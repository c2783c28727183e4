//! The `bridge` section of the config.

use std::{collections::BTreeMap, num::NonZeroU16, time::Duration};

use anyhow::{Context, bail, ensure};
use hostmark_webhook::{
    Kinds, LabelSelector, Tenancy,
    names::{self, Template, render_for_tenant as render},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    fleet::{ClusterSecrets, ListedCluster},
    gate,
};
use crate::{
    input::{Name, checked_string},
    reconcile::{Key, consumers::Consumers},
};

/// The data key that holds the client secret in a copy, and by default in the source Secret too.
pub const SECRET_KEY: &str = "oidc_client_secret";

const TENANT_HASH: &str = "tenantHash";

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// Runs the bridge, and makes the webhook add its finalizer to the apps that get a copy.
    pub enabled: bool,
    /// A template for the namespace on the runtime cluster that an app's copies go to. The default
    /// is `{namespace}`, or `{tenant}-{namespace}` under kcp.
    namespace: Option<NamespaceTemplate>,
    /// Whether a new value restarts the Deployments that read the copy.
    pub restart_consumers: bool,
    /// Whether a new value restarts workloads of every kind, and those that mount the copy too.
    restart_all_consumers: bool,
    /// The clusters of a fleet. The default is the one runtime cluster.
    clusters: Option<Vec<ListedCluster>>,
    /// Finds the clusters of a fleet in the Secrets of Argo CD or Cluster API.
    pub cluster_secrets: Option<ClusterSecrets>,
    /// Where to read the client secret of an app whose login mode is `byo`.
    pub source: SourceConfig,
    /// The name of the finalizer on apps.
    #[schemars(extend("default" = Config::default().finalizer()))]
    finalizer: Option<QualifiedName>,
    /// Labels for copies, and for the namespaces that are created for them. One value must contain
    /// `{tenantHash}`. The default is kedge's two labels.
    labels: Labels,
    /// Enables platform sign-on.
    pub platform: Option<PlatformRef>,
}

/// Names the entry of `identityProviders` that serves platform sign-on.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PlatformRef {
    /// The name of a `dex` or `keycloak` identity provider.
    pub provider: Name,
    /// How often to renew each client's secret. The default is never.
    renewal_period_days: Option<NonZeroU16>,
}

/// Says where a tenant keeps its client secret.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SourceConfig {
    /// Reads every app's source Secret from this namespace. The default is the app's own, or
    /// `default` under kcp.
    namespace: Option<Name>,
    /// The Secret to read.
    #[schemars(extend("default" = SourceConfig::default().name()))]
    name: Option<Name>,
    /// The key to read. An app may name another key that starts with this one.
    #[schemars(extend("default" = SECRET_KEY))]
    key: Option<DataKey>,
}

impl Config {
    /// How often the secret of a client under platform sign-on is renewed.
    pub fn renewal_period(&self) -> Option<Duration> {
        let days = self.platform.as_ref()?.renewal_period_days?;
        Some(Duration::from_hours(24 * u64::from(days.get())))
    }

    /// Checks what depends on other sections, such as that the runtime namespaces keep tenants apart.
    pub fn check(&self, tenancy: Tenancy, kinds: &Kinds) -> anyhow::Result<()> {
        let namespace_of = |tenant| self.runtime_namespace(&Key::prefix(tenant, ""), tenancy);
        ensure!(
            tenancy == Tenancy::Namespace || namespace_of("a") != namespace_of("b"),
            "bridge.namespace must hold {{tenant}} or {{tenantHash}}: under kcp, tenants share the names of namespaces"
        );
        gate::check(kinds, self.enabled)?;
        self.check_fleet(tenancy, kinds)
    }

    fn check_fleet(&self, tenancy: Tenancy, kinds: &Kinds) -> anyhow::Result<()> {
        let listed = self.listed_clusters();
        // To fall back on the home cluster would send every tenant's copies there.
        ensure!(
            self.clusters.is_none() || self.has_fleet(),
            "bridge.clusters is empty: list at least one, or leave it out for the one runtime cluster"
        );
        for (index, cluster) in listed.iter().enumerate() {
            let name = &*cluster.name;
            ensure!(
                listed[..index].iter().all(|earlier| *earlier.name != *name),
                "bridge.clusters has {name} twice; rename one"
            );
            cluster.check().with_context(|| format!("bridge.clusters[{name}]"))?;
        }
        if let Some(secrets) = &self.cluster_secrets {
            secrets.access().check().context("bridge.clusterSecrets")?;
        }
        ensure!(
            tenancy == Tenancy::Namespace
                || self.cluster_selectors().all(LabelSelector::selects_all),
            "a cluster's namespaceSelector reads a tenant's Namespace, and under `tenancy: kcp` a \
             tenant is a workspace; use tenants instead"
        );
        match kinds.iter().find(|kind| !kind.placement.is_empty()) {
            Some(kind) if self.enabled && !self.has_fleet() => bail!(
                "placement of {} has no clusters to choose from; set bridge.clusters or \
                 bridge.clusterSecrets",
                kind.kind
            ),
            _ => Ok(()),
        }
    }

    /// Whether apps run on the clusters that this section names, and not on the one runtime cluster.
    pub fn has_fleet(&self) -> bool {
        !self.listed_clusters().is_empty() || self.cluster_secrets.is_some()
    }

    pub fn listed_clusters(&self) -> &[ListedCluster] {
        self.clusters.as_deref().unwrap_or_default()
    }

    /// The selectors of the Namespaces whose apps may use a cluster.
    pub fn cluster_selectors(&self) -> impl Iterator<Item = &LabelSelector> {
        let listed = self.listed_clusters().iter().flat_map(|it| &it.namespace_selector);
        listed.chain(self.cluster_secrets.iter().flat_map(|it| &it.namespace_selector))
    }

    /// Which workloads a new value restarts, if any.
    pub fn consumers(&self) -> Option<Consumers> {
        if self.restart_all_consumers {
            return Some(Consumers::All);
        }
        self.restart_consumers.then_some(Consumers::Deployments)
    }

    pub fn finalizer(&self) -> &str {
        self.finalizer.as_deref().unwrap_or("infrastructure.kedge.faros.sh/application-bridge")
    }

    /// Returns the namespace in which an app's copy belongs. The result may not be a valid name.
    pub fn runtime_namespace(&self, app: &Key, tenancy: Tenancy) -> String {
        let namespace = if app.namespace.is_empty() { "default" } else { &app.namespace };
        match (&self.namespace, tenancy) {
            (Some(template), _) => render(&template.0, &app.tenant, namespace),
            (None, Tenancy::Namespace) => namespace.to_owned(),
            (None, Tenancy::Kcp) => format!("{}-{namespace}", app.tenant),
        }
    }

    /// The template of the runtime namespace, if the config has one.
    pub fn namespace_template(&self) -> Option<&Template> {
        self.namespace.as_ref().map(|template| &template.0)
    }

    /// Returns the labels of a tenant's copies, and of the namespaces that are created for them.
    pub fn labels(&self, tenant: &str) -> BTreeMap<String, String> {
        let templates = self.labels.0.iter();
        templates.map(|(key, template)| (key.0.clone(), render(template, tenant, ""))).collect()
    }

    /// Whether a namespace of the cluster with this name may be used without its tenant's label.
    pub fn uses_existing_namespaces(&self, cluster: &str) -> bool {
        let listed = self.listed_clusters().iter().find(|listed| *listed.name == *cluster);
        let discovered = || self.cluster_secrets.as_ref().map(ClusterSecrets::access);
        let access = listed.map(ListedCluster::access).or_else(discovered);
        access.is_none_or(|access| access.use_existing_namespaces)
    }

    /// Whether an object's `labels` say that it belongs to `tenant`.
    pub fn is_for_tenant(&self, labels: &BTreeMap<String, String>, tenant: &str) -> bool {
        let mut with_hash = self.labels.0.iter().filter(|(_, template)| has_hash(template));
        with_hash.any(|(key, _)| labels.contains_key(&key.0))
            && !self.is_for_another_tenant(labels, tenant)
    }

    /// Whether an object's `labels` say that it belongs to a tenant other than `tenant`.
    pub fn is_for_another_tenant(&self, labels: &BTreeMap<String, String>, tenant: &str) -> bool {
        self.labels.0.iter().any(|(key, template)| {
            has_hash(template)
                && labels.get(&key.0).is_some_and(|value| *value != render(template, tenant, ""))
        })
    }
}

impl SourceConfig {
    /// Returns the namespace of an app's source Secret.
    pub fn namespace<'a>(&'a self, app: &'a Key, tenancy: Tenancy) -> &'a str {
        match (&self.namespace, tenancy) {
            (Some(fixed), _) => fixed,
            (None, Tenancy::Kcp) => "default",
            (None, Tenancy::Namespace) => &app.namespace,
        }
    }

    /// Whether one source Secret serves every tenant.
    pub fn is_shared(&self, tenancy: Tenancy) -> bool {
        tenancy == Tenancy::Namespace && self.namespace.is_some()
    }

    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("cloud-credentials")
    }

    /// Returns the data key to read. An app may name another key that starts with this one.
    pub fn key(&self) -> &str {
        self.key.as_deref().unwrap_or(SECRET_KEY)
    }

    /// Whether a data key may be copied. The other keys hold the tenant's cloud credentials.
    pub fn allows_key(&self, key: &str) -> bool {
        key.starts_with(self.key())
    }
}

fn has_hash(template: &Template) -> bool {
    template.variables().any(|name| name == TENANT_HASH)
}

checked_string!(DataKey, names::is_data_key, "letters, digits, hyphens, underscores and dots");
checked_string!(
    QualifiedName,
    is_qualified_name,
    "a domain, a slash and a name, such as example.com/name"
);

/// A template that gives different tenants different runtime namespaces.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
struct NamespaceTemplate(Template);

impl TryFrom<String> for NamespaceTemplate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_valid = |template: &Template| {
            let example = render(template, "a", "a");
            template.allow_only(&["tenant", TENANT_HASH, "namespace"]).is_ok()
                && example != render(template, "b", "b")
                && is_usable_namespace(&example)
        };
        Template::try_from(text.clone()).ok().filter(is_valid).map(Self).ok_or_else(|| {
            format!(
                "{text:?} is not valid here: write a namespace outside kube-* that tells tenants \
                 apart by {{tenant}}, {{tenantHash}} or {{namespace}}"
            )
        })
    }
}

fn is_qualified_name(text: &str) -> bool {
    text.contains('/') && names::is_label_key(text)
}

/// Whether `name` is a valid name for a namespace, and is not reserved for Kubernetes itself.
pub fn is_usable_namespace(name: &str) -> bool {
    names::is_dns_label(name) && !name.starts_with("kube-")
}

/// The labels of copies and of the namespaces created for them, with a template for each value.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "BTreeMap<QualifiedName, String>")]
#[schemars(with = "BTreeMap<String, String>")]
struct Labels(BTreeMap<QualifiedName, Template>);

impl Default for Labels {
    fn default() -> Self {
        let key = |name| QualifiedName(format!("kedge.faros.sh/{name}"));
        let labels = [("tenant", "{tenantHash}"), ("managed-by", "infrastructure-provider")];
        let parsed =
            |(name, value): (_, &str)| Some((key(name), value.to_owned().try_into().ok()?));
        Self(labels.into_iter().filter_map(parsed).collect())
    }
}

impl TryFrom<BTreeMap<QualifiedName, String>> for Labels {
    type Error = String;

    fn try_from(labels: BTreeMap<QualifiedName, String>) -> Result<Self, String> {
        let is_valid = |template: &Template| {
            let example = render(template, "", "");
            template.allow_only(&[TENANT_HASH]).is_ok()
                && !example.is_empty()
                && names::is_label_value(&example)
        };
        let mut parsed = BTreeMap::new();
        for (key, text) in labels {
            let template =
                Template::try_from(text.clone()).ok().filter(is_valid).ok_or_else(|| {
                    format!(
                        "{text:?} is not a label's value; its only placeholder is {{{TENANT_HASH}}}"
                    )
                })?;
            parsed.insert(key, template);
        }
        if !parsed.values().any(has_hash) {
            return Err(format!(
                "one label must hold {{{TENANT_HASH}}}, to keep tenants out of each other's namespaces"
            ));
        }
        Ok(Self(parsed))
    }
}
