//! A cache that a watch keeps in sync, and that holds only the part of each object that a
//! controller needs.
//!
//! kube's reflector stores whole objects, which for Secrets would keep every value in memory, and
//! it cannot tell whether its watch has failed. Both matter here, so this cache is our own.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use anyhow::{Context, bail};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use super::revision::Revision;
use crate::cluster::{Api, Error, Metadata, Watch, WatchEvent};

/// The most bytes that are kept of a name. It is twice the longest valid one, so that an abridged
/// name is never valid.
const NAME_BYTES: usize = 512;

/// Returns a name, host or token that a tenant wrote, in a form that is short enough to cache.
pub fn abridged(name: &str) -> String {
    abridged_to(name, NAME_BYTES)
}

/// Replaces the end of a text that is longer than `limit` with the text's digest. Different texts
/// stay different, and abridging twice changes nothing, so the result can stand for the text.
pub(super) fn abridged_to(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let digest = u128::from_be_bytes(digest_of(text));
    let end = format!("...{digest:032x}");
    [&text[..text.floor_char_boundary(limit - end.len())], &end].concat()
}

fn digest_of(text: &str) -> [u8; 16] {
    Sha256::digest(text).first_chunk().copied().unwrap_or_default()
}

/// One entry for each watched object, sorted by a key that the controller chooses.
pub struct Cache<K, V> {
    store: Mutex<Store<K, V>>,
    sync_state: watch::Sender<SyncState>,
}

#[derive(Clone)]
enum SyncState {
    /// The first list has neither succeeded nor failed yet.
    Starting,
    Synced,
    WatchFailed(Error),
}

/// Tells a controller which entries of a cache to look at again.
pub enum Changed<'a, K> {
    /// The entry with this key was added, changed or removed.
    One(&'a K),
    /// Nothing but the status of this entry's object has changed.
    Status(&'a K),
    /// Any entry may have changed, because a list has finished or the watch has failed.
    All,
}

/// Stands for a uid, and needs no allocation of its own.
type UidDigest = [u8; 16];

struct Store<K, V> {
    entries: BTreeMap<Arc<K>, Arc<V>>,
    /// For each uid, the object's key, the number of the last list that saw it, and its revision.
    /// An edit can change an object's key, and this finds the old one.
    keys: HashMap<UidDigest, (Arc<K>, u32, Option<Revision>)>,
    /// The number of the latest list.
    list: u32,
    group_of: fn(&K, &V) -> Option<String>,
    groups: HashMap<String, BTreeSet<Arc<K>>>,
}

/// Runs `watches` only until their caches are `synced`, which leaves a snapshot in the caches.
pub async fn watch_until_synced(
    watches: impl Future,
    synced: impl Future<Output = Result<(), Error>>,
) -> anyhow::Result<()> {
    tokio::select! {
        result = synced => result.context("cannot list all that it watches"),
        _ = watches => bail!("a watch ended"),
    }
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self::grouped_by(|_, _| None)
    }
}

impl<K, V> Cache<K, V> {
    /// Creates a cache with a secondary index, which [`group`](Self::group) reads.
    pub fn grouped_by(group_of: fn(&K, &V) -> Option<String>) -> Self {
        let store = Store {
            entries: BTreeMap::new(),
            keys: HashMap::new(),
            list: 0,
            group_of,
            groups: HashMap::new(),
        };
        Self { store: Mutex::new(store), sync_state: watch::Sender::new(SyncState::Starting) }
    }
}

