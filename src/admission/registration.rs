//! hostmark's own webhook configurations, and their `caBundle`.

use anyhow::{Context, Result};
use http::Uri;
use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{RuleWithOperations, WebhookClientConfig},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use serde::Deserialize;
use serde_json::json;

use crate::cluster::{Address, Cluster, Resource, Watch};

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
pub const CONFIGURATIONS: [Resource; 2] = [
    Resource::new(API_VERSION, "mutatingwebhookconfigurations"),
    Resource::new(API_VERSION, "validatingwebhookconfigurations"),
];

/// The mutating configuration, and the validating one that may stand beside it.
pub struct Registration {
    cluster: Cluster,
    addresses: [Address; 2],
}

/// One of them, as read.
pub struct Configuration {
    address: Address,
    version: String,
    pub webhooks: Vec<Webhook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    pub name: String,
    client_config: WebhookClientConfig,
    #[serde(default)]
    pub rules: Vec<RuleWithOperations>,
    #[serde(default)]
    pub failure_policy: String,
    namespace_selector: Option<LabelSelector>,
    object_selector: Option<LabelSelector>,
}

impl Webhook {
    pub fn url(&self) -> Option<Uri> {
        self.client_config.url.as_ref()?.parse().ok()
    }

    /// The name by which the API server calls, and which it demands of the certificate.
    pub fn host(&self) -> Option<String> {
        match &self.client_config.service {
            Some(service) => Some(format!("{}.{}.svc", service.name, service.namespace)),
            None => Some(self.url()?.host()?.trim_matches(['[', ']']).to_owned()),
        }
    }

    pub fn has_a_selector(&self) -> bool {
        [&self.namespace_selector, &self.object_selector]
            .into_iter()
            .flatten()
            .any(|selector| *selector != LabelSelector::default())
    }

    /// The last part of its path.
    pub fn route(&self) -> &str {
        let WebhookClientConfig { service, url, .. } = &self.client_config;
        let path = service.as_ref().map_or(url.as_deref(), |service| service.path.as_deref());
        path.and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }

    pub fn ca_bundle(&self) -> &[u8] {
        self.client_config.ca_bundle.as_ref().map_or(&[], |bytes| &bytes.0)
    }
}

impl Configuration {
    pub fn hosts(&self) -> impl Iterator<Item = String> {
        self.webhooks.iter().filter_map(Webhook::host)
    }

    pub fn ca_bundles(&self) -> impl Iterator<Item = &[u8]> {
        self.webhooks.iter().map(Webhook::ca_bundle)
    }
}

impl Registration {
    pub fn new(cluster: Cluster, name: &str) -> Self {
        Self { cluster, addresses: CONFIGURATIONS.map(|kind| kind.at("", name)) }
    }

    pub fn name(&self) -> &str {
        &self.addresses[0].name
    }

    pub fn watches(&self) -> impl Iterator<Item = Watch> {
        self.addresses.iter().map(|address| Watch::one(self.cluster.clone(), address))
    }

    /// Those that exist.
    pub async fn read(&self) -> Result<Vec<Configuration>> {
        let mut found = Vec::new();
        for address in &self.addresses {
            if let Some(object) =
                self.cluster.get(address).await.with_context(|| format!("reading {address}"))?
            {
                let (version, webhooks) =
                    (object.version().to_owned(), object.webhooks.parse().unwrap_or_default());
                found.push(Configuration { address: address.clone(), version, webhooks });
            }
        }
        Ok(found)
    }

    /// Writes that one field, so that Helm and GitOps tools keep all the others. It does nothing
    /// if the configuration has changed since it was read.
    pub async fn publish(&self, configuration: &Configuration, ca_bundle: &str) -> Result<()> {
        let Configuration { address, version, webhooks } = configuration;
        let client_config = json!({"caBundle": ByteString(ca_bundle.into())});
        let webhooks: Vec<_> = webhooks
            .iter()
            .map(|hook| json!({"name": hook.name, "clientConfig": client_config}))
            .collect();
        match self.cluster.patch_strategic(address, version, json!({"webhooks": webhooks})).await {
            Ok(_) => tracing::info!("wrote the caBundle of {address}"),
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(error).with_context(|| format!("writing {address}")),
        }
        Ok(())
    }
}
