//! The certificate in use, and what metrics say of it.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, PoisonError},
};

use hostmark_certs::{Identity, Resolver};
use jiff::Timestamp;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

#[derive(Default)]
pub struct Serving {
    pub resolver: Arc<Resolver>,
    expiry: Family<[(&'static str, &'static str); 1], Gauge>,
    healthy: Gauge,
    /// The chores whose last attempt failed.
    failing: Mutex<BTreeSet<&'static str>>,
}

impl Serving {
    pub fn new(registry: &mut Registry) -> Arc<Self> {
        let serving = Self::default();
        let (expiry, healthy) = (serving.expiry.clone(), serving.healthy.clone());
        registry.register(
            "certificate_expiry_timestamp_seconds",
            "When a certificate in use expires",
            expiry,
        );
        registry.register(
            "certificate_healthy",
            "Whether certificates are being kept up to date",
            healthy,
        );
        Arc::new(serving)
    }

    pub fn serve(&self, identity: &Identity) {
        if self.resolver.serve(identity) {
            tracing::info!(expires = %identity.not_after(), "serving a new certificate");
            self.expires("serving", identity.not_after());
        }
    }

    pub fn expires(&self, certificate: &'static str, at: Timestamp) {
        self.expiry.get_or_create(&[("certificate", certificate)]).set(at.as_second());
    }

    /// A failure changes nothing that is served, so it must be loud: a log line and a metric.
    pub fn report(&self, chore: &'static str, result: anyhow::Result<()>) {
        let mut failing = self.failing.lock().unwrap_or_else(PoisonError::into_inner);
        match result {
            Ok(()) => _ = failing.remove(chore),
            Err(error) => {
                failing.insert(chore);
                tracing::error!("cannot {chore}; what was last good stays in use: {error:#}");
            }
        }
        self.healthy.set(failing.is_empty().into());
    }
}
