//! The setup for the kcp tests: a provider with hostmark installed, on the stand-in or a real kcp.

use std::{fs, process::Command};

use serde_json::{Value, json};

use super::{real::RealKcp, stand_in::StandIn};
use crate::{
    bridge::{KEY, reports},
    explain,
    harness::{
        Api, Cluster, Install, Pod, Run, Server, decoded, eventually, kubeconfig, repo, with,
        yaml_documents,
    },
};

pub const EXPORT: &str = "infrastructure.providers.kedge.faros.sh";
pub const SOURCE: &str = "/api/v1/namespaces/default/secrets/cloud-credentials";

/// The operations that the scenarios need from a kcp.
pub trait Kcp: Sized {
    /// Starts a kcp whose provider has the example APIExport, and no tenant yet.
    async fn start(install: &Install) -> Self;
    /// Returns the path of an administrator's kubeconfig for the provider's workspace.
    fn provider_kubeconfig(&self) -> &str;
    /// Returns a kubeconfig for the provider's workspace, with a service account's token.
    fn account_kubeconfig(&self, token: &str) -> String;
    /// Returns the text of an administrator's kubeconfig that also reaches the shards.
    fn administrators_kubeconfig(&self) -> String {
        fs::read_to_string(self.provider_kubeconfig()).unwrap()
    }
    fn endpoint_slice(&self) -> &str;
    /// Creates a workspace that has bound the APIExport.
    async fn workspace(&self, accept_claim: bool) -> Workspace;
    async fn set_claim(&self, workspace: &Workspace, accepted: bool);
    /// Deletes a workspace's APIBinding, and waits until it is gone.
    async fn delete_binding(&self, workspace: &Workspace);
    /// Deletes a workspace, and waits until it is gone.
    async fn delete_workspace(&self, workspace: &Workspace);
}

pub struct Workspace {
    /// The name of the workspace's logical cluster.
    pub name: String,
    /// The tenant's kubeconfig for the workspace.
    pub kubeconfig: String,
    pub api: Api,
}

pub struct Platform<K = StandIn> {
    pub kcp: K,
    pub install: Install,
    pub provider: Api,
    pub runtime: Api,
    pub controller: Pod,
    pub webhook: Pod,
}

pub type RealPlatform = Platform<RealKcp>;

impl<K: Kcp> Platform<K> {
    /// Installs the chart three times: on the home cluster, in the provider's workspace and on the
    /// runtime cluster.
    pub async fn new() -> Self {
        Box::pin(Self::with_config(|_| json!({}))).await
    }

    /// Like [`Self::new`], with the changes to the config that `changes` makes.
    pub async fn with_config(changes: impl FnOnce(&Install) -> Value) -> Self {
        let install = Install::new().await;
        let kcp = K::start(&install).await;
        let Install { name, dir, port, .. } = &install;
        let config =
            with(&json!({"kcp": {"endpointSlice": kcp.endpoint_slice()}}), changes(&install));
        let changes = json!({
            "config": config,
            "webhook": {"url": format!("https://127.0.0.1:{port}")},
            "controller": {"runtime": {"kubeconfigSecret": "runtime"}},
        });
        let values = with(&install.example("kcp/values")[0], changes);
        install.helm_install(values.clone()).await;

        let (provider, namespace) =
            (Api::connect(kcp.provider_kubeconfig()).await, format!("{name}-provider"));
        provider.create("/api/v1/namespaces", &json!({"metadata": {"name": namespace}})).await;
        let mut helm = install.helm("install");
        helm.args([
            "--namespace",
            &namespace,
            "--set=providerOnly=true",
            "--values",
            &dir.path("values.json"),
        ]);
        helm.env("KUBECONFIG", kcp.provider_kubeconfig()).run().ok();

        let pod = async |component| {
            let token = provider.token(&namespace, &format!("{name}-{component}")).await;
            let access = dir.write(&format!("{component}.kcp"), kcp.account_kubeconfig(&token));
            install.pod(component).await.mounting("/etc/hostmark/kcp/kubeconfig", &access)
        };
        let cluster = Cluster::runtime().await;
        let token = install.install_runtime(&values["config"]).await;
        let access = dir.write(
            "runtime.kubeconfig",
            kubeconfig(&cluster.url, &cluster.ca, &json!({"token": token})),
        );
        let controller = pod("controller")
            .await
            .flag(&format!("--runtime-kubeconfig={access}"))
            .without("--leader-elect");
        let webhook = pod("webhook").await;
        Self { kcp, provider, runtime: cluster.api().await, controller, webhook, install }
    }

