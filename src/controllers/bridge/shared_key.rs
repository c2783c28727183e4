//! Finds the apps that get an older app's client secret because they name no key of their own.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{app::App, status};
use crate::reconcile::{Interned, Key};

type Entry = (Arc<Key>, Arc<App>);

/// Which of each tenant's apps is the oldest that reads the default key of its source Secret.
#[derive(Default)]
pub struct KeyReaders {
    oldest: Mutex<HashMap<Interned, Reader>>,
    /// The apps that had a copy and no warning when the controller started. The warning alone does
    /// not rewrite their conditions, so that an upgrade writes nothing.
    settled: Mutex<HashSet<Arc<Key>>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Reader {
    created: Timestamp,
    /// Creation times are whole seconds. This breaks a tie as it was broken before a restart.
    is_warned: bool,
    key: Key,
}

impl Reader {
    fn of(key: &Key, app: &App) -> Option<Self> {
        let is_warned = status::warns_of_shared_key(app);
        app.reads_default_key.then(|| Self { created: app.created, is_warned, key: key.clone() })
    }
}

impl KeyReaders {
    /// Finds every tenant's oldest reader afresh.
    pub fn rebuild<'a>(&self, apps: impl Iterator<Item = (&'a Key, &'a App)>) {
        let mut oldest = HashMap::<Interned, Reader>::new();
        for reader in apps.filter_map(|(key, app)| Reader::of(key, app)) {
            if oldest.get(&reader.key.tenant).is_none_or(|known| reader < *known) {
                oldest.insert(reader.key.tenant.clone(), reader);
            }
        }
        *self.oldest.lock() = oldest;
    }

    /// Takes note that one app has changed or gone. Returns another app whose warning that makes
    /// due or ends, if there is one.
    pub fn update(
        &self,
        key: &Key,
        app: Option<&App>,
        apps_of_tenant: impl FnOnce() -> Vec<Entry>,
    ) -> Option<Key> {
        let reader = app.and_then(|app| Reader::of(key, app));
        let mut oldest = self.oldest.lock();
        let known = oldest.get(&key.tenant);
        if let Some(known) = known.filter(|known| known.key == *key) {
            if reader.is_some_and(|reader| reader.created == known.created) {
                return None;
            }
            oldest.remove(&key.tenant);
            let next =
                apps_of_tenant().iter().filter_map(|(key, app)| Reader::of(key, app)).min()?;
            oldest.insert(key.tenant.clone(), next.clone());
            return Some(next.key).filter(|next| next != key);
        }
        let reader = reader.filter(|new| known.is_none_or(|known| new.created < known.created))?;
        oldest.insert(key.tenant.clone(), reader).map(|displaced| displaced.key)
    }

    /// Returns the older app whose key `app` reads, unless `app` has asked for that key by name.
    pub fn older_than(&self, key: &Key, app: &App) -> Option<Key> {
        let reads_by_default = app.reads_default_key && app.source_key.is_none();
        let oldest = self.oldest.lock();
        let older = oldest.get(&key.tenant).filter(|older| reads_by_default && older.key != *key);
        if older.is_none() {
            self.settled.lock().remove(key);
        }
        older.map(|older| older.key.clone())
    }

    /// Remembers which of `apps` were bridged without a warning before the controller started.
    pub fn settle(&self, apps: Vec<Entry>, has_copy: impl Fn(&Key) -> bool) {
        let settled = apps.into_iter().filter(|(key, app)| {
            self.older_than(key, app).is_some()
                && !status::warns_of_shared_key(app)
                && has_copy(key)
        });
        let settled = settled.map(|(key, _)| key).collect();
        *self.settled.lock() = settled;
    }

    pub fn is_settled(&self, key: &Key) -> bool {
        self.settled.lock().contains(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reader(name: &str, second: i64) -> Entry {
        let created = Timestamp::from_second(second).unwrap();
        (
            Key::prefix("team", name).into(),
            App { created, reads_default_key: true, ..App::default() }.into(),
        )
    }

    #[test]
    fn the_oldest_reader_keeps_a_tie_and_hands_over_when_it_goes() {
        let readers = KeyReaders::default();
        let [shop, blog, early] = [reader("shop", 5), reader("blog", 5), reader("early", 1)];
        let add = |(key, app): &Entry| readers.update(key, Some(app), Vec::new);
        let older_than = |(key, app): &Entry| readers.older_than(key, app).map(Arc::new);

        assert_eq!([add(&shop), add(&blog), add(&shop)], [None, None, None]);
        assert_eq!([older_than(&shop), older_than(&blog)], [None, Some(shop.0.clone())]);
        assert_eq!(add(&early).as_ref(), Some(&*shop.0));
        assert_eq!(older_than(&shop), Some(early.0.clone()));
        assert_eq!(readers.update(&early.0, None, || vec![blog.clone()]).as_ref(), Some(&*blog.0));
        assert_eq!(older_than(&blog), None);
    }
}
