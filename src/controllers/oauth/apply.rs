//! Makes the writes of a plan, in the provider and on the home cluster.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::core::ObjectMeta;
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::time::Instant;

use super::{
    client::FINALIZER,
    marker::Marker,
    observe::Observed,
    plan::Write,
    proof::registration,
    provider::ProviderGuard,
    secret::{CLIENT_ID_KEY, CLIENT_SECRET_KEY, ClientSecret, ISSUED_AT, RENEWING},
    status,
};
use crate::{
    cluster::{self, Cluster, Metadata},
    idp::{self, Client as Application, Credentials, IdentityProvider, RENEW, Registration},
    reconcile::{self, Undone, WriteError, Writes, consumers, record_warning},
};

/// How often new credentials are written at once, if others keep changing the Secret meanwhile.
const TRIES_ON_CONFLICT: u32 = 5;

#[derive(Debug, thiserror::Error)]
pub enum ApplyError {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Undone(#[from] Undone),
    #[error(transparent)]
    Provider(#[from] idp::Error),
}

impl From<WriteError> for ApplyError {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Failed(error) => error.into(),
            WriteError::Undone(undone) => undone.into(),
        }
    }
}

/// Credentials that a provider has issued, and that the Secret does not hold yet. It may reveal them
/// only once, so they stay in memory until they are stored.
pub struct Unsaved {
    /// The uid of the client that they were issued for.
    pub uid: String,
    credentials: Credentials,
    annotations: [(&'static str, Option<String>); 4],
    /// The provider's product, if these replace the credentials of an application that is gone.
    recreated_in: Option<&'static str>,
}

/// Makes the writes for one client.
pub struct Applier<'a> {
    pub home: &'a Cluster,
    /// The lock on the client's applications, if the caller holds it and planned from a fresh read.
    pub guard: Option<&'a ProviderGuard<'a>>,
    pub restart_consumers: bool,
    pub writes: Writes<'a>,
    pub unsaved: &'a mut Option<Unsaved>,
    /// The client and its Secret. The result of each write is put here, for the next to build on.
    pub observed: &'a mut Observed,
}

impl<'a> Applier<'a> {
    /// Makes the writes in order, and stops at the first that fails.
    pub async fn apply(mut self, writes: &[Write]) -> Result<(), ApplyError> {
        for write in writes {
            self.home.ensure_leader()?;
            match write {
                Write::AddFinalizer => self.set_finalizer(true).await?,
                Write::CreateApplication => self.create_application().await?,
                Write::RenewSecret(application) => self.renew_secret(application).await?,
                Write::RestoreSecret => self.restore_secret().await?,
                Write::UpdateApplication(application, _) => {
                    self.update_application(application).await?;
                }
                Write::DeleteApplication(application) => {
                    self.delete_application(application).await?;
                }
                Write::RestoreOwnership => {
                    self.write_secret("the ownership record", &[], None).await?;
                }
                Write::RestartConsumers => self.restart_consumers().await?,
                Write::DeleteSecret => self.delete_secret().await?,
                Write::RemoveFinalizer => self.set_finalizer(false).await?,
            }
        }
        Ok(())
    }

    /// Returns the lock, or refuses a write that was planned from a cached listing.
    fn guard(&self) -> Result<&'a ProviderGuard<'a>, cluster::Error> {
        self.guard.ok_or(cluster::Error::StaleCache)
    }

    fn api(&self) -> Result<&'a dyn IdentityProvider, cluster::Error> {
        Ok(&*self.guard()?.provider.api)
    }

    fn wanted(&self) -> Result<Registration, cluster::Error> {
        let Observed { client, owner, .. } = &*self.observed;
        Ok(registration(client, &Marker::of(owner), self.api()?.abilities()))
    }

    async fn set_finalizer(&mut self, present: bool) -> Result<(), WriteError> {
        let Observed { client_api, object, .. } = self.observed;
        *object = self.writes.set_finalizer(client_api, object, FINALIZER, present).await?;
        Ok(())
    }

