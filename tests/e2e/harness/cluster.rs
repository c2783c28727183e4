//! Real API servers, started on first use and shared by all tests.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::{LazyLock, Mutex, Once},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{Api, Pki, Run, Scratch, eventually, free_port, tool};

pub const ADMIN_TOKEN: &str = "admin";

/// The shells that supervise the shared programs. Statics are never dropped, so each shell ends its
/// program when the pipe from the test program closes, however the test program ends.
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
        "--quota-backend-bytes=8000000000".to_owned(),
    ];
    start_shared("etcd", tool("etcd").args(flags));
    client
});

fn tether(shell: &mut Command) {
    TETHERS.lock().unwrap().push(shell.stdin(Stdio::piped()).spawn().unwrap());
}

/// Returns a path in the directory that holds the shared programs' files.
pub fn shared_path(name: &str) -> String {
    DIR.path(name)
}

/// Starts a program that runs until the test program ends, with its log in the shared directory.
pub fn start_shared(name: &str, program: &Command) {
    let log = File::create(DIR.path(&format!("{name}.log"))).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"trap '' INT; "$@" & read -r _; kill -9 $!"#, name]);
    shell.arg(program.get_program()).args(program.get_args());
    tether(shell.stdout(log.try_clone().unwrap()).stderr(log));
}

/// A real kube-apiserver that all tests share. It has no nodes, so no pod ever runs.
pub struct Cluster {
    /// The path of an administrator's kubeconfig.
    pub kubeconfig: String,
    pub url: String,
    /// The CA that signed the API server's serving certificate, and the client certificate that it
    /// presents to webhooks as `kube-apiserver`.
    pub ca: String,
    /// The CA whose client certificates the API server accepts.
    pub client_ca: Pki,
    name: &'static str,
    namespace_controller: Once,
}

