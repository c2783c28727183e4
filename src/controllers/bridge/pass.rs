//! One pass over one app: observe, plan, apply, and write or file the results.

mod rotation;

use std::sync::Arc;

use futures::future::join_all;
use hostmark_webhook::{Kind, Labels};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    BridgeController,
    app::{App, LoginMode},
    clash::{Inputs, Turn},
    content::Content,
    delivery::DeliveryId,
    fleet::{Placement, RuntimeCluster},
    gate::GatePlan,
    observe::{CommonReads, DeliveryReconciler},
    plan::{ClientWrite, Plan, Snapshot, Step, plan},
    reconciler::Reconciler,
    results::{Entry, Results},
    shard::{Shard, WatchedKind},
    status::Outcome,
};
use crate::{
    cluster::{Api, Cluster, Error, RawObject},
    reconcile::{Key, WriteError, Writes},
};

/// One reconcile of one app. Its methods take the cluster to serve, which is `None` for the app's
/// own reconcile in a fleet.
pub struct AppReconciler<'a> {
    pub reconciler: &'a Reconciler<'a>,
    pub controller: &'a BridgeController,
    pub shard: &'a Shard,
    pub watched: &'a WatchedKind,
    pub key: &'a Key,
    /// The cluster or kcp workspace that holds the app and its source Secrets.
    pub tenant_cluster: Cluster,
    /// The namespace on each runtime cluster in which the app's copies belong.
    pub runtime_namespace: String,
    pub queued_at: Instant,
    /// The reads that this reconcile shares with others, which last as long as it does.
    held: Mutex<Vec<Arc<dyn Send + Sync>>>,
}

/// The plan for one delivery, and what it was made from.
pub struct Planned {
    pub snapshot: Snapshot,
    /// What the copy should hold, if that was read live.
    pub content: Option<Arc<Content>>,
    pub plan: Plan,
    /// How the policy that reads the copy has fared, if there is anything to report of one.
    pub gate: Option<Outcome>,
}

impl Planned {
    pub fn new(snapshot: Snapshot, content: Option<Arc<Content>>) -> Self {
        Self { plan: plan(&snapshot), snapshot, content, gate: None }
    }

    /// Adds the outcome of the policy that reads the copy. No copy is made before its policy.
    fn behind(mut self, gate: Option<Outcome>) -> Self {
        if !matches!(&gate, Some(Outcome::Gate(it)) if it.has_policy()) {
            self.plan
                .steps
                .retain(|step| !matches!(step, Step::CreateNamespace | Step::CreateCopy));
        }
        Self { gate, ..self }
    }

    /// A fault of the policy counts before one of its copy, and that before what the gateway says.
    fn outcome(&self) -> &Outcome {
        let own = &self.plan.outcome;
        match &self.gate {
            Some(Outcome::Gate(it)) if it.is_up_to_others() && !own.is_success() => own,
            gate => gate.as_ref().unwrap_or(own),
        }
    }

    pub fn fail(&mut self, fault: Outcome) {
        self.plan = Plan { steps: Vec::new(), outcome: fault };
    }
}

/// The plans for all of an app's deliveries on one cluster, made from live reads.
pub struct Work {
    /// The app's object, at the version that the next write to it must name.
    pub object: RawObject,
    pub app: App,
    /// The labels of the app's Namespace.
    pub labels: Labels,
    pub deliveries: Vec<Planned>,
}

impl Work {
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.deliveries.iter().flat_map(|planned| &planned.plan.steps)
    }

    pub fn retain_steps(&mut self, keep: impl Fn(&Step) -> bool) {
        for planned in &mut self.deliveries {
            planned.plan.steps.retain(&keep);
        }
    }
}

impl<'a> AppReconciler<'a> {
    /// Returns `None` if `key` is not of a kind that the bridge serves.
    pub fn new(
        reconciler: &'a Reconciler<'a>,
        shard: &'a Shard,
        key: &'a Key,
        queued_at: Instant,
    ) -> Option<Self> {
        let controller = reconciler.controller;
        Some(Self {
            reconciler,
            controller,
            shard,
            watched: shard.kind_of(key)?,
            key,
            tenant_cluster: shard.tenant_cluster(&key.tenant),
            runtime_namespace: controller.config.runtime_namespace(key, controller.tenancy),
            queued_at,
            held: Mutex::default(),
        })
    }

