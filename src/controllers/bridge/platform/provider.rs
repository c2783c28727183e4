//! The provider of platform sign-on, and what is known of its clients.
//!
//! No provider has a watch, so a poll takes the place of one. Like the bridge's other caches, this
//! one holds no secret, and can only show that nothing is due.

use std::{collections::HashMap, sync::Arc};

use anyhow::Context;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::owners::is_client_id;
use crate::{
    idp::{Client, Credentials, Error, IdentityProvider, Locks, Provider},
    reconcile::Key,
};

/// How many secrets each poll reads again, in turn, if the provider's listing does not show them.
const SECRETS_PER_POLL: usize = 20;

pub struct Platform {
    pub api: Arc<dyn IdentityProvider>,
    pub issuer_url: String,
    /// Each cluster of a fleet reconciles an app by itself, and all share the app's client.
    pub locks: Locks<Key>,
    known: Mutex<HashMap<String, Known>>,
}

/// What was last read of one client id.
struct Known {
    client: Option<Client>,
    /// When that read began, or when a write made it doubtful.
    at: Instant,
    is_current: bool,
}

impl Platform {
    pub fn open(provider: &Provider) -> anyhow::Result<Self> {
        Ok(Self {
            api: provider.open()?,
            issuer_url: provider.issuer_url().context("the provider names no issuer")?,
            locks: Locks::default(),
            known: Mutex::default(),
        })
    }

    pub fn product(&self) -> &'static str {
        self.api.abilities().product
    }

    /// Returns a client, unless it may have changed since the last poll.
    pub fn cached(&self, id: &str) -> Option<Client> {
        self.known.lock().get(id).filter(|known| known.is_current)?.client.clone()
    }

    /// Returns the end of a condition's message, which says whether two secrets overlap.
    pub fn note_on_renewal(&self, id: &str) -> String {
        let known = self.known.lock();
        let client = known.get(id).and_then(|known| known.client.as_ref());
        client.map(|it| it.secret.overlap.note(self.api.abilities())).unwrap_or_default()
    }

    /// Reads whichever client has this id.
    pub async fn get(&self, id: &str) -> Result<Option<Credentials>, Error> {
        let began = Instant::now();
        let found = self.api.get(id).await.inspect_err(|_| self.doubt(id))?;
        self.enter(id, found.as_ref().map(|found| found.client.clone()), began);
        Ok(found)
    }

    /// Reads a client, unless it is somebody else's.
    pub async fn get_own(&self, id: &str) -> Result<Option<Client>, Error> {
        Ok(self.get(id).await?.map(|found| found.client).filter(|client| !client.is_foreign))
    }

    /// Deletes a client. It is no error if the client is already gone, or is somebody else's.
    pub async fn delete(&self, id: &str) -> Result<(), Error> {
        if let Some(client) = self.get_own(id).await? {
            self.api.delete(&client).await.inspect_err(|_| self.doubt(id))?;
            self.enter(id, None, Instant::now());
        }
        Ok(())
    }

    /// Takes note of a client as it was `at` some time, unless something later is known.
    pub fn enter(&self, id: &str, client: Option<Client>, at: Instant) {
        let mut known = self.known.lock();
        if known.get(id).is_none_or(|known| known.at <= at) {
            known.insert(id.to_owned(), Known { client, at, is_current: true });
        }
    }

    /// Makes the next reconcile read a client.
    pub fn doubt(&self, id: &str) {
        if let Some(known) = self.known.lock().get_mut(id) {
            (known.at, known.is_current) = (Instant::now(), false);
        }
    }

    /// Lists the clients. If that fails, each app reads its own, and reports what goes wrong.
    pub async fn poll(&self) {
        let began = Instant::now();
        let listed = self.api.list().await;
        let has_failed = listed.is_err();
        let mut listed: HashMap<_, _> = listed
            .unwrap_or_default()
            .into_iter()
            .filter(|client| is_client_id(&client.client_id))
            .map(|client| (client.client_id.clone(), client))
            .collect();

        let mut known = self.known.lock();
        known.retain(|id, known| {
            known.at > began || (known.client.is_some() && (has_failed || listed.contains_key(id)))
        });
        let mut unverified = Vec::new();
        for (id, known) in known.iter_mut() {
            let client = listed.remove(id);
            if known.at > began {
                continue;
            }
            match client {
                Some(client) if client.secret.fingerprint.is_some() => {
                    *known = Known { client: Some(client), at: began, is_current: true };
                }
                Some(client) if known.is_current && known.agrees_with(&client) => {
                    unverified.push(known);
                }
                _ => known.is_current = false,
            }
        }
        unverified.sort_by_key(|known| known.at);
        unverified.into_iter().take(SECRETS_PER_POLL).for_each(|known| known.is_current = false);

        for (id, client) in listed.into_iter().filter(|(_, it)| it.secret.fingerprint.is_some()) {
            known.insert(id, Known { client: Some(client), at: began, is_current: true });
        }
    }
}

impl Known {
    /// Whether a listing that shows no secret has the rest of the client as it was read.
    fn agrees_with(&self, listed: &Client) -> bool {
        let Some(mut read) = self.client.clone() else { return false };
        read.secret.fingerprint = None;
        read == *listed
    }
}
