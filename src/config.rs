//! The config file. The type of each section lives with the code that uses it.

mod controllers;
mod schema;

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow, bail};
use hostmark_webhook::{
    Admission, Domain, HostConflicts, HostsConfig, Kinds, LabelSelector, Mode, Platform, Routes,
    Tenancy, or_default,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    admission::ConflictCheck,
    cluster::kcp,
    controllers::{authpolicy, bridge, oauth, shootauth},
    idp::{Provider, Providers, Purpose},
    input::InputFile,
    reconcile::{InstallationName, LabelKeys},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// The version of this file's format.
    #[schemars(extend("default" = "hostmark.dev/v1alpha1"))]
    api_version: ApiVersion,
    /// The name by which this installation recognises its own objects. The chart sets it to the
    /// release's full name.
    pub installation: InstallationName,
    /// The domain of new hosts. The webhook needs it, here or from `--base-domain`.
    base_domain: Option<Domain>,
    /// Other domains under which a host is valid, such as one that you are moving from or to.
    #[serde(deserialize_with = "or_default")]
    #[schemars(extend("default" = []))]
    accepted_base_domains: Vec<Domain>,
    /// How apps get their hosts. The default is `{prefix}-{tenantHash}.{baseDomain}`.
    #[serde(deserialize_with = "or_default")]
    hosts: Arc<HostsConfig>,
    /// Selects the Namespaces whose apps are reviewed. The default is all of them.
    #[serde(deserialize_with = "or_default")]
    pub namespace_selector: LabelSelector,
    /// What a tenant is: a namespace, or a kcp workspace.
    #[schemars(extend("default" = "namespace"))]
    pub tenancy: Tenancy,
    /// With `observe`, the webhook never patches or refuses.
    #[schemars(extend("default" = "enforce"))]
    pub mode: Mode,
    /// What to do when a new host is taken. `reserve` is `deny` made exact across replicas. The
    /// chart sets `deny`.
    #[schemars(extend("default" = "ignore"))]
    pub host_conflicts: ConflictCheck,
    /// Which Ingresses and Gateway routes are reviewed. The default is none.
    #[serde(deserialize_with = "or_default")]
    pub routes: Routes,
    /// How to reach kcp.
    #[serde(deserialize_with = "or_default")]
    pub kcp: kcp::Config,
    /// The kinds whose objects are apps. The default is kedge's `Application` and `SimpleWebApp`.
    #[serde(deserialize_with = "or_default")]
    pub kinds: Arc<Kinds>,
    /// The controller that copies Secrets to the clusters where apps run.
    #[serde(deserialize_with = "or_default")]
    pub bridge: bridge::Config,
    /// The controller that generates an `AuthPolicy` for each model.
    #[serde(deserialize_with = "or_default")]
    pub auth_policy: authpolicy::Config,
    /// The controller of `OAuthClient`.
    #[serde(deserialize_with = "or_default")]
    pub oauth: oauth::Config,
    /// The controller of `ShootAuthentication`.
    #[serde(deserialize_with = "or_default")]
    pub shoot_auth: shootauth::Config,
    /// The identity providers in which OAuth clients are kept. Each has a name and exactly one
    /// type.
    #[serde(deserialize_with = "or_default")]
    #[schemars(extend("default" = []))]
    pub identity_providers: Providers,
}

#[derive(Default, Deserialize, JsonSchema)]
enum ApiVersion {
    #[default]
    #[serde(rename = "hostmark.dev/v1alpha1")]
    V1Alpha1,
}

impl Config {
    /// Reads the config file at `path`, if there is one. `base_domain` overrides the file's.
    pub fn load(path: Option<&Path>, base_domain: Option<Domain>) -> Result<Self> {
        Self::of_file(path.map(InputFile::read).transpose()?.as_ref(), base_domain)
    }

    /// Does the same for a file that has been read.
    pub fn of_file(file: Option<&InputFile>, base_domain: Option<Domain>) -> Result<Self> {
        let config = file.map(Self::parse).transpose()?.unwrap_or_default();
        let config = Self { base_domain: base_domain.or(config.base_domain), ..config };
        let name = file.map_or("the config", |file| &file.name);
        config.check_hosts().with_context(|| name.to_owned())?;
        Ok(config)
    }

    fn parse(file: &InputFile) -> Result<Self> {
        let config: Self = file.single_document()?;
        config.check().with_context(|| file.name.clone())?;
        Ok(config)
    }

    /// Makes the checks that deserialization cannot, most of which involve two sections.
    fn check(&self) -> Result<()> {
        self.bridge.check(self.tenancy, &self.kinds)?;
        self.oauth.check(&self.identity_providers)?;
        self.shoot_auth.check()?;
        self.platform_provider().map(drop)
    }

    /// Checks the templates of hosts, which needs the base domain that a flag may have set.
    fn check_hosts(&self) -> Result<()> {
        let Ok(admission) = self.admission() else { return Ok(()) };
        admission.check().map_err(|cause| anyhow!(cause))?;
        if self.host_conflicts.action() != HostConflicts::Deny
            && let Some(why) = admission.why_tenants_can_collide()
        {
            bail!("{why}; set hostConflicts: deny or reserve, so that the second one is refused");
        }
        Ok(())
    }

    /// The keys of the labels that this config reads from Namespaces, and the fields that its rules read.
    pub fn label_keys(&self) -> LabelKeys {
        let keys: LabelKeys =
            self.namespace_selector.keys().chain(self.hosts.label_keys()).collect();
        keys.with_fields(self.kinds.namespace_fields())
    }

    /// Returns the provider of platform sign-on, if the bridge is enabled and names one.
    fn platform_provider(&self) -> Result<Option<&Provider>> {
        match &self.bridge.platform {
            Some(platform) if self.bridge.enabled => {
                let named =
                    self.identity_providers.named(&platform.provider, Purpose::PlatformSignOn);
                named.context("bridge.platform").map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Builds the webhook's decision. It fails if there is no base domain.
    pub fn admission(&self) -> Result<Admission> {
        let missing = "no base domain: set baseDomain in the config file, or pass --base-domain";
        let mut admission = Admission::new(self.base_domain.clone().context(missing)?);
        admission.accepted_base_domains.clone_from(&self.accepted_base_domains);
        admission.hosts_config = self.hosts.clone();
        admission.namespace_selector = self.namespace_selector.clone();
        admission.routes = self.routes.clone();
        admission.runtime_namespace = self.bridge.namespace_template().cloned().map(Arc::new);
        admission.mode = self.mode;
        admission.tenancy = self.tenancy;
        admission.kinds = self.kinds.clone();
        admission.finalizer = self.bridge.enabled.then(|| self.bridge.finalizer().to_owned());
        admission.platform = self
            .platform_provider()?
            .and_then(Provider::issuer_url)
            .map(|issuer| Platform::new(self.installation.as_str(), &issuer));
        Ok(admission)
    }
}
