//! The running controller: its watches, its two queues, and one reconcile of a model or a policy.

use std::collections::HashMap;

use kube::core::ApiResource;
use parking_lot::Mutex;

use super::{
    AuthPolicyController, Config, NAME,
    objects::{
        AuthPolicy, AuthPolicyKey, Creator, Model, ModelKey, OLD_ROUTE_PREFIX, Policy, Route,
    },
    observe::Caches,
    plan::Planner,
    resources,
    status::{Fault, ModelStatus, unsupported_version},
    version::MaasVersion,
};
use crate::{
    cluster::{Api, Cluster, RawObject, Selector},
    reconcile::{
        Action, Changed, Context, InstallationName, Key, Queue, RESYNC, Wake, Workers, WriteError,
        WriteTracker, Writes,
    },
};

pub struct Reconciler {
    pub config: Config,
    pub installation: InstallationName,
    pub context: Context,
    pub caches: Caches,
    /// The outcome of each model's last reconcile, from which the policies' statuses are computed.
    pub model_statuses: Mutex<HashMap<ModelKey, ModelStatus>>,
    pub writes: WriteTracker,
    // The queues are separate, so that a backlog of status writes never delays a revocation.
    model_queue: Queue,
    policy_queue: Queue,
}

/// The receiving ends of the two queues.
pub struct QueueWorkers {
    models: Workers,
    policies: Workers,
}

impl Reconciler {
    pub fn new(
        controller: AuthPolicyController,
        version: Option<MaasVersion>,
        context: Context,
    ) -> (Self, QueueWorkers) {
        let AuthPolicyController { mut config, installation } = controller;
        config.maas_version = version;
        match version {
            Some(MaasVersion::V0_2) => tracing::warn!("{}", unsupported_version().message),
            Some(version) => tracing::info!("generating AuthPolicies for MaaS {version}"),
            None => tracing::warn!("waiting for MaaS: discovery does not list maasauthpolicies"),
        }
        if config.caps_authz_ttl() {
            let cap = config.metadata_ttl();
            tracing::warn!("authzCacheTTL is capped at metadataCacheTTL, {cap}");
        }
        let (model_queue, models) = Queue::new(context.metrics.queue_depth(NAME));
        let (policy_queue, policies) = Queue::new(context.metrics.queue_depth(NAME));
        let reconciler = Self {
            config,
            installation,
            context,
            caches: Caches::default(),
            model_statuses: Mutex::default(),
            writes: WriteTracker::default(),
            model_queue,
            policy_queue,
        };
        (reconciler, QueueWorkers { models, policies })
    }

    /// Runs for ever.
    pub async fn run(mut self, workers: QueueWorkers) {
        if self.config.version() == MaasVersion::V0_2 {
            drop(workers.models);
            tokio::join!(self.work_on_policies(workers.policies), Box::pin(self.watch()));
            return;
        }
        self.discover_audience().await;
        tokio::join!(
            self.work_on_models(workers.models),
            self.work_on_policies(workers.policies),
            Box::pin(self.watch()),
            self.sweep(),
            self.resync()
        );
    }

    pub fn home(&self) -> &Cluster {
        &self.context.clusters.home
    }

    pub fn policy_api(&self) -> Api<RawObject> {
        self.home().custom(&resources::policies(), self.config.policy_namespace())
    }

    /// Returns the API of the `AuthPolicy` objects in a model's namespace.
    pub fn auth_policy_api(&self, model: &ModelKey) -> Api<RawObject> {
        self.home().custom(&resources::auth_policies(), &model.namespace)
    }

    /// Names a model's `AuthPolicy` for messages.
    pub fn describe_auth_policy(&self, model: &ModelKey) -> String {
        self.auth_policy_api(model).describe(&model.auth_policy_name())
    }

