//! Reads the state of one app's policy on one cluster, and makes the write that is due.

use std::collections::{BTreeMap, BTreeSet};

use hostmark_webhook::{Labels, Login, names::is_issuer_url};
use serde_json::{Value, json};

use super::{
    Gate, GateOutcome, SignIn,
    plan::{Demand, GatePlan, PolicyWrite, Snapshot, is_current, plan},
    policy::{self, Policy, ROUTES, Route},
    status::Unusable,
};
use crate::{
    cluster::{Api, Cluster, Error, Metadata, RawObject},
    controllers::bridge::{
        app::{App, LoginMode},
        config::is_usable_namespace,
        copy::{CopyKey, PLACED_IN},
        delivery::DeliveryId,
        fleet::RuntimeCluster,
        observe::DeliveryReconciler,
        pass::AppReconciler,
        plan::NamespaceState,
        status::Outcome,
    },
    reconcile::{Cache, PlannedWrite, Verb, WriteError},
};

/// The part of a reconcile that concerns the app's policy on one cluster.
pub struct GateReconciler<'a> {
    /// The delivery of the copy that the policy reads.
    delivery: DeliveryReconciler<'a>,
    gate: &'static dyn Gate,
    login: &'a Login,
    policies: &'a Cache<CopyKey, Policy>,
    pub key: CopyKey,
}

/// A plan from live reads, and what its write needs of them.
#[derive(Default)]
pub struct LivePlan {
    plan: GatePlan,
    /// The write that shuts the route, should the cluster refuse that of the plan.
    denial: Option<PolicyWrite>,
    stored: Option<RawObject>,
    lacks_namespace: bool,
}

impl From<GatePlan> for LivePlan {
    fn from(plan: GatePlan) -> Self {
        Self { plan, ..Self::default() }
    }
}

impl AppReconciler<'_> {
    /// Returns `None` if the app's kind has no `login`.
    pub fn gate<'g>(&'g self, cluster: &'g RuntimeCluster) -> Option<GateReconciler<'g>> {
        let gate = super::of(self.kind())?;
        let (owner, namespace) = (self.key.clone(), self.runtime_namespace.as_str().into());
        Some(GateReconciler {
            delivery: self.delivery(cluster, DeliveryId::Login),
            gate,
            login: self.kind().login.as_ref()?,
            policies: cluster.gates.policies_of(gate)?,
            key: CopyKey { owner, namespace, name: policy::name(self.key) },
        })
    }
}

