//! What a watch has seen, cut down to what a controller needs.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::sync::watch;

use crate::cluster::{Change, Error, Object, Watch};

pub struct Cache<K, V> {
    state: Mutex<State<K, V>>,
    sight: watch::Sender<Sight>,
}

#[derive(Clone)]
enum Sight {
    Starting,
    Clear,
    Blind(Error),
}

pub enum Changed<'a, K> {
    One(&'a K),
    /// After a list, or on losing sight.
    Anything,
}

struct State<K, V> {
    entries: BTreeMap<Arc<K>, Arc<V>>,
    /// By uid, as an edit can change an object's key. With the number of the list that saw it.
    keys: HashMap<Box<str>, (Arc<K>, u32)>,
    list: u32,
    group_of: fn(&K, &V) -> Option<String>,
    groups: HashMap<String, BTreeSet<Arc<K>>>,
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self::grouped_by(|_, _| None)
    }
}

impl<K, V> Cache<K, V> {
    /// One whose entries can also be found by [`group`](Self::group).
    pub fn grouped_by(group_of: fn(&K, &V) -> Option<String>) -> Self {
        let (entries, keys, groups) = Default::default();
        let state = State { entries, keys, list: 0, group_of, groups };
        Self { state: Mutex::new(state), sight: watch::Sender::new(Sight::Starting) }
    }
}

impl<K: Ord, V> Cache<K, V> {
    fn state(&self) -> MutexGuard<'_, State<K, V>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Follows `watch` for ever, keeping what `slim` makes of each object.
    pub async fn follow(
        &self,
        watch: Watch,
        slim: impl Fn(&Object) -> Option<(K, V)>,
        notify: impl Fn(Changed<'_, K>),
    ) {
        let mut listing = false;
        let follow = watch.run(|change| {
            let (object, entry) = match change {
                Change::Seen(object) => {
                    let entry = slim(&object);
                    (object, entry)
                }
                Change::Deleted(object) => (object, None),
                Change::Listing => {
                    listing = true;
                    self.state().list += 1;
                    return;
                }
                Change::Listed => {
                    listing = false;
                    self.state().drop_unlisted();
                    self.sight.send_replace(Sight::Clear);
                    return notify(Changed::Anything);
                }
                Change::Blind(error) => {
                    if !matches!(self.sight.send_replace(Sight::Blind(error)), Sight::Blind(_)) {
                        notify(Changed::Anything);
                    }
                    return;
                }
            };
            let keys = self.state().replace(object.uid(), entry);
            for key in keys.iter().flatten().filter(|_| !listing) {
                notify(Changed::One(key));
            }
        });
        follow.await;
    }

    /// Has a new cache take `entries` for all there is, in place of a watch.
    pub fn fill(&self, entries: impl Iterator<Item = (K, V)>) {
        for (key, value) in entries {
            self.state().insert(Arc::new(key), value);
        }
        self.sight.send_replace(Sight::Clear);
    }

    /// Waits for the first list to succeed or fail.
    pub async fn started(&self) {
        let _ = self.sight.subscribe().wait_for(|sight| !matches!(sight, Sight::Starting)).await;
    }

    /// The same, and says how it went. A type that is not served has no objects to miss.
    pub async fn listed(&self) -> Result<(), Error> {
        self.started().await;
        self.failure().filter(|_| !self.is_not_served()).map_or(Ok(()), Err)
    }

    /// Only then does absence from the cache say anything.
    pub fn is_current(&self) -> bool {
        matches!(*self.sight.borrow(), Sight::Clear)
    }

    /// Whether it lacks nothing: it is current, or there is nothing to see.
    pub fn is_complete(&self) -> bool {
        self.is_current() || self.is_not_served()
    }

    /// Why it has lost sight, if it has.
    pub fn failure(&self) -> Option<Error> {
        match &*self.sight.borrow() {
            Sight::Blind(error) => Some(error.clone()),
            Sight::Starting | Sight::Clear => None,
        }
    }

    /// The API server does not serve this type, so there are no such objects.
    pub fn is_not_served(&self) -> bool {
        self.failure().is_some_and(|error| error.code() == Some(404))
    }

    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        self.state().entries.get(key).cloned()
    }

    pub fn all(&self) -> Vec<(Arc<K>, Arc<V>)> {
        self.state().entries.iter().map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// In the order of their keys.
    pub fn group(&self, name: &str) -> Vec<(Arc<K>, Arc<V>)> {
        let state = self.state();
        let keys = state.groups.get(name).into_iter().flatten();
        keys.filter_map(|key| Some((key.clone(), state.entries.get(key)?.clone()))).collect()
    }

    /// The entries from `first` on, for as long as their keys are `wanted`.
    pub fn range(&self, first: &K, wanted: impl Fn(&K) -> bool) -> Vec<(Arc<K>, Arc<V>)> {
        let state = self.state();
        let run = state.entries.range::<K, _>(first..).take_while(|(key, _)| wanted(key));
        run.map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

impl<K: Ord, V> State<K, V> {
    /// Returns the keys that this touches.
    fn replace(&mut self, uid: &str, entry: Option<(K, V)>) -> [Option<Arc<K>>; 2] {
        let old = self.keys.remove(uid).map(|(key, _)| key);
        if let Some(key) = &old {
            self.remove(key);
        }
        let new = entry.map(|(key, value)| {
            let key = Arc::new(key);
            self.insert(key.clone(), value);
            self.keys.insert(uid.into(), (key.clone(), self.list));
            key
        });
        [old.filter(|old| Some(old) != new.as_ref()), new]
    }

    fn drop_unlisted(&mut self) {
        let unlisted: Vec<_> = self.keys.extract_if(|_, (_, list)| *list != self.list).collect();
        for (_, (key, _)) in unlisted {
            if self.entries.get_key_value(&key).is_some_and(|(held, _)| Arc::ptr_eq(held, &key)) {
                self.remove(&key);
            }
        }
    }

    fn insert(&mut self, key: Arc<K>, value: V) {
        // A predecessor of the same name, deleted unseen, would leave its own `Arc` as the key.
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
    fn a_list_drops_what_vanished_but_not_its_namesake() {
        let cache = Cache::grouped_by(|_, value: &u8| Some((value % 2).to_string()));
        let put = |uid, key, value| drop(cache.state().replace(uid, Some((key, value))));
        put("1", "gone", 1);
        put("2", "recreated", 2);
        put("3", "edited", 3);

        cache.state().list += 1;
        put("4", "recreated", 4);
        put("3", "renamed", 5);
        cache.state().drop_unlisted();

        let left: Vec<_> = cache.all().iter().map(|(key, value)| (**key, **value)).collect();
        assert_eq!(left, [("recreated", 4), ("renamed", 5)]);
        let group = |name| cache.group(name).iter().map(|(key, _)| **key).collect::<Vec<_>>();
        assert_eq!([group("0"), group("1")], [["recreated"], ["renamed"]]);
        put("4", "recreated", 7);
        assert_eq!((group("1"), cache.state().groups.len()), (vec!["recreated", "renamed"], 1));
    }
}
