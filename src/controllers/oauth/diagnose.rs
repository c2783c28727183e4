//! Lists the applications and Secrets that have no client, for `hostmark doctor`.
//!
//! None of them fails the check, because a leak looks the same as what was retained on purpose.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::{
    OAuthController,
    client::{self, KIND},
    listing::Listing,
    marker::Marker,
    secret,
};
use crate::{
    cluster::Cluster,
    idp::{Client as Application, Purpose},
    reconcile::{Diagnosis, Finding, Key},
};

pub async fn orphans(controller: &OAuthController, home: &Cluster) -> Vec<Diagnosis> {
    let findings = match describe_ownerless(controller, home).await {
        Ok(lines) if lines.is_empty() => {
            vec![Finding::ok("every application and Secret has its OAuthClient")]
        }
        Ok(lines) => lines.into_iter().map(Finding::skipped).collect(),
        Err(error) => vec![Finding::skipped(format!("cannot look for them: {error:#}"))],
    };
    let diagnosis =
        |finding| Diagnosis { check: "orphans", subject: super::NAME.into(), result: Ok(finding) };
    findings.into_iter().map(diagnosis).collect()
}

async fn describe_ownerless(controller: &OAuthController, home: &Cluster) -> Result<Vec<String>> {
    let OAuthController { config, installation, providers, .. } = controller;
    // The clients are read last, so that one which is being created does not seem to be missing.
    let mut listings = Vec::new();
    for provider in providers.serving(Purpose::OAuthClients) {
        let api = provider.open()?;
        listings.push((provider.name(), api.abilities().product, Listing::new(api.list().await?)));
    }
    let secrets = secret::list(home, installation).await?;
    let mut clients = BTreeSet::new();
    let is_served = home
        .custom(&client::resource(), "")
        .for_each("", |object, _| {
            clients.insert(Key::of_namespaced(KIND, &object));
        })
        .await?;
    ensure!(is_served, "the cluster does not serve OAuthClients");

    // A marker holds only hashes, so an application is known as ours only by its namespace's hash.
    let owners = clients.iter().chain(secrets.iter().map(|((owner, _), _)| owner));
    let namespaces: BTreeMap<_, _> = owners
        .map(|owner| &*owner.namespace)
        .chain(config.granted_namespaces())
        .map(|namespace| (Marker::hash_namespace(installation, namespace), namespace))
        .collect();
    let in_use: BTreeSet<_> =
        clients.iter().map(|key| Marker::of(&installation.owner(key))).collect();
    let stored_ids: BTreeSet<_> =
        secrets.iter().filter_map(|(_, secret)| secret.client_id.as_deref()).collect();

    let mut lines = Vec::new();
    for (provider, product, listing) in &listings {
        for (marker, Application { name, .. }) in listing.proven(|id| stored_ids.contains(id)) {
            if let Some(namespace) = namespaces.get(&marker.namespace_hash)
                && !in_use.contains(marker)
            {
                lines.push(format!(
                    "the application {name:?} in {provider} has no OAuthClient in {namespace}; \
                     unless it was retained or another cluster uses it, delete it in {product}"
                ));
            }
        }
    }
    for ((owner, name), secret) in secrets.iter().filter(|((key, _), _)| !clients.contains(key)) {
        let cure = if secret.orphaned_in.is_some() {
            "the controller sweeps it and its application, once their provider answers"
        } else {
            "unless it was retained, delete it"
        };
        let (namespace, client) = (&owner.namespace, &owner.name);
        lines.push(format!("the Secret {namespace}/{name} has no OAuthClient {client:?}; {cure}"));
    }
    Ok(lines)
}
