//! Platform sign-on, under which an app's secret is that of a client that the bridge keeps in an
//! identity provider.
//!
//! The copy is written first, with the annotation [`ISSUED`](copy::ISSUED), and only then the
//! client. So the copy also records that there may be a client to delete, and if either of the two
//! is lost, it is restored from the other. A client also names its [owner](owners), so that the sweep
//! can tell whose it is when both the app and the copy are gone.
//!
//! In a fleet the client is written first, because all clusters must get the same secret. For the
//! same reason a renewal changes only the client, which records it, and the copies follow.

mod owners;
mod provider;

use anyhow::Context;
use hostmark_webhook::{Labels, Namespaces};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

pub use self::{
    owners::{ListedClients, client_id},
    provider::Platform,
};
use super::{
    app::{App, LoginMode},
    copy::{self, CopyOwnership, SecretCopy},
    observe::DeliveryReconciler,
    pass::AppReconciler,
    plan::{ClientState, ClientWrite, NamespaceState, RuntimeState},
    source::{Digest, SecretValue},
    status::{ASK, Outcome, PROVIDER_REFUSED, PROVIDER_UNREACHABLE},
};
use crate::{
    cluster::{Error, Metadata},
    idp::{self, Client, Credentials, Fingerprint, Registration},
    reconcile::Wake,
};

/// The state of an app's client, and the secret that it has or is to get.
pub struct ObservedClient {
    pub state: ClientState,
    pub secret: SecretValue,
}

