//! The work queue. A key is reconciled by one worker at a time, and no tenant can occupy all the
//! workers. kube's scheduler has no such limit for each tenant, so this queue is our own.

mod schedule;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::OptionFuture, stream::FuturesUnordered};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    sync::Notify,
    task::coop::consume_budget,
    time::{Instant, sleep_until},
};

use self::schedule::Schedule;
use super::{Changed, Key};
use crate::cluster::rationing_large_objects;

const WORKERS: usize = 32;

/// What to do with a key after a reconcile.
pub enum Action {
    /// Do nothing until a watch pushes the key again.
    AwaitChange,
    /// Reconcile the key again, with exponential backoff.
    Retry,
    /// Like `Retry`, but wait at least this long.
    RetryAfter(Duration),
}

/// When a key that is backing off is reconciled after a push. Any other key does not wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wake {
    Now,
    AfterBackoff,
}

impl Wake {
    /// Decides for a change of an object whose status the controller writes. A failure's message
    /// can differ on each try, so the write that reports it must not cause the next try.
    pub fn after<K>(changed: &Changed<'_, K>) -> Self {
        if matches!(changed, Changed::Status(_)) { Self::AfterBackoff } else { Self::Now }
    }
}

struct Shared {
    schedule: Mutex<Schedule>,
    pushed: Notify,
}

/// The end of the queue that watches push keys into.
pub struct Queue(Weak<Shared>);

/// The end of the queue that reconciles the keys.
pub struct Workers(Arc<Shared>);

impl Queue {
    /// Creates a queue. `depth` counts the keys that are waiting for a worker.
    pub fn new(depth: Gauge) -> (Self, Workers) {
        let shared =
            Arc::new(Shared { schedule: Schedule::new(depth).into(), pushed: Notify::new() });
        (Self(Arc::downgrade(&shared)), Workers(shared))
    }

    pub fn push(&self, key: &Key) {
        self.push_to_wake(key, Wake::Now);
    }

    pub fn push_to_wake(&self, key: &Key, wake: Wake) {
        // Once the workers have stopped, there is nothing left to do.
        if let Some(shared) = self.0.upgrade() {
            shared.schedule.lock().push(key, wake, Instant::now());
            shared.pushed.notify_one();
        }
    }
}

impl Workers {
    /// Calls `reconcile` for each key that is pushed, for ever. The second argument of `reconcile`
    /// is the instant at which the key began to wait for a worker.
    pub async fn run<F: Future<Output = Action>>(self, reconcile: impl Fn(Key, Instant) -> F) {
        let Shared { schedule, pushed } = &*self.0;
        let mut running = FuturesUnordered::new();
        loop {
            let next_retry = schedule.lock().end_backoffs(Instant::now());
            while running.len() < WORKERS {
                let Some((key, since)) = schedule.lock().start_next() else { break };
                let work = rationing_large_objects(Box::pin(reconcile(key.clone(), since)));
                running.push(work.map(move |action| (key, action)));
            }
            tokio::select! {
                Some((key, action)) = running.next() => {
                    schedule.lock().finish(&key, &action, Instant::now());
                }
                () = pushed.notified() => {}
                Some(()) = OptionFuture::from(next_retry.map(sleep_until)) => {}
            }
            // A reconcile from the caches never waits, and a long run of them must not hold up the
            // watches in this task.
            consume_budget().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_stuck_tenant_delays_no_other_and_a_push_during_work_is_not_lost() {
        let (queue, workers) = Queue::new(Gauge::default());
        for index in 0..10 * WORKERS {
            queue.push(&Key::prefix("stuck", &index.to_string()));
        }
        queue.push(&Key::prefix("well", "shop"));

        let (runs, done) = (std::cell::Cell::new(0), Notify::new());
        let work = async |key: Key, _| {
            if &*key.tenant == "stuck" {
                std::future::pending::<()>().await;
            }
            match runs.replace(runs.get() + 1) {
                0 => queue.push(&key),
                1 => return Action::Retry,
                _ => done.notify_one(),
            }
            tokio::task::yield_now().await;
            Action::AwaitChange
        };
        tokio::select! {
            () = workers.run(work) => panic!("the queue ended"),
            finished = timeout(Duration::from_secs(30), done.notified()) => finished.unwrap(),
        }
        assert_eq!(runs.get(), 3);
    }
}
