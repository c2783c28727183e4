//! Plays the API server for `review` and `test`: wraps an app or a route in an `AdmissionReview`,
//! and applies the reply.

use std::sync::Arc;

use anyhow::Result;
use hostmark_webhook::{Admission, Phase, Reply, RouteKind, Tenancy};
use k8s_openapi::api::authentication::v1::UserInfo;
use serde_json::{Value, json};

use crate::{config::Config, input::Identity, ops::NamespaceList};

/// The webhook's decision, with manifests in place of a cluster.
pub struct Offline {
    admission: Admission,
    pub namespaces: Arc<NamespaceList>,
    phase: Phase,
}

/// What the API server knows of a write, beside its object.
pub struct Request<'a> {
    pub resource: &'a str,
    pub tenant: &'a str,
    /// The stored object, which makes the write an update.
    pub old: Option<&'a Value>,
    pub user: &'a UserInfo,
}

impl Offline {
    /// Takes the Namespaces from `manifests`, where each replaces an earlier one of its name.
    pub fn new(config: &Config, phase: Phase, manifests: &[&[Value]]) -> Result<Self> {
        let mut admission = config.admission()?;
        let mut namespaces = NamespaceList::empty(config);
        for manifests in manifests {
            namespaces.add_manifests(manifests)?;
        }
        let namespaces = Arc::new(namespaces);
        admission.namespaces = Some(namespaces.clone());
        Ok(Self { admission, namespaces, phase })
    }

    /// Returns an object's resource, if the object is an app or a route that the config reviews.
    pub fn resource_of(&self, object: &Identity) -> Option<&str> {
        let app = object.among(&self.admission.kinds).map(|kind| kind.resource.as_str());
        app.or(object.among_routes(&self.admission.routes).map(RouteKind::resource))
    }

    /// Whether `namespaceSelector` keeps an object from being reviewed. A route is judged anywhere.
    pub fn skips(&self, object: &Identity, tenant: &str) -> bool {
        object.among_routes(&self.admission.routes).is_none() && !self.namespaces.selects(tenant)
    }

    /// Answers a whole `AdmissionReview`.
    pub fn answer(&self, review: &Value) -> Reply {
        self.admission.review(self.phase, review.to_string().as_bytes())
    }

    /// Reviews a write of `object`, and stamps it in place if it is admitted.
    pub fn write(&self, object: &mut Value, request: &Request<'_>) -> Result<Reply> {
        let Request { resource, tenant, old, user } = *request;
        let sent = self.with_tenant(object, tenant);
        let identity = Identity::of(&sent);
        let (group, version) = identity.group_and_version();
        let mut user_info = json!({"username": "", "groups": []});
        json_patch::merge(&mut user_info, &json!(user));
        let kind = json!({"group": group, "version": version, "kind": identity.kind});
        let resource = json!({"group": group, "version": version, "resource": resource});
        let (operation, options) =
            if old.is_some() { ("UPDATE", "UpdateOptions") } else { ("CREATE", "CreateOptions") };
        let reply = self.answer(&json!({
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "request": {
                "uid": "offline",
                "kind": kind,
                "resource": resource,
                "requestKind": kind,
                "requestResource": resource,
                "name": identity.name,
                "namespace": identity.namespace,
                "operation": operation,
                "options": {"apiVersion": "meta.k8s.io/v1", "kind": options, "dryRun": ["All"]},
                "userInfo": user_info,
                "dryRun": true,
                "object": sent,
                "oldObject": old.map(|old| self.with_tenant(old, tenant)),
            },
        }));
        if let Some(patch) = reply.patch() {
            json_patch::patch(object, patch)?;
        }
        Ok(reply)
    }

    /// Returns the object as a webhook would see it, after the API server has filled in its tenant.
    fn with_tenant(&self, object: &Value, tenant: &str) -> Value {
        let metadata = match self.admission.tenancy {
            Tenancy::Namespace => json!({"namespace": tenant}),
            Tenancy::Kcp => json!({"annotations": {Tenancy::KCP_CLUSTER: tenant}}),
        };
        let mut object = object.clone();
        let own = &mut object["metadata"];
        if own.is_object() || own.is_null() {
            json_patch::merge(own, &metadata);
        }
        object
    }
}

/// Returns the tenant that a manifest names, if it names one.
pub fn tenant_of(object: &Value, tenancy: Tenancy) -> Option<&str> {
    let tenant = match tenancy {
        Tenancy::Namespace => &object["metadata"]["namespace"],
        Tenancy::Kcp => &object["metadata"]["annotations"][Tenancy::KCP_CLUSTER],
    };
    tenant.as_str().filter(|tenant| !tenant.is_empty())
}
