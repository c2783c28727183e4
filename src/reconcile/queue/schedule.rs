//! Decides which key is reconciled next. It reads no clock, and a waiting key takes five words.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::Instant;

use super::{Action, Wake};
use crate::reconcile::{Interned, Key};

/// It is also how many keys a tenant starts in one turn, so that they can share their reads.
const WORKERS_PER_TENANT: usize = 4;
/// Jitter adds up to as much again, so the waits run from 50-100 ms to 15-30 s.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(15))
    .with_jitter()
    .without_max_times();

/// The longest wait that a reconcile may ask for, so that no instant can overflow.
const MAX_WAIT: Duration = Duration::from_hours(24 * 365);

#[derive(Default)]
pub struct Schedule {
    phases: HashMap<Key, Phase>,
    /// The tenants that have a key waiting or running.
    tenants: HashMap<Interned, Tenant>,
    /// The tenants that [can start](Tenant::can_start) a key, in the order of their turns.
    turns: VecDeque<Interned>,
    started_in_turn: usize,
    /// The keys whose latest reconcile has asked for a retry.
    backoffs: HashMap<Key, Backoff>,
    /// The keys that are backing off, the first to be due first.
    retries: BTreeSet<(Instant, Key)>,
    /// Other queues may count their waiting keys in the same gauge.
    depth: Gauge,
}

#[derive(Clone, Copy)]
enum Phase {
    Waiting,
    /// It holds the most urgent push since the reconcile began.
    Running(Option<Wake>),
    BackingOff,
}

#[derive(Default)]
struct Tenant {
    /// Each key, with the instant at which it began to wait.
    waiting: VecDeque<(Key, Instant)>,
    running: usize,
}

struct Backoff {
    delays: ExponentialBackoff,
    until: Instant,
}

impl Tenant {
    fn can_start(&self) -> bool {
        !self.waiting.is_empty() && self.running < WORKERS_PER_TENANT
    }
}

impl Schedule {
    pub fn new(depth: Gauge) -> Self {
        let mut schedule = Self::default();
        schedule.depth = depth;
        schedule
    }

    pub fn push(&mut self, key: &Key, wake: Wake, now: Instant) {
        match self.phases.get_mut(key) {
            None => self.enqueue(key, now),
            Some(Phase::Running(pushed)) if *pushed != Some(Wake::Now) => *pushed = Some(wake),
            Some(Phase::BackingOff) if wake == Wake::Now => {
                if let Some(backoff) = self.backoffs.get(key) {
                    self.retries.remove(&(backoff.until, key.clone()));
                }
                self.enqueue(key, now);
            }
            Some(_) => {}
        }
    }

    /// Queues the keys whose backoff has ended, and returns when the next one ends.
    pub fn end_backoffs(&mut self, now: Instant) -> Option<Instant> {
        loop {
            let (until, _) = self.retries.first()?;
            if *until > now {
                return Some(*until);
            }
            let (_, key) = self.retries.pop_first()?;
            self.enqueue(&key, now);
        }
    }

    /// Returns the next key to reconcile, and the instant at which it began to wait.
    pub fn start_next(&mut self) -> Option<(Key, Instant)> {
        let tenant = self.tenants.get_mut(self.turns.front()?)?;
        let (key, since) = tenant.waiting.pop_front()?;
        tenant.running += 1;
        self.started_in_turn += 1;
        if !tenant.can_start() || self.started_in_turn == WORKERS_PER_TENANT {
            let ended = self.turns.pop_front();
            self.turns.extend(ended.filter(|_| tenant.can_start()));
            self.started_in_turn = 0;
        }
        self.depth.dec();
        self.phases.insert(key.clone(), Phase::Running(None));
        Some((key, since))
    }

    /// Takes note of how the reconcile of a key has ended.
    pub fn finish(&mut self, key: &Key, action: &Action, now: Instant) {
        self.change_tenant(&key.tenant, |tenant| tenant.running -= 1);
        let phase = self.phases.remove(key);
        match *action {
            Action::AwaitChange => _ = self.backoffs.remove(key),
            Action::Retry => self.back_off(key, Duration::ZERO, now),
            Action::RetryAfter(delay) => self.back_off(key, delay.min(MAX_WAIT), now),
        }
        if let Some(Phase::Running(Some(wake))) = phase {
            self.push(key, wake, now);
        }
    }

