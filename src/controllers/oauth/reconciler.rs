//! The running controller: its watches, its work queue, and the reconcile of one client.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Config, NAME, OAuthController,
    apply::{Applier, ApplyError, Unsaved},
    client::{self, Client},
    deletions::Deletions,
    marker::Marker,
    observe::{Observed, observe},
    plan::{Plan, Snapshot, Write, plan},
    proof::Evidence,
    provider::{ListResult, Provider, ProviderGuard},
    secret::{ClientSecret, SecretKey},
    status::{InProvider, Outcome, StatusUpdate},
};
use crate::{
    cluster::{Cluster, Error, Metadata, RawObject, Selector},
    idp::{self, Purpose},
    reconcile::{
        Action, Cache, Changed, Context, InstallationName, Key, Queue, Wake, WriteError,
        WriteTracker, record_warning,
    },
};

/// The shortest wait before a failed write to a provider is tried again.
const PROVIDER_RETRY: Duration = Duration::from_secs(1);

pub struct Reconciler {
    config: Config,
    pub installation: InstallationName,
    restart_consumers: bool,
    pub context: Context,
    /// Each provider that can serve clients, by its name.
    pub providers: BTreeMap<String, Provider>,
    pub clients: Cache<Key, Client>,
    pub secrets: Cache<SecretKey, ClientSecret>,
    pub deletions: Mutex<Deletions>,
    pub writes: WriteTracker,
    /// The credentials that wait for their client's next reconcile.
    unsaved: Mutex<BTreeMap<Key, Unsaved>>,
}

impl Reconciler {
    pub fn new(controller: &OAuthController, context: Context) -> anyhow::Result<Self> {
        let mut providers = BTreeMap::new();
        for provider in controller.providers.serving(Purpose::OAuthClients) {
            providers.insert(provider.name().to_owned(), Provider::new(provider.open()?));
        }
        Ok(Self {
            config: controller.config.clone(),
            installation: controller.installation.clone(),
            restart_consumers: controller.restart_consumers,
            context,
            providers,
            clients: Cache::default(),
            secrets: Cache::default(),
            deletions: Mutex::default(),
            writes: WriteTracker::default(),
            unsaved: Mutex::default(),
        })
    }

    pub fn home(&self) -> &Cluster {
        &self.context.clusters.home
    }

    /// Returns the endless task that fills the caches and reconciles the clients. The queue is
    /// created at once, so that a replica reports its depth before it becomes the leader.
    pub fn run(self) -> impl Future<Output = ()> {
        let (queue, workers) = Queue::new(self.context.metrics.queue_depth(NAME));
        async move {
            let work = async {
                // Until the Secrets have been listed, every client would seem to lack its own.
                self.secrets.wait_for_first_list().await;
                workers.run(|key, _| self.process(key)).await;
            };
            tokio::join!(
                work,
                self.sweep(),
                self.poll_providers(&queue),
                self.watch_clients(&queue),
                self.watch_secrets(&queue),
            );
        }
    }

