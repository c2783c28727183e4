//! Platform sign-on, under which an app's secret is that of a client that the bridge keeps in Dex.
//!
//! The copy is written first, with the annotation [`ISSUED`](copy::ISSUED), and only then the
//! client. So the copy also records that there may be a client to delete, and if either of the two
//! is lost, it is restored from the other. A client also names its owner, in its logo's URL, so
//! that the sweep can tell whose it is when both the app and the copy are gone.
//!
//! In a fleet the client is written first, because all clusters must get the same secret.

use std::collections::{BTreeSet, HashMap};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hostmark_webhook::{Labels, names};
use k8s_openapi::api::core::v1::Namespace;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use secrecy::ExposeSecret;

use super::{
    app::{App, LoginMode},
    copy::{self, CopyOwnership, SecretCopy},
    observe::DeliveryReconciler,
    pass::AppReconciler,
    plan::{ClientState, ClientWrite, NamespaceState, RuntimeState},
    source::SecretValue,
    status::{Outcome, PROVIDER_UNREACHABLE},
};
use crate::{
    cluster::{Cluster, Error, Metadata},
    idp::dex,
    reconcile::{InstallationName, Key, Owner},
};

/// The name of the identity provider in the descriptions of planned writes.
pub const PROVIDER: &str = "Dex";

/// The settings of platform sign-on.
pub struct Platform {
    pub dex: dex::Config,
}

/// The state of an app's client in Dex, and the secret that it has or is to get.
pub struct ObservedClient {
    pub state: ClientState,
    pub secret: SecretValue,
}

/// Returns the id of an app's client.
pub fn client_id(installation: &InstallationName, app: &Key) -> String {
    let Key { tenant, name, namespace, kind } = app;
    names::platform_client_id([installation.as_str(), tenant, namespace, kind, name])
}

