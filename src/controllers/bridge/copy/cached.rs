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
    /// The uid and the `resourceVersion`, with a space between them. They share one allocation.
    versioned_uid: Box<str>,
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
            versioned_uid: [take(&mut copy.uid), take(&mut copy.resource_version)].join(" ").into(),
            digest: copy.digest.take(),
            rest: RESTS.intern(copy),
        };
        Some((CopyKey { owner, namespace, name }, cached))
    }

    /// Returns the whole copy, given the key under which it is cached.
    pub fn at(&self, key: &CopyKey) -> SecretCopy {
        let (uid, resource_version) = self.versioned_uid.split_once(' ').unwrap_or_default();
        SecretCopy {
            namespace: key.namespace.to_string(),
            name: key.name.clone(),
            uid: uid.to_owned(),
            resource_version: resource_version.to_owned(),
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
