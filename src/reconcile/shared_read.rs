//! Lets the reconciles that one change has queued share a live read.
//!
//! A read that began after a key was queued shows whatever caused that, so it can stand for the
//! reconcile's own. Its result is dropped with the last reconcile that has used it.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

/// A long queue must not make a write rest on an old read.
const MAX_AGE: Duration = Duration::from_secs(1);
/// How long a reconcile waits for another's read before it makes its own. The other may need a
/// permit for large objects that the waiting one holds.
const MAX_WAIT: Duration = Duration::from_millis(250);

/// The reads that running reconciles use, by what they are of.
pub struct SharedReads<K, V>(Mutex<Vec<(K, Weak<SharedRead<V>>)>>);

/// The latest read of one object, and when that began. Reads take turns, so no result is older
/// than the one before it.
pub struct SharedRead<V>(tokio::sync::Mutex<Option<(Instant, V)>>);

impl<K, V> Default for SharedReads<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: PartialEq, V> SharedReads<K, V> {
    /// Joins the reconciles that read `key`. Others can use the result while the caller holds it.
    pub fn of(&self, key: K) -> Arc<SharedRead<V>> {
        let mut reads = self.0.lock();
        reads.retain(|(_, read)| read.strong_count() > 0);
        let found = reads.iter().find(|(own, _)| *own == key).and_then(|(_, read)| read.upgrade());
        found.unwrap_or_else(|| {
            let read = Arc::new(SharedRead(None.into()));
            reads.push((key, Arc::downgrade(&read)));
            read
        })
    }
}

impl<V: Clone> SharedRead<V> {
    /// Returns the result of a read that begins after this call, or else that of a recent one which
    /// began after `queued_at` and which `is_expected`.
    pub async fn get(
        &self,
        queued_at: Instant,
        is_expected: impl FnOnce(&V) -> bool,
        read: impl Future<Output = V>,
    ) -> V {
        let asked = Instant::now();
        let Ok(mut latest) = timeout(MAX_WAIT, self.0.lock()).await else { return read.await };
        if let Some((began, value)) = &*latest
            && (*began > asked
                || (*began > queued_at && began.elapsed() < MAX_AGE && is_expected(value)))
        {
            return value.clone();
        }
        let began = Instant::now();
        latest.insert((began, read.await)).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    #[tokio::test]
    async fn only_a_read_that_is_in_use_recent_and_expected_is_shared() {
        let reads = SharedReads::default();
        let ago = |millis| Instant::now() - Duration::from_millis(millis);
        // Each case has a result of 1 from a read that began so long ago. A new read gives 2.
        for (key, began, queued, is_expected, result) in [
            ("same", 100, 200, true, 1),
            ("other", 100, 200, true, 2),
            ("same", 200, 100, true, 2),
            ("same", 100, 200, false, 2),
            ("same", 1500, 2000, true, 2),
        ] {
            let held = reads.of("same");
            *held.0.lock().await = Some((ago(began), 1));
            assert_eq!(reads.of(key).get(ago(queued), |_| is_expected, ready(2)).await, result);
        }
        assert!(reads.of("same").0.lock().await.is_none(), "a result has outlived its users");
    }

    #[tokio::test]
    async fn a_read_that_is_stuck_holds_up_no_other() {
        let (shared, now) = (SharedReads::default().of(()), Instant::now());
        let result = tokio::select! {
            biased;
            stuck = shared.get(now, |_| true, pending()) => stuck,
            own = timeout(Duration::from_secs(20), shared.get(now, |_| true, ready(2))) => own.unwrap(),
        };
        assert_eq!(result, 2);
    }
}
