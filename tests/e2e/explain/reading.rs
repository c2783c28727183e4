//! Tests of what `explain` reads, and of what it says when it cannot, or when no controller runs.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::command;
use crate::{
    bridge::Rig,
    harness::{
        Action, Api, Cluster, Front, Install, Output, Run, aside, hostmark, kubeconfig, until,
    },
};

/// Lets a new ServiceAccount get and list `resources`, and returns its token.
async fn reader(api: &Api, namespace: &str, account: &str, resources: &[&str]) -> String {
    let (rbac, name) = ("/apis/rbac.authorization.k8s.io/v1", format!("{namespace}-{account}"));
    let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
    api.create(&accounts, &json!({"metadata": {"name": account}})).await;
    let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list"]}]);
    api.create(
        &format!("{rbac}/clusterroles"),
        &json!({"metadata": {"name": name}, "rules": rules}),
    )
    .await;
    let binding = json!({
        "metadata": {"name": name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": account}],
    });
    api.create(&format!("{rbac}/clusterrolebindings"), &binding).await;
    api.token(namespace, account).await
}

#[tokio::test]
async fn a_reader_gets_the_whole_story_with_or_without_the_controller() {
    let rig = Rig::registered(Install::new().await, json!({})).await;
    let Install { name, dir, cluster, port, .. } = &rig.install;
    let _webhook = rig.install.pod("webhook").await.webhook(*port).ready().await;
    rig.install.in_effect().await;

    let requests = Arc::new(Mutex::new(Vec::new()));
    let fronts = [Front::before(cluster).await, Front::before(Cluster::runtime().await).await];
    for front in &fronts {
        let requests = requests.clone();
        front.judge(move |method, uri| {
            requests.lock().unwrap().push(format!("{method} {uri}"));
            Action::Pass
        });
    }
    let access = |file: &str, front: &Front, token: String| {
        dir.write(file, kubeconfig(&front.url, "", &json!({"token": token})))
    };
    let home = access("home", &fronts[0], reader(&rig.home, name, "reader", &["*"]).await);
    let viewer =
        access("viewer", &fronts[0], reader(&rig.home, name, "viewer", &["applications"]).await);
    let runtime = access("runtime", &fronts[1], reader(&rig.runtime, name, "reader", &["*"]).await);
    let explain = async |kubeconfig: &str, args: &[&str]| -> Output {
        let mut command = command(&rig, "Applications/shop");
        command.env("KUBECONFIG", kubeconfig).env("HOSTMARK_RUNTIME_KUBECONFIG", &runtime);
        command.arg("--log-level=trace").args(args);
        let output = aside(command).await;
        let said = format!("{output:?}");
        assert!(!said.contains("marker-") && !said.contains("bWFya2Vy"), "{said}");
        output
    };

    rig.set_source("marker-1").await;
    let app = rig.create_app("shop", json!({})).await;
    (explain(&home, &[]).await.exits(1))
        .lists(&["DUE", "clientSecret on runtime", "yet to create secrets/"])
        .lists(&["STALE", "OIDCConfigured", "has not set it"])
        .lists(&[
            "FAIL",
            "controller",
            "it is not running",
            "check that the controller's pods run",
        ]);

    let controller = rig.controller(&["--leader-elect", "--lease-duration=3s"]);
    rig.reports("shop", "SecretBridged").await;
    let host = app["spec"]["expose"]["fqdn"].as_str().unwrap();
    (explain(&home, &[]).await.exits(0).says("has no fault"))
        .passes(&["stamps", "spec.credentialsSecretName is \"cloud-credentials-shop\""])
        .passes(&["host", host])
        .passes(&["copy", "clientSecret on runtime", "SecretBridged"])
        .passes(&["condition", "OIDCConfigured", "up to date"])
        .passes(&["controller", "is renewing the Lease"]);
    let report = explain(&home, &["-o", "json"]).await.json();
    assert_eq!([&report["ready"], &report["app"]["name"]], [&Value::Bool(true), &json!("shop")]);

    // What the caller may not read is no fault of the app's.
    let partial = explain(&viewer, &[]).await;
    (partial.exits(1).says("could not be read in full"))
        .lists(&["UNREAD", "copy", "you may not read its source Secret"])
        .lists(&["UNREAD", "OIDCConfigured", "stored as True, and not checked"])
        .lists(&["skip", "controller", "cannot tell whether it runs"]);
    assert!(!partial.stdout.contains("SourceForbidden"), "{partial:?}");
    let mut forgetful = command(&rig, "shop");
    forgetful.env_remove("HOSTMARK_RUNTIME_KUBECONFIG");
    aside(forgetful)
        .await
        .exits(1)
        .lists(&["pass --runtime-kubeconfig"])
        .lists(&["UNREAD", "copy"]);

    let clusters = [("eu", &*runtime), ("us", "/absent/us")]
        .map(|(name, file)| json!({"name": name, "kubeconfig": file}));
    let mut of_fleet = command(&rig, "shop");
    of_fleet.env_remove("HOSTMARK_RUNTIME_KUBECONFIG");
    of_fleet.arg(rig.config(json!({"bridge": {"clusters": clusters}})));
    (aside(of_fleet).await.exits(1))
        .lists(&["clientSecret on eu"])
        .lists(&["skip", "cluster", "/absent/us"])
        .lists(&["UNREAD", "clientSecret on us"]);

    drop(controller);
    rig.set_source("marker-2").await;
    (explain(&home, &[]).await.exits(1))
        .lists(&["DUE", "cloud-credentials-shop: its value"])
        .lists(&["STALE", "stored as True, but a write is due"])
        .lists(&["FAIL", "controller", "it is not running", "no replica renewed"]);
    rig.home.delete(&rig.source()).await;
    rig.install.unregister().await;
    let forged =
        json!({"spec": {"credentialsSecretName": "other", "expose": {"fqdn": "bank.example.org"}}});
    until(async || rig.home.send(http::Method::PATCH, &rig.app("shop"), &forged).await.is_ok())
        .await;
    (explain(&home, &["--name=unknown"]).await.exits(1))
        .lists(&["FAIL", "stamps", "should be", "run hostmark audit --fix"])
        .lists(&["FAIL", "host", "bank.example.org", "annotate hostmark.dev/rehost"])
        .lists(&["FAIL", "copy", "SourceMissing"])
        .lists(&["STALE", "for an earlier spec", "should be False with the reason SourceMissing"])
        .lists(&["warn", "controller", "if that lasts, it is not running"]);
    aside(command(&rig, "absent")).await.exits(1).says("/absent does not exist");

    for request in requests.lock().unwrap().iter() {
        let is_narrow = request.contains(&format!("/namespaces/{}", rig.tenant))
            || ["/secrets", "/applications", "/events"]
                .iter()
                .all(|large| !request.contains(large));
        assert!(request.starts_with("GET ") && is_narrow, "{request}");
    }
}

#[tokio::test]
async fn a_wrong_stamp_is_not_left_to_a_webhook_that_only_observes() {
    let rig = Rig::registered(Install::new().await, json!({})).await;
    rig.install.unregister().await;
    rig.create_app("shop", json!({"spec": {"credentialsSecretName": "other"}})).await;
    let mut observing = command(&rig, "shop");
    observing.arg(rig.config(json!({"mode": "observe"})));
    aside(observing).await.exits(1).lists(&["FAIL", "stamps", "set mode: enforce, and then run"]);
}

#[tokio::test]
async fn a_deletion_that_waits_for_others_is_not_blamed_on_the_controller() {
    let rig = Rig::registered(Install::new().await, json!({})).await;
    rig.install.unregister().await;
    let controller = rig.controller(&[]).ready().await;
    let is_counted = async || controller.metrics().await.contains("hostmark_apps{");
    rig.create_app("shop", json!({"metadata": {"finalizers": ["example.com/held"]}})).await;
    until(is_counted).await;

    rig.home.delete(&rig.app("shop")).await;
    until(async || !is_counted().await).await;
    let output = aside(command(&rig, "shop")).await;
    (output.exits(1))
        .lists(&["FAIL", "deletion", r#"["example.com/held"]"#, "the controller that owns each"])
        .lists(&["skip", "condition", "does not wait for hostmark"]);
    assert!(!output.stdout.contains("STALE"), "{output:?}");
}

#[test]
fn bad_usage_is_refused_before_any_call() {
    for (args, words) in [
        ("shop", "write KIND/NAME"),
        ("application/../shop", "lower-case letters"),
        ("pod/shop", "the config has no kind \"pod\"; write one of Application."),
        ("application.example.org/shop", "the config has no kind"),
        ("application/shop --tenant a", "pass -n"),
        ("application/shop", "nothing to check without the installation's --config"),
    ] {
        hostmark().arg("explain").args(args.split(' ')).run().exits(2).says(words);
    }
}

#[test]
fn the_examples_in_the_help_parse() {
    let help = hostmark().args(["explain", "--help"]).run();
    let examples: Vec<_> =
        help.ok().lines().filter_map(|line| line.strip_prefix("  hostmark ")).collect();
    assert_eq!(examples.len(), 2);
    for example in examples {
        // The config is read after the flags are, and before anything is done.
        hostmark().args(example.split(' ')).run().exits(2).says("cannot read config.yaml");
    }
}
