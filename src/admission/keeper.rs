//! Self-managed certificates: keeps the Secret, the `caBundle`s and the server in step.
//!
//! Every replica runs this, with no leader. Each write is conditional on what was read, so one
//! replica wins each step and the others take up its result.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use hostmark_certs::{Bundle, Policy, Step};
use jiff::Timestamp;
use tokio::{sync::Notify, time::timeout};

use super::{Registration, Serving, Store};
use crate::process::{Process, Readiness};

const RETRY: Duration = Duration::from_secs(2);
/// More than any honest run of steps. Beyond it, something else is undoing the writes.
const MAX_ROUNDS: usize = 12;

pub struct Keeper {
    policy: Policy,
    store: Store,
    registration: Registration,
    serving: Arc<Serving>,
    /// The last good bundle, from which a lost Secret is rebuilt.
    remembered: Option<Bundle>,
}

impl Keeper {
    pub fn new(
        policy: Policy,
        store: Store,
        registration: Registration,
        serving: Arc<Serving>,
    ) -> Self {
        Self { policy, store, registration, serving, remembered: None }
    }

    pub fn start(self, process: &mut Process) {
        // The watches only prompt a round; it reads for itself.
        let changed = Arc::new(Notify::new());
        for watch in self.registration.watches().chain([self.store.watch()]) {
            let changed = changed.clone();
            process.task("certificate watch", watch.run(move |_| changed.notify_one()));
        }
        let readiness = process.readiness();
        process.task("certificates", self.run(changed, readiness));
    }

    async fn run(mut self, changed: Arc<Notify>, readiness: Readiness) {
        loop {
            let result = self.converge(&readiness).await;
            let interval = self.policy.interval();
            let pause = if result.is_ok() { interval } else { interval.min(RETRY) };
            self.serving.report("keep the certificates", result);
            let _ = timeout(pause, changed.notified()).await;
        }
    }

    async fn converge(&mut self, readiness: &Readiness) -> Result<()> {
        for _ in 0..MAX_ROUNDS {
            if self.round(readiness).await? {
                return Ok(());
            }
        }
        bail!("something else keeps rewriting the Secret or the caBundle")
    }

    /// Makes the next write, or returns true if none is due.
    async fn round(&mut self, readiness: &Readiness) -> Result<bool> {
        // In this order, the bundle is at least as new as any caBundle, and never undoes one.
        let configurations = self.registration.read().await;
        let stored = self.store.read().await?;
        let (version, now) = (stored.version.as_deref(), Timestamp::now());

        let Some(bundle) = stored.bundle else {
            if self.store.write(version, &self.replacement(now)?).await? {
                tracing::info!("stored a new CA");
            }
            return Ok(false);
        };
        self.serving.serve(bundle.identity());
        self.serving.expires("ca", bundle.ca_not_after());
        self.remembered = Some(bundle.clone());

        // Renewal goes ahead even while the configurations cannot be read or written.
        let (known, wanted) = (configurations.as_deref().unwrap_or_default(), bundle.ca_bundle());
        let ca_bundles = || known.iter().flat_map(|configuration| configuration.ca_bundles());
        let registered = ca_bundles().next().is_some();
        let published = registered && ca_bundles().all(|held| held == wanted.as_bytes());
        if let Some(step) = self.policy.next_step(&bundle, published, now) {
            if self.store.write(version, &self.policy.take(step, bundle, now)?).await? {
                tracing::info!(?step, "rotated the certificates");
            }
            return Ok(false);
        }
        if registered && ca_bundles().all(|held| bundle.is_trusted_by(held)) {
            readiness.set();
        }

        for configuration in configurations? {
            if configuration.ca_bundles().any(|held| held != wanted.as_bytes()) {
                self.registration.publish(&configuration, &wanted).await?;
            }
        }
        ensure!(
            registered,
            "no webhook configuration is named {:?}; see --webhook-configuration",
            self.registration.name()
        );
        Ok(published)
    }

    /// Starting over would fail calls until the new CA is trusted. Restoring alone would keep a
    /// CA that was perhaps deleted on purpose. So restore, and begin to rotate.
    fn replacement(&self, now: Timestamp) -> Result<Bundle> {
        match self.remembered.clone() {
            Some(bundle) => self.policy.take(Step::AddNextCa, bundle, now),
            None => self.policy.first_bundle(now),
        }
        .context("making a CA")
    }
}
