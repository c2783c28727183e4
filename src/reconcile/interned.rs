//! Keeps one copy of a value that many cached objects have, such as the name of their namespace.
//!
//! It is a set of `Arc`s behind a lock, which is too little to take a dependency for.

use std::{
    collections::HashSet,
    fmt,
    hash::Hash,
    ops::Deref,
    sync::{Arc, LazyLock},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// The size below which an interner does not look for unused values.
const MIN_PRUNED: usize = 1024;

/// A set of shared values. It drops the unused ones whenever it has doubled, so values that come
/// and go cannot make it grow.
pub struct Interner<T>(Mutex<Values<T>>);

struct Values<T> {
    all: HashSet<Arc<T>>,
    prune_at: usize,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(Mutex::new(Values { all: HashSet::new(), prune_at: MIN_PRUNED }))
    }
}

impl<T: Hash + Eq> Interner<T> {
    /// Returns the one shared copy of `value`.
    pub fn intern(&self, value: T) -> Arc<T> {
        let Values { all, prune_at } = &mut *self.0.lock();
        if let Some(shared) = all.get(&value) {
            return shared.clone();
        }
        if all.len() >= *prune_at {
            all.retain(|shared| Arc::strong_count(shared) > 1);
            *prune_at = MIN_PRUNED.max(2 * all.len());
            all.shrink_to(*prune_at);
        }
        let shared = Arc::new(value);
        all.insert(shared.clone());
        shared
    }
}

/// A text that is stored once, and takes one word wherever it is used. It can outlive its last
/// use, so it must never hold a secret.
#[derive(Clone, Deserialize, Hash, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(from = "String")]
pub struct Interned(Arc<Box<str>>);

impl From<String> for Interned {
    fn from(text: String) -> Self {
        static TEXTS: LazyLock<Interner<Box<str>>> = LazyLock::new(Interner::default);
        Self(TEXTS.intern(text.into()))
    }
}

impl From<&str> for Interned {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl Default for Interned {
    fn default() -> Self {
        static EMPTY: LazyLock<Interned> = LazyLock::new(|| "".into());
        EMPTY.clone()
    }
}

impl Deref for Interned {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl PartialEq<&str> for Interned {
    fn eq(&self, other: &&str) -> bool {
        **self == **other
    }
}

impl fmt::Display for Interned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&**self, f)
    }
}

impl fmt::Debug for Interned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_in_use_stays_shared_and_the_others_do_not_pile_up() {
        let interner = Interner::default();
        let kept = interner.intern(0);
        for passing in 1..10 * MIN_PRUNED {
            assert_eq!(*interner.intern(passing), passing);
        }
        assert!(Arc::ptr_eq(&kept, &interner.intern(0)));
        assert!(interner.0.lock().all.len() <= MIN_PRUNED);
    }
}
