//! Real API servers, started on first use and shared by all tests.

use std::{
    fs::File,
    process::{Child, Command, Stdio},
    sync::{LazyLock, Mutex},
};

use serde_json::json;
use tokio::sync::OnceCell;

use super::{Api, Pki, Scratch, eventually, free_port, tool};

const ADMIN_TOKEN: &str = "admin";

/// Statics are never dropped. So each shared program runs under a shell that ends it when this
/// program's end of a pipe closes, however that comes about.
static TETHERS: Mutex<Vec<Child>> = Mutex::new(Vec::new());

static DIR: LazyLock<Scratch> = LazyLock::new(|| {
    let dir = Scratch::new();
    tether(Command::new("sh").args([
        "-c",
        r#"trap '' INT; read -r _; rm -rf "$0""#,
        &dir.path(""),
    ]));
    dir
});

static ETCD: LazyLock<String> = LazyLock::new(|| {
    let [client, peer] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
    let flags = [
        format!("--data-dir={}", DIR.path("etcd")),
        format!("--listen-client-urls={client}"),
        format!("--advertise-client-urls={client}"),
        format!("--listen-peer-urls={peer}"),
        "--unsafe-no-fsync".to_owned(),
    ];
    start_shared("etcd", tool("etcd").args(flags));
    client
});

fn tether(shell: &mut Command) {
    TETHERS.lock().unwrap().push(shell.stdin(Stdio::piped()).spawn().unwrap());
}

fn start_shared(name: &str, program: &Command) {
    let log = File::create(DIR.path(&format!("{name}.log"))).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"trap '' INT; "$@" & read -r _; kill -9 $!"#, name]);
    shell.arg(program.get_program()).args(program.get_args());
    tether(shell.stdout(log.try_clone().unwrap()).stderr(log));
}

pub struct Cluster {
    /// An administrator's.
    pub kubeconfig: String,
}

impl Cluster {
    /// Where the apps and hostmark itself live.
    pub async fn home() -> &'static Self {
        static HOME: OnceCell<Cluster> = OnceCell::const_new();
        HOME.get_or_init(|| Self::start("home")).await
    }

    async fn start(name: &str) -> Self {
        let (pki, port) = (Pki::new(), free_port());
        let write = |file: &str, content: &str| DIR.write(&format!("{name}-{file}"), content);
        let serving = pki.issue(name);
        let (certificate, key) =
            (write("tls.crt", &serving.certificate), write("tls.key", &serving.key));
        let tokens = write("tokens.csv", &format!("{ADMIN_TOKEN},admin,admin,system:masters\n"));
        let flags = [
            format!("--etcd-servers={}", *ETCD),
            format!("--etcd-prefix=/{name}"),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={certificate}"),
            format!("--tls-private-key-file={key}"),
            format!("--service-account-key-file={certificate}"),
            format!("--service-account-signing-key-file={key}"),
            format!("--token-auth-file={tokens}"),
        ];
        start_shared(
            name,
            tool("kube-apiserver").args(flags).args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-cluster-ip-range=10.96.0.0/16",
                "--authorization-mode=RBAC",
            ]),
        );

        let server = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": write("ca.crt", &pki.ca())});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": server}],
            "users": [{"name": name, "user": {"token": ADMIN_TOKEN}}],
        });
        let cluster = Self { kubeconfig: write("kubeconfig", &kubeconfig.to_string()) };
        let api = cluster.api().await;
        let log = || std::fs::read_to_string(DIR.path(&format!("{name}.log"))).unwrap();
        let ready = async || if api.is_ready().await { Ok(()) } else { Err(log()) };
        eventually(ready, Result::is_ok).await.unwrap();
        cluster
    }

    pub async fn api(&self) -> Api {
        Api::connect(&self.kubeconfig).await
    }
}
