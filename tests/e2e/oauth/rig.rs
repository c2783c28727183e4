//! The setup for the `oauth` controller's tests.

use std::fs;

use hostmark_webhook::names::{owner_id, tenant_hash};
use http::Method;
use serde_json::{Value, json};

use super::gitlab::{GitLab, LIST};
use crate::harness::{Action, Api, Front, Install, Pod, Server, decoded, eventually, until, with};

/// An installation with only the `oauth` controller, a double of GitLab, and a grant for the
/// installation's namespace.
pub struct Rig {
    pub install: Install,
    pub api: Api,
    pub gitlab: GitLab,
    pub front: Front,
    pub pod: Pod,
    /// The name of the one provider.
    provider: Value,
}

impl Rig {
    /// Sets up a rig, with `grant` merged over the default grant.
    pub async fn new(grant: Value) -> Self {
        Self::with_provider(None, grant).await
    }

    /// Like [`Self::new`], with this entry of `identityProviders` in place of the double's.
    pub async fn with_provider(other: Option<Value>, grant: Value) -> Self {
        let (install, gitlab) = (Install::new().await, GitLab::start().await);
        let Install { name, dir, api, .. } = &install;
        install.ensure_own_crd("oauthclients").await;

        let provider = json!({"url": gitlab.url, "tokenFile": dir.write("token", "first\n"), "caFile": dir.write("ca.crt", &gitlab.ca)});
        let provider = other.unwrap_or(json!({"name": "gitlab", "gitlab": provider}));
        let granted = json!({"provider": provider["name"], "namespaces": [name], "scopes": ["openid", "email", "unknown"], "redirectHosts": ["*.example.com"]});
        let config = json!({
            "identityProviders": [provider],
            "oauth": {"enabled": true, "pollInterval": "1s", "grants": [with(&granted, grant)]},
            "bridge": {"restartConsumers": true},
        });
        let values =
            json!({"config": config, "webhook": {"enabled": false}, "crds": {"install": false}});
        install.helm_install_only(&values);

        let front = Front::before(install.cluster).await;
        let pod = install
            .pod("controller")
            .await
            .through(&front, dir)
            .without("--leader-elect")
            .flag("--log-level=trace");
        front.confine("oauthclients", name);
        Self { api: api.clone(), gitlab, front, pod, install, provider: provider["name"].clone() }
    }

    /// Makes the API server's proxy answer 500 to each request for which `fails` is true.
    pub fn fail(&self, fails: impl Fn(&Method, &str) -> bool + Send + 'static) {
        self.front.judge(
            move |method, uri| if fails(method, uri) { Action::Fail(500) } else { Action::Pass },
        );
    }

    pub fn controller(&self) -> Server {
        Server::spawn(&mut self.pod.command())
    }

    /// Starts a controller whose config has no grants.
    pub fn controller_without_grant(&self) -> Server {
        let values: Value =
            serde_json::from_slice(&fs::read(self.install.dir.path("values.json")).unwrap())
                .unwrap();
        let config = with(
            &values["config"],
            json!({"installation": self.install.name, "oauth": {"grants": []}}),
        );
        let flag =
            format!("--config={}", self.install.dir.write("withdrawn.json", config.to_string()));
        Server::spawn(&mut self.pod.clone().flag(&flag).command())
    }

    pub fn clients(&self) -> String {
        format!("/apis/hostmark.dev/v1alpha1/namespaces/{}/oauthclients", self.install.name)
    }

    pub fn client(&self, name: &str) -> String {
        format!("{}/{name}", self.clients())
    }

    pub fn secret(&self, name: &str) -> String {
        format!("/api/v1/namespaces/{}/secrets/{name}", self.install.name)
    }

    /// Returns the marker that ends the name of a client's application.
    pub fn marker(&self, name: &str) -> String {
        let home = self.install.name.as_str();
        let id = owner_id([home, home, home, "OAuthClient.hostmark.dev", name]);
        format!("[hostmark:{}:{id}]", tenant_hash(&format!("{home}/{home}")))
    }

    /// Creates an `OAuthClient`, with `spec` merged over a valid one.
    pub async fn create(&self, name: &str, spec: Value) {
        let base = json!({
            "providerRef": {"name": self.provider}, "displayName": "Shop", "secretName": name, "scopes": ["openid", "email"],
            "redirectURIs": ["https://a.example.com/cb", "https://b.example.com/cb"],
        });
        let client = json!({"apiVersion": "hostmark.dev/v1alpha1", "kind": "OAuthClient", "metadata": {"name": name}, "spec": with(&base, spec)});
        self.api.create(&self.clients(), &client).await;
    }

    pub async fn ask_renewal(&self, name: &str, value: &str) {
        self.api
            .patch(
                &self.client(name),
                json!({"metadata": {"annotations": {"hostmark.dev/renew": value}}}),
            )
            .await;
    }

    pub async fn is_gone(&self, name: &str) {
        eventually(async || self.api.get(&self.client(name)).await, Value::is_null).await;
    }

    /// Waits until a client's `Synced` condition has this reason, and returns the status.
    pub async fn reports(&self, name: &str, reason: &str) -> Value {
        let current = |client: &Value| {
            client["status"]["conditions"][1]["reason"] == reason
                && client["status"]["observedGeneration"] == client["metadata"]["generation"]
        };
        eventually(async || self.api.get(&self.client(name)).await, current).await["status"].take()
    }

    /// Waits until a client's `Synced` condition has this reason, and these words in its message.
    pub async fn says(&self, name: &str, reason: &str, words: &str) {
        let message = async || self.reports(name, reason).await["conditions"][1]["message"].take();
        eventually(message, |message| message.as_str().unwrap().contains(words)).await;
    }

    /// Waits until GitLab has exactly one application and the Secret holds its credentials. Returns
    /// the client secret.
    pub async fn authenticates(&self, name: &str) -> String {
        let look = async || {
            let data = self.api.get(&self.secret(name)).await["data"].take();
            let held = ["application_id", "secret"].map(|key| decoded(&data[key]));
            let state = self.gitlab.state();
            let ours: Vec<_> = state
                .applications
                .iter()
                .filter(|application| application["owner"].is_null())
                .collect();
            matches!(ours[..], [only] if only["application_id"] == held[0] && only["secret"] == held[1]).then(|| held[1].clone())
        };
        eventually(look, Option::is_some).await.unwrap()
    }

    /// Waits until the controller has completed two more polls of GitLab.
    pub async fn polled(&self) {
        let so_far = self.gitlab.count(LIST);
        until(async || self.gitlab.count(LIST) >= so_far + 3).await;
    }
}
