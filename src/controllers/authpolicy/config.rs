//! The `authPolicy` section of the config.

use schemars::JsonSchema;
use serde::Deserialize;

use super::version::MaasVersion;
use crate::input::Name;

const DEFAULT_AUDIENCE: &str = "https://kubernetes.default.svc";

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// Runs the controller that generates an `AuthPolicy` for each model.
    pub enabled: bool,
    /// The version of `MaaS`. By default it is discovered.
    // A reconciler's own copy of the config holds the version in use.
    pub(super) maas_version: Option<MaasVersion>,
    /// The only namespace from which a `MaaSAuthPolicy` is read.
    #[schemars(extend("default" = Config::default().policy_namespace()))]
    policy_namespace: Option<Name>,
    /// The namespace of the Service `maas-api`.
    #[schemars(extend("default" = "opendatahub"))]
    api_namespace: Option<Name>,
    /// The audience of Kubernetes tokens.
    #[schemars(skip_serializing_if = "String::is_empty", extend("default" = DEFAULT_AUDIENCE))]
    audience: String,
    /// How many seconds Authorino caches maas-api's replies. 0 turns the cache off.
    #[serde(rename = "metadataCacheTTL")]
    #[schemars(extend("default" = Ttl::default().0))]
    metadata_cache_ttl: Ttl,
    /// How many seconds Authorino caches a decision to allow, up to `metadataCacheTTL`.
    #[serde(rename = "authzCacheTTL")]
    #[schemars(extend("default" = Ttl::default().0))]
    authz_cache_ttl: Ttl,
}

/// How many seconds Authorino caches a result for. 0 turns the cache off.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "i64")]
#[schemars(with = "u32")]
struct Ttl(u32);

impl Default for Ttl {
    fn default() -> Self {
        Self(60)
    }
}

impl TryFrom<i64> for Ttl {
    type Error = String;

    fn try_from(seconds: i64) -> Result<Self, String> {
        seconds
            .try_into()
            .map(Self)
            .map_err(|_| format!("{seconds} is not a TTL: write seconds, or 0 for no cache"))
    }
}

impl Config {
    /// Returns the version of `MaaS` to plan for, which is the oldest if nothing has named one.
    pub(super) fn version(&self) -> MaasVersion {
        self.maas_version.unwrap_or_default()
    }

    pub fn policy_namespace(&self) -> &str {
        self.policy_namespace.as_deref().unwrap_or("models-as-a-service")
    }

    /// Returns the URL of one of maas-api's internal endpoints.
    pub fn maas_api_url(&self, path: &str) -> String {
        let namespace = self.api_namespace.as_deref().unwrap_or("opendatahub");
        format!("https://maas-api.{namespace}.svc.cluster.local:8443/internal/v1/{path}")
    }

    pub fn audience(&self) -> &str {
        if self.audience.is_empty() { DEFAULT_AUDIENCE } else { &self.audience }
    }

    pub fn metadata_ttl(&self) -> u32 {
        self.metadata_cache_ttl.0
    }

    /// Returns the TTL of authorization decisions. It is capped, because a decision must not be
    /// cached for longer than the metadata that it is based on.
    pub fn authz_ttl(&self) -> u32 {
        self.authz_cache_ttl.0.min(self.metadata_ttl())
    }

    /// Whether [`authz_ttl`](Self::authz_ttl) is less than the config asks for.
    pub fn caps_authz_ttl(&self) -> bool {
        self.authz_ttl() != self.authz_cache_ttl.0
    }

    pub fn has_default_audience(&self) -> bool {
        self.audience() == DEFAULT_AUDIENCE
    }

    pub(super) fn set_audience(&mut self, audience: String) {
        self.audience = audience;
    }
}
