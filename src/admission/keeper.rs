//! Self-managed certificates: keeps the Secret, the `caBundle`s and the server in step.
//!
//! Every replica runs this, with no leader. Each write is conditional on what was read, so one
//! replica wins each step and the others take up its result.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use hostmark_certs::{Bundle, Policy, Step};
use jiff::Timestamp;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{Registration, Serving, Store, registration::Configuration};
use crate::process::{Process, Readiness};

const RETRY: Duration = Duration::from_secs(2);
/// Keeps a fight with another writer from running hot.
const MIN_PAUSE: Duration = Duration::from_millis(100);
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
            sleep(MIN_PAUSE).await;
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

        let known = configurations.as_deref().unwrap_or_default();
        let ca_bundles = || known.iter().flat_map(Configuration::ca_bundles);

        let Some(bundle) = stored.bundle else {
            let replacement = match self.remembered.clone() {
                // Starting over would fail calls until the new CA is trusted. Restoring alone would
                // keep a CA that was perhaps deleted on purpose. So restore, and begin to rotate.
                Some(bundle) => self.policy.take(Step::AddNextCa, bundle, now)?,
                None => self.policy.recover(
                    &stored.entries,
                    ca_bundles().next().unwrap_or_default(),
                    now,
                )?,
            };
            if self.store.write(version, &replacement).await? {
                tracing::info!("stored a fresh set of certificates");
            }
            return Ok(false);
        };
        self.serving.serve(bundle.identity());
        self.serving.expires("ca", bundle.ca_not_after());
        self.remembered = Some(bundle.clone());

        // Renewal goes ahead even while the configurations cannot be read or written.
        let wanted = bundle.ca_bundle();
        let registered = ca_bundles().next().is_some();
        let published = registered && ca_bundles().all(|held| held == wanted.as_bytes());
        if let Some(step) = self.policy.next_step(&bundle, published, now) {
            if self.store.write(version, &self.policy.take(step, bundle, now)?).await? {
                tracing::info!(?step, "rotated the certificates");
            }
            return Ok(false);
        }
        // Most likely they are another installation's, which our CA would take down.
        if let Some(host) =
            known.iter().flat_map(Configuration::hosts).find(|host| !bundle.certifies(host))
        {
            bail!(
                "the webhook configuration {:?} calls {host:?}, which is not among our --tls-name",
                self.registration.name()
            );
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
}
