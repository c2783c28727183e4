//! Tells which app a client belongs to, from its id and from its record.

use std::collections::{BTreeSet, HashMap};

use anyhow::Context;
use hostmark_webhook::names;
use k8s_openapi::api::core::v1::Namespace;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Platform;
use crate::{
    cluster::{Cluster, Error, Metadata},
    idp::{self, Client},
    reconcile::{InstallationName, Key, Owner},
};

/// Returns the id of an app's client.
pub fn client_id(installation: &InstallationName, app: &Key) -> String {
    let installation = installation.as_str();
    names::platform_client_id([installation, &app.tenant, &app.namespace, &app.kind, &app.name])
}

/// Whether `id` has the form that [`client_id`] gives, for any installation.
pub fn is_client_id(id: &str) -> bool {
    let hash = id.strip_prefix("hostmark-");
    hash.is_some_and(|hash| hash.len() == 32 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Returns the uid of `kube-system`, by which Kubernetes tools tell clusters apart. It is empty for
/// a cluster without that namespace.
async fn cluster_uid(cluster: &Cluster) -> Result<String, Error> {
    let namespace = cluster.all::<Namespace>().get("kube-system").await?;
    Ok(namespace.as_ref().map(Metadata::uid).unwrap_or_default().to_owned())
}

/// Returns a client's record, which holds the runtime cluster's uid and the owner record.
pub async fn record(runtime: &Cluster, owner: &Owner) -> Result<String, Error> {
    let (uid, (_, record)) = (cluster_uid(runtime).await?, owner.annotation());
    Ok(format!("{uid}:{}", utf8_percent_encode(&record, NON_ALPHANUMERIC)))
}

/// Reads the runtime cluster's uid and the owner record of a client. They count only if the
/// client's id follows from the record.
fn recorded_owner(client: &Client) -> Option<(&str, Owner)> {
    let (runtime_uid, record) = client.record.as_ref()?.split_once(':')?;
    let owner: Owner =
        serde_json::from_str(&percent_decode_str(record).decode_utf8().ok()?).ok()?;
    (client_id(&owner.installation, &owner.key) == client.client_id).then_some((runtime_uid, owner))
}

/// The clients that hostmark has made, less those that are known to be another
/// installation's.
#[derive(Default)]
pub struct ListedClients {
    /// The apps, existing or not, for which this installation has made a client.
    pub owners: BTreeSet<Key>,
    /// The ids of the clients that belong to none of the known apps, and that have no owner record
    /// or were made under this installation's name for another runtime cluster.
    pub unclaimed: Vec<String>,
}

impl ListedClients {
    /// Returns `None` if the provider cannot list its clients.
    pub async fn list(
        platform: &Platform,
        installation: &InstallationName,
        runtime: Option<&Cluster>,
        known_apps: impl Iterator<Item = &Key>,
    ) -> anyhow::Result<Option<Self>> {
        let by_id: HashMap<_, _> =
            known_apps.map(|app| (client_id(installation, app), app)).collect();
        let clients = match platform.api.list().await {
            Err(idp::Error::Unsupported(..)) => return Ok(None),
            listed => listed
                .with_context(|| format!("cannot list the clients in {}", platform.product()))?,
        };
        // Two clusters that share a provider often share the default name of the installation too.
        let mut own_uid = None;
        if let Some(runtime) = runtime {
            own_uid = Some(cluster_uid(runtime).await?).filter(|uid| !uid.is_empty());
        }
        let mut listed = Self::default();
        for client in clients.iter().filter(|it| !it.is_foreign && is_client_id(&it.client_id)) {
            if let Some(app) = by_id.get(&client.client_id) {
                listed.owners.insert(Key::clone(app));
                continue;
            }
            match recorded_owner(client) {
                Some((_, owner)) if owner.installation != *installation => {}
                Some((uid, owner)) if Some(uid) == own_uid.as_deref() => {
                    listed.owners.insert(owner.key);
                }
                _ => listed.unclaimed.push(client.client_id.clone()),
            }
        }
        Ok(Some(listed))
    }
}