    /// Prepares a request for new credentials. Somebody who keeps deleting or editing the Secret or
    /// the application would otherwise cause one after the other. Each `expiry` is a cause of its own.
    fn request_for_credentials(&self, expiry: Option<Timestamp>) -> reconcile::Write<'a> {
        let Observed { object, client, secret_api, .. } = &*self.observed;
        let secret = secret_api.describe(&client.spec.secret_name);
        let intent = (object.uid(), &client.renewal_request, expiry);
        self.writes.to_other(format_args!("{secret} or its application"), intent).disruptive()
    }

    async fn create_application(&mut self) -> Result<(), ApplyError> {
        let request = self.request_for_credentials(None);
        request.check(Instant::now())?;
        let credentials = self.api()?.create(&self.wanted()?, &idp::random_secret()?).await?;
        self.guard()?.learn(Some(&credentials.client));
        tracing::info!(client = %self.observed.owner.key, "created an application");
        self.keep(credentials, Some(Timestamp::now()), true)?;
        request.record(true, Instant::now())?;
        Ok(self.store_unsaved().await?)
    }

    async fn renew_secret(&mut self, application: &Application) -> Result<(), ApplyError> {
        let expiry = application.secret.renew_by().filter(|time| *time <= Timestamp::now());
        let request = self.request_for_credentials(expiry);
        request.check(Instant::now())?;
        // The annotation lets a renewal be finished after a crash. Writing it also proves that the
        // Secret can be written, before the provider revokes the old secret.
        if !self.observed.secret.as_ref().is_some_and(|secret| secret.is_renewing) {
            self.mark_renewing().await?;
        }
        let credentials = self.api()?.renew(application, &self.wanted()?).await?;
        if self.api()?.abilities().reads_back {
            self.guard()?.learn(Some(&credentials.client));
        }
        tracing::info!(client = %self.observed.owner.key, "renewed the secret");
        self.keep(credentials, Some(Timestamp::now()), true)?;
        request.record(true, Instant::now())?;
        Ok(self.store_unsaved().await?)
    }

    async fn restore_secret(&mut self) -> Result<(), ApplyError> {
        let found = self.api()?.get(&self.wanted()?.client_id).await?;
        let credentials =
            found.filter(|it| !it.client.is_foreign).ok_or(cluster::Error::StaleCache)?;
        let (state, request) = (&credentials.client.secret, &self.observed.client.renewal_request);
        let is_fulfilled =
            request.as_ref().is_some_and(|it| state.fulfils(it)) && !state.is_renewing;
        let issued_at = state.issued_at;
        self.keep(credentials, issued_at, is_fulfilled)?;
        Ok(self.store_unsaved().await?)
    }

    async fn update_application(&self, application: &Application) -> Result<(), ApplyError> {
        self.api()?.update(application, &self.wanted()?).await?;
        tracing::info!(client = %self.observed.owner.key, "repaired an application");
        Ok(self.guard()?.read().await.map(drop)?)
    }

    async fn mark_renewing(&mut self) -> Result<(), WriteError> {
        let annotations = [(RENEWING, Some("true".to_owned()))];
        self.write_secret("the renewal annotation", &annotations, None).await
    }

    async fn delete_application(&self, application: &Application) -> Result<(), ApplyError> {
        self.api()?.delete(application).await?;
        tracing::info!(client = %self.observed.owner.key, application.id, "deleted an application");
        Ok(())
    }

    /// Holds on to new credentials, together with the annotations that must be stored with them.
    /// `fulfils_request` says whether they answer the client's annotation [`RENEW`].
    fn keep(
        &mut self,
        credentials: Credentials,
        issued_at: Option<Timestamp>,
        fulfils_request: bool,
    ) -> Result<(), cluster::Error> {
        let Observed { object, client, secret, .. } = &*self.observed;
        let stored_id = secret.as_ref().and_then(|secret| secret.client_id.as_ref());
        let previous_id = client.status.client_id.as_ref().or(stored_id);
        let is_recreated = previous_id.is_some_and(|id| *id != credentials.client.client_id);
        let recreated_in = is_recreated.then_some(self.api()?.abilities().product);
        // A client's first credentials need no restart, as no Deployment can hold older ones.
        let is_first = previous_id.is_none() && secret.is_none();
        let needs_restart = self.restart_consumers && !is_first;

        let annotations = [
            (ISSUED_AT, issued_at.map(|time| format!("{time:.0}"))),
            (RENEW, client.renewal_request.clone().filter(|_| fulfils_request)),
            (RENEWING, None),
            (consumers::RESTART_PENDING, needs_restart.then(consumers::token)),
        ];
        let uid = object.uid().to_owned();
        *self.unsaved = Some(Unsaved { uid, credentials, annotations, recreated_in });
        Ok(())
    }

    /// Writes the unsaved credentials, if there are any, and keeps them unless that succeeds.
    pub async fn store_unsaved(&mut self) -> Result<(), WriteError> {
        let Some(unsaved) = self.unsaved.take() else { return Ok(()) };
        let result = self.store(&unsaved).await;
        if result.is_err() {
            *self.unsaved = Some(unsaved);
        } else if let Some(product) = unsaved.recreated_in {
            record_warning(self.home, &self.observed.object, &status::recreated(product)).await;
        }
        result
    }

    async fn store(&mut self, unsaved: &Unsaved) -> Result<(), WriteError> {
        let Unsaved { credentials, annotations, .. } = unsaved;
        for _ in 0..TRIES_ON_CONFLICT {
            match self.write_secret("the content", annotations, Some(credentials)).await {
                Err(WriteError::Failed(error)) if matches!(error.code(), Some(404 | 409)) => {}
                Err(undone @ WriteError::Undone(_)) => {
                    // Only this annotation tells the next leader not to trust what was stored.
                    let secret = self.observed.secret.as_ref();
                    if secret.is_some_and(|it| it.is_writable() && !it.is_renewing)
                        && let Err(error) = self.mark_renewing().await
                    {
                        tracing::debug!(%error, "cannot mark the Secret as renewing");
                    }
                    return Err(undone);
                }
                result => return result,
            }
            let Observed { owner, client, secret, secret_api, .. } = self.observed;
            let latest = secret_api.get(&client.spec.secret_name).await?;
            *secret = latest.map(|latest| ClientSecret::parse(&latest, owner));
            if secret.as_ref().is_some_and(|secret| !secret.is_writable()) {
                break;
            }
        }
        Err(cluster::Error::StaleCache.into())
    }

    /// Patches or creates the Secret, always with its ownership labels and annotation. An entry of
    /// `annotations` that has no value removes that annotation. `part` names what is written.
    async fn write_secret(
        &mut self,
        part: &str,
        annotations: &[(&str, Option<String>)],
        credentials: Option<&Credentials>,
    ) -> Result<(), WriteError> {
        let Observed { owner, object, client, secret, secret_api, .. } = self.observed;
        let name = &client.spec.secret_name;
        let labels = BTreeMap::from(owner.labels());
        let (owner_annotation, owner_record) = owner.annotation();
        let mut annotations: BTreeMap<_, _> = annotations.iter().cloned().collect();
        annotations.insert(owner_annotation, Some(owner_record));
        let data = credentials.map(secret_data).unwrap_or_default();

        let value = credentials.map(|credentials| credentials.secret.expose_secret());
        let intent = (object.uid(), &client.renewal_request, value);
        let write = self.writes.to(secret_api, name, part, intent);
        write.check(Instant::now())?;

        let written = if let Some(existing) = secret {
            let changes =
                json!({"metadata": {"labels": labels, "annotations": annotations}, "data": data});
            secret_api.patch(name, &existing.resource_version, changes).await?
        } else {
            let with_values = annotations
                .iter()
                .filter_map(|(key, value)| Some(((*key).to_owned(), value.clone()?)));
            let metadata = ObjectMeta {
                name: Some(name.clone()),
                labels: Some(labels),
                annotations: Some(with_values.collect()),
                ..ObjectMeta::default()
            };
            secret_api
                .create(&Secret { metadata, data: Some(data.clone()), ..Secret::default() })
                .await?
        };
        *secret = Some(ClientSecret::parse(&written, owner));

        let stored = |key: &str| written.data.as_ref()?.get(key);
        let is_as_sent = owner.is_fully_recorded_on(&written)
            && data.iter().all(|(key, value)| stored(key) == Some(value))
            && annotations.iter().all(|(key, value)| written.annotation(key) == value.as_deref());
        Ok(write.record(is_as_sent, Instant::now())?)
    }

    async fn restart_consumers(&self) -> Result<(), WriteError> {
        let Observed { owner, client, secret, .. } = &*self.observed;
        let Some(ClientSecret { resource_version, restart_token: Some(token), .. }) = secret else {
            return Ok(());
        };
        let name = &client.spec.secret_name;
        consumers::Consumers::Deployments
            .restart(self.writes, self.home, &owner.key.namespace, name, resource_version, token)
            .await
    }

    async fn delete_secret(&self) -> Result<(), cluster::Error> {
        let Observed { client, secret, secret_api, .. } = &*self.observed;
        let Some(secret) = secret else { return Ok(()) };
        secret_api.delete(&client.spec.secret_name, &secret.uid, &secret.resource_version).await
    }
}

fn secret_data(credentials: &Credentials) -> BTreeMap<String, ByteString> {
    BTreeMap::from([
        (CLIENT_ID_KEY.to_owned(), ByteString(credentials.client.client_id.as_str().into())),
        (CLIENT_SECRET_KEY.to_owned(), ByteString(credentials.secret.expose_secret().into())),
    ])
}
