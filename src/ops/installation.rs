//! An installation of hostmark as `audit`, `doctor`, `explain` and `release` see it: from outside,
//! by reading its objects once.

use anyhow::{Context, Result};
use hostmark_webhook::{Kind, RouteKind};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;

use crate::{
    cluster::{Api, Cluster, Metadata, RawObject, Shards, app_resource, route_resource},
    config::Config,
    reconcile::{Controller, Key, LeaderElection, Objects, Reconciled},
};

pub struct Installation {
    pub config: Config,
    pub home: Cluster,
    /// hostmark's own namespace on the home cluster.
    pub namespace: String,
    /// The cluster or kcp workspace that defines the app kinds, and where the webhook is registered.
    pub provider: Cluster,
    /// The API servers that hold tenants' apps.
    pub shards: Shards,
}

/// A stored object's key, and the API through which it is read and written.
pub struct ObjectRef {
    pub api: Api<RawObject>,
    pub key: Key,
}

/// An object that has the finalizer of one of the controllers.
pub struct HeldObject {
    pub object: ObjectRef,
    pub finalizer: String,
    /// The type of the condition in which its controller reports a failure.
    pub condition: &'static str,
    pub deleted_at: Option<Timestamp>,
}

impl Installation {
    /// Calls `visit` with each app of one kind, and with its JSON. Returns whether the kind is served.
    pub async fn for_each_app(
        &self,
        kind: &Kind,
        mut visit: impl FnMut(ObjectRef, &RawObject, &str),
    ) -> Result<bool> {
        let tenancy = self.config.tenancy;
        let resource = app_resource(kind);
        let mut is_served = true;
        for shard in self.shards.list().await? {
            let apps = shard.of_all_tenants(tenancy).custom(&resource, "");
            let listed = apps.for_each("", |app, json| {
                // An app that has no tenant is visited too, so that `audit` can report that.
                let key = Key::of_app(&app, kind, tenancy)
                    .unwrap_or_else(|| Key::of_namespaced(&kind.qualified(), &app));
                let api = apps.at(shard.of_tenant(tenancy, &key.tenant), app.namespace());
                visit(ObjectRef { api, key }, &app, json);
            });
            is_served &=
                listed.await.with_context(|| format!("cannot list {apps} in {}", shard.name))?;
        }
        if !is_served {
            let Kind { resource, group, version, .. } = kind;
            tracing::warn!("{resource}.{group} {version} is not served; check kinds in the config");
        }
        Ok(is_served)
    }

    /// Calls `visit` with each route of one kind, and with its JSON. Returns whether the kind is served.
    pub async fn for_each_route(
        &self,
        kind: RouteKind,
        mut visit: impl FnMut(Key, &RawObject, &str),
    ) -> Result<bool> {
        let (routes, kind) = (self.home.custom(&route_resource(kind), ""), kind.qualified());
        let listed = routes
            .for_each("", |route, json| visit(Key::of_namespaced(&kind, &route), &route, json));
        listed.await.with_context(|| format!("cannot list {routes}"))
    }

    /// Whether the chart sends the routes of a namespace to the webhook.
    pub fn reviews_routes_in(&self, namespace: &str) -> bool {
        !namespace.starts_with("kube-") && namespace != self.namespace
    }

    /// Lists the objects that have the finalizer of one of `controllers`.
    pub async fn held_objects(
        &self,
        controllers: &[Box<dyn Controller>],
    ) -> Result<Vec<HeldObject>> {
        let mut held = Vec::new();
        for controller in controllers {
            let Reconciled { objects, finalizer, condition } = controller.reconciles();
            let keep_if_held = |object, stored: &RawObject| {
                if stored.has_finalizer(&finalizer) {
                    let deleted_at = stored.metadata.deletion_timestamp.as_ref().map(|time| time.0);
                    let finalizer = finalizer.clone();
                    held.push(HeldObject { object, finalizer, condition, deleted_at });
                }
            };
            self.for_each_of(&objects, keep_if_held).await?;
        }
        Ok(held)
    }

    /// Calls `visit` with each of the objects that a controller reconciles.
    pub async fn for_each_of(
        &self,
        objects: &Objects,
        mut visit: impl FnMut(ObjectRef, &RawObject),
    ) -> Result<()> {
        match objects {
            Objects::Apps => {
                for kind in self.config.kinds.iter().filter(|kind| kind.is_bridged()) {
                    self.for_each_app(kind, |object, app, _| visit(object, app)).await?;
                }
            }
            Objects::AtHome { resource, namespace } => {
                let collection = self.home.custom(resource, namespace);
                let kind = format!("{}.{}", resource.kind, resource.group);
                let listed = collection.for_each("", |stored, _| {
                    let api = collection.at(self.home.clone(), stored.namespace());
                    visit(ObjectRef { api, key: Key::of_namespaced(&kind, &stored) }, &stored);
                });
                listed.await.with_context(|| format!("cannot list {collection}"))?;
            }
        }
        Ok(())
    }

    /// Returns the namespace in which a controller holds the Lease named `lease`, if one does. It
    /// searches every namespace, so that a forgotten `--namespace` does not hide a running one.
    pub async fn namespace_of_leader(&self, lease: &str) -> Result<Option<String>> {
        let mut found = None;
        let leases = self.home.unparsed::<Lease>("");
        let listed = leases.for_each("", |stored, _| {
            let is_held = stored.spec.parse().is_some_and(|spec| LeaderElection::seems_held(&spec));
            if stored.name() == lease && is_held {
                found = Some(stored.namespace().to_owned());
            }
        });
        listed.await.context("cannot tell whether the controller runs")?;
        Ok(found)
    }
}
