//! The config file. The type of each section lives with the code that uses it.

mod controllers;

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow, bail};
use hostmark_webhook::{
    Admission, Domain, HostConflicts, HostsConfig, Kinds, LabelSelector, Mode, Platform, Routes,
    Tenancy, or_default,
};
use serde::Deserialize;

use crate::{
    admission::ConflictCheck,
    cluster::kcp,
    controllers::{authpolicy, bridge, oauth, shootauth},
    idp::{Provider, Providers, Purpose},
    input::InputFile,
    reconcile::{InstallationName, LabelKeys},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    api_version: ApiVersion,
    pub installation: InstallationName,
    base_domain: Option<Domain>,
    #[serde(deserialize_with = "or_default")]
    accepted_base_domains: Vec<Domain>,
    #[serde(deserialize_with = "or_default")]
    hosts: Arc<HostsConfig>,
    #[serde(deserialize_with = "or_default")]
    pub namespace_selector: LabelSelector,
    pub tenancy: Tenancy,
    pub mode: Mode,
    pub host_conflicts: ConflictCheck,
    #[serde(deserialize_with = "or_default")]
    pub routes: Routes,
    #[serde(deserialize_with = "or_default")]
    pub kcp: kcp::Config,
    #[serde(deserialize_with = "or_default")]
    pub kinds: Arc<Kinds>,
    #[serde(deserialize_with = "or_default")]
    pub bridge: bridge::Config,
    #[serde(deserialize_with = "or_default")]
    pub auth_policy: authpolicy::Config,
    #[serde(deserialize_with = "or_default")]
    pub oauth: oauth::Config,
    #[serde(deserialize_with = "or_default")]
    pub shoot_auth: shootauth::Config,
    #[serde(deserialize_with = "or_default")]
    pub identity_providers: Providers,
}

#[derive(Default, Deserialize)]
enum ApiVersion {
    #[default]
    #[serde(rename = "hostmark.dev/v1alpha1")]
    V1Alpha1,
}

impl Config {
    /// Reads the config file at `path`, if there is one. `base_domain` overrides the file's.
    pub fn load(path: Option<&Path>, base_domain: Option<Domain>) -> Result<Self> {
        let config = match path {
            Some(path) => Self::parse(&InputFile::read(path)?)?,
            None => Self::default(),
        };
        let config = Self { base_domain: base_domain.or(config.base_domain), ..config };
        let name = path.unwrap_or(Path::new("the config")).display();
        config.check_hosts().with_context(|| name.to_string())?;
        Ok(config)
    }

    pub fn parse(file: &InputFile) -> Result<Self> {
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

    /// The keys of the labels that this config reads from Namespaces.
    pub fn label_keys(&self) -> LabelKeys {
        self.namespace_selector.keys().chain(self.hosts.label_keys()).collect()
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
