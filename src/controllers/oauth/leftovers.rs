//! Finds what deleting every `OAuthClient` would remove, for `hostmark release`. The sweep
//! deletes an orphan in the same way.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::Secret;

use super::{
    client::{self, Client},
    listing::Listing,
    marker::Marker,
    proof::Evidence,
    secret::ClientSecret,
};
use crate::{
    cluster::{Api, Cluster},
    idp::{Client as Application, IdentityProvider, Providers, Purpose},
    reconcile::{InstallationName, Key, Leftover, PlannedWrite, Verb},
};

/// One client's applications and Secret.
pub struct ClientLeftover {
    pub applications: Vec<Application>,
    pub secret_api: Api<Secret>,
    pub secret_name: String,
    /// The Secret, if it exists and is this client's.
    pub secret: Option<ClientSecret>,
}

/// A client's leftover, with the provider in which `release` deletes it.
struct Releasable {
    owner: Key,
    api: Arc<dyn IdentityProvider>,
    leftover: ClientLeftover,
}

pub async fn find(
    home: &Cluster,
    installation: &InstallationName,
    providers: &Providers,
) -> Result<Vec<Box<dyn Leftover>>> {
    let mut clients_by_provider = clients_by_provider(home).await?;
    let mut leftovers: Vec<Box<dyn Leftover>> = Vec::new();
    for provider in providers.serving(Purpose::OAuthClients) {
        let Some(clients) = clients_by_provider.remove(provider.name()) else { continue };
        let api = provider.open()?;
        let listing = Listing::new(api.list().await?);
        for (key, client) in clients {
            let owner = installation.owner(&key);
            let secret_api = home.namespaced::<Secret>(&key.namespace);
            let secret = secret_api.get(&client.spec.secret_name).await?;
            let secret = secret.map(|secret| ClientSecret::parse(&secret, &owner));
            let evidence = Evidence::of(&client, secret.as_ref());
            let leftover = ClientLeftover {
                applications: listing.owned_by(&Marker::of(&owner), &evidence),
                secret_api,
                secret_name: client.spec.secret_name,
                secret: secret.filter(|secret| secret.is_ours),
            };
            if !leftover.is_empty() {
                leftovers.push(Box::new(Releasable { owner: key, api: api.clone(), leftover }));
            }
        }
    }
    for name in clients_by_provider.keys() {
        tracing::warn!("no provider is named {name:?}, so whatever its clients have made stays");
    }
    Ok(leftovers)
}

/// Lists the clients whose `deletionPolicy` is `Delete`, by the name of their provider.
async fn clients_by_provider(home: &Cluster) -> Result<BTreeMap<String, Vec<(Key, Client)>>> {
    let mut clients = BTreeMap::<_, Vec<_>>::new();
    home.custom(&client::resource(), "")
        .for_each("", |object, _| {
            if let Some((key, client)) = Client::entry(&object)
                && client.cascades_deletion()
            {
                clients.entry(client.provider_name().to_owned()).or_default().push((key, client));
            }
        })
        .await?;
    Ok(clients)
}

impl ClientLeftover {
    pub fn is_empty(&self) -> bool {
        self.applications.is_empty() && self.secret.is_none()
    }

    /// Describes the deletions. `provider` is what to call the one that has the applications.
    pub fn describe(&self, provider: &str) -> Vec<PlannedWrite> {
        let mut writes = Vec::new();
        for Application { name, .. } in &self.applications {
            writes.push(Verb::Delete.at(provider, format_args!("the application {name:?}")));
        }
        if self.secret.is_some() {
            let home = &self.secret_api.cluster().name;
            writes.push(Verb::Delete.at(home, self.secret_api.describe(&self.secret_name)));
        }
        writes
    }

    /// Deletes the Secret last, because it may be the only record that the rest must go.
    pub async fn delete(&self, api: &dyn IdentityProvider) -> Result<()> {
        for application in &self.applications {
            self.secret_api.cluster().ensure_leader()?;
            let deleted = api.delete(application).await;
            deleted.with_context(|| format!("cannot delete {:?}", application.name))?;
        }
        if let Some(ClientSecret { uid, resource_version, .. }) = &self.secret {
            let name = &self.secret_name;
            let deleted = self.secret_api.delete(name, uid, resource_version).await;
            deleted.with_context(|| format!("cannot delete {}", self.secret_api.describe(name)))?;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Leftover for Releasable {
    fn owner(&self) -> &Key {
        &self.owner
    }

    fn conditions(&self) -> &'static [&'static str] {
        &[client::READY, client::SYNCED]
    }

    fn planned_writes(&self) -> Vec<PlannedWrite> {
        self.leftover.describe(self.api.abilities().product)
    }

    async fn remove(&self) -> Result<()> {
        self.leftover.delete(&*self.api).await
    }
}
