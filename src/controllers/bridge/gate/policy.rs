//! What the bridge keeps of policies and routes, and the watches that fill those caches.

use futures::future::join_all;
use hostmark_webhook::Kinds;
use serde_json::Value;

use super::{Answer, Gate, GatewayName};
use crate::{
    cluster::{Error, Metadata, RawField, RawObject, Selector},
    controllers::bridge::{
        BridgeController,
        copy::{CopyKey, PLACED_IN},
        fleet::RuntimeCluster,
        observe::is_object_name,
        reconciler::Reconciler,
        source::Digest,
    },
    reconcile::{Cache, Changed, Key, Owner, Ownership, abridged},
};

/// The annotation that names the routes at which the bridge has aimed a policy. It tells a route of
/// an earlier config, which must stay guarded, from one that an edit has added.
pub const ROUTES: &str = "hostmark.dev/routes";
const MAX_ROUTES: usize = 16;
/// The most entries that the Gateway API allows in a route's `parentRefs`.
const MAX_PARENTS: usize = 32;
/// The same for its `hostnames`.
const MAX_HOSTNAMES: usize = 16;

/// What the bridge knows of a policy that has the name of an app's.
#[derive(Clone, Default)]
pub struct Policy {
    pub uid: String,
    pub resource_version: String,
    pub is_ours: bool,
    /// Whether it has all the labels and annotations that say whose it is.
    pub is_marked: bool,
    pub terminating: bool,
    pub spec: Option<Digest>,
    pub redirect: Option<String>,
    /// The names in the annotation [`ROUTES`].
    pub recorded_routes: Vec<String>,
    /// The routes at which it is aimed.
    pub routes: Vec<String>,
    pub answers: Vec<(GatewayName, Answer)>,
}

/// What the bridge knows of a route.
#[derive(Clone, Default)]
pub struct Route {
    /// Its parents, other than Services.
    pub gateways: Vec<GatewayName>,
    hostnames: Vec<String>,
}

/// One cluster's policies and routes. Nothing is watched unless a kind has `login`.
pub struct GateCaches {
    /// This installation's policies for each gate in use, grouped by namespace.
    pub policies: Vec<(&'static dyn Gate, Cache<CopyKey, Policy>)>,
    /// Every route, by its namespace and name.
    pub routes: Cache<(String, String), Route>,
}

/// Returns the name of an app's policy.
pub fn name(app: &Key) -> String {
    format!("{}-login", app.name)
}

pub fn digest_of(mut spec: Value) -> Digest {
    spec.sort_all_objects();
    Digest::of(spec.to_string().as_bytes())
}

impl Policy {
    /// Returns `None` for another installation's policy, and for a clone of one of ours.
    pub fn cache_entry(
        object: &RawObject,
        gate: &dyn Gate,
        controller: &BridgeController,
    ) -> Option<(CopyKey, Self)> {
        let Owner { installation, key: owner } = Owner::recorded_on(object)?;
        let (namespace, name) = (object.namespace(), name(&owner));
        let is_original = object.name() == name
            && object.annotation(PLACED_IN).is_none_or(|placed_in| placed_in == namespace);
        (installation == controller.installation && is_original).then(|| {
            let policy = Self::read(object, gate, &owner, controller);
            (CopyKey { owner, namespace: namespace.into(), name }, policy)
        })
    }

    pub fn read(
        object: &RawObject,
        gate: &dyn Gate,
        app: &Key,
        controller: &BridgeController,
    ) -> Self {
        let (owner, labels) =
            (controller.installation.owner(app), controller.config.labels(&app.tenant));
        let recorded = object.annotation(ROUTES).unwrap_or_default().split(',');
        Self {
            uid: object.uid().to_owned(),
            resource_version: object.resource_version().to_owned(),
            is_ours: owner.ownership_of(object) == Ownership::Ours,
            is_marked: owner.is_fully_recorded_on(object)
                && labels.iter().all(|(key, value)| object.label(key) == Some(value))
                && object.annotation(PLACED_IN) == Some(object.namespace()),
            terminating: object.is_terminating(),
            spec: object.spec.to_value().map(digest_of),
            redirect: gate.redirect(object).as_deref().map(abridged),
            recorded_routes: route_names(recorded.map(str::to_owned)),
            routes: route_names(gate.routes(object).into_iter()),
            answers: gate.answers(object),
        }
    }
}

/// Keeps only what can be a route's name, because each may become a part of a URL.
fn route_names(all: impl Iterator<Item = String>) -> Vec<String> {
    all.filter(|name| is_object_name(name)).take(MAX_ROUTES).collect()
}

impl Route {
    pub fn read(object: &RawObject) -> Self {
        let is_gateway = |it: &RawField| !it.get("kind").is("Service");
        let read = |parent: RawField| {
            let mut gateway = GatewayName::read(&parent);
            gateway.namespace.get_or_insert_with(|| object.namespace().to_owned());
            gateway
        };
        let parents = object.spec.get("parentRefs");
        let hostnames = object.spec.get("hostnames");
        let hostnames = hostnames.items().take(MAX_HOSTNAMES).filter_map(|it| it.parse::<String>());
        Self {
            gateways: parents.items().take(MAX_PARENTS).filter(is_gateway).map(read).collect(),
            hostnames: hostnames.map(|name| abridged(&name)).collect(),
        }
    }

