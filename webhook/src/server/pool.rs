//! A bounded resource that makes room by evicting, never by waiting.
//!
//! A semaphore would let idle or slow callers hold every permit while honest ones queue. An
//! honest request is over in milliseconds, so the holder that has waited longest is the one to go.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio_util::sync::CancellationToken;

pub struct Pool {
    capacity: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    used: usize,
    next_ticket: u64,
    /// The oldest first.
    holders: BTreeMap<u64, Holder>,
}

struct Holder {
    units: usize,
    pinned: bool,
    evicted: CancellationToken,
}

/// A share of a [`Pool`], given back on drop.
pub struct Lease {
    pool: Arc<Pool>,
    ticket: u64,
    evicted: CancellationToken,
}

impl Pool {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, state: Mutex::default() })
    }

    /// A lease that holds nothing yet.
    pub fn lease(self: &Arc<Self>) -> Lease {
        self.lease_with(CancellationToken::new())
    }

    fn lease_with(self: &Arc<Self>, evicted: CancellationToken) -> Lease {
        let ticket =
            self.state().enqueue(Holder { units: 0, pinned: false, evicted: evicted.clone() });
        Lease { pool: self.clone(), ticket, evicted }
    }

    /// Whether there was one to evict.
    pub fn evict_oldest(&self) -> bool {
        self.state().evict_oldest()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn enqueue(&mut self, holder: Holder) -> u64 {
        self.next_ticket += 1;
        self.holders.insert(self.next_ticket, holder);
        self.next_ticket
    }

    fn evict_oldest(&mut self) -> bool {
        let oldest = self.holders.extract_if(.., |_, holder| !holder.pinned).next();
        let Some((_, holder)) = oldest else { return false };
        self.used -= holder.units;
        holder.evicted.cancel();
        true
    }
}

impl Lease {
    /// Takes more, evicting the oldest leases as needed. That may be this one.
    pub fn grow(&mut self, units: usize) {
        let mut state = self.pool.state();
        let Some(holder) = state.holders.get_mut(&self.ticket) else { return };
        holder.units += units;
        state.used += units;
        while state.used > self.pool.capacity && state.evict_oldest() {}
    }

    /// Makes this the last lease to be evicted from `pool`, moving its one unit there if need be.
    pub fn renew_in(&mut self, pool: &Arc<Pool>) {
        if !Arc::ptr_eq(&self.pool, pool) {
            *self = pool.lease_with(self.eviction());
            return self.grow(1);
        }
        let mut state = self.pool.state();
        if let Some(holder) = state.holders.remove(&self.ticket) {
            self.ticket = state.enqueue(holder);
        }
    }

    /// Rules out eviction during `work`, which cannot be stopped and so would free nothing.
    pub fn pinned<T>(&self, work: impl FnOnce() -> T) -> T {
        let pin = |pinned| {
            if let Some(holder) = self.pool.state().holders.get_mut(&self.ticket) {
                holder.pinned = pinned;
            }
        };
        pin(true);
        let result = work();
        pin(false);
        result
    }

    /// Fires when the share has been taken away; its holder must then let go of what it stood for.
    pub fn eviction(&self) -> CancellationToken {
        self.evicted.clone()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.pool.state();
        state.used -= state.holders.remove(&self.ticket).map_or(0, |holder| holder.units);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(pool: &Arc<Pool>, units: usize) -> Lease {
        let mut lease = pool.lease();
        lease.grow(units);
        lease
    }

    fn evicted<const N: usize>(leases: [&Lease; N]) -> [bool; N] {
        leases.map(|lease| lease.eviction().is_cancelled())
    }

    #[test]
    fn the_least_recently_renewed_goes_first() {
        let pool = Pool::new(2);
        let (mut first, second) = (take(&pool, 1), take(&pool, 1));
        first.renew_in(&pool);
        let third = take(&pool, 1);
        assert_eq!(evicted([&first, &second, &third]), [false, true, false]);
    }

    #[test]
    fn a_newcomer_yields_to_pinned_leases_until_they_end() {
        let pool = Pool::new(10);
        let pinned = take(&pool, 8);
        let refused = pinned.pinned(|| take(&pool, 3));
        assert_eq!(evicted([&pinned, &refused]), [false, true]);

        drop((pinned, refused));
        assert_eq!(evicted([&take(&pool, 10)]), [false]);
        assert_eq!(pool.state().used, 0);
    }
}
