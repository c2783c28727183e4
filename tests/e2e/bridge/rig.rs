//! The setup for the bridge's tests: an installation with the bridge enabled, and one tenant.

use hostmark_webhook::names::tenant_hash;
use http::Method;
use serde_json::{Value, json};

use crate::{
    explain::explains,
    harness::{
        Api, Cluster, Front, Install, Pod, Server, decoded, eventually, kubeconfig, until, with,
    },
};

pub const FINALIZER: &str = "infrastructure.kedge.faros.sh/application-bridge";
pub const KEY: &str = "oidc_client_secret";

/// An installation with the bridge enabled. No controller runs until a test starts one.
pub struct Rig {
    pub install: Install,
    /// The tenant's namespace on the home cluster, and by default on the runtime cluster too.
    pub tenant: String,
    pub home: Api,
    pub runtime: Api,
    /// The controller's proxy to the home cluster.
    pub home_front: Front,
    /// The controller's proxy to the runtime cluster.
    pub runtime_front: Front,
    pub runtime_token: String,
    pub pod: Pod,
}

impl Rig {
    /// Sets up a rig with this `bridge` config and no webhook, so that apps are stored as a test
    /// writes them.
    pub async fn new(bridge: Value) -> Self {
        let rig = Self::registered(Install::new().await, json!({"bridge": bridge})).await;
        rig.install.unregister().await;
        rig
    }

    /// Sets up a rig whose webhook configurations stay. The caller starts the webhook.
    pub async fn registered(install: Install, config: Value) -> Self {
        let config = with(&json!({"bridge": {"enabled": true}}), config);
        install.helm_install(json!({"config": config, "controller": {"runtime": {"kubeconfigSecret": "runtime"}}})).await;

        let cluster = Cluster::runtime().await;
        let runtime_token = install.install_runtime(&config).await;
        let (home, runtime) = (install.api.clone(), cluster.api().await);

        let (home_front, runtime_front) =
            (Front::before(install.cluster).await, Front::before(cluster).await);
        let access = install.dir.write(
            "runtime.kubeconfig",
            kubeconfig(&runtime_front.url, "", &json!({"token": runtime_token})),
        );
        let pod = install.pod("controller").await.through(&home_front, &install.dir);
        let pod = pod.flag(&format!("--runtime-kubeconfig={access}")).without("--leader-elect");

        let tenant = format!("{}-a", install.name);
        home.create("/api/v1/namespaces", &json!({"metadata": {"name": tenant}})).await;
        Self { install, tenant, home, runtime, home_front, runtime_front, runtime_token, pod }
    }

    /// Starts a controller with these extra flags.
    pub fn controller(&self, flags: &[&str]) -> Server {
        Server::spawn(
            &mut flags.iter().fold(self.pod.clone(), |pod, flag| pod.flag(flag)).command(),
        )
    }

    /// Writes a config with the example's kinds and `changes`, and returns the `--config` flag for
    /// it.
    pub fn config(&self, changes: Value) -> String {
        let base = json!({"installation": self.install.name, "bridge": {"enabled": true}});
        let config = with(&with(&self.install.example("config")[0], base), changes);
        format!(
            "--config={}",
            self.install.dir.write(&format!("config-{}", fastrand::u32(..)), config.to_string())
        )
    }

    /// Creates another tenant, on which the rig's methods then act.
    pub async fn switch_to(&mut self, suffix: &str) {
        self.tenant = format!("{}-{suffix}", self.install.name);
        self.home.create("/api/v1/namespaces", &json!({"metadata": {"name": self.tenant}})).await;
    }

    pub fn apps(&self) -> String {
        format!("/apis/{}/v1alpha1/namespaces/{}/applications", self.install.group, self.tenant)
    }

    pub fn app(&self, name: &str) -> String {
        format!("{}/{name}", self.apps())
    }

    pub fn secrets(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets", self.tenant)
    }

    /// Returns the API path of the tenant's source Secret, on the home cluster.
    pub fn source(&self) -> String {
        format!("{}/cloud-credentials", self.secrets())
    }

    /// Returns the API path of an app's copy of the source Secret, on the runtime cluster.
    pub fn copy(&self, app: &str) -> String {
        format!("{}-{app}", self.source())
    }

    /// Returns the labels that kedge puts on its Secrets, which make one adoptable.
    pub fn kedge_labels(&self) -> Value {
        json!({"kedge.faros.sh/tenant": tenant_hash(&self.tenant), "kedge.faros.sh/managed-by": "infrastructure-provider"})
    }

    pub async fn create_app(&self, name: &str, changes: Value) -> Value {
        self.home.create(&self.apps(), &with(&self.install.app(name), changes)).await
    }

    pub async fn set_mode(&self, name: &str, mode: &str) {
        self.home.patch(&self.app(name), json!({"spec": {"oidc": {"mode": mode}}})).await;
    }