    async fn watch_clients(&self, queue: &Queue) {
        let watch = self.context.watch(self.home().custom(&client::resource(), ""), Selector::All);
        let to_entry = |object: &RawObject| {
            Client::entry(object).inspect(|(key, client)| self.deletions.lock().saw(key, client))
        };
        let exists = |key: &Key| self.clients.get(key).is_some();
        let notify = |changed: Changed<'_, Key>| match changed {
            Changed::One(key) => {
                if !exists(key) {
                    self.deletions.lock().saw_removal(key);
                }
                queue.push(key);
            }
            Changed::Status(key) => queue.push_to_wake(key, Wake::AfterBackoff),
            Changed::All => {
                self.deletions.lock().forget_unless(exists);
                self.enqueue_matching(queue, |_| true);
            }
        };
        self.clients.sync_with(watch, to_entry, notify).await;
    }

    async fn watch_secrets(&self, queue: &Queue) {
        let ours = Selector::Labels(self.installation.selector());
        let watch = self.context.watch(self.home().all::<Secret>(), ours);
        let to_entry = |secret: &Secret| ClientSecret::entry(secret, &self.installation);
        let notify = |changed: Changed<'_, SecretKey>| match changed {
            Changed::One((owner, _)) | Changed::Status((owner, _)) => queue.push(owner),
            Changed::All => self.enqueue_matching(queue, |_| true),
        };
        self.secrets.sync_with(watch, to_entry, notify).await;
    }

    async fn poll_providers(&self, queue: &Queue) {
        let polls = self.providers.iter().map(|(name, provider)| {
            let notify =
                move || self.enqueue_matching(queue, |client| client.provider_name() == name);
            provider.poll(self.config.poll_interval(), notify)
        });
        join_all(polls).await;
    }

    fn enqueue_matching(&self, queue: &Queue, matches: impl Fn(&Client) -> bool) {
        for (key, client) in self.clients.all() {
            if matches(&client) {
                queue.push(&key);
            }
        }
    }

    /// Reconciles a key from the queue, and counts the result. A success needs no requeue, not even
    /// for a scheduled renewal, because each poll enqueues all of its provider's clients.
    async fn process(&self, key: Key) -> Action {
        let mut unsaved = self.unsaved.lock().remove(&key);
        let mut result = self.reconcile(&key, &mut unsaved).await;
        if let Some(unsaved) = unsaved {
            self.unsaved.lock().insert(key.clone(), unsaved);
            result = result.map(|_| Action::Retry);
        }
        self.context.metrics.finished(NAME, &key, result)
    }

    /// Brings one client's application, Secret and status in line with its `spec`.
    ///
    /// It plans up to three times, from ever fresher and costlier sources: the caches, the API
    /// server, and the provider. Most reconciles end after the first, without a single request.
    async fn reconcile(
        &self,
        key: &Key,
        unsaved: &mut Option<Unsaved>,
    ) -> Result<Action, WriteError> {
        self.record_orphan(key).await?;
        let Some(cached) = self.clients.get(key) else {
            *unsaved = None;
            return Ok(Action::AwaitChange);
        };
        let provider = self.providers.get(cached.provider_name());
        let listing = provider.and_then(Provider::latest_listing);
        let awaits_first_poll = provider.is_some() && listing.is_none();
        if awaits_first_poll
            || (unsaved.is_none() && self.is_up_to_date(key, &cached, listing.as_ref()))
        {
            return Ok(Action::AwaitChange);
        }

        let Some(mut observed) = self.observe(key).await? else { return Ok(Action::AwaitChange) };
        if let Some(outcome) = self.store_unsaved(&mut observed, unsaved).await {
            return self.report_unsaved(observed, &outcome).await;
        }
        let mut plan = self.plan(key, &observed.client, observed.secret.as_ref(), listing.as_ref());

        let mut provider_guard = None;
        if let Some(provider) = provider
            && plan.needs_fresh_listing(&observed.client)
        {
            let guard = provider.lock(Marker::of(&observed.owner)).await;
            let Some(fresh) = self.plan_afresh(&guard, key, &observed).await? else {
                return Ok(Action::AwaitChange);
            };
            (observed, plan) = fresh;
            provider_guard = Some(guard);
        }

        let applier = self.applier(provider_guard.as_ref(), &mut observed, unsaved);
        let applied = applier.apply(&plan.writes).await;
        drop(provider_guard);
        self.note_result(key, &plan.writes, &applied);
        if plan.drift().is_some() {
            // A policy in the provider may keep a repair from lasting.
            let listing = provider.and_then(Provider::latest_listing);
            let next = self.plan(key, &observed.client, observed.secret.as_ref(), listing.as_ref());
            plan.outcome = next.drift().map_or(plan.outcome, |it| Outcome::Drifted(it.to_vec()));
        }

        let (outcome, result) = match applied {
            // The poll retries a listing, and the write of a message that differs each time must not.
            Ok(()) if matches!(plan.outcome, Outcome::ProviderFailed(_)) => {
                (plan.outcome, Ok(Action::RetryAfter(self.config.poll_interval())))
            }
            Ok(()) => (plan.outcome, Ok(Action::AwaitChange)),
            Err(ApplyError::Provider(error)) => {
                let asked = provider.map(|it| it.api.wait_left()).unwrap_or_default();
                let delay = self.retry_delay(&error, &observed).max(asked);
                (Outcome::ProviderFailed(error), Ok(Action::RetryAfter(delay)))
            }
            Err(ApplyError::Undone(undone)) => (Outcome::Undone(undone), Ok(Action::Retry)),
            // A retry cures a conflict, so the tenant need not hear of it.
            Err(ApplyError::Cluster(error)) if error.is_conflict() && unsaved.is_none() => {
                return Err(error.into());
            }
            Err(ApplyError::Cluster(error)) => {
                (Outcome::WriteRefused(error.class()), Err(error.into()))
            }
        };
        if unsaved.is_some() {
            self.report_unsaved(observed, &outcome).await?;
        } else {
            self.update_status(&observed, &outcome).await?;
        }
        result
    }

    /// Plans from a fresh read of the provider, and reserves the create if there is one. Returns
    /// `None` if the client is gone.
    async fn plan_afresh(
        &self,
        guard: &ProviderGuard<'_>,
        key: &Key,
        earlier: &Observed,
    ) -> Result<Option<(Observed, Plan)>, Error> {
        let is_new = |Observed { client, secret, .. }: &Observed| {
            !client.is_terminating && Evidence::of(client, secret.as_ref()).client_ids == [None; 2]
        };
        let listing =
            if is_new(earlier) { guard.read_for_first_create().await } else { guard.read().await };
        // The client and its Secret may have changed during the wait for the lock.
        let Some(observed) = self.observe(key).await? else { return Ok(None) };
        if is_new(earlier) && !is_new(&observed) {
            return Err(Error::StaleCache);
        }

        let Observed { client, secret, .. } = &observed;
        let max_clients = self.config.allowance(&key.namespace, &client.spec).unwrap_or_default();
        let is_stored = |client_id: &str| self.is_stored_in(&key.namespace, client_id);
        let reserved_plan = |listing: ListResult| {
            Some(self.plan(key, client, secret.as_ref(), Some(&listing))).filter(|plan| {
                !plan.writes.contains(&Write::CreateApplication)
                    || guard.reserve_create(max_clients, is_stored)
            })
        };
        // Creates that run beside this one may have used up the namespace's limit.
        let plan = match reserved_plan(listing) {
            Some(plan) => plan,
            None => reserved_plan(guard.list().await).ok_or(Error::StaleCache)?,
        };
        Ok(Some((observed, plan)))
    }

    fn applier<'a>(
        &'a self,
        guard: Option<&'a ProviderGuard<'a>>,
        observed: &'a mut Observed,
        unsaved: &'a mut Option<Unsaved>,
    ) -> Applier<'a> {
        let (restart_consumers, writes) =
            (self.restart_consumers, self.writes.of(&observed.owner.key));
        Applier { home: self.home(), guard, restart_consumers, writes, unsaved, observed }
    }

    /// Stores the credentials that an earlier reconcile could not. If they have to wait longer, it
    /// returns why, and nothing else may be planned, because that would renew the secret again.
    async fn store_unsaved(
        &self,
        observed: &mut Observed,
        unsaved: &mut Option<Unsaved>,
    ) -> Option<Outcome> {
        unsaved.take_if(|it| it.uid != observed.object.uid());
        unsaved.as_ref()?;
        let obstacle = match &observed.secret {
            Some(secret) if !secret.is_ours => Some(Outcome::SecretConflict),
            Some(secret) if secret.is_immutable => Some(Outcome::SecretImmutable),
            _ => match self.applier(None, observed, unsaved).store_unsaved().await {
                Ok(()) => None,
                Err(WriteError::Undone(undone)) => Some(Outcome::Undone(undone)),
                Err(WriteError::Failed(error)) => {
                    tracing::warn!(client = %observed.owner.key, %error, "cannot store the credentials");
                    Some(Outcome::WriteRefused(error.class()))
                }
            },
        };
        // A Secret that cannot be written must not hold up the client's deletion.
        if observed.client.is_terminating {
            *unsaved = None;
            return None;
        }
        obstacle
    }

    /// Writes the status of a client whose Secret lacks its credentials, whatever the Secret says.
    async fn report_unsaved(
        &self,
        mut observed: Observed,
        outcome: &Outcome,
    ) -> Result<Action, WriteError> {
        if let Some(secret) = &mut observed.secret {
            secret.is_renewing = true;
        }
        self.update_status(&observed, outcome).await.map(|()| Action::Retry)
    }

    /// Returns the shortest wait after a failed write to a provider. A refusal would be repeated, so it
    /// waits for the poll, unless the stored secret may be dead.
    fn retry_delay(&self, error: &idp::Error, observed: &Observed) -> Duration {
        let may_be_dead = observed.secret.as_ref().is_some_and(|secret| secret.is_renewing);
        if error.may_pass() || may_be_dead { PROVIDER_RETRY } else { self.config.poll_interval() }
    }

    /// Tells the sweep of a deletion that is complete, or of a create that may be carried out late.
    fn note_result(&self, key: &Key, writes: &[Write], applied: &Result<(), ApplyError>) {
        match applied {
            Ok(()) if writes.contains(&Write::RemoveFinalizer) => {
                self.deletions.lock().cleaned_up(key, Instant::now());
            }
            Err(ApplyError::Provider(error))
                if error.leaves_outcome_open() && writes.contains(&Write::CreateApplication) =>
            {
                self.deletions.lock().create_went_unanswered(key, Instant::now());
            }
            _ => {}
        }
    }

    /// Whether the caches alone show that the client needs no write, not even of its status.
    fn is_up_to_date(&self, key: &Key, client: &Client, listing: Option<&ListResult>) -> bool {
        let secret = self.secrets.get(&(key.clone(), client.spec.secret_name.clone()));
        let plan = self.plan(key, client, secret.as_deref(), listing);
        self.secrets.is_synced()
            && plan.writes.is_empty()
            && self.status_due(key, &plan.outcome, client, secret.as_deref()).is_none()
    }

    /// Reads a client and its Secret from the API server.
    pub async fn observe(&self, key: &Key) -> Result<Option<Observed>, Error> {
        let cached = self.clients.get(key);
        let cached_provider = cached.as_deref().map(Client::provider_name);
        observe(self.home(), &self.installation.owner(key), cached_provider).await
    }

    /// Plans for a client, with the controller's config and the present time.
    pub fn plan(
        &self,
        key: &Key,
        client: &Client,
        secret: Option<&ClientSecret>,
        listing: Option<&ListResult>,
    ) -> Plan {
        let abilities = self.providers.get(client.provider_name()).map(|it| it.api.abilities());
        plan(&Snapshot {
            client,
            marker: Marker::of(&self.installation.owner(key)),
            secret,
            provider: abilities.zip(listing),
            allowance: self.config.allowance(&key.namespace, &client.spec),
            is_stored_in_namespace: &|client_id| self.is_stored_in(&key.namespace, client_id),
            restart_consumers: self.restart_consumers,
            now: Timestamp::now(),
        })
    }

    /// Whether the cache has a Secret in this namespace that holds this client ID.
    fn is_stored_in(&self, namespace: &str, client_id: &str) -> bool {
        let first = (Key::prefix(namespace, ""), String::new());
        let secrets = self.secrets.range(&first, |(owner, _)| &*owner.tenant == namespace);
        secrets.iter().any(|(_, secret)| secret.client_id.as_deref() == Some(client_id))
    }

    /// Returns the status that a client should have, unless it has that already.
    pub fn status_due(
        &self,
        key: &Key,
        outcome: &Outcome,
        client: &Client,
        secret: Option<&ClientSecret>,
    ) -> Option<StatusUpdate> {
        let in_provider = self.providers.get(client.provider_name()).map(|provider| {
            let listing = provider.latest_listing().and_then(Result::ok).unwrap_or_default();
            let application = listing.marked(&Marker::of(&self.installation.owner(key))).first();
            let secret = application.map(|it| it.secret.clone()).unwrap_or_default();
            InProvider { abilities: provider.api.abilities(), secret }
        });
        StatusUpdate::due(outcome, client, secret, in_provider.as_ref())
    }

    /// Writes the client's status if it has changed, and records an Event for a new failure.
    async fn update_status(
        &self,
        observed: &Observed,
        outcome: &Outcome,
    ) -> Result<(), WriteError> {
        let Observed { object, client, secret, client_api, .. } = observed;
        let Some(update) = self.status_due(&observed.owner.key, outcome, client, secret.as_ref())
        else {
            return Ok(());
        };
        update.write(self.writes.of(&observed.owner.key), client_api, object).await?;
        if update.synced.is_new_failure(client.synced.as_ref()) {
            record_warning(self.home(), object, &update.synced).await;
        }
        Ok(())
    }
}
