//! Rolls the Deployments that read a Secret through their environment, which no kubelet refreshes.
//!
//! The write that changes the value also leaves a random token on the Secret. Each Deployment is
//! given that token, and then it is removed, so a crash anywhere neither loses nor repeats a roll.

use k8s_openapi::api::{apps::v1::DeploymentSpec, core::v1::PodSpec};
use serde_json::json;

use crate::cluster::{Address, Cluster, Error, Resource};

/// Holds the token from the write that changed the value until its consumers have rolled.
pub const RESTART_PENDING: &str = "hostmark.dev/restart-pending";

pub fn token() -> String {
    format!("{:016x}", fastrand::u64(..))
}

pub async fn restart(
    cluster: &Cluster,
    secret: &Address,
    version: &str,
    token: &str,
) -> Result<(), Error> {
    let namespace = &secret.namespace;
    // One annotation for each Secret, as a Deployment may read several.
    let annotation =
        format!("hostmark.dev/restarted-{}", hostmark_webhook::names::tenant_hash(&secret.name));

    let mut result = Ok(());
    for deployment in cluster.list(&Resource::DEPLOYMENTS.at(namespace, ""), "").await? {
        let Some(DeploymentSpec { template, .. }) = deployment.spec.parse() else { continue };
        let annotations =
            template.metadata.and_then(|metadata| metadata.annotations).unwrap_or_default();
        if annotations.get(&annotation).is_none_or(|held| held != token)
            && template.spec.is_some_and(|pod| reads(&pod, &secret.name))
        {
            let changes =
                json!({"spec": {"template": {"metadata": {"annotations": {&annotation: token}}}}});
            let address = Resource::DEPLOYMENTS.at(namespace, deployment.name());
            // One that is refused must not keep the others on the old value.
            if let Err(error) = cluster.patch(&address, deployment.version(), changes).await {
                tracing::warn!(%error, "cannot restart {address}");
                result = Err(error);
            }
        }
    }
    result?;
    cluster
        .patch(secret, version, json!({"metadata": {"annotations": {RESTART_PENDING: null}}}))
        .await
        .map(drop)
}

fn reads(pod: &PodSpec, secret: &str) -> bool {
    pod.containers.iter().chain(pod.init_containers.iter().flatten()).any(|container| {
        let one_key = container
            .env
            .iter()
            .flatten()
            .filter_map(|var| Some(&var.value_from.as_ref()?.secret_key_ref.as_ref()?.name));
        let all_keys = container
            .env_from
            .iter()
            .flatten()
            .filter_map(|from| Some(&from.secret_ref.as_ref()?.name));
        one_key.chain(all_keys).any(|name| name == secret)
    })
}