impl AppReconciler<'_> {
    pub fn client_id(&self) -> String {
        client_id(&self.controller.installation, self.key)
    }

    /// Returns the issuer's URL and the client's id that the app has under platform sign-on. They
    /// are computed like its stamps, which a tenant can write while the webhook is not called.
    pub fn platform_issuer_and_client(&self) -> Option<(String, String)> {
        let platform = self.reconciler.platform.as_ref()?;
        Some((platform.issuer_url.clone(), self.client_id()))
    }

    /// Returns the digest of the client's secret and its state, if the caches know enough.
    pub fn cached_client(&self, app: &App) -> Option<(Digest, ClientState)> {
        let platform = self.reconciler.platform.as_ref().filter(|_| app.wants_copy())?;
        let client = platform.cached(&self.client_id())?;
        let namespaces = &self.shard.namespaces;
        let labels = if namespaces.keys.is_empty() {
            Labels::default()
        } else {
            namespaces.labels_of(&self.key.namespace)?
        };
        Some((client.secret.fingerprint?.into(), self.state_of(&client, app, &labels)))
    }

    /// Reads the app's client. `labels` are those of its Namespace, and `issued` reads the secret
    /// that a lost client had. The inner error is a fault to report in the condition, while the
    /// outer one fails the reconcile.
    pub async fn observe_client(
        &self,
        platform: &Platform,
        app: &App,
        labels: &Labels,
        issued: impl Future<Output = Result<Option<SecretValue>, Error>>,
    ) -> Result<Result<ObservedClient, Outcome>, Error> {
        self.reconciler.client_owners.lock().insert(self.key.clone());
        match platform.get(&self.client_id()).await {
            Err(error) => return Ok(Err(self.provider_fault(&error.into()))),
            Ok(Some(Credentials { client, .. })) if client.is_foreign => {
                return Ok(Err(Outcome::ClientIdTaken(client.client_id)));
            }
            Ok(Some(Credentials { client, secret })) => {
                let state = self.state_of(&client, app, labels);
                // A client that was made public has no secret until it is repaired. Each try would
                // otherwise give the copy another random value, and restart the app.
                let held = if client.confidential == Some(false) { issued.await? } else { None };
                let secret = held.unwrap_or_else(|| value_of(&secret));
                return Ok(Ok(ObservedClient { state, secret }));
            }
            Ok(None) => {}
        }
        let redirect = match self.redirect(app, labels, |_| false) {
            Ok(redirect) => redirect,
            Err(fault) => return Ok(Err(fault)),
        };
        let restored = issued.await?;
        let state = ClientState::Missing { redirect, is_restored: restored.is_some() };
        let secret = match restored {
            Some(secret) => secret,
            None => value_of(&idp::random_secret().map_err(|it| Error::Internal(it.to_string()))?),
        };
        Ok(Ok(ObservedClient { state, secret }))
    }

    fn state_of(&self, client: &Client, app: &App, labels: &Labels) -> ClientState {
        let is_registered = |uri: &str| client.redirect_uris.iter().any(|own| own == uri);
        match self.redirect(app, labels, is_registered) {
            // This comes first, so that a repair which keeps failing does not let the secret expire.
            Ok(redirect) if self.is_due(client, app) => ClientState::RenewalDue { redirect },
            Ok(redirect) if has_drifted(client, &redirect) => ClientState::Drifted { redirect },
            Ok(_) if client.is_disabled => {
                ClientState::RedirectRefused(Outcome::ProviderRefused(format!(
                    "the client {} is disabled in {}, so nobody can sign in; {ASK} enable it",
                    client.client_id,
                    self.reconciler.product()
                )))
            }
            Ok(_) => ClientState::UpToDate,
            Err(fault) => ClientState::RedirectRefused(fault),
        }
    }

    /// Whether the client has a secret that must be renewed.
    fn is_due(&self, Client { secret, .. }: &Client, app: &App) -> bool {
        let (request, period) =
            (app.renewal_request.as_deref(), self.controller.config.renewal_period());
        secret.fingerprint.is_some() && secret.is_due(request, period, Timestamp::now())
    }

    /// Whether an app that has left platform sign-on still has a client, although its copy does not
    /// say so because it is gone or has been edited.
    pub async fn has_unrecorded_client(&self, app: &App, runtime: &RuntimeState) -> bool {
        let (Some(platform), Some(condition)) = (&self.reconciler.platform, &app.condition) else {
            return false;
        };
        let is_intact = |copy: &SecretCopy| copy.ownership == CopyOwnership::Ours;
        if app.login_mode == LoginMode::Platform
            || !app.has_finalizer
            || runtime.own_copies().any(is_intact)
        {
            return false;
        }
        match platform.get_own(&self.client_id()).await {
            Ok(client) => client.is_some(),
            // An outage of the provider must hold up only the apps that are known to have used it.
            Err(_) => {
                [PROVIDER_UNREACHABLE, PROVIDER_REFUSED].contains(&&*condition.reason)
                    || self.reconciler.client_owners.lock().contains(self.key)
            }
        }
    }

    /// Makes one write to the client, whose `secret` is the one that the plan was made for. It does
    /// nothing if platform sign-on is not configured.
    pub async fn write_client(
        &self,
        write: &ClientWrite,
        app: &App,
        secret: Option<&SecretValue>,
    ) -> Result<(), Outcome> {
        let Some(platform) = &self.reconciler.platform else { return Ok(()) };
        let _lock = platform.locks.lock(self.key.clone()).await;
        Box::pin(self.send(platform, write, app, secret)).await.map_err(|error| {
            platform.doubt(&self.client_id());
            self.provider_fault(&error)
        })
    }

    async fn send(
        &self,
        platform: &Platform,
        write: &ClientWrite,
        app: &App,
        secret: Option<&SecretValue>,
    ) -> anyhow::Result<()> {
        self.tenant_cluster.ensure_leader()?;
        let (id, api) = (self.client_id(), &platform.api);
        let secret = || secret.map(ExposeSecret::expose_secret).context("there is no secret");
        let unfit = |why: &str| Err(idp::Error::Unfit(platform.product(), why.to_owned()).into());
        match write {
            ClientWrite::Create { redirect, is_restored } => {
                let wanted = self.registration(redirect, (!is_restored).then_some(app)).await?;
                match api.create(&wanted, &str::from_utf8(secret()?)?.into()).await {
                    Ok(created) => platform.enter(&id, Some(created.client), Instant::now()),
                    Err(error) => {
                        // The reconcile for another cluster of a fleet may have been faster.
                        let may_race = self.reconciler.fleet.is_configured;
                        if !may_race || platform.get_own(&id).await?.is_none() {
                            return Err(error.into());
                        }
                    }
                }
            }
            ClientWrite::Repair { redirect } => {
                let client = platform.get_own(&id).await?.context("the client has vanished")?;
                api.update(&client, &self.registration(redirect, None).await?).await?;
                if platform.get_own(&id).await?.is_some_and(|it| has_drifted(&it, redirect)) {
                    return unfit("undoes a repair of the client; check its client policies");
                }
            }
            ClientWrite::Renew { redirect } => {
                // Another cluster's reconcile may have renewed it, and a second renewal would end
                // the secret that is in use.
                let old = Some(Fingerprint::of(secret()?));
                let client = platform.get_own(&id).await?.filter(|it| it.secret.fingerprint == old);
                let Some(client) = client else { return Ok(()) };
                let wanted = self.registration(redirect, Some(app)).await?;
                let renewed = api.renew(&client, &wanted).await?.client;
                tracing::info!(instance = %self.key, "renewed the client's secret");
                if self.is_due(&renewed, app) {
                    return unfit(
                        "issues secrets that are already due for renewal; check its clock",
                    );
                }
                platform.enter(&id, Some(renewed), Instant::now());
                self.shard.enqueue(self.key, Wake::Now);
            }
            ClientWrite::Delete => self.reconciler.delete_client(self.key).await?,
        }
        Ok(())
    }

    /// Describes the app's client. `issued_for` is the app, if the client gets a new secret.
    async fn registration(
        &self,
        redirect: &str,
        issued_for: Option<&App>,
    ) -> Result<Registration, Error> {
        let owner = self.controller.installation.owner(self.key);
        let has_period = self.controller.config.renewal_period().is_some();
        Ok(Registration {
            client_id: self.client_id(),
            name: self.key.name.to_string(),
            redirect_uris: vec![redirect.to_owned()],
            confidential: true,
            scopes: None,
            record: owners::record(self.reconciler.identifying_cluster(), &owner).await?,
            renewal_request: issued_for
                .and_then(|app| app.renewal_request.as_deref())
                .map(Into::into),
            issued_at: (has_period && issued_for.is_some()).then(Timestamp::now),
        })
    }

    /// Logs a failed call for administrators, and returns what the tenant is told of it.
    fn provider_fault(&self, error: &anyhow::Error) -> Outcome {
        let product = self.reconciler.product();
        tracing::warn!(instance = %self.key, "a call to {product} failed: {error:#}");
        match error.downcast_ref::<idp::Error>() {
            Some(refusal) if !refusal.may_pass() => Outcome::ProviderRefused(refusal.to_string()),
            _ => Outcome::ProviderUnreachable,
        }
    }
}

