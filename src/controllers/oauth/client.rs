//! The part of an `OAuthClient` that the controller reads and caches.

use kube::core::ApiResource;

use crate::{
    api::oauth_client::{DeletionPolicy, OAuthClient, Spec, Status},
    cluster::{Metadata, RawObject},
    idp::RENEW,
    reconcile::{Key, StoredCondition, abridged},
};

pub const KIND: &str = "OAuthClient.hostmark.dev";
pub const FINALIZER: &str = "hostmark.dev/oauth-client";

/// The type of the condition that says whether the Secret can be used.
pub const READY: &str = "Ready";
/// The type of the condition that says whether the provider has the application as specified.
pub const SYNCED: &str = "Synced";

pub fn resource() -> ApiResource {
    ApiResource::erase::<OAuthClient>(&())
}

/// An `OAuthClient`, without the metadata that no decision depends on.
#[derive(Default)]
pub struct Client {
    pub spec: Spec,
    pub status: Status,
    pub ready: Option<StoredCondition>,
    pub synced: Option<StoredCondition>,
    pub generation: Option<i64>,
    pub is_terminating: bool,
    pub has_finalizer: bool,
    /// The value of the [`RENEW`] annotation.
    pub renewal_request: Option<String>,
}

impl Client {
    /// Reads a client, or returns `None` for a `spec` that the CRD would not have admitted.
    pub fn parse(object: &RawObject) -> Option<Self> {
        // The CRD limits the size of the spec, but not of the status.
        let mut status: Status = object.status.parse().unwrap_or_default();
        let Status { client_id, last_renewal_time, next_renewal_time, .. } = &mut status;
        for text in [client_id, last_renewal_time, next_renewal_time].into_iter().flatten() {
            *text = abridged(text);
        }
        Some(Self {
            spec: object.spec.parse()?,
            status,
            ready: StoredCondition::find(object, READY),
            synced: StoredCondition::find(object, SYNCED),
            generation: object.metadata.generation,
            is_terminating: object.is_terminating(),
            has_finalizer: object.has_finalizer(FINALIZER),
            renewal_request: object.annotation(RENEW).map(abridged),
        })
    }

    /// Reads a client together with its key.
    pub fn entry(object: &RawObject) -> Option<(Key, Self)> {
        Some((Key::of_namespaced(KIND, object), Self::parse(object)?))
    }

    pub fn provider_name(&self) -> &str {
        &self.spec.provider_ref.name
    }

    /// Whether the application and the Secret are to be deleted when the client is.
    pub fn cascades_deletion(&self) -> bool {
        self.spec.deletion_policy == DeletionPolicy::Delete
    }
}
