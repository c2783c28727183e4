//! The run loop: each key is worked on once at a time, and no tenant can take every worker.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    sync::{Notify, Semaphore, mpsc},
    time::{Instant, timeout},
};

use super::Key;

const WORKERS: usize = 32;
const WORKERS_PER_TENANT: usize = 4;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(30);

pub enum Next {
    /// A watch will tell of anything that matters.
    Rest,
    /// Try again, ever less often.
    Retry,
}

pub struct Queue(mpsc::UnboundedSender<Key>);

pub struct Workers {
    keys: mpsc::UnboundedReceiver<Key>,
    depth: Gauge,
}

impl Queue {
    /// `depth` counts the keys that wait for a worker.
    pub fn new(depth: Gauge) -> (Self, Workers) {
        let (sender, keys) = mpsc::unbounded_channel();
        (Self(sender), Workers { keys, depth })
    }

    pub fn push(&self, key: &Key) {
        // It fails only once the workers are gone, and then there is nothing left to do.
        let _ = self.0.send(key.clone());
    }
}

impl Workers {
    /// Runs for as long as the queue exists. `work` is also told since when its key has waited.
    pub async fn run<F: Future<Output = Next>>(self, work: impl Fn(Key, Instant) -> F) {
        let Self { mut keys, depth } = self;
        let workers = Semaphore::new(WORKERS);
        let drive = async |key: Key, lane: Arc<Semaphore>, again: Arc<Notify>| {
            let mut retry = FIRST_RETRY;
            loop {
                let (since, waiting) = (Instant::now(), Waiting::begin(&depth));
                let turn = (lane.acquire().await, workers.acquire().await);
                drop(waiting);
                // The work about to begin sees whatever was pushed until now.
                again.notified().now_or_never();
                // Boxed, so that the many keys that only wait stay small.
                let next = Box::pin(work(key.clone(), since)).await;
                drop(turn);
                match next {
                    Next::Rest => return key,
                    Next::Retry => {
                        _ = timeout(retry.mul_f64(0.5 + fastrand::f64() / 2.0), again.notified())
                            .await;
                    }
                }
                retry = (retry * 2).min(LAST_RETRY);
            }
        };

        let mut active = HashMap::<Key, Arc<Notify>>::new();
        let mut lanes = HashMap::<Arc<str>, Arc<Semaphore>>::new();
        let mut running = FuturesUnordered::new();
        loop {
            let key = tokio::select! {
                pushed = keys.recv() => match pushed {
                    Some(key) => key,
                    None => return,
                },
                Some(key) = running.next() => {
                    let key: Key = key;
                    if lanes.get(&key.tenant).is_some_and(|lane| Arc::strong_count(lane) == 1) {
                        lanes.remove(&key.tenant);
                    }
                    match active.remove(&key).and_then(|again| again.notified().now_or_never()) {
                        Some(()) => key,
                        None => continue,
                    }
                }
            };
            if let Some(again) = active.get(&key) {
                again.notify_one();
            } else {
                let lane = lanes
                    .entry(key.tenant.clone())
                    .or_insert_with(|| Semaphore::new(WORKERS_PER_TENANT).into());
                let again = active.entry(key.clone()).or_default();
                running.push(drive(key, lane.clone(), again.clone()));
            }
        }
    }
}

/// Counts for as long as it lives, even if the queue is dropped around it.
struct Waiting<'a>(&'a Gauge);

impl<'a> Waiting<'a> {
    fn begin(depth: &'a Gauge) -> Self {
        depth.inc();
        Self(depth)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_stuck_tenant_delays_no_other_and_a_push_during_work_is_not_lost() {
        let (queue, workers) = Queue::new(Gauge::default());
        for index in 0..10 * WORKERS {
            queue.push(&Key::first("stuck", &index.to_string()));
        }
        queue.push(&Key::first("well", "shop"));

        let (runs, done) = (std::cell::Cell::new(0), Notify::new());
        let work = async |key: Key, _| {
            if &*key.tenant == "stuck" {
                std::future::pending::<()>().await;
            }
            match runs.replace(runs.get() + 1) {
                0 => queue.push(&key),
                1 => return Next::Retry,
                _ => done.notify_one(),
            }
            tokio::task::yield_now().await;
            Next::Rest
        };
        tokio::select! {
            () = workers.run(work) => panic!("the queue ended"),
            finished = timeout(Duration::from_secs(30), done.notified()) => finished.unwrap(),
        }
        assert_eq!(runs.get(), 3);
    }
}