/// Whether `id` has the form that [`client_id`] gives, for any installation.
fn is_client_id(id: &str) -> bool {
    let hash = id.strip_prefix("hostmark-");
    hash.is_some_and(|hash| hash.len() == 32 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Returns the uid of `kube-system`, by which Kubernetes tools tell clusters apart. It is empty for
/// a cluster without that namespace.
async fn cluster_uid(cluster: &Cluster) -> Result<String, Error> {
    let namespace = cluster.all::<Namespace>().get("kube-system").await?;
    Ok(namespace.as_ref().map(Metadata::uid).unwrap_or_default().to_owned())
}

/// Returns the URL of Dex's own logo, with the runtime cluster's uid and the owner record as its
/// fragment. Dex's `ent` storage demands a logo of every client, and Dex has no other field that
/// could hold them.
fn logo_url(dex: &dex::Config, runtime_uid: &str, owner: &Owner) -> String {
    let (_, record) = owner.annotation();
    let issuer = dex.issuer_url.trim_end_matches('/');
    let record = utf8_percent_encode(&record, NON_ALPHANUMERIC);
    format!("{issuer}/theme/logo.png#{runtime_uid}:{record}")
}

/// Reads the runtime cluster's uid and the owner record of a client. They count only if the
/// client's id follows from the record.
fn recorded_owner(client: &dex::ClientInfo) -> Option<(&str, Owner)> {
    let (_, fragment) = client.logo_url.split_once('#')?;
    let (runtime_uid, record) = fragment.split_once(':')?;
    let owner: Owner =
        serde_json::from_str(&percent_decode_str(record).decode_utf8().ok()?).ok()?;
    (client_id(&owner.installation, &owner.key) == client.id).then_some((runtime_uid, owner))
}

/// The clients in Dex that hostmark has made, less those that are known to be another
/// installation's.
#[derive(Default)]
pub struct ListedClients {
    /// The apps, existing or not, for which this installation has made a client.
    pub owners: BTreeSet<Key>,
    /// The ids of the clients that belong to none of the known apps, and that have no owner record
    /// or were made under this installation's name for another runtime cluster.
    pub unclaimed: Vec<String>,
}

impl ListedClients {
    /// Returns `None` if this Dex cannot list its clients.
    pub async fn list(
        dex: &dex::Config,
        installation: &InstallationName,
        runtime: Option<&Cluster>,
        known_apps: impl Iterator<Item = &Key>,
    ) -> anyhow::Result<Option<Self>> {
        let by_id: HashMap<_, _> =
            known_apps.map(|app| (client_id(installation, app), app)).collect();
        let Some(clients) = dex.list().await? else { return Ok(None) };
        // Two clusters that share a Dex often share the default name of the installation too.
        let mut own_uid = None;
        if let Some(runtime) = runtime {
            own_uid = Some(cluster_uid(runtime).await?).filter(|uid| !uid.is_empty());
        }
        let mut listed = Self::default();
        for client in clients.iter().filter(|client| is_client_id(&client.id)) {
            if let Some(app) = by_id.get(&client.id) {
                listed.owners.insert(Key::clone(app));
                continue;
            }
            match recorded_owner(client) {
                Some((_, owner)) if owner.installation != *installation => {}
                Some((uid, owner)) if Some(uid) == own_uid.as_deref() => {
                    listed.owners.insert(owner.key);
                }
                _ => listed.unclaimed.push(client.id.clone()),
            }
        }
        Ok(Some(listed))
    }
}

impl AppReconciler<'_> {
    pub fn client_id(&self) -> String {
        client_id(&self.controller.installation, self.key)
    }

    /// Returns the issuer's URL and the client's id that the app has under platform sign-on. They
    /// are computed like its stamps, which a tenant can write while the webhook is not called.
    pub fn platform_issuer_and_client(&self) -> Option<(String, String)> {
        let platform = self.reconciler.platform.as_ref()?;
        Some((platform.dex.issuer_url.to_string(), self.client_id()))
    }

    /// Reads the app's client from Dex. `labels` are those of its Namespace, and `issued` reads the
    /// secret that a lost client had. The inner error is a fault to report in the condition, while the
    /// outer one fails the reconcile.
    pub async fn observe_client(
        &self,
        platform: &Platform,
        app: &App,
        labels: &Labels,
        issued: impl Future<Output = Result<Option<SecretValue>, Error>>,
    ) -> Result<Result<ObservedClient, Outcome>, Error> {
        self.reconciler.client_owners.lock().insert(self.key.clone());
        let client = match platform.dex.get(&self.client_id()).await {
            Ok(client) => client,
            Err(error) => return Ok(Err(self.provider_fault(&error))),
        };
        let Some(client) = client else {
            let redirect = match self.redirect(app, labels, |_| false) {
                Ok(redirect) => redirect,
                Err(fault) => return Ok(Err(fault)),
            };
            let secret = match issued.await? {
                Some(secret) => secret,
                None => random_secret()?,
            };
            return Ok(Ok(ObservedClient { state: ClientState::Missing { redirect }, secret }));
        };
        let is_registered = |uri: &str| client.redirect_uris.iter().any(|own| own == uri);
        let state = match self.redirect(app, labels, is_registered) {
            Ok(redirect) if client.redirect_uris == [redirect.as_str()] => ClientState::UpToDate,
            Ok(redirect) => ClientState::WrongRedirect { redirect },
            Err(fault) => ClientState::RedirectRefused(fault),
        };
        Ok(Ok(ObservedClient { state, secret: client.secret.into_bytes().into() }))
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
        match platform.dex.get(&self.client_id()).await {
            Ok(client) => client.is_some(),
            // An outage of Dex must hold up only the apps that are known to have used it.
            Err(_) => {
                condition.reason == PROVIDER_UNREACHABLE
                    || self.reconciler.client_owners.lock().contains(self.key)
            }
        }
    }

    /// Makes one write to Dex. It does nothing if platform sign-on is not configured.
    pub async fn write_client(
        &self,
        write: &ClientWrite,
        secret: Option<&SecretValue>,
    ) -> Result<(), Outcome> {
        let Some(Platform { dex, .. }) = &self.reconciler.platform else { return Ok(()) };
        self.send_to_dex(dex, write, secret).await.map_err(|error| self.provider_fault(&error))
    }

    async fn send_to_dex(
        &self,
        dex: &dex::Config,
        write: &ClientWrite,
        secret: Option<&SecretValue>,
    ) -> anyhow::Result<()> {
        self.tenant_cluster.ensure_leader()?;
        let id = self.client_id();
        let owner = self.controller.installation.owner(self.key);
        let logo_url = async || {
            anyhow::Ok(logo_url(
                dex,
                &cluster_uid(self.reconciler.identifying_cluster()).await?,
                &owner,
            ))
        };
        match write {
            ClientWrite::Create { redirect } => {
                let secret = secret.context("there is no secret for the client")?;
                let client = dex::Client {
                    id: id.clone(),
                    secret: str::from_utf8(secret.expose_secret())?.to_owned(),
                    redirect_uris: vec![redirect.clone()],
                    name: self.key.name.to_string(),
                    logo_url: logo_url().await?,
                };
                let created = dex.create(client).await;
                // The reconcile for another cluster of a fleet may have been faster.
                let may_race = created.is_err() && self.reconciler.fleet.is_configured;
                if may_race && dex.get(&id).await?.is_some() { Ok(()) } else { created }
            }
            ClientWrite::SetRedirect { redirect } => {
                dex.set_redirect(&id, redirect, logo_url().await?).await
            }
            ClientWrite::Delete => self.reconciler.delete_client(self.key).await,
        }
    }

    /// Logs a failed call to Dex for administrators, and returns what the tenant is told of it.
    fn provider_fault(&self, error: &anyhow::Error) -> Outcome {
        tracing::warn!(instance = %self.key, "a call to Dex failed: {error:#}");
        Outcome::ProviderUnreachable
    }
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
    /// must never reach Dex.
    async fn read_issued(&self, copy: &SecretCopy) -> Result<Option<SecretValue>, Error> {
        if !copy.issued || !copy.is_ours() {
            return Ok(None);
        }
        let secret = self.secrets(&copy.namespace).get(&copy.name).await?;
        let secret = secret
            .filter(|secret| secret.resource_version() == copy.resource_version)
            .ok_or(Error::StaleCache)?;
        let dex_accepts = |value: &&[u8]| !value.is_empty() && str::from_utf8(value).is_ok();
        Ok(copy::value_of(&secret).filter(dex_accepts).map(|value| value.to_vec().into()))
    }
}

fn random_secret() -> Result<SecretValue, Error> {
    let mut bytes = [0; 32];
    let filled = hostmark_certs::provider().secure_random.fill(&mut bytes);
    filled.map_err(|_| Error::Internal("the system has no randomness".to_owned()))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes).into_bytes().into())
}
