//! The `caBundle` of hostmark's own webhook configurations.

use anyhow::{Context, Result};
use k8s_openapi::{ByteString, api::admissionregistration::v1::WebhookClientConfig};
use serde::Deserialize;
use serde_json::json;

use crate::cluster::{Address, Cluster, Resource, Watch};

const API_VERSION: &str = "admissionregistration.k8s.io/v1";

/// The mutating configuration, and the validating one that may stand beside it.
pub struct Registration {
    cluster: Cluster,
    addresses: [Address; 2],
}

/// One of them, as read.
pub struct Configuration {
    address: Address,
    version: String,
    webhooks: Vec<Webhook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Webhook {
    name: String,
    client_config: WebhookClientConfig,
}

impl Configuration {
    /// The names by which the API server calls, and which it demands of the certificate.
    pub fn hosts(&self) -> impl Iterator<Item = String> {
        self.webhooks.iter().filter_map(|Webhook { client_config, .. }| {
            match &client_config.service {
                Some(service) => Some(format!("{}.{}.svc", service.name, service.namespace)),
                None => Some(
                    client_config
                        .url
                        .as_ref()?
                        .parse::<http::Uri>()
                        .ok()?
                        .host()?
                        .trim_matches(['[', ']'])
                        .to_owned(),
                ),
            }
        })
    }

    pub fn ca_bundles(&self) -> impl Iterator<Item = &[u8]> {
        self.webhooks.iter().map(|webhook| {
            webhook.client_config.ca_bundle.as_ref().map_or(&[][..], |bytes| &bytes.0)
        })
    }
}

impl Registration {
    pub fn new(cluster: Cluster, name: &str) -> Self {
        let address = |plural| Resource::built_in(API_VERSION, plural).at("", name);
        Self {
            cluster,
            addresses: ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"]
                .map(address),
        }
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