impl<K: Ord, V> Cache<K, V> {
    /// Runs `watch` for ever. The cache keeps what `to_entry` makes of each object, and `notify`
    /// hears of each change.
    pub async fn sync_with<O: Metadata + Clone + DeserializeOwned + Send + 'static>(
        &self,
        watch: Watch<O>,
        to_entry: impl Fn(&O) -> Option<(K, V)>,
        notify: impl Fn(Changed<'_, K>),
    ) {
        let mut listing = false;
        let watching = watch.run(|event| match event {
            WatchEvent::Init => {
                listing = true;
                self.store.lock().list += 1;
            }
            WatchEvent::Apply(ref object) | WatchEvent::Delete(ref object) => {
                let exists = matches!(event, WatchEvent::Apply(_));
                let entry = if exists { to_entry(object) } else { None };
                let revision = Revision::of(object).filter(|_| entry.is_some());
                let uid = digest_of(object.uid());
                let before = self.store.lock().revision(uid);
                let keys = self.store.lock().replace(uid, entry);
                self.store.lock().set_revision(uid, revision);
                let is_status = revision.is_some() && revision == before && keys[0].is_none();
                let changed = if is_status { Changed::Status } else { Changed::One };
                // The end of a list notifies once for all of its objects.
                if !listing {
                    keys.iter().flatten().for_each(|key| notify(changed(&**key)));
                }
            }
            WatchEvent::InitDone => {
                listing = false;
                self.store.lock().drop_unlisted();
                self.sync_state.send_replace(SyncState::Synced);
                notify(Changed::All);
            }
            WatchEvent::CaughtUp(_) => {}
            WatchEvent::Failed(error) => {
                let before = self.sync_state.send_replace(SyncState::WatchFailed(error));
                if !matches!(before, SyncState::WatchFailed(_)) {
                    notify(Changed::All);
                }
            }
        });
        watching.await;
    }

    /// Fills a new cache from one list, and fails as [`wait_until_synced`](Self::wait_until_synced) does.
    pub async fn list_once<O: DeserializeOwned>(
        &self,
        api: &Api<O>,
        labels: &str,
        to_entry: impl Fn(&O) -> Option<(K, V)>,
    ) -> Result<(), Error> {
        match api.list(labels, |object| to_entry(&object)).await {
            Ok(entries) => self.fill(entries.into_iter()),
            Err(error) => drop(self.sync_state.send_replace(SyncState::WatchFailed(error))),
        }
        self.wait_until_synced().await
    }

    /// Fills a new cache without a watch, and marks it as synced.
    pub fn fill(&self, entries: impl Iterator<Item = (K, V)>) {
        for (key, value) in entries {
            self.store.lock().insert(Arc::new(key), value);
        }
        self.sync_state.send_replace(SyncState::Synced);
    }

    /// Waits until the first list has succeeded or failed.
    pub async fn wait_for_first_list(&self) {
        let mut state = self.sync_state.subscribe();
        let _ = state.wait_for(|state| !matches!(state, SyncState::Starting)).await;
    }

    /// Waits for the first list, and fails if that did. It is no failure if the resource is not
    /// served, because there are then no objects to miss.
    pub async fn wait_until_synced(&self) -> Result<(), Error> {
        self.wait_for_first_list().await;
        match self.failure() {
            Some(error) if !self.is_not_served() => Err(error),
            _ => Ok(()),
        }
    }

    /// Whether the watch is running. Only then does a missing entry mean a missing object.
    pub fn is_synced(&self) -> bool {
        matches!(*self.sync_state.borrow(), SyncState::Synced)
    }

    /// Whether the first list has neither succeeded nor failed yet.
    pub fn is_starting(&self) -> bool {
        matches!(*self.sync_state.borrow(), SyncState::Starting)
    }

    /// Whether no object can be missing from the cache: it is synced, or the resource is not served.
    pub fn is_complete(&self) -> bool {
        self.is_synced() || self.is_not_served()
    }

    /// Returns the error with which the watch failed, unless it has recovered since.
    pub fn failure(&self) -> Option<Error> {
        match &*self.sync_state.borrow() {
            SyncState::WatchFailed(error) => Some(error.clone()),
            SyncState::Starting | SyncState::Synced => None,
        }
    }

