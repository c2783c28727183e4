//! Figures, not verdicts. docs/performance.md says how to run them.

use std::time::Instant;

use futures::{StreamExt, stream};
use hostmark_webhook::names::tenant_hash;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{gitlab::LIST, rig::Rig};
use crate::harness::until;

/// Plants a client as the controller would have left it.
async fn plant(rig: &Rig, n: u32) {
    let (home, name, kind) = (&rig.install.name, format!("c{n}"), "OAuthClient.hostmark.dev");
    let digest = Sha256::digest(format!("{home}/{home}/{home}/{kind}/{name}"));
    let id = format!("{:032x}", u128::from_be_bytes(digest[..16].try_into().unwrap()));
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
async fn a_thousand_at_rest() {
    let rig = Rig::new(json!({})).await;
    stream::iter(0..1000).for_each_concurrent(8, |n| plant(&rig, n)).await;
    let _controller = rig.controller().ready().await;
    for _ in 0..100 {
        rig.polled().await;
        if rig.api.get(&rig.clients()).await.to_string().matches("\"InSync\"").count() == 1000 {
            break;
        }
    }

    let account = format!("system:serviceaccount:{0}:{0}-controller", rig.install.name);
    let writes = || {
        rig.install
            .cluster
            .audit_log()
            .iter()
            .filter(|event| event["user"]["username"] == account)
            .count()
    };
    let requests = || rig.gitlab.state().requests.len();
    let (written, asked, listed, start) =
        (writes(), requests(), rig.gitlab.count(LIST), Instant::now());
    until(async || rig.gitlab.count(LIST) >= listed + 10).await;
    let (asked, took) = (requests() - asked, start.elapsed());
    println!(
        "1,000 clients, {took:.1?} with a second between polls: {asked} GitLab requests, {} writes",
        writes() - written
    );
}
