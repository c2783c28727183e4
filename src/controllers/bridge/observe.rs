//! Reads the state that the plan of one delivery needs, either from the caches or live.

mod sources;

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use hostmark_webhook::{Delivery, Labels, Namespaces, names::is_dns_label};
use k8s_openapi::api::core::v1::{Namespace, Secret, ServiceAccount};
use tokio::sync::OnceCell;

pub use self::sources::{SourceReads, is_object_name};
use super::{
    BridgeController,
    accounts::AccountState,
    app::{App, LoginMode},
    config::is_usable_namespace,
    content::{Content, Summary},
    copy::{self, CopyKey, SecretCopy},
    delivery::DeliveryId,
    fleet::{Placement, RuntimeCluster},
    gate::GateOutcome,
    pass::AppReconciler,
    plan::{ClientState, NamespaceState, RuntimeState, Snapshot},
    status::Outcome,
};
use crate::{
    cluster::{Api, Error},
    reconcile::{Key, NamespaceCache},
};

/// The part of a reconcile that concerns one delivery on one cluster.
pub struct DeliveryReconciler<'a> {
    pub parent: &'a AppReconciler<'a>,
    pub controller: &'a BridgeController,
    pub key: &'a Key,
    pub cluster: &'a RuntimeCluster,
    pub id: DeliveryId,
    /// The namespace in which the copy belongs.
    pub namespace: &'a str,
    /// The name that the copy should have. It is empty for the dropped deliveries.
    pub copy_name: String,
}

/// The live reads of a cluster that all of an app's deliveries share.
#[derive(Default)]
pub struct CommonReads {
    namespace: OnceCell<Result<NamespaceState, Error>>,
    copies: OnceCell<Result<Vec<SecretCopy>, Error>>,
    /// The secret of the app's client at the provider, which the built-in delivery reads first.
    issued: OnceLock<Result<Arc<Content>, Outcome>>,
}

impl Snapshot {
    /// Returns the state of a delivery apart from every cluster of a fleet.
    pub fn without_cluster(app: &App, delivery: DeliveryId) -> Self {
        Self {
            app: app.clone(),
            delivery,
            placement: Placement::Left,
            copy_name: String::new(),
            secret_type: None,
            source: Err(Outcome::NotWanted),
            runtime: Ok(RuntimeState::default()),
            client: ClientState::UpToDate,
            name_is_contested: false,
            restart_consumers: false,
        }
    }
}

impl AppReconciler<'_> {
    /// Returns the labels that choose apps and clusters, or `None` if the cache does not know them.
    pub fn cached_labels(&self) -> Option<Labels> {
        if !self.controller.selects_namespaces() && !self.gate_reads_labels() {
            return Some(Labels::default());
        }
        self.shard.namespaces.labels_of(&self.key.namespace)
    }

    fn gate_reads_labels(&self) -> bool {
        self.kind().login.is_some() && !self.shard.namespaces.keys.is_empty()
    }

    /// Reads the labels of the app's Namespace, unless they decide nothing for this app. Clean-up
    /// must not depend on a read of them.
    pub async fn read_labels(&self, app: &App) -> Result<Labels, Error> {
        let keys = &self.shard.namespaces.keys;
        let decide = self.controller.selects_namespaces()
            || self.gate_reads_labels()
            || (app.login_mode == LoginMode::Platform && !keys.is_empty());
        if !decide || app.terminating {
            return Ok(self.cached_labels().unwrap_or_default());
        }
        let namespace = NamespaceCache::api(&self.tenant_cluster).get(&self.key.namespace).await?;
        Ok(namespace.map(|namespace| keys.pick(&namespace)).unwrap_or_default())
    }
}