    /// Serves the one runtime cluster, if there is one, and writes the app's finalizer and status.
    /// Returns `None` while a cluster of a fleet has yet to file its results.
    pub async fn reconcile(
        &self,
        cluster: Option<&RuntimeCluster>,
        cached: &App,
    ) -> Result<Option<Results>, WriteError> {
        let clashes = &self.shard.clashes;
        if !clashes.stands_back_from(self.key)
            && let Some((own, labels)) = self.results_at_rest(cluster, cached)
        {
            let results = self.reconciler.fleet.merge(own, self.key, cached, &labels);
            if results.as_ref().is_none_or(|it| self.status_changes(it, cached).is_empty()) {
                return Ok(results);
            }
        }
        let trusted = cached.was_delivered().then_some(cached.revision);
        let Some(mut work) = self.guard_and_plan(cluster, trusted).await? else {
            return Ok(Some(Results::default()));
        };
        let Some(expected) = self.merged_results(cluster, &work) else { return Ok(None) };
        work.retain_steps(|step| expected.may_release || *step != Step::RemoveFinalizer);

        let is_due =
            work.steps().next().is_some() || !self.status_changes(&expected, &work.app).is_empty();
        let inputs = Inputs::of(&work, &expected);
        let turn = clashes.turn(self.key, inputs.clone(), &work.app, is_due, Instant::now());
        match turn {
            Turn::Write => {}
            Turn::Ask => {
                self.ask_for_another_installation(&work.object, &work.app).await?;
                return Ok(Some(expected));
            }
            Turn::StandBack { may_take_steps, is_news } => {
                if is_news {
                    self.report_clash(&work.object).await;
                }
                // Nobody undoes the clean-up of a deleted app.
                if !may_take_steps && !work.app.terminating {
                    work.retain_steps(|_| false);
                }
            }
        }

        self.apply(cluster, &mut work).await?;
        if self.merged_results(cluster, &work).is_some_and(|results| results.may_release) {
            self.release(&mut work).await?;
        }
        let Some(results) = self.merged_results(cluster, &work) else { return Ok(None) };

        // Any neighbour can undo the content of a copy, so repairing that is no sign of a clash.
        // Nor is the first report of an undone write.
        let took_steps = work.steps().any(|step| turn != Turn::Write || !is_repair(step));
        let is_first_report = self.is_first_report_of_undone(&results, &work.object);
        let reported = match turn {
            Turn::Write => self.write_status(&results, &work.object).await,
            Turn::Ask | Turn::StandBack { .. } => Ok(false),
        };
        if took_steps || (matches!(reported, Ok(true)) && !is_first_report) {
            clashes.wrote(self.key, inputs, results.is_success(), Instant::now());
        }
        reported.map(|_| Some(results))
    }

    /// Serves one cluster of a fleet. Returns the results to file, if the app concerns it.
    pub async fn reconcile_on(
        &self,
        cluster: &RuntimeCluster,
        cached: &App,
    ) -> Result<Option<Results>, Error> {
        if !self.concerns(cluster, cached).await? {
            return Ok(None);
        }
        // Only live reads show some faults, and after an edit the cache may lack the last writes.
        let filed = cluster.filed(self.key);
        if let Some((results, _)) = self.results_at_rest(Some(cluster), cached)
            && filed.as_ref().map_or(results.is_success(), |filed| *filed == results)
        {
            return Ok(Some(results));
        }
        let trusted = filed.filter(Results::is_success).map(|filed| filed.revision);
        if trusted == Some(cached.revision)
            && let Some(results) = self.rotate(cluster, cached).await
        {
            return Ok(Some(results));
        }
        let Some(mut work) = self.guard_and_plan(Some(cluster), trusted).await? else {
            return Ok(None);
        };
        self.apply(Some(cluster), &mut work).await?;
        Ok(Some(self.results(Some(cluster), &work.app, &work.deliveries)))
    }