fn has_drifted(client: &Client, redirect: &str) -> bool {
    client.redirect_uris != [redirect] || client.is_altered || client.confidential == Some(false)
}

fn value_of(secret: &SecretString) -> SecretValue {
    secret.expose_secret().as_bytes().to_vec().into()
}

impl DeliveryReconciler<'_> {
    /// Returns the secret that a lost client had, from the copy `here` or one on another cluster.
    pub async fn previously_issued(
        &self,
        here: Option<&SecretCopy>,
    ) -> Result<Option<SecretValue>, Error> {
        if let Some(copy) = here {
            return self.read_issued(copy).await;
        }
        for cluster in self.parent.reconciler.fleet.queued() {
            let there = self.parent.delivery(&cluster, self.id);
            let state = there.sorted(there.cached_copies());
            if cluster.handle.name != self.cluster.handle.name
                && cluster.outage().is_none()
                && let Some(copy) = state.issued_in_namespace()
                && there.read_namespace().await? == NamespaceState::Usable
            {
                return there.read_issued(copy).await;
            }
        }
        Ok(None)
    }

    /// Returns the value of a copy, but only if the bridge generated it. A tenant's own secret
    /// must never reach the provider.
    async fn read_issued(&self, copy: &SecretCopy) -> Result<Option<SecretValue>, Error> {
        if !copy.issued || !copy.is_ours() {
            return Ok(None);
        }
        let secret = self.secrets(&copy.namespace).get(&copy.name).await?;
        let secret = secret
            .filter(|secret| secret.resource_version() == copy.resource_version)
            .ok_or(Error::StaleCache)?;
        let is_text = |value: &&[u8]| !value.is_empty() && str::from_utf8(value).is_ok();
        Ok(copy::value_of(&secret).filter(is_text).map(|value| value.to_vec().into()))
    }
}
