//! A configured provider, and the listing of its applications that all of its clients share.
//!
//! No provider has a watch, so a poll takes the place of one, and the latest listing is the cache.
//! What the controller reads or writes of one client is entered there too. Otherwise each new client
//! would cost a whole listing.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OwnedMutexGuard, Semaphore, SemaphorePermit},
    time::{Instant, sleep_until, timeout},
};

use super::{listing::Listing, marker::Marker};
use crate::idp::{Client as Application, Error, IdentityProvider, Locks};

/// The longest wait between a poll that failed and the next.
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// How many clients may be calling one provider at once. It is more than one tenant has workers.
const MAX_CALLERS: usize = 8;

pub type ListResult = Result<Arc<Listing>, Error>;

pub struct Provider {
    pub api: Arc<dyn IdentityProvider>,
    known: Mutex<Known>,
    listing_failed: Notify,
    callers: Semaphore,
    locks: Locks<Marker>,
}

#[derive(Default)]
struct Known {
    /// The result of the listing that began last, and when that was.
    latest: Option<(Instant, ListResult)>,
    /// What was learnt of single clients, and when. A listing that began before must not undo it.
    learnt: BTreeMap<Marker, (Instant, Option<Application>)>,
    /// The clients whose creates the listing may not show. The time is when a create ended with no
    /// application to enter, and is `None` while it runs.
    creates: BTreeMap<Marker, Option<Instant>>,
}

/// The sole right to write one client's applications. No other reconcile can outdate what is read
/// of that client while it lasts.
pub struct ProviderGuard<'a> {
    pub provider: &'a Provider,
    marker: Marker,
    _lock: OwnedMutexGuard<()>,
    _permit: Option<SemaphorePermit<'a>>,
}

impl Drop for ProviderGuard<'_> {
    fn drop(&mut self) {
        if let Some(ended) = self.provider.known.lock().creates.get_mut(&self.marker) {
            ended.get_or_insert_with(Instant::now);
        }
    }
}

impl ProviderGuard<'_> {
    /// Lists all applications afresh.
    pub async fn list(&self) -> ListResult {
        let listing = self.provider.list().await;
        if listing.is_err() {
            self.provider.listing_failed.notify_one();
        }
        listing
    }

    /// Returns a listing that is fresh as far as this client goes, in the cheapest way.
    pub async fn read(&self) -> ListResult {
        let api = &self.provider.api;
        if api.abilities().reads_back {
            let found = api.get(&self.marker.client_id()).await?;
            if let Some(listing) = self.learn(found.as_ref().map(|found| &found.client)) {
                return Ok(listing);
            }
        }
        self.list().await
    }

    /// Like [`Self::read`], for a client that is not known to have had an application. Only this
    /// controller makes one, so if that is all a read could show, the latest listing will do.
    pub async fn read_for_first_create(&self) -> ListResult {
        let was_tried = self.provider.known.lock().creates.contains_key(&self.marker);
        let needs_read = was_tried || self.provider.api.abilities().reads_back;
        match self.provider.latest_listing() {
            Some(Ok(listing)) if !needs_read && listing.marked(&self.marker).is_empty() => {
                Ok(listing)
            }
            _ => self.read().await,
        }
    }

    /// Enters what the provider has just said of this client. Returns the amended listing, unless the
    /// latest one failed.
    pub fn learn(&self, found: Option<&Application>) -> Option<Arc<Listing>> {
        let Known { latest, learnt, creates } = &mut *self.provider.known.lock();
        creates.remove(&self.marker);
        learnt.insert(self.marker.clone(), (Instant::now(), found.cloned()));
        let (_, Ok(listing)) = latest.as_mut()? else { return None };
        Arc::make_mut(listing).amend(&self.marker, found);
        Some(listing.clone())
    }

    /// Announces a create, unless those of other clients, which the listing does not show, may have
    /// brought the namespace to `max_clients`. Only a later listing can settle that.
    pub fn reserve_create(&self, max_clients: usize, is_stored: impl Fn(&str) -> bool) -> bool {
        let Known { latest, creates, .. } = &mut *self.provider.known.lock();
        let Some((_, Ok(listing))) = latest else { return false };
        let is_unlisted_neighbour = |other: &&Marker| {
            other.namespace_hash == self.marker.namespace_hash
                && **other != self.marker
                && !listing.counts(other, &is_stored)
        };
        let unlisted = creates.keys().filter(is_unlisted_neighbour).count();
        if listing.count_neighbours(&self.marker, &is_stored) + unlisted >= max_clients {
            return false;
        }
        creates.insert(self.marker.clone(), None);
        true
    }
}

impl Provider {
    pub fn new(api: Arc<dyn IdentityProvider>) -> Self {
        Self {
            api,
            known: Mutex::default(),
            listing_failed: Notify::new(),
            callers: Semaphore::new(MAX_CALLERS),
            locks: Locks::default(),
        }
    }

    /// Returns the result of the latest listing, or `None` until the first has ended.
    pub fn latest_listing(&self) -> Option<ListResult> {
        self.known.lock().latest.as_ref().map(|(_, listing)| listing.clone())
    }

    pub async fn list(&self) -> ListResult {
        let began = Instant::now();
        let mut listing = self.api.list().await.map(Listing::new);
        let Known { latest, learnt, creates } = &mut *self.known.lock();
        if let Ok(listing) = &mut listing {
            for (marker, (_, found)) in learnt.iter().filter(|(_, (at, _))| *at > began) {
                listing.amend(marker, found.as_ref());
            }
        }
        let listing = listing.map(Arc::new);
        if latest.as_ref().is_none_or(|(other, _)| *other <= began) {
            *latest = Some((began, listing.clone()));
            learnt.retain(|_, (at, _)| *at > began);
            creates.retain(|_, ended| ended.is_none_or(|at| at > began));
        }
        listing
    }

    /// Waits until nothing else is writing this client's applications.
    pub async fn lock(&self, marker: Marker) -> ProviderGuard<'_> {
        let permit = self.callers.acquire().await.ok();
        let lock = self.locks.lock(marker.clone()).await;
        ProviderGuard { provider: self, marker, _lock: lock, _permit: permit }
    }

    /// Lists the applications every `interval` for ever, and calls `notify` after each attempt. It
    /// lists sooner after any listing has failed, because no client writes until one succeeds.
    pub async fn poll(&self, interval: Duration, notify: impl Fn()) {
        loop {
            let error = self.list().await.err();
            notify();
            let next_poll = Instant::now() + interval;
            match error {
                Some(error) => tracing::warn!(%error, "cannot list applications"),
                None => _ = timeout(interval, self.listing_failed.notified()).await,
            }
            let next = next_poll.min(Instant::now() + RETRY_DELAY);
            sleep_until(next.max(Instant::now() + self.api.wait_left())).await;
        }
    }
}
