//! A realm of the shared Keycloak, behind a proxy that adds TLS, counts requests and can hang.

use std::{
    fs,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{Router, body::Body, extract::Request, response::Response};
use http::{Method, header::HOST};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::{net::TcpStream, sync::OnceCell};

use crate::harness::{
    Pki, Scratch, Server, at_length, free_port, repo, serve_tls, shared_path, start_shared, tool,
    until, with,
};

/// What the realm's one user enters to sign in.
pub const USER: &str = "username=ada&password=lovelace";

/// Writes to the admin API, each as the start and the end of a request in [`State::requests`].
pub const MAKE_KEY: [&str; 2] = ["POST", "/client-scopes"];
pub const CREATE: [&str; 2] = ["POST", "/clients"];
pub const UPDATE: [&str; 2] = ["PUT", ""];
pub const REGENERATE: [&str; 2] = ["POST", "/client-secret"];
pub const DELETE: [&str; 2] = ["DELETE", ""];

#[derive(Default)]
pub struct State {
    /// The requests through the proxy so far, each as `METHOD /path?query`.
    pub requests: Vec<String>,
    /// A request that is never answered, and whether it is carried out all the same.
    hang: Option<([&'static str; 2], bool)>,
}

pub struct Realm {
    pub pki: Pki,
    pub url: String,
    name: String,
    dir: Scratch,
    state: Arc<Mutex<State>>,
}

/// Starts Keycloak on first use, and returns its port.
async fn port() -> u16 {
    static PORT: OnceCell<u16> = OnceCell::const_new();
    let start = async || {
        let port = free_port();
        let flags =
            ["--http-enabled=true", "--hostname-strict=false", "--proxy-headers=xforwarded"];
        let mut keycloak = tool("keycloak");
        keycloak.args([shared_path("keycloak"), format!("--http-port={port}")]).args(flags);
        start_shared("keycloak", &keycloak);
        at_length(async || {
            let request = Request::get("/realms/master").header(HOST, "127.0.0.1");
            let response = forward(port, request.body(Body::empty()).unwrap()).await;
            response.is_some_and(|response| response.status().is_success())
        })
        .await;
        port
    };
    *PORT.get_or_init(start).await
}

async fn forward(port: u16, request: Request) -> Option<Response> {
    let stream = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.ok()?;
    tokio::spawn(connection);
    Some(sender.send_request(request).await.ok()?.map(Body::new))
}

/// Calls Keycloak past the proxy. A string is sent as a form, and any other body as JSON.
async fn call(method: Method, path: &str, token: Option<&Value>, body: Value) -> (u16, Value) {
    let mut request = Request::builder().method(method).uri(path).header(HOST, "127.0.0.1");
    if let Some(token) = token {
        request = request.header("authorization", format!("Bearer {}", token.as_str().unwrap()));
    }
    let (content_type, body) = match body {
        Value::String(form) => ("application/x-www-form-urlencoded", form),
        Value::Null => ("application/json", String::new()),
        json => ("application/json", json.to_string()),
    };
    let request = request.header("content-type", content_type).body(body.into()).unwrap();
    let (head, body) = forward(port().await, request).await.unwrap().into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    (head.status.as_u16(), serde_json::from_slice(&body).unwrap_or_default())
}

async fn administer(method: Method, path: &str, body: Value) -> Value {
    let form = json!("grant_type=client_credentials&client_id=admin&client_secret=admin");
    let (_, token) =
        call(Method::POST, "/realms/master/protocol/openid-connect/token", None, form).await;
    let path = format!("/admin/realms{path}");
    let (code, answer) = call(method, &path, Some(&token["access_token"]), body).await;
    assert!(code < 300, "{path}: {code} {answer}");
    answer
}

fn example(name: &str) -> Value {
    let file = repo(&format!("manifests/examples/keycloak/{name}.json"));
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

impl Realm {
    /// Creates a realm with one user, and with hostmark's client as the guide makes it.
    pub async fn new() -> Self {
        let (port, name) = (port().await, format!("r{}", fastrand::u32(..)));
        let user = json!({
            "username": "ada", "enabled": true, "firstName": "Ada", "lastName": "Lovelace",
            "email": "ada@example.com", "emailVerified": true,
            "credentials": [{"type": "password", "value": "lovelace"}],
        });
        let realm = json!({
            "realm": name, "enabled": true, "users": [user],
            "passwordPolicy": "hashAlgorithm(pbkdf2-sha256) and hashIterations(1)",
        });
        administer(Method::POST, "", realm).await;

        let (pki, state) = (Pki::new(), Arc::<Mutex<State>>::default());
        let shared = state.clone();
        let handle = move |mut request: Request| async move {
            let path = request.uri().path_and_query().unwrap().clone();
            let hang = shared.lock().unwrap().receive(format!("{} {path}", request.method()));
            if let Some(authority) = request.uri().authority().cloned() {
                request.headers_mut().insert(HOST, authority.as_str().parse().unwrap());
            }
            let host = request.headers()[HOST].clone();
            request.headers_mut().insert("x-forwarded-host", host);
            request.headers_mut().insert("x-forwarded-proto", "https".parse().unwrap());
            (*request.uri_mut(), *request.version_mut()) = (path.into(), http::Version::HTTP_11);
            let Some(is_carried_out) = hang else { return forward(port, request).await.unwrap() };
            if is_carried_out {
                forward(port, request).await;
            }
            shared.lock().unwrap().hang = None;
            std::future::pending().await
        };
        let url = serve_tls(&pki, None, Router::new().fallback(handle)).await;
        let realm = Self { pki, url, name, dir: Scratch::new(), state };
        realm.add_account("hostmark", "manage-clients").await;
        realm
    }

    /// Adds a client whose service account has this role, and puts its secret in hostmark's file.
    pub async fn add_account(&self, client_id: &str, role: &str) {
        let secret = format!("{client_id} &=+%{}", fastrand::u64(..));
        let client = with(&example("client"), json!({"clientId": client_id, "secret": secret}));
        self.admin(Method::POST, "/clients", client).await;
        self.set_role(client_id, role).await;
        self.set_credential(&secret);
    }

    /// Leaves a client's service account with this one role of `realm-management`.
    pub async fn set_role(&self, client_id: &str, role: &str) {
        let (account, roles) = (self.path(client_id).await, self.path("realm-management").await);
        let user = self.get(&format!("{account}/service-account-user")).await;
        let mappings = format!("/users/{}/role-mappings{roles}", user["id"].as_str().unwrap());
        let (old, new) =
            (self.get(&mappings).await, self.get(&format!("{roles}/roles/{role}")).await);
        self.admin(Method::DELETE, &mappings, old).await;
        self.admin(Method::POST, &mappings, json!([new])).await;
    }

    pub fn set_credential(&self, secret: &str) {
        fs::rename(self.dir.write("next", format!("{secret}\n")), self.dir.path("secret")).unwrap();
    }

    /// Applies the guide's client policy, with `changes` to its periods.
    pub async fn allow_overlap(&self, changes: Value) {
        let mut profiles = example("profiles");
        let periods = &mut profiles["profiles"][0]["executors"][0]["configuration"];
        *periods = with(periods, changes);
        self.admin(Method::PUT, "/client-policies/profiles", profiles).await;
        self.admin(Method::PUT, "/client-policies/policies", example("policies")).await;
    }

    /// Returns the entry of `identityProviders`, whose name is `sso`.
    pub fn provider(&self) -> Value {
        json!({"name": "sso", "keycloak": {
            "url": self.url, "realm": self.name, "clientID": "hostmark",
            "clientSecretFile": self.dir.path("secret"), "caFile": self.dir.write("ca.crt", self.pki.ca()),
        }})
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub async fn admin(&self, method: Method, path: &str, body: Value) -> Value {
        administer(method, &format!("/{}{path}", self.name), body).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.admin(Method::GET, path, Value::Null).await
    }

    /// Returns the client with this id, or null.
    pub async fn client(&self, client_id: &str) -> Value {
        self.get(&format!("/clients?clientId={client_id}"))
            .await
            .get(0)
            .cloned()
            .unwrap_or_default()
    }

    /// Returns a client's path in the admin API.
    pub async fn path(&self, client_id: &str) -> String {
        format!("/clients/{}", self.client(client_id).await["id"].as_str().unwrap())
    }

    pub async fn edit(&self, client_id: &str, changes: Value) {
        self.admin(Method::PUT, &self.path(client_id).await, changes).await;
    }

    /// Returns the clients whose ids have the form of hostmark's.
    pub async fn apps(&self) -> Vec<Value> {
        serde_json::from_value(self.get("/clients?clientId=hostmark-&search=true").await).unwrap()
    }

    /// Registers a client as somebody would who has only an initial access token.
    pub async fn self_register(&self, client: Value) {
        let access = json!({"count": 1, "expiration": 600});
        let access = self.admin(Method::POST, "/clients-initial-access", access).await;
        let path = format!("/realms/{}/clients-registrations/default", self.name);
        let (code, answer) = call(Method::POST, &path, Some(&access["token"]), client).await;
        assert_eq!(code, 201, "{answer}");
    }

    /// Whether a client can authenticate with this secret. Keycloak checks that before the code.
    pub async fn accepts(&self, client_id: &str, secret: &str) -> bool {
        let path = format!("/realms/{}/protocol/openid-connect/token", self.name);
        let form = format!(
            "grant_type=authorization_code&code=none&client_id={client_id}&client_secret={secret}"
        );
        call(Method::POST, &path, None, form.into()).await.1["error"] == "invalid_grant"
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn count(&self, request: [&str; 2]) -> usize {
        self.state().requests.iter().filter(|it| is(it, request)).count()
    }

    /// Kills a controller just before each of these writes, and another just after it.
    pub async fn kill_at(&self, writes: &[[&'static str; 2]], controller: impl Fn() -> Server) {
        for (write, is_carried_out) in writes.iter().flat_map(|it| [(*it, false), (*it, true)]) {
            self.state().hang = Some((write, is_carried_out));
            let _controller = controller();
            until(async || self.state().hang.is_none()).await;
        }
    }
}

impl State {
    fn receive(&mut self, request: String) -> Option<bool> {
        let hang = self.hang.filter(|(hung, _)| is(&request, *hung));
        self.requests.push(request);
        hang.map(|(_, is_carried_out)| is_carried_out)
    }
}

fn is(request: &str, [start, end]: [&str; 2]) -> bool {
    request.starts_with(start) && request.ends_with(end)
}