    /// Whether the API server does not serve the resource, as when its CRD is not installed.
    pub fn is_not_served(&self) -> bool {
        self.failure().is_some_and(|error| error.code() == Some(404))
    }

    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        self.store.lock().entries.get(key).cloned()
    }

    pub fn all(&self) -> Vec<(Arc<K>, Arc<V>)> {
        self.store.lock().entries.iter().map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// Returns the entries of one group of the secondary index, in the order of their keys.
    pub fn group(&self, name: &str) -> Vec<(Arc<K>, Arc<V>)> {
        let store = self.store.lock();
        let keys = store.groups.get(name).into_iter().flatten();
        keys.filter_map(|key| Some((key.clone(), store.entries.get(key)?.clone()))).collect()
    }

    /// Returns the entries from the key `first` on, up to the first key that is not `wanted`.
    pub fn range(&self, first: &K, wanted: impl Fn(&K) -> bool) -> Vec<(Arc<K>, Arc<V>)> {
        let store = self.store.lock();
        let run = store.entries.range::<K, _>(first..).take_while(|(key, _)| wanted(key));
        run.map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

impl<K: Ord, V> Store<K, V> {
    /// Replaces or removes the entry of the object with this uid. Returns its old key, if that
    /// differs, and its new key.
    fn replace(&mut self, uid: UidDigest, entry: Option<(K, V)>) -> [Option<Arc<K>>; 2] {
        let old = self.keys.remove(&uid).map(|(key, ..)| key);
        if let Some(key) = &old {
            self.remove(key);
        }
        let new = entry.map(|(key, value)| {
            let key = Arc::new(key);
            self.insert(key.clone(), value);
            self.keys.insert(uid, (key.clone(), self.list, None));
            key
        });
        [old.filter(|old| Some(old) != new.as_ref()), new]
    }

    fn revision(&self, uid: UidDigest) -> Option<Revision> {
        self.keys.get(&uid)?.2
    }

    fn set_revision(&mut self, uid: UidDigest, revision: Option<Revision>) {
        if let Some((.., stored)) = self.keys.get_mut(&uid) {
            *stored = revision;
        }
    }

    /// Removes the entries of objects that the latest list did not include.
    fn drop_unlisted(&mut self) {
        let unlisted: Vec<_> = self.keys.extract_if(|_, (_, list, _)| *list != self.list).collect();
        for (_, (key, ..)) in unlisted {
            // A new object of the same name has an equal key in another `Arc`, and must stay.
            if self.entries.get_key_value(&key).is_some_and(|(held, _)| Arc::ptr_eq(held, &key)) {
                self.remove(&key);
            }
        }
    }

    fn insert(&mut self, key: Arc<K>, value: V) {
        // A map keeps its old key on insert, but `drop_unlisted` needs this very `Arc` to be there.
        self.remove(&key);
        if let Some(name) = (self.group_of)(&key, &value) {
            self.groups.entry(name).or_default().insert(key.clone());
        }
        self.entries.insert(key, Arc::new(value));
    }

    fn remove(&mut self, key: &K) {
        if let Some(value) = self.entries.remove(key)
            && let Some(name) = (self.group_of)(key, &value)
            && let Some(group) = self.groups.get_mut(&name)
        {
            group.remove(key);
            if group.is_empty() {
                self.groups.remove(&name);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_abridged_name_is_short_distinct_and_stable() {
        let [a, b] = ["a", "b"].map(|last| abridged(&("é".repeat(1000) + last)));
        assert!((254..=NAME_BYTES).contains(&a.len()) && a != b, "{a}");
        assert_eq!(abridged(&a), a);
        assert_eq!(abridged("shop"), "shop");
    }

    #[test]
    fn a_list_drops_what_vanished_but_not_its_namesake() {
        let cache = Cache::grouped_by(|_, value: &u8| Some((value % 2).to_string()));
        let put =
            |uid, key, value| drop(cache.store.lock().replace(digest_of(uid), Some((key, value))));
        put("1", "gone", 1);
        put("2", "recreated", 2);
        put("3", "edited", 3);

        cache.store.lock().list += 1;
        put("4", "recreated", 4);
        put("3", "renamed", 5);
        cache.store.lock().drop_unlisted();

        let left: Vec<_> = cache.all().iter().map(|(key, value)| (**key, **value)).collect();
        assert_eq!(left, [("recreated", 4), ("renamed", 5)]);
        let group = |name| cache.group(name).iter().map(|(key, _)| **key).collect::<Vec<_>>();
        assert_eq!([group("0"), group("1")], [["recreated"], ["renamed"]]);
        put("4", "recreated", 7);
        assert_eq!(group("1"), ["recreated", "renamed"]);
        assert_eq!(cache.store.lock().groups.len(), 1);
    }
}
