//! A list-and-watch loop that retries for ever, and reports when it has fallen out of sync.
//!
//! kube's watcher holds a whole page of objects at once, and does not say when it is back in sync
//! after an error, so the loop is our own.

use std::{convert::Infallible, pin::pin, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use kube::{
    Resource,
    api::{ListParams, WatchEvent as ServerEvent, WatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use super::{Api, Error, Metadata, decode};

/// How long the server may be silent during a list.
const LIST_PATIENCE: Duration = Duration::from_secs(30);
/// How long after its `timeoutSeconds` a silent request is given up.
const RENEWAL_MARGIN: Duration = Duration::from_secs(5);
const DEFAULT_RENEWAL: Duration = Duration::from_mins(1);
/// The longest `timeoutSeconds` to ask for, which is also kube's default.
const MAX_RENEWAL_SECONDS: u32 = 290;
/// A watch that lasted this long was healthy, so its failure starts a new backoff.
const HEALTHY_AFTER: Duration = Duration::from_mins(1);
/// Jitter adds up to as much again, so the waits run from 125-250 ms to 2.5-5 s.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(125))
    .with_max_delay(Duration::from_millis(2500))
    .with_jitter()
    .without_max_times();

/// Which objects of a collection to watch.
pub enum Selector {
    All,
    /// The objects that match this label selector.
    Labels(String),
    /// The objects with this name. RBAC can restrict such a watch with `resourceNames`.
    Name(String),
}

/// What a watch reports. The names are those of kube's watcher.
pub enum WatchEvent<K> {
    /// A list begins. Only the objects that are applied before `InitDone` still exist.
    Init,
    /// An object was listed, created or changed.
    Apply(K),
    /// The list is complete.
    InitDone,
    Delete(K),
    /// Every change that was made before this moment has been reported. A watch can be silent for
    /// good and bad reasons, and only this tells them apart.
    CaughtUp(Instant),
    /// The watch failed. Changes go unseen until the next `InitDone`.
    Failed(Error),
}

/// A watch that has not been started yet.
pub struct Watch<K> {
    api: Api<K>,
    selector: Selector,
    renewal: Duration,
}

impl<K> Api<K> {
    pub fn watch(self, selector: Selector) -> Watch<K> {
        Watch { api: self.without_retries(), selector, renewal: DEFAULT_RENEWAL }
    }
}

impl<K> Watch<K> {
    /// Sets how often the request is renewed, which also ends one that has gone silent.
    pub fn renewed_every(self, renewal: Duration) -> Self {
        Self { renewal, ..self }
    }
}

impl<K: Resource + Clone + DeserializeOwned + Send + 'static> Watch<K> {
    /// Runs for ever. Each watch has its own backoff, so a dead cluster slows no other watch.
    pub async fn run(self, mut report: impl FnMut(WatchEvent<K>)) {
        let cluster = &self.api.cluster;
        let mut connection = cluster.connection.clone();
        let mut backoff = BACKOFF.build();
        let mut last_logged = String::new();
        loop {
            let client = connection.borrow_and_update().client.clone();
            let started = Instant::now();
            let error = tokio::select! {
                Err(error) = self.run_until_error(client, &mut report) => error,
                Ok(()) = connection.changed() => continue,
            };
            if started.elapsed() > HEALTHY_AFTER {
                backoff = BACKOFF.build();
                last_logged.clear();
            }
            if error.code() == Some(429) {
                *cluster.watch_throttled_at.lock() = Some(Instant::now());
            }
            // 410 only says that the watch fell too far behind, which the next list cures.
            if error.code() != Some(410) {
                if last_logged != error.to_string() {
                    last_logged = error.to_string();
                    tracing::warn!(cluster = &*cluster.name, %error, "cannot watch {}", self.api);
                }
                report(WatchEvent::Failed(error));
            }
            sleep(backoff.next().unwrap_or_default()).await;
        }
    }

    /// Lists and watches until the first error.
    async fn run_until_error(
        &self,
        client: kube::Client,
        report: &mut impl FnMut(WatchEvent<K>),
    ) -> Result<Infallible, Error> {
        let (label_selector, field_selector) = match &self.selector {
            Selector::All => (None, None),
            Selector::Labels(labels) => (Some(labels.clone()), None),
            Selector::Name(name) => (None, Some(format!("metadata.name={name}"))),
        };
        let list = ListParams {
            label_selector: label_selector.clone(),
            field_selector: field_selector.clone(),
            ..ListParams::default()
        };
        let listed_at = Instant::now();
        report(WatchEvent::Init);
        let apply = |object, _: &str| report(WatchEvent::Apply(object));
        let mut version = resumable(&self.api.read_pages(list, LIST_PATIENCE, apply).await?)?;
        report(WatchEvent::InitDone);
        report(WatchEvent::CaughtUp(listed_at));

        let seconds = u32::try_from(self.renewal.as_secs()).unwrap_or(u32::MAX);
        let seconds = seconds.min(MAX_RENEWAL_SECONDS);
        let params = WatchParams { label_selector, field_selector, ..WatchParams::default() }
            .timeout(seconds);
        let lifetime = Duration::from_secs(seconds.into());
        let patience = lifetime + RENEWAL_MARGIN;
        loop {
            let opened_at = Instant::now();
            let request = self.api.request().watch(&params, &version)?;
            let opening = client.request_events::<Box<RawValue>>(request);
            let Ok(events) = timeout(patience, opening).await else { continue };
            let mut events = pin!(events?);
            while let Ok(event) = timeout(patience, events.next()).await {
                let Some(event) = event else {
                    // A server sends no bookmark if nothing has changed, but ends a request on time.
                    if opened_at.elapsed() >= lifetime {
                        report(WatchEvent::CaughtUp(opened_at));
                    }
                    break;
                };
                let (json, exists) = match event? {
                    ServerEvent::Added(json) | ServerEvent::Modified(json) => (json, true),
                    ServerEvent::Deleted(json) => (json, false),
                    ServerEvent::Bookmark(bookmark) => {
                        version = bookmark.metadata.resource_version;
                        report(WatchEvent::CaughtUp(opened_at));
                        continue;
                    }
                    ServerEvent::Error(status) => return Err(kube::Error::Api(status).into()),
                };
                let object: K = decode::from_str(json.get())?;
                version = resumable(object.resource_version())?;
                report(if exists { WatchEvent::Apply(object) } else { WatchEvent::Delete(object) });
            }
        }
    }
}

/// Checks that a watch can resume from `version`. From an empty one, it would miss deletions.
fn resumable(version: &str) -> Result<String, Error> {
    if version.is_empty() {
        return Err(Error::BadResponse("the answer has no resourceVersion".to_owned()));
    }
    Ok(version.to_owned())
}
