//! Tests of `release` and `audit --fix` when one app, or the API server, gets in their way.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use http::{Method, Request};
use serde_json::{Value, json};

use super::rig::{FINALIZER, Rig};
use crate::{
    explain::explains,
    harness::{Action, Output, aside, until},
};

async fn administer(rig: &Rig, args: &str) -> Output {
    aside(rig.pod.administer_through(&rig.install, &rig.home_front, args)).await
}

/// Sends a request whose body or answer is too deep to parse, and returns the answer's text.
async fn send_text(rig: &Rig, method: Method, path: &str, body: String) -> String {
    let request = Request::builder().method(method).uri(path);
    let request = request.header("content-type", "application/merge-patch+json");
    let (head, body) = rig.home.raw(request.body(body.into()).unwrap()).await.into_parts();
    assert_eq!(head.status, 200);
    String::from_utf8(body.collect_bytes().await.unwrap().into()).unwrap()
}

#[tokio::test]
async fn a_deep_app_is_bridged_and_release_goes_past_it_and_leaves_no_condition_true() {
    let rig = Rig::new(json!({})).await;
    rig.create_app("deep", json!({})).await;
    let nested = "[".repeat(5000) + &"]".repeat(5000);
    let status = format!(r#"{{"status":{{"conditions":[{{"type":"Other","x":{nested}}}]}}}}"#);
    send_text(&rig, Method::PATCH, &(rig.app("deep") + "/status"), status).await;
    let deep = async || send_text(&rig, Method::GET, &rig.app("deep"), String::new()).await;

    let controller = rig.controller(&[]);
    rig.bridged("shop").await;
    until(async || deep().await.contains("SecretBridged")).await;
    assert!(deep().await.contains(&nested), "another writer's condition was lost");
    drop(controller);
    let audit = administer(&rig, "audit").await;
    audit.exits(1).says("examined: 2").lists(&["deep", "Invalid"]);

    rig.home_front.judge(|method, uri| {
        let is_refused = method == Method::PATCH && uri.contains("/deep?");
        if is_refused { Action::Fail(403) } else { Action::Pass }
    });
    let release = administer(&rig, "release --yes").await;
    release.exits(1).says("\"deep\" of tenant").says("1 of 2 objects could not be released");
    release.lists(&["shop", "report Released"]);
    let shop = rig.home.get(&rig.app("shop")).await;
    assert_eq!(shop["metadata"]["finalizers"], Value::Null);
    assert_eq!(rig.value("shop").await, "");
    rig.reports("shop", "Released").await;
    explains(&rig, "shop", "Released", "a running controller makes new ones").await;

    rig.home_front.come_back();
    administer(&rig, "release --yes").await.exits(0);
    let deep = deep().await;
    assert!(deep.contains(r#""reason":"Released""#) && deep.contains(&nested));
    assert!(!deep.contains(FINALIZER) && !deep.contains(r#""status":"True""#));
}

#[tokio::test]
async fn the_commands_stop_and_say_how_far_they_came_when_the_api_server_is_down() {
    const APPS: u32 = 30;
    let rig = Rig::new(json!({})).await;
    let held = json!({"metadata": {"finalizers": [FINALIZER]}});
    for index in 0..APPS {
        rig.create_app(&format!("app-{index}"), held.clone()).await;
    }

    for (command, done_as) in [("audit --fix", "fixed"), ("release --yes", "released")] {
        let writes = Arc::new(AtomicU32::new(0));
        let counted = writes.clone();
        rig.home_front.judge(move |method, uri| {
            if method == Method::GET || uri.contains("dryRun") {
                return Action::Pass;
            }
            counted.fetch_add(1, Ordering::Relaxed);
            Action::Fail(504)
        });
        let output = administer(&rig, command).await;
        output.exits(1).says("the API server does not answer");
        output.says(&format!("0 of {APPS} {done_as}, 8 failed, 22 left"));
        assert!(writes.load(Ordering::Relaxed) <= 16 && !output.stderr.contains('\r'));
    }
}
