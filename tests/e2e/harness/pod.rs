//! A stand-in for the kubelet, which runs a Deployment of the chart as a local process.

use std::{fs, process::Command};

use serde_json::{Value, json};

use super::{
    Front, Install, Scratch, Server,
    cluster::{ADMIN_TOKEN, kubeconfig},
    hostmark,
};

/// The command line of one of the chart's Deployments, with its ConfigMaps as files and a token of
/// its service account. Nothing runs until a test starts it.
#[derive(Clone)]
pub struct Pod {
    pub token: String,
    /// A binary to run in place of the one under test, such as an earlier release.
    pub binary: Option<String>,
    args: Vec<String>,
    kubeconfig: String,
    /// The directory that stands for the container's file system.
    root: String,
}

impl Pod {
    /// Reads the Deployment of `component`, which is `webhook` or `controller`, from the cluster.
    pub async fn of(install: &Install, component: &str) -> Self {
        Self::of_deployment(install, &format!("{}-{component}", install.name)).await
    }

    /// Reads the Deployment of this name from the installation's namespace.
    pub async fn of_deployment(install: &Install, deployment: &str) -> Self {
        let Install { name, api, dir, cluster, .. } = install;
        let deployment =
            api.get(&format!("/apis/apps/v1/namespaces/{name}/deployments/{deployment}")).await;
        let spec = &deployment["spec"]["template"]["spec"];
        let list = |value: &Value| value.as_array().unwrap().clone();
        let text = |value: &Value| value.as_str().unwrap().to_owned();

        let root = dir.path(&format!("pod-{}", fastrand::u32(..)));
        for mount in list(&spec["containers"][0]["volumeMounts"]) {
            let volume = list(&spec["volumes"])
                .into_iter()
                .find(|volume| volume["name"] == mount["name"])
                .unwrap();
            let Some(map) = volume["configMap"]["name"].as_str() else { continue };
            let map = api.get(&format!("/api/v1/namespaces/{name}/configmaps/{map}")).await;
            let path = format!("{root}{}", text(&mount["mountPath"]));
            fs::create_dir_all(&path).unwrap();
            for (file, content) in map["data"].as_object().unwrap() {
                fs::write(format!("{path}/{file}"), text(content)).unwrap();
            }
        }
        let args = list(&spec["containers"][0]["args"]);
        let args = args.iter().map(|arg| text(arg).replace("=/etc/", &format!("={root}/etc/")));
        let args = args.filter(|arg| !arg.contains("listen=")).collect();

        let token = api.token(name, &text(&spec["serviceAccountName"])).await;
        let kubeconfig = write_kubeconfig(dir, &cluster.url, &cluster.ca, &token);
        Self { token, binary: None, args, kubeconfig, root }
    }

    /// Makes the pod reach the home cluster through the proxy `front`.
    pub fn through(self, front: &Front, dir: &Scratch) -> Self {
        Self { kubeconfig: write_kubeconfig(dir, &front.url, "", &self.token), ..self }
    }

    /// Replaces `path` in the pod's config with the local `file`, because Secrets are not mounted
    /// here.
    pub fn mounting(self, path: &str, file: &str) -> Self {
        self.edit_config(path, file);
        self
    }

    pub fn config_file(&self) -> String {
        format!("{}/etc/hostmark/config/config.yaml", self.root)
    }

    pub fn runtime_kubeconfig(&self) -> Option<&str> {
        self.args.iter().find_map(|arg| arg.strip_prefix("--runtime-kubeconfig="))
    }

    /// Replaces text in the pod's config file, for the processes that start afterwards.
    pub fn edit_config(&self, old: &str, new: &str) {
        let config = self.config_file();
        let text = fs::read_to_string(&config).unwrap();
        assert!(text.contains(old), "no {old:?} in:\n{text}");
        fs::write(&config, text.replace(old, new)).unwrap();
    }

    /// Adds a flag, replacing the chart's flag of the same name.
    pub fn flag(mut self, flag: &str) -> Self {
        self.args.retain(|arg| arg.split('=').next() != flag.split('=').next());
        self.args.push(flag.to_owned());
        self
    }

    pub fn command(&self) -> Command {
        let mut command = self.binary.as_ref().map_or_else(hostmark, Command::new);
        command.env_clear().args(&self.args).env("KUBECONFIG", &self.kubeconfig);
        command
    }

    /// Returns another hostmark command, such as `doctor`, as an administrator would run it. It
    /// uses this pod's config and runtime kubeconfig.
    pub fn administer(&self, install: &Install, args: &str) -> Command {
        let mut command = hostmark();
        command.args(args.split(' ')).args([
            "--config",
            &self.config_file(),
            "--namespace",
            &install.name,
        ]);
        command.args(
            self.args.iter().filter(|arg| {
                arg.starts_with("--runtime-kubeconfig") && !args.starts_with("audit")
            }),
        );
        command.env("KUBECONFIG", &install.cluster.kubeconfig);
        command
    }

    /// Like [`Self::administer`], but reaches the home cluster through the proxy `front`.
    pub fn administer_through(&self, install: &Install, front: &Front, args: &str) -> Command {
        let mut command = self.administer(install, args);
        command.env("KUBECONFIG", write_kubeconfig(&install.dir, &front.url, "", ADMIN_TOKEN));
        command
    }

    /// Removes a flag that the chart sets.
    pub fn without(mut self, flag: &str) -> Self {
        self.args.retain(|arg| arg != flag);
        self
    }

    /// Starts the pod as a webhook that listens on `port`.
    pub fn webhook(&self, port: u16) -> Server {
        Server::spawn(self.command().arg(format!("--listen=127.0.0.1:{port}")))
    }
}

fn write_kubeconfig(dir: &Scratch, url: &str, ca: &str, token: &str) -> String {
    dir.write(
        &format!("kubeconfig-{}", fastrand::u32(..)),
        kubeconfig(url, ca, &json!({"token": token})),
    )
}