impl DeliveryReconciler<'_> {
    /// Takes a snapshot from the caches, or returns `None` if they do not know enough.
    pub fn observe_cached(&self, app: &App, labels: &Labels) -> Option<Snapshot> {
        let is_synced = self.cluster.copies.is_synced();
        if app.is_stranger() && is_synced && self.cached_copies().is_empty() {
            let (source, runtime) = (Err(Outcome::NotSelected), Ok(RuntimeState::default()));
            return Some(self.snapshot(app, labels, source, runtime));
        }
        let (source, client) = if self.has_platform_mode(app) && !app.awaits_exposure() {
            let (digest, state) = self.parent.cached_client(app)?;
            // Only the built-in delivery writes the client.
            let state = if self.id == DeliveryId::Login { ClientState::UpToDate } else { state };
            (Ok(Summary { digest, secret_type: None }), state)
        } else {
            (self.cached_source(app)?, ClientState::UpToDate)
        };

        let runtime = if let Some(known) = self.runtime_without_reads(app) {
            known
        } else if is_synced {
            let state = self.sorted(self.cached_copies());
            // An earlier copy that has lost its labels is in no cache, and still needs repair.
            let is_uncached = |name: &str| state.earlier.iter().all(|copy| copy.name != name);
            if app.wants(self.id) && app.other_secret_of(self.id).is_some_and(is_uncached) {
                return None;
            }
            Ok(RuntimeState { accounts: self.cached_accounts()?, ..state })
        } else {
            return None;
        };
        Some(Snapshot { client, ..self.snapshot(app, labels, source, runtime) })
    }

    /// Takes a snapshot from live reads, and returns it with what the copy should hold.
    pub async fn observe_live(
        &self,
        app: &App,
        labels: &Labels,
        shared: &CommonReads,
    ) -> Result<(Snapshot, Option<Arc<Content>>), Error> {
        let mut client = ClientState::UpToDate;
        let is_issued = self.has_platform_mode(app) && app.wants_copy();
        let (content, runtime) = if is_issued && self.id == DeliveryId::Login {
            let issued = shared.issued.get().cloned();
            let content = issued.unwrap_or(Err(Outcome::Gate(GateOutcome::AwaitsClient)));
            let content = content.map(|it| Arc::new(it.under_key(self.client_secret_key())));
            (content, self.read_runtime(app, shared).await)
        } else if let Some(platform) = &self.parent.reconciler.platform
            && is_issued
        {
            // The copy is read first, because a client that the provider has lost is restored from it.
            let runtime = self.read_runtime(app, shared).await;
            let issued = runtime.as_ref().ok().and_then(RuntimeState::issued_in_namespace);
            let restored = self.previously_issued(issued);
            let observed = self.parent.observe_client(platform, app, labels, restored).await?;
            let content = observed.map(|observed| {
                client = observed.state;
                Arc::new(Content::of_client_secret(observed.secret))
            });
            // Until the provider has the client, each try may draw another secret.
            if !matches!(client, ClientState::Missing { .. }) {
                shared.issued.get_or_init(|| content.clone());
            }
            (content, runtime)
        } else {
            let (content, runtime) =
                tokio::join!(self.read_source(app), self.read_runtime(app, shared));
            if let Ok(runtime) = &runtime
                && self.id == DeliveryId::ClientSecret
                && self.parent.has_unrecorded_client(app, runtime).await
            {
                client = ClientState::Unwanted;
            }
            (content?, runtime)
        };
        let source = content.as_ref().map(|it| it.summary.clone()).map_err(Clone::clone);
        Ok((Snapshot { client, ..self.snapshot(app, labels, source, runtime) }, content.ok()))
    }

    fn snapshot(
        &self,
        app: &App,
        labels: &Labels,
        source: Result<Summary, Outcome>,
        runtime: Result<RuntimeState, Outcome>,
    ) -> Snapshot {
        let AppReconciler { reconciler, shard, .. } = self.parent;
        let (namespace, name) = (self.namespace.into(), self.copy_name.clone());
        let copy = CopyKey { owner: self.key.clone(), namespace, name };
        let placement = if app.wants(self.id) {
            reconciler.fleet.placement(self.cluster, self.id, &copy, app, labels)
        } else {
            Placement::Left
        };
        Snapshot {
            app: app.clone(),
            delivery: self.id,
            placement,
            copy_name: copy.name,
            secret_type: source.as_ref().ok().and_then(|summary| summary.secret_type.clone()),
            source: source.map(|summary| summary.digest),
            runtime,
            client: ClientState::UpToDate,
            name_is_contested: self.id == DeliveryId::ClientSecret
                && shard.is_copy_name_contested(self.key, self.controller),
            // A gateway watches the Secrets that its policies name.
            restart_consumers: self.id != DeliveryId::Login
                && self.controller.config.consumers().is_some(),
        }
    }

    /// Returns the delivery's entry of `secrets`, if it has one.
    pub fn config(&self) -> Option<&Delivery> {
        self.id.config(self.parent.kind())
    }

    pub fn secrets(&self, namespace: &str) -> Api<Secret> {
        self.cluster.handle.namespaced(namespace)
    }

    pub fn accounts(&self) -> Api<ServiceAccount> {
        self.cluster.handle.namespaced(self.namespace)
    }

    /// Logs a failed call to the cluster for administrators, and returns what the tenant is told.
    pub fn runtime_fault(&self, doing: &'static str, error: &Error) -> Outcome {
        let (cluster, delivery) = (&*self.cluster.handle.name, self.id.name(self.parent.kind()));
        tracing::warn!(instance = %self.key, %error, cluster, delivery, "the runtime cluster failed {doing}");
        Outcome::of_runtime_error(doing, error)
    }

    fn has_platform_mode(&self, app: &App) -> bool {
        self.id.has_client_secret() && app.login_mode == LoginMode::Platform
    }

    fn client_secret_key(&self) -> &'static str {
        self.id.client_secret_key(self.parent.kind())
    }

    /// Returns the state of the cluster if it is down, or if another of the app's deliveries has
    /// the copy's name, which two templates can give for a few names of apps.
    fn runtime_without_reads(&self, app: &App) -> Option<Result<RuntimeState, Outcome>> {
        let first =
            DeliveryId::with_copy_named(&self.copy_name, &self.key.name, self.parent.kind());
        if first.is_some_and(|first| first != self.id) && self.cached_copies().is_empty() {
            let conflict = Outcome::NameConflict { owner_kind: None };
            return Some(if app.wants(self.id) {
                Err(conflict)
            } else {
                Ok(RuntimeState::default())
            });
        }
        self.cluster.outage().map(|class| Err(Outcome::RuntimeUnreachable(class)))
    }

    async fn read_runtime(&self, app: &App, shared: &CommonReads) -> Result<RuntimeState, Outcome> {
        if let Some(known) = self.runtime_without_reads(app) {
            return known;
        }
        // An app gets the finalizer before its first copy, so one without it needs no reads. Nor
        // does one that is not exposed, whose copy is neither made nor deleted.
        let needs_nothing = if self.id == DeliveryId::ClientSecret {
            (app.login_mode == LoginMode::None && !app.has_finalizer) || app.awaits_exposure()
        } else {
            !app.wants(self.id) && !app.can_be_released()
        };
        if needs_nothing && self.cached_copies().is_empty() {
            return Ok(RuntimeState::default());
        }
        let namespace =
            async { shared.namespace.get_or_init(|| self.read_namespace()).await.clone() };
        let (namespace, target, copies, accounts) = tokio::try_join!(
            namespace,
            self.read_target(),
            self.read_copies(app, shared),
            self.read_accounts()
        )
        .map_err(|error| self.runtime_fault("a read", &error))?;
        Ok(RuntimeState { namespace, target, accounts, ..self.sorted(copies) })
    }

    pub async fn read_namespace(&self) -> Result<NamespaceState, Error> {
        if !is_usable_namespace(self.namespace) {
            return Ok(NamespaceState::NotAllowed);
        }
        let shared =
            self.cluster.namespace_reads.of((self.key.tenant.clone(), self.namespace.into()));
        self.parent.hold(shared.clone());
        let is_usable = |state: &Result<_, _>| matches!(state, Ok(NamespaceState::Usable));
        shared.get(self.parent.queued_at, is_usable, Box::pin(self.get_namespace())).await
    }

    async fn get_namespace(&self) -> Result<NamespaceState, Error> {
        let Some(namespace) = self.cluster.handle.all::<Namespace>().get(self.namespace).await?
        else {
            return Ok(NamespaceState::Missing);
        };
        let (config, labels) =
            (&self.controller.config, namespace.metadata.labels.unwrap_or_default());
        let is_usable = if self.cluster.access.use_existing_namespaces {
            !config.is_for_another_tenant(&labels, &self.key.tenant)
        } else {
            config.is_for_tenant(&labels, &self.key.tenant)
        };
        Ok(if is_usable { NamespaceState::Usable } else { NamespaceState::NotAllowed })
    }

    /// Reads the Secret that is where the copy belongs, unless that is another delivery's place.
    pub async fn read_target(&self) -> Result<Option<SecretCopy>, Error> {
        let secret = self.read_secret(&self.copy_name).await?;
        let target = secret.map(|secret| SecretCopy::read(&secret, self.key, self.controller));
        Ok(target.filter(|target| target.delivery == self.id))
    }

    async fn read_secret(&self, name: &str) -> Result<Option<Secret>, Error> {
        if !is_dns_label(self.namespace) || name.is_empty() {
            return Ok(None);
        }
        self.secrets(self.namespace).get(name).await
    }

    /// Finds the copies, and reads those with an earlier name live, since they may be patched.
    /// The stamp leads to one that has lost its labels, but never makes a Secret the app's.
    async fn read_copies(&self, app: &App, shared: &CommonReads) -> Result<Vec<SecretCopy>, Error> {
        // A cache cannot prove that no copy is left when the finalizer is removed.
        let is_last = if self.id == DeliveryId::ClientSecret {
            !app.wants_copy() && !app.wants_listed()
        } else {
            app.can_be_released()
        };
        let mut found = if is_last {
            shared.copies.get_or_init(|| self.list_copies()).await.clone()?
        } else {
            self.cached_copies()
        };
        found.retain(|copy| copy.delivery == self.id);

        let RuntimeState { earlier, misplaced: mut copies, .. } = self.sorted(found);
        let stamp = app.other_secret_of(self.id).map(str::to_owned);
        let names: BTreeSet<_> = earlier.into_iter().map(|copy| copy.name).chain(stamp).collect();
        for name in names {
            let copy = self.read_secret(&name).await?.and_then(|secret| self.if_own(&secret));
            copies.extend(copy.filter(|copy| copy.delivery == self.id));
        }
        Ok(copies)
    }

    fn if_own(&self, secret: &Secret) -> Option<SecretCopy> {
        let found = SecretCopy::read(secret, self.key, self.controller);
        (found.is_ours() && copy::is_original(secret, self.key)).then_some(found)
    }

    /// Lists the copies of all the app's deliveries, in all namespaces.
    async fn list_copies(&self) -> Result<Vec<SecretCopy>, Error> {
        let selector = self.controller.installation.owner(self.key).selector();
        let if_own = |secret: Secret| self.if_own(&secret).map(SecretCopy::trimmed);
        self.cluster.handle.all::<Secret>().list(&selector, if_own).await
    }

    pub fn cached_copies(&self) -> Vec<SecretCopy> {
        let mut copies = self.cluster.copies_of(self.key);
        copies.retain(|copy| copy.delivery == self.id);
        copies
    }

    fn account_names(&self) -> &[String] {
        self.config().map(|delivery| delivery.service_accounts.as_slice()).unwrap_or_default()
    }

    fn cached_accounts(&self) -> Option<Vec<(String, AccountState)>> {
        let state_of = |name: &String| {
            let (_, cache) = self.cluster.accounts.iter().find(|(own, _)| own == name)?;
            let account = cache.is_synced().then(|| cache.get(&self.namespace.to_owned()))?;
            let state = account.map_or(AccountState::Missing, |it| it.state_of(&self.copy_name));
            Some((name.clone(), state))
        };
        self.account_names().iter().map(state_of).collect()
    }

    async fn read_accounts(&self) -> Result<Vec<(String, AccountState)>, Error> {
        let mut states = Vec::new();
        for name in self.account_names() {
            let account =
                if is_dns_label(self.namespace) { self.accounts().get(name).await? } else { None };
            states.push((name.clone(), AccountState::of(account.as_ref(), &self.copy_name)));
        }
        Ok(states)
    }

    /// Sorts the delivery's copies by their namespaces and names.
    pub fn sorted(&self, copies: Vec<SecretCopy>) -> RuntimeState {
        let mut state = RuntimeState::default();
        for copy in copies {
            if copy.namespace != self.namespace {
                state.misplaced.push(copy);
            } else if copy.name == self.copy_name {
                state.target = Some(copy);
            } else {
                state.earlier.push(copy);
            }
        }
        state
    }
}
