//! When an output whose owner seems gone may be looked into.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

/// Bounds the harm that a pass could do if it were somehow wrong about everything.
const MAX_PER_PASS: usize = 50;

/// Since when each output has been without an owner, in every pass.
pub struct Suspects<K> {
    grace: Duration,
    since: BTreeMap<K, Instant>,
}

impl<K: Clone + Ord> Suspects<K> {
    pub fn new(grace: Duration) -> Self {
        Self { grace, since: BTreeMap::new() }
    }

    pub fn interval(&self) -> Duration {
        self.grace / 4
    }

    /// Takes all that seem ownerless now, and returns some that have been so for the whole grace.
    pub fn due(&mut self, ownerless: impl IntoIterator<Item = K>, now: Instant) -> Vec<K> {
        let since = |key| {
            let since = self.since.get(&key).copied().unwrap_or(now);
            (key, since)
        };
        self.since = ownerless.into_iter().map(since).collect();

        let mut due: Vec<_> =
            self.since.iter_mut().filter(|(_, since)| now >= **since + self.grace).collect();
        due.sort_by_key(|(_, since)| **since);
        due.truncate(MAX_PER_PASS);
        // One that cannot be settled waits again, so that it keeps no other from its turn.
        let take = |(key, since): (&K, &mut Instant)| {
            *since = now;
            key.clone()
        };
        due.into_iter().map(take).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    #[test]
    fn the_grace_starts_over_whenever_the_owner_is_seen() {
        let (mut suspects, start) = (Suspects::new(5 * MINUTE), Instant::now());
        assert_eq!(suspects.due([1, 2], start), [0; 0]);
        assert_eq!(suspects.due([1], start + 4 * MINUTE), [0; 0]);
        assert_eq!(suspects.due([1, 2], start + 5 * MINUTE), [1]);
    }

    #[test]
    fn a_pass_is_bounded_and_all_get_a_turn() {
        let (mut suspects, start) = (Suspects::new(MINUTE), Instant::now());
        suspects.due(0..70, start);
        assert_eq!(suspects.due(0..70, start + MINUTE), (0..50).collect::<Vec<_>>());
        assert_eq!(suspects.due(0..70, start + 2 * MINUTE)[..20], (50..70).collect::<Vec<_>>());
    }
}
