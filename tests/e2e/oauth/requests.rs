//! Counts the requests that clients cost, as they are created and at rest. The tests here use a few
//! clients, and the benchmarks run the same functions with a thousand.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use futures::{StreamExt, stream};
use hostmark_webhook::names::tenant_hash;
use http::Method;
use serde_json::{Value, json};

use super::{dex::Dex, keycloak::Realm, platform::install_for, rig::Rig};
use crate::{
    bridge,
    harness::{Action, Api, Front, Install, Pki, Pod, Server, at_length},
};

const POLLS: usize = 3;

/// The requests to a provider, and how to tell the one with which a poll begins.
type Log<'a> = (&'a dyn Fn() -> Vec<String>, &'a str);

/// What is measured: the controller, and the objects that get clients.
struct Subject<'a> {
    pod: &'a Pod,
    fronts: &'a [&'a Front],
    api: &'a Api,
    list: String,
    /// The reason that an object reports once it has its client.
    reason: &'a str,
}

/// Has `clients` clients created, and asserts the most requests for each of them and for each poll.
async fn measure(
    name: &str,
    subject: Subject<'_>,
    (requests, poll): Log<'_>,
    create: impl AsyncFn(String),
    [clients, per_client, per_poll]: [usize; 3],
) {
    let Subject { pod, fronts, api, list, reason } = subject;
    pod.edit_config("pollInterval: 1s", "pollInterval: 1h");
    let controller = Server::spawn(&mut pod.clone().flag("--log-level=info").command());
    stream::iter(0..clients).for_each_concurrent(8, |n| create(format!("c{n}"))).await;
    let mut pace = tokio::time::interval(std::time::Duration::from_millis(5 * clients as u64));
    at_length(async || {
        pace.tick().await;
        api.get(&list).await.to_string().matches(&format!("\"{reason}\"")).count() == clients
    })
    .await;
    let creating = requests().len();
    // The rest is for the first poll, and for what is done once.
    assert!(creating <= clients * per_client + 30, "{creating} requests: {:?}", requests());
    drop(controller);

    let reads = Arc::new(AtomicUsize::new(0));
    for front in fronts {
        let reads = reads.clone();
        front.judge(move |_, uri| {
            reads.fetch_add((!uri.contains("watch=")).into(), Ordering::Relaxed);
            Action::Pass
        });
    }
    pod.edit_config("pollInterval: 1h", "pollInterval: 1s");
    let _controller = Server::spawn(&mut pod.clone().flag("--log-level=info").command());
    let polls = || requests().iter().filter(|request| request.contains(poll)).count();
    let next_polls = async |count| {
        let so_far = polls();
        at_length(async || polls() >= so_far + count).await;
    };
    next_polls(POLLS).await;
    // A restart may read each client once. After that, a run of polls must keep to the limit.
    let mut seen = [usize::MAX; 2];
    for _ in 0..20 {
        let (asked, read) = (requests().len(), reads.load(Ordering::Relaxed));
        next_polls(POLLS).await;
        seen = [requests().len() - asked, reads.load(Ordering::Relaxed) - read];
        if seen[0] <= POLLS * per_poll {
            break;
        }
    }
    let [resting, of_clusters] = seen;
    println!(
        "{clients} {name}: {creating} requests to create them; {POLLS} polls at rest: {resting} \
         requests, and {of_clusters} to clusters"
    );
    assert!(resting <= POLLS * per_poll, "{resting} requests in {POLLS} polls");
}

async fn of_oauth_clients(name: &str, rig: &Rig, log: Log<'_>, limits: [usize; 3]) {
    let fronts = &[&rig.front];
    let subject =
        Subject { pod: &rig.pod, fronts, api: &rig.api, list: rig.clients(), reason: "InSync" };
    measure(name, subject, log, async |name| rig.create(&name, json!({})).await, limits).await;
}

async fn of_apps(name: &str, rig: &bridge::Rig, log: Log<'_>, limits: [usize; 3]) {
    rig.install.unregister().await;
    let (fronts, reason) = (&[&rig.home_front, &rig.runtime_front], "SecretBridged");
    let subject = Subject { pod: &rig.pod, fronts, api: &rig.home, list: rig.apps(), reason };
    let create = async |name: String| {
        let host = format!("{name}-{}.apps.example.com", tenant_hash(&rig.tenant));
        let spec = json!({"oidc": {"mode": "platform"}, "expose": {"fqdn": host}});
        rig.create_app(&name, Value::from_iter([("spec", spec)])).await;
    };
    measure(name, subject, log, create, limits).await;
}

pub async fn on_gitlab(clients: usize) {
    let rig = Rig::new(json!({})).await;
    let requests = || rig.gitlab.state().requests.clone();
    of_oauth_clients("OAuthClients on GitLab", &rig, (&requests, "GET"), [clients, 1, 1]).await;
}

pub async fn on_dex(clients: usize) {
    let (install, pki) = (Install::new().await, Pki::new());
    let dex = Dex::start(&pki, &install.dir.write("clients.crt", pki.ca())).await;
    let (rig, _webhook) = install_for(install, &pki, &dex.address, "https://dex.example.com").await;
    let calls = || dex.state().calls.clone();
    of_apps("apps on Dex", &rig, (&calls, "ListClients"), [clients, 3, 21]).await;
}

/// A poll of Keycloak reads the key, each page and an empty one, and now and then gets a token.
fn per_poll(clients: usize) -> usize {
    (clients + 7).div_ceil(100) + 3
}

pub async fn oauth_clients_on_keycloak(realm: &Realm, clients: usize, others: usize) {
    let rig = Rig::with_provider(Some(realm.provider()), json!({})).await;
    let requests = || realm.state().requests.clone();
    let limits = [clients, 6, per_poll(clients + others)];
    of_oauth_clients("OAuthClients on Keycloak", &rig, (&requests, "first=0"), limits).await;
}

pub async fn apps_on_keycloak(realm: &Realm, clients: usize, others: usize) {
    let config = json!({
        "identityProviders": [realm.provider()],
        "bridge": {"platform": {"provider": "sso"}},
        "oauth": {"pollInterval": "1s"},
    });
    let rig = bridge::Rig::registered(Install::new().await, config).await;
    let requests = || realm.state().requests.clone();
    let limits = [clients, 7, per_poll(clients + others)];
    of_apps("apps on Keycloak", &rig, (&requests, "first=0"), limits).await;
}

#[tokio::test]
async fn gitlab_and_dex_cost_a_few_for_each_new_client_and_no_more_for_each_poll() {
    on_gitlab(40).await;
    on_dex(30).await;
}

#[tokio::test]
async fn keycloak_costs_a_few_for_each_new_client_and_for_each_page_of_a_poll() {
    let realm = Realm::new().await;
    // These fill the first page, so that hostmark's clients are on the second.
    let others: Value = (0..100).map(|n| json!({"clientId": format!("a{n}")})).collect();
    realm.admin(Method::POST, "/partialImport", json!({"clients": others})).await;
    oauth_clients_on_keycloak(&realm, 10, 100).await;
    realm.state().requests.clear();
    apps_on_keycloak(&realm, 10, 110).await;
}