impl Cluster {
    /// Returns the home cluster, which holds the app objects and hostmark itself.
    pub async fn home() -> &'static Self {
        static HOME: OnceCell<Cluster> = OnceCell::const_new();
        HOME.get_or_init(|| Self::start("home")).await
    }

    /// Returns the runtime cluster, where apps run. Tests also use it as the Gardener garden.
    pub async fn runtime() -> &'static Self {
        static RUNTIME: OnceCell<Cluster> = OnceCell::const_new();
        RUNTIME.get_or_init(|| Self::start("runtime")).await
    }

    /// Returns the runtime cluster and two more, for the tests of a fleet.
    pub async fn fleet() -> [&'static Self; 3] {
        static MORE: [OnceCell<Cluster>; 2] = [const { OnceCell::const_new() }; 2];
        let second = MORE[0].get_or_init(|| Self::start("second"));
        let third = MORE[1].get_or_init(|| Self::start("third"));
        tokio::join!(Self::runtime(), second, third).into()
    }

    /// Writes an object straight into etcd, where the API server has no chance to validate it.
    pub fn store(&self, key: &str, object: &Value) {
        let [key, value] = [format!("/{}/{key}", self.name), object.to_string()]
            .map(|text| BASE64_STANDARD.encode(text));
        let body = json!({"key": key, "value": value}).to_string();
        let url = format!("{}/v3/kv/put", *ETCD);
        Command::new("curl").args(["--noproxy", "*", "-fsS", "-d", &body, &url]).run().exits(0);
    }

    /// Starts the namespace controller. Without it, a deleted namespace stays terminating and keeps
    /// its contents.
    pub fn empty_deleted_namespaces(&self) {
        self.namespace_controller.call_once(|| {
            let flags = [
                "--controllers=namespace",
                "--leader-elect=false",
                "--secure-port=0",
                "--kube-api-qps=500",
            ];
            let mut manager = tool("kube-controller-manager");
            start_shared(
                &format!("{}-manager", self.name),
                manager.args(flags).args(["--kubeconfig", &self.kubeconfig]),
            );
        });
    }

    /// Returns the command for an API server of the caller's own, with only the flags that every
    /// one needs.
    pub fn command(name: &str, pki: &Pki, port: u16) -> Command {
        let write = |file: &str, content: &str| DIR.write(&format!("{name}-{file}"), content);
        let serving = pki.issue(name);
        let (certificate, key) =
            (write("tls.crt", &serving.certificate), write("tls.key", &serving.key));
        let tokens = write("tokens.csv", &format!("{ADMIN_TOKEN},admin,admin,system:masters\n"));
        let mut server = tool("kube-apiserver");
        server.args([
            format!("--etcd-servers={}", *ETCD),
            format!("--etcd-prefix=/{name}"),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={certificate}"),
            format!("--tls-private-key-file={key}"),
            format!("--service-account-key-file={certificate}"),
            format!("--service-account-signing-key-file={key}"),
            format!("--token-auth-file={tokens}"),
        ]);
        server.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC",
        ]);
        server
    }

    async fn start(name: &'static str) -> Self {
        let (pki, port) = (Pki::new(), free_port());
        let write = |file: &str, content: &str| DIR.write(&format!("{name}-{file}"), content);
        let (admission, audit) = (admission_config(&pki, write), audit_policy());
        let client_ca = Pki::new();
        let flags = [
            format!("--client-ca-file={}", write("client-ca.crt", &client_ca.ca())),
            format!(
                "--admission-control-config-file={}",
                write("admission.json", &admission.to_string())
            ),
            format!("--audit-policy-file={}", write("audit-policy.json", &audit.to_string())),
            "--audit-log-maxsize=10000".to_owned(),
            format!("--audit-log-path={}", DIR.path(&format!("{name}-audit.log"))),
        ];
        start_shared(name, Self::command(name, &pki, port).args(flags));

        let (url, ca) = (format!("https://127.0.0.1:{port}"), pki.ca());
        let admin = kubeconfig(&url, &ca, &json!({"token": ADMIN_TOKEN}));
        let cluster = Self {
            kubeconfig: write("kubeconfig", &admin),
            url,
            ca,
            client_ca,
            name,
            namespace_controller: Once::new(),
        };
        let api = cluster.api().await;
        let log = || std::fs::read_to_string(DIR.path(&format!("{name}.log"))).unwrap();
        let ready = async || if api.is_ready().await { Ok(()) } else { Err(log()) };
        eventually(ready, Result::is_ok).await.unwrap();
        cluster
    }

    pub async fn api(&self) -> Api {
        Api::connect(&self.kubeconfig).await
    }

    /// Lists the writes that a Helm release's service accounts have requested, except the
    /// webhook's. Each is a verb, a resource and any subresource.
    pub fn writes_by(&self, release: &str) -> Vec<String> {
        let account = format!("system:serviceaccount:{release}:{release}-");
        let ours = |event: &Value| {
            let user = event["user"]["username"].as_str().unwrap_or_default();
            user.starts_with(&account) && !user.ends_with("webhook")
        };
        let describe = |event: Value| {
            let parts = [
                &event["verb"],
                &event["objectRef"]["resource"],
                &event["objectRef"]["subresource"],
            ];
            parts.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
        };
        self.audited(&account).filter(ours).map(describe).collect()
    }

    /// Returns the audit events that contain `words`. The audit log has every write request,
    /// admitted or not, except the administrator's deletes. Other lines are not parsed, as a
    /// benchmark leaves very many.
    pub fn audited(&self, words: &str) -> impl Iterator<Item = Value> {
        self.audit_lines(words).filter_map(|line| serde_json::from_str(&line).ok())
    }

    /// Counts the writes of one of a Helm release's service accounts, without parsing any event.
    pub fn count_writes(&self, release: &str, account: &str) -> usize {
        let user = format!(r#""username":"system:serviceaccount:{release}:{release}-{account}""#);
        self.audit_lines(&user).count()
    }

    fn audit_lines(&self, words: &str) -> impl Iterator<Item = String> {
        let log = File::open(DIR.path(&format!("{}-audit.log", self.name))).unwrap();
        BufReader::new(log).lines().map_while(Result::ok).filter(move |line| line.contains(words))
    }
}

/// Returns the text of a kubeconfig for one server and one user.
pub fn kubeconfig(url: &str, ca: &str, user: &Value) -> String {
    let cluster = json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(ca)});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "*"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "*", "user": user}],
    });
    kubeconfig.to_string()
}

/// Returns the config that makes the API server present a client certificate to webhooks that ask
/// for one.
fn admission_config(pki: &Pki, write: impl Fn(&str, &str) -> String) -> Value {
    let pair = pki.issue("kube-apiserver");
    let [certificate, key] = [pair.certificate, pair.key].map(|pem| BASE64_STANDARD.encode(pem));
    let user = json!({"client-certificate-data": certificate, "client-key-data": key});
    let configuration = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "WebhookAdmissionConfiguration",
        "kubeConfigFile": write("webhook-credentials", &kubeconfig("https://localhost", "", &user)),
    });
    let plugins = ["MutatingAdmissionWebhook", "ValidatingAdmissionWebhook"]
        .map(|name| json!({"name": name, "configuration": configuration}));
    json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins})
}

fn audit_policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "users": ["system:apiserver"]},
            {"level": "None", "users": ["admin"], "verbs": ["delete", "deletecollection"]},
            {"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]},
        ],
    })
}
