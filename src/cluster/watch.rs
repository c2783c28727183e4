//! A list and watch that never gives up, and says when it is blind.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    Api,
    runtime::watcher::{self, Event},
};
use tokio::time::{Instant, sleep, timeout};

use super::{Address, Cluster, Error, Object};

const PAGE_SIZE: u32 = 250;
const PAGE_DEADLINE: Duration = Duration::from_secs(30);
/// kube refuses a longer one.
const MAX_RENEWAL_SECONDS: u32 = 290;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(5);

pub enum Selector {
    All,
    Labels(String),
    /// RBAC can narrow such a watch by `resourceNames`.
    Name(String),
}

/// What a watch reports. After `Listing`, only the objects up to `Listed` still exist.
pub enum Change {
    Listing,
    Seen(Object),
    Listed,
    Deleted(Object),
    /// Nothing is known of what happens until the next `Listed`.
    Blind(Error),
}

pub struct Watch {
    pub cluster: Cluster,
    pub collection: Address,
    pub selector: Selector,
    /// Each request is renewed this often, which also finds one that has gone silent.
    pub renewal: Duration,
}

impl Watch {
    const DEFAULT_RENEWAL: Duration = Duration::from_mins(1);

    pub fn new(cluster: Cluster, collection: Address, selector: Selector) -> Self {
        Self { cluster, collection, selector, renewal: Self::DEFAULT_RENEWAL }
    }

    /// Watches one object.
    pub fn one(cluster: Cluster, address: &Address) -> Self {
        Self::new(cluster, address.collection(), Selector::Name(address.name.clone()))
    }

    /// Runs for ever, with a backoff of its own so that a dead cluster slows no other watch.
    pub async fn run(self, mut report: impl FnMut(Change)) {
        let mut connection = self.cluster.connection.clone();
        let (mut retry, mut last_failure) = (FIRST_RETRY, String::new());
        loop {
            let (client, started) = (connection.borrow_and_update().client.clone(), Instant::now());
            let error = tokio::select! {
                error = self.follow(client, &mut report) => error,
                Ok(()) = connection.changed() => continue,
            };
            if started.elapsed() > PAGE_DEADLINE * 2 {
                (retry, last_failure) = (FIRST_RETRY, String::new());
            }
            // 410 only says that the watch fell too far behind, which the next list cures.
            if error.code() != Some(410) {
                if last_failure != error.to_string() {
                    last_failure = error.to_string();
                    tracing::warn!(cluster = &*self.cluster.name, %error, "cannot watch {}", self.collection);
                }
                report(Change::Blind(error));
            }
            sleep(retry.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            retry = (retry * 2).min(LAST_RETRY);
        }
    }

    /// Stops at the first error. kube would carry on, but could not tell when sight is restored.
    async fn follow(&self, client: kube::Client, report: &mut impl FnMut(Change)) -> Error {
        let seconds =
            u32::try_from(self.renewal.as_secs()).unwrap_or(u32::MAX).min(MAX_RENEWAL_SECONDS);
        let config = watcher::Config::default().page_size(PAGE_SIZE).timeout(seconds);
        let config = match &self.selector {
            Selector::All => config,
            Selector::Labels(labels) => config.labels(labels),
            Selector::Name(name) => config.fields(&format!("metadata.name={name}")),
        };
        let path = self.cluster.prefix.clone() + &self.collection.path();
        let mut events = pin!(watcher::watcher(Api::all_with(client, &path), config));
        let mut listed = false;
        loop {
            let deadline = if listed { Duration::MAX } else { PAGE_DEADLINE };
            let event = match timeout(deadline, events.next()).await {
                Ok(Some(Ok(event))) => event,
                Ok(Some(Err(error))) => return cause(error),
                Ok(None) | Err(_) => return Error::timed_out(),
            };
            listed |= matches!(event, Event::InitDone);
            report(match event {
                Event::Init => Change::Listing,
                Event::InitApply(object) | Event::Apply(object) => Change::Seen(object),
                Event::InitDone => Change::Listed,
                Event::Delete(object) => Change::Deleted(object),
            });
        }
    }
}

fn cause(error: watcher::Error) -> Error {
    use watcher::Error::{
        InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed,
    };
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => kube::Error::Api(status).into(),
        NoResourceVersion => Error::Unreachable(error.to_string()),
    }
}