    pub async fn set_source(&self, value: &str) {
        let secret = json!({"metadata": {"name": "cloud-credentials"}, "stringData": {KEY: value}});
        if self.home.send(Method::PATCH, &self.source(), &secret).await.is_err() {
            self.home.create(&self.secrets(), &secret).await;
        }
    }

    pub async fn create_runtime_namespace(&self, labels: Value) {
        self.runtime
            .create(
                "/api/v1/namespaces",
                &json!({"metadata": {"name": self.tenant, "labels": labels}}),
            )
            .await;
    }

    /// Creates the source Secret and an app, waits for the app's copy, and returns that.
    pub async fn bridged(&self, name: &str) -> Value {
        self.set_source("one").await;
        self.create_app(name, json!({})).await;
        self.reports(name, "SecretBridged").await;
        self.holds(name, "one").await
    }

    /// Returns the client secret in an app's copy, or an empty string if there is no copy.
    pub async fn value(&self, app: &str) -> String {
        decoded(&self.runtime.get(&self.copy(app)).await["data"][KEY])
    }

    /// Waits until an app's copy holds this value, and returns the copy.
    pub async fn holds(&self, app: &str, value: &str) -> Value {
        eventually(
            async || self.runtime.get(&self.copy(app)).await,
            |copy| decoded(&copy["data"][KEY]) == value,
        )
        .await
    }

    /// Waits until an app's condition has this reason for its current generation. The reasons that
    /// take a running Keycloak are explained here, in the tests that have started one anyway.
    pub async fn reports(&self, app: &str, reason: &str) -> Value {
        let condition = reports(&self.home, &self.app(app), reason).await;
        match reason {
            "ProviderRefused" if condition["message"].to_string().contains("manage-clients") => {
                Box::pin(explains(self, app, "ProviderRefused", "the role manage-clients")).await;
            }
            "ClientIDTaken" => {
                Box::pin(explains(self, app, "ClientIDTaken", "give the app another name")).await;
            }
            _ => {}
        }
        condition
    }

    /// Returns the tenant's Warning Events that have this reason.
    pub async fn warnings(&self, reason: &str) -> Vec<Value> {
        let selector = format!("fieldSelector=type=Warning,reason={reason}");
        let path = format!("/api/v1/namespaces/{}/events?{selector}", self.tenant);
        self.home.get(&path).await["items"].as_array().unwrap().clone()
    }

    /// Waits for a Warning Event on an app, and returns its message.
    pub async fn warned(&self, app: &str, reason: &str) -> String {
        let look = async || {
            let events = self.warnings(reason).await;
            events.into_iter().find(|event| event["involvedObject"]["name"] == app)
        };
        eventually(look, Option::is_some).await.unwrap()["message"].as_str().unwrap().to_owned()
    }

    pub async fn app_is_gone(&self, app: &str) {
        eventually(async || self.home.get(&self.app(app)).await, Value::is_null).await;
    }

    pub async fn copy_is_gone(&self, app: &str) {
        eventually(async || self.runtime.get(&self.copy(app)).await, Value::is_null).await;
    }

    /// Deletes an app and removes its finalizers, so that the bridge cannot clean up first.
    pub async fn force_delete(&self, app: &str) {
        self.home.delete(&self.app(app)).await;
        self.home.patch(&self.app(app), json!({"metadata": {"finalizers": null}})).await;
    }

    /// Lists the writes that the controller has requested, from the audit logs of both clusters.
    pub async fn writes(&self) -> Vec<String> {
        [self.install.cluster, Cluster::runtime().await]
            .map(|cluster| cluster.writes_by(&self.install.name))
            .concat()
    }
}

/// Waits until the app at this path has `OIDCConfigured` with this reason, and returns the
/// condition.
pub async fn reports(api: &Api, app: &str, reason: &str) -> Value {
    let look = async || {
        let app = api.get(app).await;
        let mut conditions = app["status"]["conditions"].as_array().into_iter().flatten();
        let ours = conditions.find(|condition| condition["type"] == "OIDCConfigured");
        ours.filter(|ours| ours["observedGeneration"] == app["metadata"]["generation"])
            .cloned()
            .unwrap_or_default()
    };
    let condition = eventually(look, |condition| condition["reason"] == reason).await;
    let holds = ["SecretBridged", "GateDisabled", "NotExposed"].contains(&reason);
    assert_eq!(condition["status"], if holds { "True" } else { "False" });
    condition
}

/// Waits until at least `count` reconciles have ended with `outcome`.
pub async fn reconciled(controller: &Server, outcome: &str, count: u32) {
    let series = format!(r#"reconciles_total{{controller="bridge",outcome="{outcome}"}}"#);
    let seen = async || {
        if controller.probe("/healthz").await { controller.metric(&series).await } else { None }
    };
    until(async || seen().await >= Some(count.into())).await;
}