    /// A route that names no hosts takes those of its listeners.
    pub fn serves(&self, host: &str) -> bool {
        let covers =
            |name: &String| name.strip_prefix('*').map_or(name == host, |it| host.ends_with(it));
        self.hostnames.is_empty() || self.hostnames.iter().any(covers)
    }
}

impl GatewayName {
    pub fn read(reference: &RawField) -> Self {
        let text = |key| reference.get(key).parse::<String>().as_deref().map(abridged);
        Self { namespace: text("namespace"), name: text("name").unwrap_or_default() }
    }

    /// Whether this entry of a policy's status is about a route's `parent`.
    pub fn is(&self, parent: &Self) -> bool {
        self.name == parent.name && (self.namespace.is_none() || self.namespace == parent.namespace)
    }
}

impl GateCaches {
    pub fn new(kinds: &Kinds) -> Self {
        let cache =
            || Cache::grouped_by(|key: &CopyKey, _: &Policy| Some(key.namespace.to_string()));
        let policies = super::in_use(kinds).map(|gate| (gate, cache())).collect();
        Self { policies, routes: Cache::default() }
    }

    pub fn policies_of(&self, gate: &dyn Gate) -> Option<&Cache<CopyKey, Policy>> {
        self.policies.iter().find(|(own, _)| own.name() == gate.name()).map(|(_, cache)| cache)
    }

    /// Waits for the first lists, and fails if one did for another cause than a missing CRD.
    pub async fn wait_until_synced(&self) -> Result<(), Error> {
        for (_, cache) in &self.policies {
            cache.wait_until_synced().await?;
            self.routes.wait_until_synced().await?;
        }
        Ok(())
    }
}

impl Reconciler<'_> {
    /// Watches one cluster's policies and routes for ever, if any kind has `login`.
    pub async fn watch_gates(&self, cluster: &RuntimeCluster) {
        let policies = &cluster.gates.policies;
        if !policies.is_empty() {
            let each =
                policies.iter().map(|(gate, cache)| self.watch_policies(cluster, *gate, cache));
            tokio::join!(join_all(each), self.watch_routes(cluster));
        }
    }

    async fn watch_policies(
        &self,
        cluster: &RuntimeCluster,
        gate: &dyn Gate,
        cache: &Cache<CopyKey, Policy>,
    ) {
        let selector = Selector::Labels(self.controller.installation.selector());
        let watch = self.context.watch(cluster.handle.custom(&gate.resource(), ""), selector);
        let to_entry = |object: &RawObject| Policy::cache_entry(object, gate, self.controller);
        cache.sync_with(watch, to_entry, |changed| self.enqueue_owner(cluster, &changed)).await;
    }

    async fn watch_routes(&self, cluster: &RuntimeCluster) {
        let watch = self.context.watch(cluster.handle.custom(&super::routes(), ""), Selector::All);
        let to_entry = |route: &RawObject| {
            Some(((route.namespace().to_owned(), route.name().to_owned()), Route::read(route)))
        };
        let notify = |changed: Changed<'_, (String, String)>| match changed {
            Changed::One((namespace, name)) => {
                let beside = cluster.gates.policies.iter().flat_map(|it| it.1.group(namespace));
                for (key, _) in beside.filter(|(_, policy)| policy.routes.contains(name)) {
                    self.enqueue_owner(cluster, &Changed::One(&*key));
                }
            }
            Changed::Status(_) => {}
            Changed::All => self.enqueue_owner(cluster, &Changed::All),
        };
        cluster.gates.routes.sync_with(watch, to_entry, notify).await;
    }
}