    fn back_off(&mut self, key: &Key, at_least: Duration, now: Instant) {
        let first = || Backoff { delays: BACKOFF.build(), until: now };
        let backoff = self.backoffs.entry(key.clone()).or_insert_with(first);
        backoff.until = now + backoff.delays.next().unwrap_or_default().max(at_least);
        self.retries.insert((backoff.until, key.clone()));
        self.phases.insert(key.clone(), Phase::BackingOff);
    }

    fn enqueue(&mut self, key: &Key, now: Instant) {
        self.phases.insert(key.clone(), Phase::Waiting);
        self.change_tenant(&key.tenant, |tenant| tenant.waiting.push_back((key.clone(), now)));
        self.depth.inc();
    }

    /// Makes a change that may give a tenant a turn, or leave it with nothing to do.
    fn change_tenant(&mut self, name: &Interned, change: impl FnOnce(&mut Tenant)) {
        let tenant = self.tenants.entry(name.clone()).or_default();
        let has_turn = tenant.can_start();
        change(tenant);
        if tenant.can_start() && !has_turn {
            self.turns.push_back(name.clone());
        } else if tenant.waiting.is_empty() && tenant.running == 0 {
            self.tenants.remove(name);
        }
    }
}

impl Drop for Schedule {
    fn drop(&mut self) {
        for _ in self.tenants.values().flat_map(|tenant| &tenant.waiting) {
            self.depth.dec();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn tenants_take_turns_and_a_key_waits_only_once() {
        let (depth, now) = (Gauge::default(), Instant::now());
        let mut schedule = Schedule::new(depth.clone());
        for (tenant, keys) in [("a", 10), ("b", 6), ("c", 1), ("a", 10)] {
            for name in 0..keys {
                schedule.push(&Key::prefix(tenant, &name.to_string()), Wake::Now, now);
            }
        }
        assert_eq!(depth.get(), 17);
        let one_by_one = iter::from_fn(|| {
            let (key, _) = schedule.start_next()?;
            schedule.finish(&key, &Action::AwaitChange, now);
            Some(key.tenant.to_string())
        });
        assert_eq!(one_by_one.collect::<String>(), "aaaabbbbcaaaabbaa");
        assert!(schedule.phases.is_empty() && schedule.tenants.is_empty());

        for name in 0..10 {
            schedule.push(&Key::prefix("a", &name.to_string()), Wake::Now, now);
        }
        assert_eq!(iter::from_fn(|| schedule.start_next()).count(), WORKERS_PER_TENANT);
        drop(schedule);
        assert_eq!(depth.get(), 0);
    }

    #[test]
    fn only_time_or_an_urgent_push_ends_a_backoff() {
        let (key, now, hour) = (Key::prefix("a", "shop"), Instant::now(), Duration::from_hours(1));
        for (during, after, is_ended) in [
            (&[][..], None, false),
            (&[Wake::AfterBackoff], Some(Wake::AfterBackoff), false),
            (&[Wake::Now, Wake::AfterBackoff], None, true),
            (&[], Some(Wake::Now), true),
        ] {
            let mut schedule = Schedule::default();
            schedule.push(&key, Wake::AfterBackoff, now);
            assert!(schedule.start_next().is_some());
            for wake in during {
                schedule.push(&key, *wake, now);
            }
            assert_eq!(schedule.start_next(), None);
            schedule.finish(&key, &Action::RetryAfter(hour), now);
            if let Some(wake) = after {
                schedule.push(&key, wake, now);
            }
            assert_eq!(schedule.end_backoffs(now), (!is_ended).then_some(now + hour));
            assert_eq!(schedule.end_backoffs(now + hour), None);
            let since = if is_ended { now } else { now + hour };
            assert_eq!(schedule.start_next(), Some((key.clone(), since)));
            assert_eq!(schedule.start_next(), None);
        }
    }

    #[test]
    fn a_backoff_grows_until_a_reconcile_succeeds() {
        let (key, now, mut schedule) = (Key::default(), Instant::now(), Schedule::default());
        let mut delay_after = |action| {
            schedule.push(&key, Wake::Now, now);
            assert!(schedule.start_next().is_some());
            schedule.finish(&key, &action, now);
            schedule.end_backoffs(now).map(|until| (until - now).as_millis())
        };
        for least in [50, 100, 200, 400] {
            assert!((least - 1..=2 * least).contains(&delay_after(Action::Retry).unwrap()));
        }
        assert_eq!(delay_after(Action::AwaitChange), None);
        assert!(delay_after(Action::Retry).unwrap() <= 100);
    }
}