    /// Whether the app matches a cluster of a fleet, or has a copy on it.
    pub async fn concerns(&self, cluster: &RuntimeCluster, app: &App) -> Result<bool, Error> {
        let labels = match self.cached_labels() {
            Some(labels) => labels,
            None => self.read_labels(app).await?,
        };
        Ok(cluster.is_concerned(self.key, app, &labels))
    }

    /// Returns the results, and the labels of the Namespace, if the caches show no step to be due.
    pub fn results_at_rest(
        &self,
        cluster: Option<&RuntimeCluster>,
        cached: &App,
    ) -> Option<(Results, Labels)> {
        let (app, labels) = self.with_cached_labels(cached)?;
        let deliveries = self.plan_cached(cluster, &app, &labels)?;
        let is_at_rest = deliveries.iter().all(|it| it.plan.steps.is_empty());
        is_at_rest.then(|| (self.results(cluster, &app, &deliveries), labels))
    }

    /// Completes a cached app with what the cached labels of its Namespace say.
    pub fn with_cached_labels(&self, cached: &App) -> Option<(App, Labels)> {
        let labels = self.cached_labels()?;
        let unselected = !self.controller.namespace_selector.matches(&labels);
        Some((App { unselected, ..cached.clone() }, labels))
    }

    /// Plans from the caches. Returns `None` if they do not know enough, or the policy needs a write.
    fn plan_cached(
        &self,
        cluster: Option<&RuntimeCluster>,
        app: &App,
        labels: &Labels,
    ) -> Option<Vec<Planned>> {
        let plan = |id| {
            let snapshot = match cluster {
                Some(cluster) => self.delivery(cluster, id).observe_cached(app, labels)?,
                None => Snapshot::without_cluster(app, id),
            };
            let planned = Planned::new(snapshot, None);
            let Some(gate) =
                cluster.filter(|_| id == DeliveryId::Login).and_then(|it| self.gate(it))
            else {
                return Some(planned);
            };
            let GatePlan { write, outcome } = gate.plan_cached(app, labels)?;
            write.is_none().then(|| planned.behind(outcome))
        };
        DeliveryId::all(self.kind()).filter(|id| self.counts(*id, cluster)).map(plan).collect()
    }

    /// Writes the app's policy if that is due, and only then plans its deliveries from live reads.
    /// Returns `None` if the app is gone.
    async fn guard_and_plan(
        &self,
        cluster: Option<&RuntimeCluster>,
        trusted: Option<u64>,
    ) -> Result<Option<Work>, Error> {
        let Some(work) = self.read_app().await? else { return Ok(None) };
        let gate = match cluster.and_then(|cluster| self.gate(cluster)) {
            Some(gate) => Box::pin(gate.keep(&work.app, &work.labels)).await?,
            None => None,
        };
        self.plan_live(cluster, work, gate, trusted).await.map(Some)
    }

    /// Reads the app and the labels of its Namespace, and plans nothing yet.
    pub async fn read_app(&self) -> Result<Option<Work>, Error> {
        let Some(object) = self.apps().get(&self.key.name).await? else { return Ok(None) };
        let mut app = App::read(&object, self.kind(), self.controller);
        let labels = self.read_labels(&app).await?;
        app.unselected = !app.terminating && !self.controller.namespace_selector.matches(&labels);
        Ok(Some(Work { object, app, labels, deliveries: Vec::new() }))
    }

    /// Plans the deliveries from live reads. `gate` is the outcome of the app's policy. If all was
    /// well for the revision `trusted`, a delivery that the caches show at rest is not read.
    pub async fn plan_live(
        &self,
        cluster: Option<&RuntimeCluster>,
        work: Work,
        gate: Option<Outcome>,
        trusted: Option<u64>,
    ) -> Result<Work, Error> {
        let (shared, may_rest) = (CommonReads::default(), trusted == Some(work.app.revision));
        let plan =
            |id| self.plan_delivery(cluster, id, (&work.app, &work.labels), &shared, may_rest);
        let ids = DeliveryId::all(self.kind()).filter(|id| *id != DeliveryId::Login);
        let mut deliveries =
            join_all(ids.map(plan)).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        // The gate's copy may need what the built-in delivery has read from the provider.
        if self.kind().login.is_some() {
            deliveries.insert(1, Box::pin(plan(DeliveryId::Login)).await?.behind(gate));
        }
        deliveries.retain(|Planned { snapshot, .. }| {
            self.counts(snapshot.delivery, cluster)
                || snapshot.runtime.as_ref().is_ok_and(|it| it.own_copies().next().is_some())
        });
        Ok(Work { deliveries, ..work })
    }

