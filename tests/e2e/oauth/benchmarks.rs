//! Benchmarks of the `oauth` controller. They print figures, and docs/reference/performance.md says
//! how to run them.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use hostmark_webhook::names::{owner_id, tenant_hash};
use serde_json::json;

use super::{gitlab::LIST, keycloak::Realm, requests, rig::Rig};
use crate::harness::{at_length, at_most, scaled, until};

/// Stores an `OAuthClient` in the state in which the controller would have left it.
async fn plant(rig: &Rig, n: u32) {
    let (home, name, kind) = (&rig.install.name, format!("c{n}"), "OAuthClient.hostmark.dev");
    let id = owner_id([home, home, home, kind, &name]);
    let marked = format!("Shop [hostmark:{}:{id}]", tenant_hash(&format!("{home}/{home}")));
    let redirect = "https://a.example.com/cb";
    rig.gitlab.state().applications.push(json!({"id": n, "application_id": name, "application_name": marked, "callback_url": redirect}));

    let owner = json!({"installation": home, "tenant": home, "name": name, "namespace": home, "kind": kind});
    let labels = json!({"hostmark.dev/installation": home, "hostmark.dev/owner-id": id});
    let metadata = json!({"name": name, "labels": labels, "annotations": {"hostmark.dev/owner": owner.to_string()}});
    let secret =
        json!({"metadata": metadata, "stringData": {"application_id": name, "secret": "s"}});
    rig.api.create(&format!("/api/v1/namespaces/{home}/secrets"), &secret).await;
    rig.create(&name, json!({"redirectURIs": [redirect]})).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn at_rest() {
    let (rig, clients) = (Rig::new(json!({})).await, scaled(1000));
    stream::iter(0..clients).for_each_concurrent(8, |n| plant(&rig, n)).await;
    let controller = rig.controller().ready().await;
    let mut pace = tokio::time::interval(Duration::from_secs(scaled(1).into()));
    at_length(async || {
        pace.tick().await;
        rig.api.get(&rig.clients()).await.to_string().matches("\"InSync\"").count()
            == clients as usize
    })
    .await;

    let writes = || rig.install.cluster.writes_by(&rig.install.name).len();
    let requests = || rig.gitlab.state().requests.len();
    let (written, asked, listed, start) =
        (writes(), requests(), rig.gitlab.count(LIST), Instant::now());
    let polls = at_most(10) as usize;
    until(async || rig.gitlab.count(LIST) >= listed + polls).await;
    let (asked, took) = (requests() - asked, start.elapsed());
    println!(
        "{clients} clients, {polls} polls in {took:.1?}: {asked} GitLab requests, {} writes, {:.1} MB",
        writes() - written,
        controller.peak_megabytes()
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn requests_to_gitlab() {
    requests::on_gitlab(at_most(1000) as usize).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn requests_to_keycloak_for_oauth_clients() {
    requests::oauth_clients_on_keycloak(&Realm::new().await, at_most(1000) as usize, 0).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn requests_to_keycloak_for_apps() {
    requests::apps_on_keycloak(&Realm::new().await, at_most(1000) as usize, 0).await;
}