    /// Starts a webhook, and waits until writes in `workspace` reach it.
    pub async fn start_webhook(&self, workspace: &Workspace) -> Server {
        let webhook = self.webhook.webhook(self.install.port).ready().await;
        self.install.in_effect_at(&workspace.api, &self.apps()).await;
        webhook
    }

    pub fn start_controller(&self) -> Server {
        Server::spawn(&mut self.controller.clone().flag("--orphan-grace=1s").command())
    }

    /// Returns `hostmark explain` for the app `shop`, in one workspace or in any.
    pub fn explain(&self, workspace: Option<&Workspace>) -> Command {
        let access = self.install.dir.write("admin.kcp", self.kcp.administrators_kubeconfig());
        let mut command = explain::of_pod(&self.install, &self.controller, "shop");
        command.args(["--kcp-kubeconfig", &access]);
        command.args(workspace.map(|workspace| format!("--tenant={}", workspace.name)));
        command
    }

    pub fn apps(&self) -> String {
        format!("/apis/{}/v1alpha1/applications", self.install.group)
    }

    pub fn app(&self, name: &str) -> String {
        format!("{}/{name}", self.apps())
    }

    pub async fn create_app(&self, workspace: &Workspace, name: &str) -> Value {
        workspace.api.create(&self.apps(), &self.install.app(name)).await
    }

    /// Creates a source Secret and the app `shop`, and waits for the app's copy.
    pub async fn bridged(&self, workspace: &Workspace, value: &str) {
        workspace.create_source(value).await;
        self.create_app(workspace, "shop").await;
        self.reports(workspace, "SecretBridged").await;
        self.holds(workspace, value).await;
    }

    pub async fn reports(&self, workspace: &Workspace, reason: &str) -> Value {
        reports(&workspace.api, &self.app("shop"), reason).await
    }

    /// Returns the client secret in the copy for `shop`, or an empty string if there is no copy.
    pub async fn value(&self, workspace: &Workspace) -> String {
        let copy =
            format!("/api/v1/namespaces/{}-default/secrets/cloud-credentials-shop", workspace.name);
        decoded(&self.runtime.get(&copy).await["data"][KEY])
    }

    pub async fn holds(&self, workspace: &Workspace, value: &str) {
        eventually(async || self.value(workspace).await, |held| held == value).await;
    }
}

impl Workspace {
    pub async fn create_source(&self, value: &str) {
        let (collection, name) = SOURCE.rsplit_once('/').unwrap();
        self.api
            .create(collection, &json!({"metadata": {"name": name}, "stringData": {KEY: value}}))
            .await;
    }

    pub async fn rotate(&self, value: &str) {
        self.api.patch(SOURCE, json!({"stringData": {KEY: value}})).await;
    }
}

/// Returns the example APIBinding, with every claim accepted or every claim rejected.
pub fn binding(accepted: bool) -> Value {
    let mut binding =
        yaml_documents(&fs::read_to_string(repo("manifests/examples/kcp/binding.yaml")).unwrap())
            .remove(0);
    for claim in binding["spec"]["permissionClaims"].as_array_mut().unwrap() {
        claim["state"] = if accepted { "Accepted" } else { "Rejected" }.into();
    }
    binding
}
