//! The form in which a cluster's cache holds a copy.

use std::{
    mem::take,
    sync::{Arc, LazyLock},
};

use k8s_openapi::api::core::v1::Secret;

use super::{BridgeController, CopyKey, DeliveryId, Digest, SecretCopy, owner_of};
use crate::reconcile::Interner;

/// What sets one copy apart from the others of its delivery. The cache holds one for each app and
/// cluster, and a whole [`SecretCopy`] would take about 300 bytes more.
pub struct CachedCopy {
    uid: Box<str>,
    resource_version: Box<str>,
    digest: Option<Digest>,
    /// The copy without the fields that are above or in its key. Nearly all copies share one.
    rest: Arc<SecretCopy>,
}

impl CachedCopy {
    pub fn entry(secret: &Secret, controller: &BridgeController) -> Option<(CopyKey, Self)> {
        static RESTS: LazyLock<Interner<SecretCopy>> = LazyLock::new(Interner::default);
        let owner = owner_of(secret, controller)?;
        let mut copy = SecretCopy::read(secret, &owner, controller).trimmed();
        let (namespace, name) = (take(&mut copy.namespace).into(), take(&mut copy.name));
        let cached = Self {
            uid: take(&mut copy.uid).into(),
            resource_version: take(&mut copy.resource_version).into(),
            digest: copy.digest.take(),
            rest: RESTS.intern(copy),
        };
        Some((CopyKey { owner, namespace, name }, cached))
    }

    /// Returns the whole copy, given the key under which it is cached.
    pub fn at(&self, key: &CopyKey) -> SecretCopy {
        SecretCopy {
            namespace: key.namespace.to_string(),
            name: key.name.clone(),
            uid: self.uid.to_string(),
            resource_version: self.resource_version.to_string(),
            digest: self.digest,
            ..SecretCopy::clone(&self.rest)
        }
    }

    pub fn is_terminating(&self) -> bool {
        self.rest.terminating
    }

    pub fn is_dropped(&self) -> bool {
        self.rest.delivery == DeliveryId::Dropped
    }

    /// Whether any ServiceAccount may list it.
    pub fn has_accounts(&self) -> bool {
        !self.rest.service_accounts.is_empty()
    }
}
