//! The bridge's rig with `login`, and the parts of the gateway and of the route's maker.

use std::{fs, path::Path};

use hostmark_webhook::names::tenant_hash;
use serde_json::{Value, json};

use crate::{
    bridge::Rig,
    harness::{Api, Install, decoded, eventually, until, with, yaml_documents},
};

/// hostmark never calls an issuer.
pub const ISSUER: &str = "https://localhost:28443/own";
const POLICIES: [&str; 4] =
    ["gateway.envoyproxy.io", "v1alpha1", "SecurityPolicy", "securitypolicies"];
const ROUTES: [&str; 4] = ["gateway.networking.k8s.io", "v1", "HTTPRoute", "httproutes"];

pub fn login() -> Value {
    json!({"gate": "envoyGateway", "callbackPath": "/auth/back"})
}

/// Sets up a rig with no webhook, whose Applications have [`login`].
pub async fn rig_with(install: Install, config: Value) -> Rig {
    let mut kinds = install.example("config")[0]["kinds"].take();
    kinds[0]["login"] = login();
    let rig = Rig::registered(install, with(&json!({"kinds": kinds}), config)).await;
    rig.install.unregister().await;
    install_crds(&rig.runtime).await;
    rig
}

/// Installs the real CRDs if `HOSTMARK_TEST_CRDS` names their directory, and otherwise stand-ins.
pub async fn install_crds(api: &Api) {
    for [group, version, kind, plural] in [POLICIES, ROUTES] {
        let is_served =
            async || !api.get(&format!("/apis/{group}/{version}/{plural}")).await.is_null();
        if is_served().await {
            continue;
        }
        let crd = if let Some(dir) = std::env::var_os("HOSTMARK_TEST_CRDS") {
            let file = Path::new(&dir).join(format!("{group}_{plural}.yaml"));
            yaml_documents(&fs::read_to_string(file).unwrap()).remove(0)
        } else {
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let version = json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
            json!({
                "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in"}},
                "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]},
            })
        };
        // Another test may be faster.
        let _ =
            api.try_create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crd).await;
        until(is_served).await;
    }
}

pub fn host(rig: &Rig, prefix: &str) -> String {
    format!("{prefix}-{}.apps.example.com", tenant_hash(&rig.tenant))
}

/// Creates a `byo` app with the host that the webhook would stamp.
pub async fn create_app(rig: &Rig, name: &str, changes: Value) {
    let spec = json!({"expose": {"fqdn": host(rig, name)}, "oidc": {"issuerURL": ISSUER}});
    rig.create_app(name, with(&json!({"spec": spec}), changes)).await;
}

/// Returns the app's `LoginEnforced` for its current generation, or null.
pub async fn condition(rig: &Rig, app: &str) -> Value {
    let app = rig.home.get(&rig.app(app)).await;
    let mut conditions = app["status"]["conditions"].as_array().into_iter().flatten();
    let ours = conditions.find(|condition| condition["type"] == "LoginEnforced");
    let current = ours.filter(|it| it["observedGeneration"] == app["metadata"]["generation"]);
    current.cloned().unwrap_or_default()
}

/// Waits until `LoginEnforced` has this reason, and `words` in its message.
pub async fn reports(rig: &Rig, app: &str, reason: &str, words: &str) {
    let fits =
        |it: &Value| it["reason"] == reason && it["message"].as_str().unwrap().contains(words);
    let found = eventually(async || condition(rig, app).await, fits).await;
    assert_eq!(found["status"], if reason == "Enforced" { "True" } else { "False" });
}

/// The policy, the route and the gate's copy of one app on one cluster.
pub struct Gate {
    pub api: Api,
    pub policies: String,
    pub policy: String,
    pub routes: String,
    pub route: String,
    pub secret: String,
    app: &'static str,
}

impl Gate {
    pub fn of(rig: &Rig, api: &Api, app: &'static str) -> Self {
        let [policies, routes] = [POLICIES, ROUTES].map(|[group, version, _, plural]| {
            format!("/apis/{group}/{version}/namespaces/{}/{plural}", rig.tenant)
        });
        let (policy, route) = (format!("{policies}/{app}-login"), format!("{routes}/{app}"));
        let secret = format!("{}/{app}-login-client", rig.secrets());
        Self { api: api.clone(), policies, policy, routes, route, secret, app }
    }

    pub async fn stored(&self) -> Value {
        self.api.get(&self.policy).await
    }

    /// Waits until the policy, which is null while there is none, is as `wanted`.
    pub async fn becomes(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(async || self.stored().await, wanted).await
    }

    /// Returns the client secret that the gateway would read, or an empty string.
    pub async fn value(&self) -> String {
        decoded(&self.api.get(&self.secret).await["data"]["client-secret"])
    }

    pub async fn holds(&self, value: &str) {
        eventually(async || self.value().await, |found| found == value).await;
    }

    pub async fn create_route(&self) {
        let route = json!({
            "apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute",
            "metadata": {"name": self.app},
            "spec": {"parentRefs": [{"namespace": "edge", "name": "public"}]},
        });
        self.api.create(&self.routes, &route).await;
    }

    /// Writes the gateway's conditions, each a type, a status and a reason, for this generation.
    pub async fn answer(&self, conditions: &[[&str; 3]]) {
        let generation = self.stored().await["metadata"]["generation"].take();
        let condition = |[name, status, reason]: &[&str; 3]| {
            json!({
                "type": name, "status": status, "reason": reason, "message": "the gateway's words",
                "observedGeneration": generation, "lastTransitionTime": "2026-01-01T00:00:00Z",
            })
        };
        let ancestor = json!({
            "ancestorRef": {"namespace": "edge", "name": "public"},
            "controllerName": "gateway.envoyproxy.io/gatewayclass-controller",
            "conditions": conditions.iter().map(condition).collect::<Value>(),
        });
        let status = json!({"status": {"ancestors": [ancestor]}});
        self.api.patch(&format!("{}/status", self.policy), status).await;
    }

    pub async fn accept(&self) {
        self.answer(&[["Accepted", "True", "Accepted"]]).await;
    }
}

/// Whether a policy refuses every request.
pub fn is_shut(policy: &Value) -> bool {
    policy["spec"]["authorization"] == json!({"defaultAction": "Deny"})
        && policy["spec"]["oidc"].is_null()
}
