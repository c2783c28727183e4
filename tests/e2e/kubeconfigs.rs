//! Tests that a kubeconfig and its environment work as they do in kubectl, which judges each case.

mod failures;
mod pages;
mod proxies;
mod renewal;
mod throttling;

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{
    ADMIN_TOKEN, Install, Output, Scratch, aside, hostmark, kubeconfig, tool, with,
};

/// A person at a terminal, who runs kubectl and hostmark with the same environment.
struct User {
    install: Install,
    config: String,
}

type Environment<'a> = [(&'a str, &'a str)];

impl User {
    async fn new() -> Self {
        let install = Install::new().await;
        let config = install.dir.write("config.json", install.example("config")[0].to_string());
        Self { install, config }
    }

    /// Writes a kubeconfig for the home cluster, with these changes to its `cluster`, and returns
    /// its path.
    fn kubeconfig(&self, changes: Value, user: &Value) -> String {
        let home = self.install.cluster;
        let mut file: Value = serde_json::from_str(&kubeconfig(&home.url, &home.ca, user)).unwrap();
        let cluster = &mut file["clusters"][0]["cluster"];
        *cluster = with(cluster, changes);
        self.install.dir.write(&format!("kubeconfig-{}", fastrand::u32(..)), file.to_string())
    }

    async fn run(&self, mut command: Command, files: &str, more: &Environment<'_>) -> Output {
        command.env_clear().env("HOME", self.install.dir.path("")).env("KUBECONFIG", files);
        command.envs(more.iter().copied());
        aside(command).await
    }

    /// Makes kubectl read a path that an anonymous caller may not read.
    async fn kubectl(&self, files: &str, more: &Environment<'_>) -> Output {
        let mut command = tool("kubectl");
        command.args(["get", "--raw=/api"]);
        self.run(command, files, more).await
    }

    async fn hostmark(&self, verb: &str, files: &str, more: &Environment<'_>) -> Output {
        let mut command = hostmark();
        command.args([verb, "--config", &self.config, "--namespace", &self.install.name]);
        self.run(command, files, more).await
    }

    /// Asserts that both kubectl and hostmark get in.
    async fn gets_in(&self, files: &str, more: &Environment<'_>) {
        self.kubectl(files, more).await.ok();
        self.hostmark("audit", files, more).await.exits(0).says("apps examined: 0");
    }

    /// Asserts that kubectl fails with these words, and returns what `doctor` says.
    async fn is_kept_out(&self, files: &str, more: &Environment<'_>, words: &str) -> Output {
        self.kubectl(files, more).await.exits(1).says(words);
        self.hostmark("doctor", files, more).await
    }
}

fn admin() -> Value {
    json!({"token": ADMIN_TOKEN})
}

/// Returns a kubeconfig's user whose exec plugin is this shell script. `$0` is a file in `dir`.
fn plugin(dir: &Scratch, script: &str) -> Value {
    json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "interactiveMode": "Never",
        "command": "/bin/sh",
        "args": ["-c", script, dir.path("credential")],
    }})
}

fn port_of(url: &str) -> u16 {
    url.rsplit(':').next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_token_file_may_end_in_a_newline_and_wins_over_a_token() {
    let user = User::new().await;
    let file = user.kubeconfig(json!({}), &json!({"tokenFile": "token"}));
    for ending in ["\n", "\r\n", " \n\n"] {
        user.install.dir.write("token", format!("{ADMIN_TOKEN}{ending}"));
        user.gets_in(&file, &[]).await;
    }
    let both = user.kubeconfig(json!({}), &json!({"tokenFile": "token", "token": "stale"}));
    user.gets_in(&both, &[]).await;

    user.install.dir.write("token", "hunter2\nhunter2\n");
    let output = user.is_kept_out(&file, &[], "invalid header field value").await;
    output.exits(2).says("/token has a line break");
    assert!(!output.stderr.contains("hunter2"), "{output:?}");
}

#[tokio::test]
async fn an_empty_setting_counts_as_absent_and_a_server_needs_no_scheme() {
    let user = User::new().await;
    let home = user.install.cluster;
    let ca = user.install.dir.write("ca.crt", &home.ca);
    for (cluster, credentials) in [
        (json!({}), json!({"tokenFile": "", "client-certificate": "", "client-key": ""})),
        (json!({}), json!({"client-certificate-data": "", "client-key-data": ""})),
        (json!({}), json!({"tokenFile": "lost"})),
        (json!({"certificate-authority-data": "", "certificate-authority": ca}), json!({})),
    ] {
        user.gets_in(&user.kubeconfig(cluster, &with(&admin(), credentials)), &[]).await;
    }
    // kubectl tries such a server over plain HTTP, so it is no yardstick here.
    let bare =
        user.kubeconfig(json!({"server": home.url.trim_start_matches("https://")}), &admin());
    user.hostmark("audit", &bare, &[]).await.exits(0).says("apps examined: 0");
}

#[tokio::test]
async fn a_list_skips_a_missing_file_but_not_a_broken_one() {
    let user = User::new().await;
    let dir = &user.install.dir;
    let (good, lost) = (user.kubeconfig(json!({}), &admin()), dir.path("lost"));
    let blank = dir.write("blank", "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\n");
    for list in [format!("{lost}:{good}"), format!("{good}::{lost}"), format!("{blank}:{good}")] {
        user.gets_in(&list, &[]).await;
    }

    let malformed = dir.write("malformed", "users: {token: hunter2");
    for (file, words) in [(malformed, "malformed is not valid YAML"), (dir.path(""), "directory")] {
        let list = format!("{good}:{file}");
        let output = user.is_kept_out(&list, &[], "error loading config file").await;
        output.exits(2).says(words).says("check KUBECONFIG");
        assert!(!output.stderr.contains("hunter2"), "{output:?}");
    }

    // kubectl is not asked, because with no file it would try a default address.
    let port = port_of(&user.install.cluster.url).to_string();
    let pod = [("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", &port)];
    let output = user.hostmark("audit", &format!("{lost}:{lost}2"), &pod).await;
    output.exits(2).says(&format!("no file of {lost}:{lost}2 exists"));
}

#[tokio::test]
async fn a_plugin_gives_a_token_and_its_output_is_never_quoted() {
    let user = User::new().await;
    let with_plugin = |script: &str| user.kubeconfig(json!({}), &plugin(&user.install.dir, script));
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": admin()});
    user.gets_in(&with_plugin(&format!("echo '{credential}'")), &[]).await;

    for (script, words) in [
        ("echo hunter2; echo sign in first >&2; exit 3", "failed (exit status: 3) sign in first"),
        ("echo '{hunter2'", "the exec plugin printed no ExecCredential"),
    ] {
        let output = user.is_kept_out(&with_plugin(script), &[], "getting credentials").await;
        output.exits(2).says(words);
        assert!(!output.stderr.contains("hunter2"), "{output:?}");
    }
}
