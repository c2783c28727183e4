//! Tests that `explain` names the cure for each reason that an app can have.

use std::{collections::BTreeSet, fs, path::Path};

use http::Method;
use serde_json::{Value, json};

use super::explains;
use crate::{
    bridge::{KEY, Rig},
    fleet::kinds,
    harness::{Action, Install, repo, with},
};

/// The states that a finding with this reason may have.
pub fn states_of(reason: &str) -> &'static [&'static str] {
    match reason {
        "SecretBridged" | "GateDisabled" | "NotExposed" | "Delivered" | "NothingToDeliver"
        | "Enforced" => &["ok"],
        "SourceKeyShared" | "CopyReplaced" | "InstallationClash" => &["warning"],
        // The condition comes and goes with the other writer, and the Event stays.
        "WriteReverted" => &["fault", "warning"],
        _ => &["fault"],
    }
}

fn code_below(directory: &Path) -> String {
    let read = |path: &Path| {
        if path.is_dir() { code_below(path) } else { fs::read_to_string(path).unwrap() }
    };
    fs::read_dir(directory).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

#[test]
fn each_reason_in_the_reference_has_a_test_and_a_series() {
    let page = fs::read_to_string(repo("docs/reference/reasons.md")).unwrap();
    let section = page.split_once("\n## Apps\n").unwrap().1.split_once("\n## ").unwrap().0;
    let first_cells = section.lines().filter_map(|line| line.strip_prefix("| ")?.split('|').next());
    let reasons: BTreeSet<_> =
        first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    assert!(reasons.contains("SecretBridged") && reasons.contains("BadOIDC"), "{reasons:?}");

    let code = code_below(&repo("tests/e2e"));
    let calls = ["explains(", " names("].into_iter().flat_map(|call| code.split(call).skip(1));
    let arguments: Vec<_> = calls.filter_map(|rest| Some(rest.split_once(".await")?.0)).collect();
    let gauge = fs::read_to_string(repo("src/controllers/bridge/gauge.rs")).unwrap();
    for reason in reasons {
        let quoted = format!("{reason:?}");
        assert!(
            arguments.iter().any(|it| it.contains(&quoted)),
            "no test has `explain` say {reason}"
        );
        let is_event = states_of(reason) == ["warning"];
        assert!(is_event || gauge.contains(&quoted), "the gauge of apps counts {reason} as Other");
    }
}

#[tokio::test]
async fn each_fault_of_a_source_a_copy_or_a_call_is_explained() {
    let install = Install::new().await;
    let database =
        json!({"name": "database", "from": {"nameField": "spec.env.database"}, "to": "{name}-db"});
    let kinds = kinds(&install, json!({"secrets": [database]}));
    let mut rig = Rig::registered(install, json!({"kinds": kinds})).await;
    rig.install.unregister().await;
    rig.runtime_front.judge(|method, uri| {
        if method == Method::POST && uri.contains("-quota/") {
            Action::Fail(403)
        } else {
            Action::Pass
        }
    });
    rig.home_front.judge(|method, uri| {
        let is_refused = (method == Method::PATCH && uri.contains("/stuck?"))
            || uri.contains("-hidden/secrets/");
        if is_refused { Action::Fail(403) } else { Action::Pass }
    });
    let _controller = rig.controller(&[]);

    rig.create_app("shop", json!({})).await;
    explains(&rig, "shop", "SourceMissing", "create it with the key").await;
    rig.set_source("").await;
    explains(&rig, "shop", "SourceKeyEmpty", "put the client secret in it").await;
    rig.set_source("one").await;
    explains(&rig, "shop", "SecretBridged", "cloud-credentials-shop").await;
    explains(&rig, "shop", "NothingToDeliver", "spec.env.database names no Secret").await;

    let key = |key: &str| json!({"metadata": {"annotations": {"hostmark.dev/source-key": key}}});
    let mode = |mode: &str| json!({"spec": {"oidc": {"mode": mode}}});
    let naming = |name: &str| with(&mode("none"), json!({"spec": {"env": {"database": name}}}));
    let secret =
        |name: &str| json!({"metadata": {"name": name, "labels": {"hostmark.dev/bridge": "true"}}});
    let token = json!({
        "type": "kubernetes.io/service-account-token",
        "metadata": {"annotations": {"kubernetes.io/service-account.name": "default"}},
    });
    rig.home.create(&rig.secrets(), &with(&secret("token"), token)).await;
    rig.home.create(&rig.secrets(), &with(&secret("own"), json!({"stringData": {"a": "b"}}))).await;
    rig.runtime.create(&rig.secrets(), &secret("cloud-credentials-taken")).await;
    let apps: [(_, Value); 11] = [
        ("twin", json!({})),
        ("keyless", key("oidc_client_secret_2")),
        ("greedy", key("aws_key")),
        ("taken", key(KEY)),
        ("stuck", key(KEY)),
        ("open", mode("none")),
        ("sso", mode("platform")),
        ("magic", mode("magic")),
        ("fed", naming("own")),
        ("thief", naming("token")),
        ("typo", naming("../own")),
    ];
    for (name, changes) in apps {
        rig.create_app(name, changes).await;
    }
    explains(&rig, "twin", "SourceKeyShared", "annotate the app with").await;
    explains(&rig, "keyless", "SourceKeyMissing", "add it").await;
    explains(&rig, "greedy", "SourceKeyNotAllowed", "must name a key that starts with").await;
    explains(&rig, "taken", "NameConflict", "use another name").await;
    explains(&rig, "stuck", "FinalizerRefused", "check RBAC and admission webhooks").await;
    explains(&rig, "open", "GateDisabled", "no sign-in").await;
    explains(&rig, "sso", "PlatformSSOUnsupported", "set oidc.mode to byo").await;
    explains(&rig, "magic", "UnknownMode", "set it to none, byo or platform").await;
    explains(&rig, "fed", "Delivered", "fed-db is up to date").await;
    explains(&rig, "thief", "SourceNotAllowed", "use another Secret").await;
    explains(&rig, "typo", "SourceNameInvalid", "correct it").await;
    rig.runtime
        .patch(&rig.copy("shop"), json!({"stringData": {KEY: "old"}, "immutable": true}))
        .await;
    explains(&rig, "shop", "CopyImmutable", "delete it, and then restart the app").await;

    for tenant in ["quota", "hidden", "theirs"] {
        rig.switch_to(tenant).await;
        if tenant == "theirs" {
            rig.create_runtime_namespace(json!({"kedge.faros.sh/tenant": "4813494d137e"})).await;
        }
        rig.set_source("one").await;
        rig.create_app("shop", json!({})).await;
        match tenant {
            "quota" => {
                explains(&rig, "shop", "RuntimeRefused", "check RBAC, quotas and policies").await;
            }
            "hidden" => explains(&rig, "shop", "SourceForbidden", "check its RBAC").await,
            _ => explains(&rig, "shop", "NamespaceNotAllowed", "check bridge.namespace").await,
        }
    }
    rig.runtime_front.go_down();
    explains(&rig, "shop", "RuntimeUnreachable", "check the health and the log of its API server")
        .await;
}