    async fn plan_delivery(
        &self,
        cluster: Option<&RuntimeCluster>,
        id: DeliveryId,
        (app, labels): (&App, &Labels),
        shared: &CommonReads,
        may_rest: bool,
    ) -> Result<Planned, Error> {
        let Some(cluster) = cluster else {
            return Ok(Planned::new(Snapshot::without_cluster(app, id), None));
        };
        let delivery = self.delivery(cluster, id);
        // The gate's copy gets a secret from the provider only through this delivery's read.
        let is_read_for_others =
            id == DeliveryId::ClientSecret && app.login_mode == LoginMode::Platform;
        if may_rest
            && !is_read_for_others
            && let Some(snapshot) = delivery.observe_cached(app, labels)
        {
            let planned = Planned::new(snapshot, None);
            if planned.plan.steps.is_empty() && planned.plan.outcome.is_success() {
                return Ok(planned);
            }
        }
        let (snapshot, content) = delivery.observe_live(app, labels, shared).await?;
        Ok(Planned::new(snapshot, content))
    }

    /// Whether a delivery has a part in the results. The dropped ones have one only if they have a
    /// copy, or if the kind has no other delivery that could release the app.
    fn counts(&self, id: DeliveryId, cluster: Option<&RuntimeCluster>) -> bool {
        id != DeliveryId::Dropped
            || DeliveryId::all(self.kind()).count() == 1
            || cluster.is_some_and(|it| it.copies_of(self.key).iter().any(|it| it.delivery == id))
    }

    pub fn results(&self, cluster: Option<&RuntimeCluster>, app: &App, all: &[Planned]) -> Results {
        let named = cluster.filter(|_| self.reconciler.fleet.is_configured);
        let entry = |planned: &Planned| Entry {
            delivery: planned.snapshot.delivery,
            cluster: named.map(|cluster| cluster.handle.name.clone()),
            outcome: planned.outcome().clone(),
        };
        Results {
            revision: app.revision,
            entries: all.iter().map(entry).collect(),
            may_release: all.iter().all(|it| it.plan.steps.contains(&Step::RemoveFinalizer)),
            is_leaving: all.iter().any(|it| it.snapshot.placement == Placement::Leaving),
        }
    }

    pub fn merged_results(&self, cluster: Option<&RuntimeCluster>, work: &Work) -> Option<Results> {
        let own = self.results(cluster, &work.app, &work.deliveries);
        self.reconciler.fleet.merge(own, self.key, &work.app, &work.labels)
    }

    pub fn delivery<'d>(
        &'d self,
        cluster: &'d RuntimeCluster,
        id: DeliveryId,
    ) -> DeliveryReconciler<'d> {
        DeliveryReconciler {
            parent: self,
            controller: self.controller,
            key: self.key,
            cluster,
            id,
            namespace: &self.runtime_namespace,
            copy_name: id.copy_name(&self.key.name, self.kind()).unwrap_or_default(),
        }
    }

    pub fn hold(&self, shared_read: Arc<dyn Send + Sync>) {
        self.held.lock().push(shared_read);
    }

    pub fn writes(&self) -> Writes<'a> {
        self.reconciler.writes.of(self.key)
    }

    pub fn kind(&self) -> &'a Kind {
        self.watched.kind(self.controller)
    }

    /// Returns the API through which this app is read and written.
    pub fn apps(&self) -> Api<RawObject> {
        self.watched.api.at(self.tenant_cluster.clone(), &self.key.namespace)
    }
}

fn is_repair(step: &Step) -> bool {
    matches!(
        step,
        Step::CreateCopy
            | Step::UpdateCopy(_)
            | Step::ReplaceCopy(_)
            | Step::AddToAccount(_)
            | Step::RestartConsumers(_)
            | Step::Client(ClientWrite::Renew { .. })
    )
}
