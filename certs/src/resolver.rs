//! The certificate in use, replaceable while the server runs.

use std::sync::{Arc, PoisonError, RwLock};

use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::Identity;

/// Gives each handshake the latest [`Identity`]. Handshakes fail until there is one.
#[derive(Debug, Default)]
pub struct Resolver(RwLock<Option<Arc<CertifiedKey>>>);

impl Resolver {
    /// Serves `identity` from now on, and says whether that is a change.
    pub fn serve(&self, identity: &Identity) -> bool {
        let mut current = self.0.write().unwrap_or_else(PoisonError::into_inner);
        current
            .replace(identity.key.clone())
            .is_none_or(|previous| previous.cert != identity.key.cert)
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
