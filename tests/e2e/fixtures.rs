//! Replays the recorded reviews in tests/fixtures, and records them.

mod features;

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::harness::{DoubleWebhook, Install, Run, Standalone, fixture, hostmark, repo, with};

enum Expect {
    Stamps,
    Passes,
    Refuses(&'static str),
}

const RECORDED: [(&str, Expect); 12] = [
    ("create", Expect::Stamps),
    ("create-generate-name", Expect::Stamps),
    ("create-100kb", Expect::Stamps),
    ("apply-client-side-create", Expect::Stamps),
    ("apply-client-side-update", Expect::Passes),
    ("apply-server-side-create", Expect::Stamps),
    ("apply-server-side-update", Expect::Passes),
    ("replace", Expect::Stamps),
    ("refuse-host", Expect::Refuses("spec.expose.fqdn: cannot change")),
    ("refuse-fixed-field", Expect::Refuses("spec.database.version: cannot change")),
    ("refuse-prefix", Expect::Refuses("cannot start a host")),
    ("terminating", Expect::Passes),
];

/// Applies the patch of a `response` to the object that was reviewed.
fn patched(mut object: Value, response: &Value) -> Value {
    let patch = BASE64_STANDARD.decode(response["patch"].as_str().unwrap()).unwrap();
    let patch: json_patch::Patch = serde_json::from_slice(&patch).unwrap();
    json_patch::patch(&mut object, &patch).unwrap();
    object
}

/// Saves a review as the fixture `name`, if this run is that of hack/record.
fn save(name: &str, review: &str) {
    if std::env::var_os("HOSTMARK_TEST_RECORD").is_some() {
        fs::write(repo(&format!("tests/fixtures/{name}.json")), review).unwrap();
    }
}

#[track_caller]
fn check(name: &str, review: &[u8], response: &Value, expect: &Expect) {
    let mut request = serde_json::from_slice::<Value>(review).unwrap()["request"].take();
    assert_eq!(response["uid"], request["uid"], "{name}");
    assert_eq!(response["allowed"], !matches!(expect, Expect::Refuses(_)), "{name}: {response}");
    assert_eq!(response.get("patch").is_some(), matches!(expect, Expect::Stamps), "{name}");
    match expect {
        Expect::Passes => {}
        Expect::Refuses(words) => {
            assert!(response["status"]["message"].as_str().unwrap().contains(words), "{name}");
        }
        Expect::Stamps => {
            let object = patched(request["object"].take(), response);
            let app = object["metadata"]["name"].as_str().unwrap();
            assert_eq!(
                object["spec"]["expose"]["fqdn"],
                format!("{app}-37a8eec1ce19.apps.example.com")
            );
            assert_eq!(object["spec"]["credentialsSecretName"], format!("cloud-credentials-{app}"));
        }
    }
}

#[tokio::test]
async fn the_server_and_the_offline_command_answer_each_fixture() {
    let webhook = Standalone::start(&[]).await;
    for (name, expect) in &RECORDED {
        let review = fixture(name);
        check(name, &review, &webhook.https.review("/admit", review.clone()).await, expect);

        let offline =
            hostmark().args(["review", "--base-domain=apps.example.com", "-"]).feed(&review);
        offline.exits(matches!(expect, Expect::Refuses(_)).into());
        check(
            name,
            &review,
            &serde_json::from_str::<Value>(&offline.stdout).unwrap()["response"],
            expect,
        );
    }
}

/// Records the reviews from a real API server. It runs with every test run, so that it keeps
/// working, but saves the reviews only for hack/record.
#[tokio::test(flavor = "multi_thread")]
async fn record() {
    let install = Install::with_kedge_group().await;
    let _webhook = install.start(json!({})).await;
    let recorder = DoubleWebhook::register(&install, "a", json!([])).await;
    let app = |name, changes| with(&install.app(name), changes);
    let send = |verb, name, changes| drop(install.send(verb, &app(name, changes)));
    let patch = |changes| drop(install.kubectl_patch("shop", &changes));
    let env: Value = (0..1000).map(|n| (format!("SETTING_{n:04}"), "x".repeat(64))).collect();

    for (name, expect) in &RECORDED {
        match *name {
            "create" => send("create", "shop", json!({})),
            "create-generate-name" => {
                send("create", "", json!({"metadata": {"name": null, "generateName": "shop-"}}));
            }
            "create-100kb" => send("create", "large", json!({"spec": {"env": env}})),
            "apply-client-side-create" => send("apply", "client", json!({})),
            "apply-client-side-update" => send("apply", "client", json!({"spec": {"replicas": 2}})),
            "apply-server-side-create" => send("apply --server-side", "server", json!({})),
            "apply-server-side-update" => {
                send("apply --server-side", "server", json!({"spec": {"replicas": 2}}));
            }
            "replace" => {
                send("replace", "shop", json!({"metadata": {"finalizers": ["example.com/hold"]}}));
            }
            "refuse-host" => patch(json!({"spec": {"expose": {"fqdn": "bank.example.com"}}})),
            "refuse-fixed-field" => patch(json!({"spec": {"database": {"version": "17"}}})),
            "refuse-prefix" => send("create", "shop.v2", json!({})),
            "terminating" => {
                install.api.delete(&format!("{}/shop", install.apps())).await;
                patch(json!({"metadata": {"finalizers": null}}));
            }
            _ => panic!("nothing records {name}"),
        }
        let review = recorder.last().unwrap();
        let reply =
            hostmark().args(["review", "--base-domain=apps.example.com", "-"]).feed(&review);
        check(
            name,
            review.as_bytes(),
            &serde_json::from_str::<Value>(&reply.stdout).unwrap()["response"],
            expect,
        );
        save(name, &review);
    }
}
