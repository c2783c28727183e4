//! The config file. Each section's type lives with the code that reads it.

mod checked;

use std::sync::Arc;

use anyhow::{Context, Result};
use hostmark_webhook::{Admission, Domain, HostConflicts, Kinds, Mode, Platform, Tenancy};
use serde::{Deserialize, Deserializer};

pub use self::checked::Name;
pub(crate) use self::checked::checked_string;
use crate::{
    authpolicy, bridge,
    cli::ConfigArgs,
    files::Source,
    idp::{Providers, dex},
    kcp, oauth,
    reconcile::Installation,
    shootauth,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    api_version: ApiVersion,
    pub installation: Installation,
    base_domain: Option<Domain>,
    #[serde(deserialize_with = "or_default")]
    accepted_base_domains: Vec<Domain>,
    pub tenancy: Tenancy,
    pub mode: Mode,
    pub host_conflicts: HostConflicts,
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
    pub fn load(args: ConfigArgs) -> Result<Self> {
        let source = args.config.as_deref().map(Source::read).transpose()?;
        let file = source.as_ref().map(Self::parse).transpose()?.unwrap_or_default();
        Ok(Self { base_domain: args.base_domain.or(file.base_domain), ..file })
    }

    pub fn parse(source: &Source) -> Result<Self> {
        let config: Self = source.single_document()?;
        config.check().with_context(|| source.name.clone())?;
        Ok(config)
    }

    /// What no section can judge alone.
    fn check(&self) -> Result<()> {
        self.bridge.check(self.tenancy)?;
        self.oauth.check(&self.identity_providers)?;
        self.shoot_auth.check()?;
        self.platform_provider().map(drop)
    }

    pub fn enables_a_controller(&self) -> bool {
        self.bridge.enabled
            || self.auth_policy.enabled
            || self.oauth.enabled
            || self.shoot_auth.enabled
    }

    pub fn platform_provider(&self) -> Result<Option<&dex::Config>> {
        let named = self.bridge.platform.as_ref().filter(|_| self.bridge.enabled);
        named
            .map(|named| self.identity_providers.dex(&named.provider).context("bridge.platform"))
            .transpose()
    }

    pub fn admission(&self) -> Result<Admission> {
        let base_domain = self.base_domain.clone();
        let mut admission =
            Admission::new(base_domain.context(
                "no base domain: set baseDomain in the config file, or pass --base-domain",
            )?);
        admission.accepted_base_domains.clone_from(&self.accepted_base_domains);
        admission.mode = self.mode;
        admission.tenancy = self.tenancy;
        admission.kinds = self.kinds.clone();
        admission.finalizer = self.bridge.enabled.then(|| self.bridge.finalizer().to_owned());
        admission.platform = self
            .platform_provider()?
            .map(|dex| Platform::new(self.installation.as_str(), &dex.issuer_url));
        Ok(admission)
    }
}

/// A key whose entries have all been commented out is null, and means what its absence means.
pub fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}
