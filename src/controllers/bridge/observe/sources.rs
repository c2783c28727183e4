//! Reads the source Secret of one delivery, either from the caches or live.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;

use super::DeliveryReconciler;
use crate::{
    cluster::Error,
    controllers::bridge::{
        app::App,
        claims::ClaimState,
        content::{Content, SourceKey, Summary},
        delivery::DeliveryId,
        source::{self, SourceLocation},
        status::Outcome,
    },
    reconcile::{Interned, SharedReads},
};

type SourceResult = Result<Result<Arc<Content>, Outcome>, Error>;

/// The reads of one kind's sources, by delivery, source and the data key that an app asks for.
pub type SourceReads = SharedReads<(DeliveryId, SourceKey, Option<Interned>), SourceResult>;

impl DeliveryReconciler<'_> {
    /// Sums up what the copy should hold, or returns `None` if the caches do not know enough.
    pub(super) fn cached_source(&self, app: &App) -> Option<Result<Summary, Outcome>> {
        if let Err(outcome) = self.check_source_is_needed(app) {
            return Some(Err(outcome));
        }
        let source = if let (DeliveryId::Listed(position), Some(delivery)) =
            (self.id, self.config())
        {
            let cache = Some(&self.parent.watched.sources[position]).filter(|it| it.is_synced())?;
            self.source_key(app).and_then(|key| match cache.get(&key) {
                Some(cached) => Result::clone(&cached),
                None => Content::of(delivery, None).map(|content| content.summary),
            })
        } else {
            let cache = Some(&self.parent.shard.sources).filter(|it| it.is_synced())?;
            let cached = cache.get(&SourceLocation::for_app(self.key, self.controller));
            let digest = source::digest_for(app, cached.as_deref(), &self.controller.config.source);
            if digest.is_err() && cached.is_some_and(|it| it.is_partial) {
                return None;
            }
            digest.map(|digest| Summary { digest, secret_type: None })
        };
        // A Secret that seems to be missing may only be hidden, which the claim would explain.
        let may_be_hidden = source.is_err() && self.claim() == ClaimState::Unknown;
        (!may_be_hidden).then_some(source)
    }

    /// Reads what the copy should hold. The inner error is a fault to report in the condition,
    /// while the outer one fails the reconcile.
    pub async fn read_source(&self, app: &App) -> SourceResult {
        let source = match self.check_source_is_needed(app).and_then(|()| self.source_key(app)) {
            Ok(source) => source,
            Err(outcome) => return Ok(Err(outcome)),
        };
        // The source may have changed again while the app was queued, which only the cache shows.
        let is_cached = |read: &SourceResult| match (read, self.cached_source(app)) {
            (Ok(Ok(content)), Some(Ok(summary))) => content.summary == summary,
            _ => false,
        };
        let data_key = app.source_key.clone().filter(|_| self.config().is_none());
        let shared = self.parent.watched.source_reads.of((self.id, source.clone(), data_key));
        self.parent.hold(shared.clone());
        let read = shared
            .get(self.parent.queued_at, is_cached, Box::pin(self.get_source(app, source)))
            .await;
        match read {
            Err(error) if error.code() == Some(403) => Ok(Err(match self.claim() {
                ClaimState::Accepted => Outcome::SourceForbidden,
                ClaimState::NotAccepted | ClaimState::Unknown => Outcome::ClaimNotAccepted,
            })),
            other => other,
        }
    }

    async fn get_source(&self, app: &App, source: SourceKey) -> SourceResult {
        let home = &self.parent.reconciler.context.clusters.home;
        let cluster = if self.is_administrators() { home } else { &self.parent.tenant_cluster };
        let secret = cluster.namespaced::<Secret>(&source.namespace).get(&source.name).await?;
        let content = match self.config() {
            Some(delivery) => Content::of(delivery, secret.as_ref()),
            None => source::value_for(app, secret, &self.controller.config.source)
                .map(|value| Content::of_client_secret(value).under_key(self.client_secret_key())),
        };
        Ok(content.map(Arc::new))
    }

    fn is_administrators(&self) -> bool {
        self.config().is_some_and(|delivery| delivery.from.namespace.is_some())
    }

    /// Clean-up must not depend on the source, which goes first in a deleted namespace or workspace.
    fn check_source_is_needed(&self, app: &App) -> Result<(), Outcome> {
        if !app.wants(self.id) {
            Err(Outcome::NotWanted)
        } else if self.claim() == ClaimState::NotAccepted {
            Err(Outcome::ClaimNotAccepted)
        } else {
            Ok(())
        }
    }

    /// An administrator's Secret is on the home cluster, and so needs no tenant's consent.
    fn claim(&self) -> ClaimState {
        if self.is_administrators() {
            return ClaimState::Accepted;
        }
        self.parent.shard.claim_state(&self.key.tenant)
    }

    fn source_key(&self, app: &App) -> Result<SourceKey, Outcome> {
        let Some(delivery) = self.config() else {
            let config = &self.controller.config.source;
            return Ok(SourceKey {
                tenant: self.key.tenant.to_string(),
                namespace: config.namespace(self.key, self.controller.tenancy).to_owned(),
                name: config.name().to_owned(),
            });
        };
        let name = app.request(self.id).and_then(|request| request.source.as_deref());
        let name = name.filter(|name| is_object_name(name)).ok_or(Outcome::SourceNameInvalid)?;
        Ok(SourceKey::new(delivery, self.key, name))
    }
}

/// Whether a tenant's text can be an object's name, and so is one segment of a URL's path.
pub fn is_object_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253
        && name.starts_with(is_plain)
        && name.chars().all(|c| is_plain(c) || "-.".contains(c))
}
