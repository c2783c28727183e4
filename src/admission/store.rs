//! The Secret in which all replicas share one bundle.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use hostmark_certs::Bundle;
use serde_json::{Value, json};

use crate::cluster::{Address, Cluster, Resource, Watch};

const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "hostmark");

pub struct Store {
    cluster: Cluster,
    address: Address,
}

#[derive(Default)]
pub struct Stored {
    /// `None` if there is no Secret.
    pub version: Option<String>,
    /// `None` if it is missing or corrupt.
    pub bundle: Option<Bundle>,
    pub entries: BTreeMap<String, Vec<u8>>,
}

impl Store {
    pub fn new(cluster: Cluster, namespace: &str, name: &str) -> Self {
        Self { cluster, address: Resource::SECRETS.at(namespace, name) }
    }

    pub fn watch(&self) -> Watch {
        Watch::one(self.cluster.clone(), &self.address)
    }

    pub async fn read(&self) -> Result<Stored> {
        let address = &self.address;
        let Some(secret) =
            self.cluster.get(address).await.with_context(|| format!("reading {address}"))?
        else {
            return Ok(Stored::default());
        };
        let entries = secret.secret_data();
        if secret.label(MANAGED_BY.0) != Some(MANAGED_BY.1) && Bundle::is_foreign(&entries) {
            bail!(
                "{address} holds a certificate that hostmark did not make; give --tls-secret another name"
            );
        }
        let bundle = Bundle::decode(&entries)
            .inspect_err(|error| tracing::warn!(%error, "{address} is corrupt"));
        Ok(Stored { version: Some(secret.version().to_owned()), bundle: bundle.ok(), entries })
    }

    /// Replaces what was read at `version`. False if another replica wrote first.
    pub async fn write(&self, version: Option<&str>, bundle: &Bundle) -> Result<bool> {
        let entries =
            bundle.encode().into_iter().filter(|(_, value)| value.is_some() || version.is_some());
        let data: Value = entries
            .map(|(key, value)| (key, value.map(|bytes| BASE64_STANDARD.encode(bytes))))
            .collect();
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": self.address.name, "labels": {MANAGED_BY.0: MANAGED_BY.1}},
            "data": data,
        });
        let written = match version {
            None => self.cluster.create_by_name(&self.address, &secret).await,
            Some(version) => self.cluster.patch(&self.address, version, secret).await,
        };
        match written {
            Err(error) if error.is_conflict() => Ok(false),
            other => other.map(|_| true).with_context(|| format!("writing {}", self.address)),
        }
    }
}
