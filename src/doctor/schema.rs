//! Whether a kind's definition suits the tenancy and keeps the stamps.

use anyhow::{Context, Result, bail, ensure};
use hostmark_webhook::{Kind, Tenancy};
use serde_json::{Value, json};

use super::Finding;
use crate::{
    cluster::{Object, Resource},
    config::Config,
    site::Site,
};

const CRDS: Resource = Resource::new("apiextensions.k8s.io/v1", "customresourcedefinitions");
const EXPORTS: Resource = Resource::new("apis.kcp.io/v1alpha2", "apiexports");
const KCP_SCHEMAS: Resource = Resource::new("apis.kcp.io/v1alpha1", "apiresourceschemas");

/// The configured version of a CRD, or of kcp's `APIResourceSchema`.
pub struct Schema {
    pub namespaced: bool,
    kind: String,
    has_status: bool,
    root: Value,
}

impl Schema {
    pub async fn read(site: &Site, kind: &Kind) -> Result<Self> {
        let name = format!("{}.{}", kind.resource, kind.group);
        let mut definition = site.provider.get(&CRDS.at("", &name)).await?;
        if site.config.tenancy == Tenancy::Kcp && definition.is_none() {
            definition =
                exported(site, kind).await.context("cannot read the APIExport's schema")?;
        }
        let definition = definition.with_context(|| {
            format!("nothing defines {name}; install it, or correct kinds in the config")
        })?;
        let spec: Value = definition.spec.parse().unwrap_or_default();
        let mut versions = spec["versions"].as_array().into_iter().flatten();
        let version =
            versions.find(|version| version["name"] == *kind.version && version["served"] == true);
        let version = version.with_context(|| {
            format!("{} is not served; correct kinds in the config", kind.version)
        })?;
        Ok(Self {
            namespaced: spec["scope"] == "Namespaced",
            kind: spec["names"]["kind"].as_str().unwrap_or_default().to_owned(),
            has_status: version["subresources"]["status"].is_object(),
            root: version["schema"].get("openAPIV3Schema").unwrap_or(&version["schema"]).clone(),
        })
    }

    pub fn check(&self, kind: &Kind, config: &Config) -> Result<Finding> {
        ensure!(
            self.kind == kind.kind,
            "its kind is {}, not {}; correct kinds in the config",
            self.kind,
            kind.kind
        );
        ensure!(
            self.namespaced || config.tenancy == Tenancy::Kcp,
            "it is cluster-scoped, so under tenancy: namespace its apps have no tenant; make it Namespaced"
        );
        let signs_on = kind.credentials && config.platform_provider()?.is_some();
        let stamps = [
            ("expose.fqdn", true),
            ("credentialsSecretName", kind.credentials),
            ("oidc.issuerURL", signs_on),
            ("oidc.clientID", signs_on),
        ];
        for (stamp, _) in stamps.into_iter().filter(|(_, stamped)| *stamped) {
            let path: Vec<_> = kind.root_keys().chain(stamp.split('.')).collect();
            if !keeps(&self.root, &path) {
                bail!(
                    "its schema prunes {}, so that stamp is silently lost; declare it as a string",
                    path.join(".")
                );
            }
        }
        ensure!(
            !(config.bridge.enabled && kind.credentials)
                || (self.has_status && keeps(&self.root, &["status", "conditions"])),
            "the bridge has nowhere to report; give it the status subresource, and status.conditions"
        );
        Ok(Finding::Fine("its scope suits, and its schema keeps the stamps".to_owned()))
    }

    /// The least `spec` that has every required field. Patterns and CEL may still refuse it.
    pub fn least_spec(&self) -> Value {
        Some(least(&self.root["properties"]["spec"])).filter(Value::is_object).unwrap_or(json!({}))
    }
}

async fn exported(site: &Site, kind: &Kind) -> Result<Option<Object>> {
    let slice = site.provider.get(&site.config.kcp.endpoint_slice()).await?.unwrap_or_default();
    let name: String =
        slice.spec.get("export").get("name").parse().unwrap_or_else(|| slice.name().to_owned());
    let export = site.provider.get(&EXPORTS.at("", &name)).await?.unwrap_or_default();
    let resources: Vec<Value> = export.spec.get("resources").parse().unwrap_or_default();
    let offered = resources
        .iter()
        .find(|offered| offered["group"] == *kind.group && offered["name"] == *kind.resource);
    match offered.and_then(|offered| offered["schema"].as_str()) {
        Some(schema) => Ok(site.provider.get(&KCP_SCHEMAS.at("", schema)).await?),
        None => Ok(None),
    }
}

/// As the API server prunes: a field that is declared is judged by its own schema.
fn keeps(schema: &Value, path: &[&str]) -> bool {
    let [key, rest @ ..] = path else { return true };
    match schema["properties"].get(key).or(schema.get("additionalProperties")) {
        Some(inner) => keeps(inner, rest),
        None => schema["x-kubernetes-preserve-unknown-fields"] == true,
    }
}

fn least(schema: &Value) -> Value {
    if let Some(given) = schema["enum"].get(0).or(schema.get("example")) {
        return given.clone();
    }
    match schema["type"].as_str() {
        Some("string") => "doctor".into(),
        Some("integer" | "number") => schema.get("minimum").cloned().unwrap_or(1.into()),
        Some("boolean") => false.into(),
        Some("array") => (0..schema["minItems"].as_u64().unwrap_or(0).min(10))
            .map(|_| least(&schema["items"]))
            .collect(),
        _ => {
            let required =
                schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let undefaulted =
                required.filter(|key| schema["properties"][key].get("default").is_none());
            undefaulted.map(|key| (key, least(&schema["properties"][key]))).collect()
        }
    }
}