    pub fn planner(&self) -> Planner<'_> {
        Planner { caches: &self.caches, config: &self.config, installation: &self.installation }
    }

    async fn work_on_models(&self, workers: Workers) {
        self.caches.wait_for_first_lists().await;
        let work = workers.run(|key, _| async move {
            let result = self.reconcile_model(&ModelKey::from(&key)).await;
            self.context.metrics.finished(NAME, &key, result)
        });
        work.await;
    }

    async fn work_on_policies(&self, workers: Workers) {
        self.caches.wait_for_first_lists().await;
        let work = workers.run(|key, _| async move {
            let result = self.reconcile_policy(&key.name).await;
            self.context.metrics.finished(NAME, &key, result)
        });
        work.await;
    }

    async fn reconcile_model(&self, model: &ModelKey) -> Result<Action, WriteError> {
        // A policy that is missing from an unsynced cache may still exist. The next list of
        // policies enqueues every model.
        if !self.caches.policies.is_synced() {
            return Ok(Action::AwaitChange);
        }
        let plan = self.planner().plan(model, self.caches.auth_policy_of(model).as_deref());
        // If the watch of AuthPolicies has failed, only a live read shows that no revocation is due.
        let may_need_write = plan.write.is_some() || !self.caches.auth_policies.is_complete();
        if !may_need_write || !model.is_valid() {
            self.record_status(model, plan.status);
            return Ok(Action::AwaitChange);
        }
        match self.apply_auth_policy(model).await {
            Ok(status) => {
                self.record_status(model, status);
                Ok(Action::AwaitChange)
            }
            Err(WriteError::Failed(error)) if error.is_conflict() => Err(error.into()),
            Err(error) => {
                let fault = Some(match &error {
                    WriteError::Failed(error) => Fault::WriteFailed(error.class()),
                    WriteError::Undone(undone) => Fault::Undone(undone.clone()),
                });
                self.record_status(model, ModelStatus { fault, ..plan.status });
                Err(error)
            }
        }
    }

    /// Stores a model's status. If it has changed, enqueues the model's policies, and the models on
    /// its old and its new route.
    fn record_status(&self, model: &ModelKey, status: ModelStatus) {
        let policies: Vec<_> = status.policies.keys().cloned().collect();
        let new_route = status.route.clone();

        let mut statuses = self.model_statuses.lock();
        let old = statuses.remove(model);
        let has_changed = match &old {
            Some(old) => *old != status,
            None => !policies.is_empty(),
        };
        // A model with neither a policy nor an AuthPolicy of ours is forgotten.
        if !policies.is_empty() || status.conditions.is_some() {
            statuses.insert(model.clone(), status);
        }
        drop(statuses);

        if has_changed {
            for policy in &policies {
                self.enqueue_policy(policy);
            }
            let old_route = old.and_then(|old| old.route);
            for route in old_route.iter().chain(&new_route) {
                self.enqueue_models_on(&model.namespace, route);
            }
        }
    }

    async fn reconcile_policy(&self, name: &str) -> Result<Action, WriteError> {
        let Some(policy) = self.caches.policies.get(&name.to_owned()) else {
            return Ok(Action::AwaitChange);
        };
        if self.config.version() == MaasVersion::V0_2 {
            return self.leave_to_maas(&policy).await;
        }
        if policy.needs_finalizer_added() {
            self.set_finalizer_or_report(name, true).await?;
        } else if !policy.terminating {
            self.apply_status(&policy).await?;
        } else if policy.has_finalizer {
            if !self.is_revoked(&policy) {
                self.apply_status(&policy).await?;
                return Ok(Action::Retry);
            }
            self.set_finalizer_or_report(name, false).await?;
        }
        Ok(Action::AwaitChange)
    }

    /// Whether a terminating policy's subjects are gone from every `AuthPolicy`.
    fn is_revoked(&self, policy: &Policy) -> bool {
        let cache = &self.caches.auth_policies;
        if cache.is_not_served() {
            return true;
        }
        let is_reconciled = |model| {
            self.model_statuses.lock().get(model).is_some_and(|status| {
                status.has_observed(policy)
                    && !matches!(status.fault, Some(Fault::WriteFailed(_) | Fault::Undone(_)))
            })
        };
        if !cache.is_synced() || !policy.models.iter().all(is_reconciled) {
            return false;
        }
        // The policy may once have named other models, so every AuthPolicy has to be checked.
        let still_admits = |auth_policy: &AuthPolicy| {
            auth_policy.creator == Creator::ThisInstallation
                && auth_policy.is_managed()
                && auth_policy.contributors().any(|name| name == policy.name)
        };
        !cache.all().iter().any(|(_, auth_policy)| still_admits(auth_policy))
    }

    /// Keeps the caches in sync for ever, and enqueues whatever each change affects.
    pub async fn watch(&self) {
        let everywhere = |resource: ApiResource| {
            self.context.watch(self.home().custom(&resource, ""), Selector::All)
        };
        tokio::join!(
            self.caches.policies.sync_with(
                self.context.watch(self.policy_api(), Selector::All),
                |object| Some(Policy::cache_entry(object)),
                |changed| match changed {
                    Changed::One(name) => {
                        self.enqueue_models(self.caches.reindex(name));
                        self.enqueue_policy(name);
                    }
                    Changed::Status(name) => {
                        self.policy_queue.push_to_wake(&self.policy_key(name), Wake::AfterBackoff);
                    }
                    Changed::All => {
                        self.caches.reindex_all();
                        self.enqueue_everything();
                    }
                }
            ),
            self.caches.models.sync_with(
                everywhere(resources::models()),
                |object| Some(Model::cache_entry(object, self.config.version())),
                |changed| match changed {
                    Changed::One(model) | Changed::Status(model) =>
                        self.model_queue.push(&model.into()),
                    Changed::All => self.enqueue_everything(),
                }
            ),
            self.caches.routes.sync_with(
                everywhere(resources::routes()),
                |object| Some(Route::cache_entry(object)),
                |changed| match changed {
                    Changed::One(route) | Changed::Status(route) =>
                        self.enqueue_models_served_by(route),
                    Changed::All => self.enqueue_everything(),
                }
            ),
            self.caches.auth_policies.sync_with(
                everywhere(resources::auth_policies()),
                |object| Some(AuthPolicy::cache_entry(object, &self.installation)),
                |changed| match changed {
                    Changed::One(key) | Changed::Status(key) =>
                        self.enqueue_models_affected_by(key),
                    Changed::All => self.enqueue_everything(),
                }
            ),
        );
    }

    async fn resync(&self) {
        loop {
            tokio::time::sleep(RESYNC).await;
            self.enqueue_everything();
        }
    }

    fn policy_key(&self, name: &str) -> Key {
        Key::namespaced("MaaSAuthPolicy.maas.opendatahub.io", self.config.policy_namespace(), name)
    }

    /// Returns the handle for the writes to the policy with this name.
    pub fn policy_writes(&self, name: &str) -> Writes<'_> {
        self.writes.of(&self.policy_key(name))
    }

    fn enqueue_policy(&self, name: &str) {
        self.policy_queue.push(&self.policy_key(name));
    }

    fn enqueue_models(&self, models: impl IntoIterator<Item = ModelKey>) {
        for model in models {
            self.model_queue.push(&Key::from(&model));
        }
    }

    fn enqueue_models_served_by(&self, route: &Route) {
        let models = self.caches.models_for(route);
        let may_be_abandoned = self.config.version() == MaasVersion::V0_1_1
            && route.name.starts_with(OLD_ROUTE_PREFIX);
        if models.is_empty() && may_be_abandoned {
            // The name that MaaS 0.1.0 gave the route does not tell which model it was made for.
            let all = self.caches.all_models().into_iter();
            self.enqueue_models(all.filter(|model| model.namespace == route.namespace));
        }
        self.enqueue_models(models);
    }

    fn enqueue_models_on(&self, namespace: &str, route: &str) {
        if let Some(route) = self.caches.route(namespace, route) {
            self.enqueue_models(self.caches.models_for(&route));
        }
    }

    /// Enqueues the model that an `AuthPolicy` is named after, the models that have an `AuthPolicy`
    /// on the same route, and the models that the route serves.
    fn enqueue_models_affected_by(&self, key: &AuthPolicyKey) {
        self.enqueue_models(key.model());
        let Some(route) = &key.route else { return };
        for auth_policy in self.caches.auth_policies_on(&key.namespace, route) {
            self.enqueue_models(auth_policy.key.model());
        }
        self.enqueue_models_on(&key.namespace, route);
    }

    fn enqueue_everything(&self) {
        self.enqueue_models(self.caches.all_models());
        for (name, _) in self.caches.policies.all() {
            self.enqueue_policy(&name);
        }
    }
}