impl GateReconciler<'_> {
    pub fn demand(&self, app: &App, labels: &Labels) -> Demand {
        let DeliveryReconciler { parent, cluster, key, .. } = &self.delivery;
        let is_match = !parent.reconciler.fleet.is_configured || cluster.takes(key, app, labels);
        let has_copy = !self.delivery.cached_copies().is_empty();
        Demand::of(app, is_match, has_copy, self.policies.get(&self.key).is_some())
    }

    /// Returns the plan, if no read could change it.
    fn plan_without_reads(&self, demand: Demand) -> Option<GatePlan> {
        let fault = match self.delivery.cluster.outage() {
            _ if demand == Demand::Nothing => return Some(GatePlan::default()),
            Some(class) => Outcome::RuntimeUnreachable(class),
            None if !is_usable_namespace(&self.key.namespace) => Outcome::NamespaceNotAllowed,
            None if self.policies.is_not_served() => Outcome::Gate(GateOutcome::NotInstalled),
            None => return None,
        };
        Some(GatePlan::blocked(demand, fault))
    }

    /// Plans from the caches, or returns `None` if they do not know enough.
    pub fn plan_cached(&self, app: &App, labels: &Labels) -> Option<GatePlan> {
        let (demand, routes) = (self.demand(app, labels), &self.delivery.cluster.gates.routes);
        if let Some(plan) = self.plan_without_reads(demand) {
            return Some(plan);
        }
        if !self.policies.is_synced() || !routes.is_complete() {
            return None;
        }
        let policy = self.policies.get(&self.key).as_deref().cloned();
        let mut snapshot = self.snapshot(demand, app, labels, policy);
        for name in route_names(&snapshot) {
            snapshot.routes.extend(self.cached_route(&name).map(|route| (name, route)));
        }
        Some(plan(&snapshot))
    }

    async fn plan_live(&self, app: &App, labels: &Labels) -> LivePlan {
        let demand = self.demand(app, labels);
        if let Some(plan) = self.plan_without_reads(demand) {
            return plan.into();
        }
        self.read_and_plan(demand, app, labels).await.unwrap_or_else(|error| {
            let outcome = Some(self.delivery.runtime_fault("a read of the policy", &error));
            GatePlan { write: None, outcome }.into()
        })
    }

    async fn read_and_plan(
        &self,
        demand: Demand,
        app: &App,
        labels: &Labels,
    ) -> Result<LivePlan, Error> {
        let stored = self.api().get(&self.key.name).await?;
        let policy = stored.as_ref().map(|object| self.read(object));
        let mut snapshot = self.snapshot(demand, app, labels, policy);
        if demand == Demand::Remove {
            return Ok(LivePlan { plan: plan(&snapshot), stored, ..LivePlan::default() });
        }
        let (handle, mut unread) = (&self.delivery.cluster.handle, None);
        let namespace = self.delivery.read_namespace().await?;
        if namespace == NamespaceState::NotAllowed {
            return Ok(GatePlan::blocked(demand, Outcome::NamespaceNotAllowed).into());
        }
        for name in route_names(&snapshot) {
            // A route that cannot be read may exist, and must not hold up its policy.
            let route =
                read_route(handle, &self.key.namespace, &name).await.unwrap_or_else(|error| {
                    unread = Some(self.delivery.runtime_fault("a read of the route", &error));
                    Some(Route::default())
                });
            snapshot.routes.extend(route.map(|route| (name, route)));
        }
        let is_taken = self.is_secret_taken().await.unwrap_or_else(|error| {
            unread = Some(self.delivery.runtime_fault("a read", &error));
            true
        });
        if is_taken {
            snapshot.sign_in = Err(Unusable::Secret);
        }
        let GatePlan { write, outcome } = plan(&snapshot);
        let denial = plan(&Snapshot { sign_in: Err(Unusable::Secret), ..snapshot }).write;
        Ok(LivePlan {
            denial: denial.filter(|denial| Some(denial) != write.as_ref()),
            plan: GatePlan { write, outcome: unread.or(outcome) },
            stored,
            lacks_namespace: namespace == NamespaceState::Missing,
        })
    }

    /// Whether somebody else's Secret has the name of the copy that the policy would read.
    async fn is_secret_taken(&self) -> Result<bool, Error> {
        if self.delivery.cached_copies().iter().any(|it| it.namespace == *self.key.namespace) {
            return Ok(false);
        }
        Ok(self.delivery.read_target().await?.is_some_and(|secret| !secret.is_ours()))
    }

    fn cached_route(&self, name: &str) -> Option<Route> {
        let key = (self.key.namespace.to_string(), name.to_owned());
        self.delivery.cluster.gates.routes.get(&key).as_deref().cloned()
    }

    /// Takes a snapshot that has no routes yet.
    fn snapshot(
        &self,
        demand: Demand,
        app: &App,
        labels: &Labels,
        policy: Option<Policy>,
    ) -> Snapshot {
        let redirect = policy.as_ref().and_then(|policy| policy.redirect.as_deref());
        Snapshot {
            demand,
            gate: self.gate,
            sign_in: self.sign_in(app, labels, redirect),
            host: app.host.as_ref().map(|host| host.name.clone()),
            route: self.login.route_of(&self.key.owner.name),
            policy,
            routes: BTreeMap::new(),
        }
    }

    /// `stored` is the redirect URI that the policy has now.
    fn sign_in(
        &self,
        app: &App,
        labels: &Labels,
        stored: Option<&str>,
    ) -> Result<SignIn, Unusable> {
        let parent = self.delivery.parent;
        let (issuer, client_id) = match (app.login_mode, &app.login) {
            (LoginMode::Byo, Some(own)) => (
                own.issuer.clone().filter(|url| is_issuer_url(url)).ok_or(Unusable::Issuer)?,
                own.client_id.clone().ok_or(Unusable::ClientId)?,
            ),
            (LoginMode::Platform | LoginMode::PlatformUnsupported, _) => {
                parent.platform_issuer_and_client().ok_or(Unusable::PlatformMode)?
            }
            _ => return Err(Unusable::Mode),
        };
        let redirect = parent.redirect(app, labels, |uri| stored == Some(uri));
        let redirect = redirect.map_err(|_| Unusable::Host)?;
        Ok(SignIn { issuer, client_id, redirect, secret: self.delivery.copy_name.clone() })
    }

    /// Makes the write that live reads show to be due, and returns what there is to report.
    pub async fn keep(&self, app: &App, labels: &Labels) -> Result<Option<Outcome>, Error> {
        let outcome = self.write_if_due(app, labels).await?;
        // No fault of the policy holds up a deletion.
        Ok(outcome.filter(|_| !self.demand(app, labels).lets_go()))
    }

    async fn write_if_due(&self, app: &App, labels: &Labels) -> Result<Option<Outcome>, Error> {
        let live = self.plan_live(app, labels).await;
        let Some(write) = &live.plan.write else { return Ok(live.plan.outcome) };
        let made = async {
            if live.lacks_namespace {
                let created = self.delivery.create_namespace().await;
                self.delivery.logged("creating the namespace", created)?;
            }
            let result = self.send(write, live.stored.as_ref(), app).await;
            if let (Err(WriteError::Failed(error)), Some(denial)) = (&result, &live.denial)
                && matches!(error.code(), Some(400 | 403 | 422))
            {
                let shut = self.send(denial, live.stored.as_ref(), app).await;
                self.delivery.logged("shutting the route", shut)?;
            }
            self.delivery.logged("writing the policy", result)
        };
        match made.await {
            Ok(()) => Ok(live.plan.outcome),
            Err(error) => error.into_outcome().map(Some),
        }
    }

    /// Describes the writes of [`keep`](Self::keep), and returns them with what it would report.
    pub async fn describe(
        &self,
        app: &App,
        labels: &Labels,
    ) -> (Vec<PlannedWrite>, Option<Outcome>) {
        let LivePlan { plan, stored, lacks_namespace, .. } = self.plan_live(app, labels).await;
        let verb = match (plan.write, stored) {
            (None, _) => return (Vec::new(), plan.outcome),
            (Some(PolicyWrite::Delete), _) => Verb::Delete,
            (_, Some(_)) => Verb::Change,
            (_, None) => Verb::Create,
        };
        let (at, CopyKey { namespace, name, .. }) = (&self.delivery.cluster.handle.name, &self.key);
        let first = lacks_namespace.then(|| Verb::Create.at(at, format!("namespaces/{namespace}")));
        (first.into_iter().chain([verb.at(at, self.api().describe(name))]).collect(), plan.outcome)
    }

    async fn send(
        &self,
        write: &PolicyWrite,
        stored: Option<&RawObject>,
        app: &App,
    ) -> Result<(), WriteError> {
        let (api, name) = (self.api(), &self.key.name);
        let track = |spec: Option<&Value>| {
            let intent = (app.revision, spec.map(Value::to_string));
            self.delivery.parent.writes().to(&api, name, "the content", intent)
        };
        let PolicyWrite::Set { spec, routes } = write else {
            let Some(stored) = stored else { return Ok(()) };
            let request = api.delete(name, stored.uid(), stored.resource_version());
            return track(None).send(request, |()| true).await;
        };
        let request = async {
            let (labels, annotations) = self.metadata(stored, routes);
            if let Some(stored) = stored {
                let fields = vec![
                    ("/metadata/labels", labels),
                    ("/metadata/annotations", annotations),
                    ("/spec", spec.clone()),
                ];
                return api.replace_fields(name, stored.resource_version(), fields).await;
            }
            let resource = self.gate.resource();
            let policy = json!({
                "apiVersion": resource.api_version,
                "kind": resource.kind,
                "metadata": {"name": name, "labels": labels, "annotations": annotations},
                "spec": spec,
            });
            api.create(&policy).await
        };
        let is_as_sent = |stored: &RawObject| is_current(&self.read(stored), spec, routes);
        track(Some(spec)).send(request, is_as_sent).await.map(drop)
    }

    /// Returns the labels and the annotations of the policy, with those that others have added.
    fn metadata(&self, stored: Option<&RawObject>, routes: &[String]) -> (Value, Value) {
        let DeliveryReconciler { controller, key, namespace, .. } = self.delivery;
        let owner = controller.installation.owner(key);
        let theirs = stored.map(|it| it.metadata.clone()).unwrap_or_default();
        let mut labels = theirs.labels.unwrap_or_default();
        labels.extend(controller.config.labels(&key.tenant).into_iter().chain(owner.labels()));
        let ours = [owner.annotation(), (PLACED_IN, namespace.into()), (ROUTES, routes.join(","))];
        let mut annotations = theirs.annotations.unwrap_or_default();
        annotations.extend(ours.map(|(key, value)| (key.to_owned(), value)));
        (json!(labels), json!(annotations))
    }

    fn read(&self, object: &RawObject) -> Policy {
        Policy::read(object, self.gate, &self.key.owner, self.delivery.controller)
    }

    fn api(&self) -> Api<RawObject> {
        self.delivery.cluster.handle.custom(&self.gate.resource(), &self.key.namespace)
    }
}

/// The routes on whose existence the plan depends.
fn route_names(snapshot: &Snapshot) -> BTreeSet<String> {
    let recorded = snapshot.policy.iter().flat_map(|policy| &policy.recorded_routes);
    recorded.chain([&snapshot.route]).cloned().collect()
}

/// Reads a route live. A cluster without the CRD has none.
pub async fn read_route(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
) -> Result<Option<Route>, Error> {
    match cluster.custom(&super::routes(), namespace).get(name).await {
        Err(error) if error.code() == Some(404) => Ok(None),
        found => Ok(found?.as_ref().map(Route::read)),
    }
}
