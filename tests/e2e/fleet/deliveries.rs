//! Tests of a kind's `secrets`, on the one runtime cluster.

use serde_json::{Value, json};

use super::rig::{LABEL, database, delivered, kinds, put_secret, set_env, set_password};
use crate::{
    bridge::{FINALIZER, Rig},
    explain::explains,
    harness::{Install, aside, decoded, deployment, eventually, until, with},
};

async fn registered(secrets: impl FnOnce(&Install) -> Value, bridge: Value) -> Rig {
    let install = Install::new().await;
    let kinds = kinds(&install, json!({"secrets": secrets(&install)}));
    Rig::registered(install, json!({"kinds": kinds, "bridge": bridge})).await
}

#[tokio::test]
async fn a_named_secret_is_delivered_only_with_its_label_and_each_fault_keeps_the_copy() {
    let whole =
        json!({"name": "whole", "from": {"nameField": "spec.env.whole"}, "to": "{name}-whole"});
    let stamped = with(&database(), json!({"stamp": "spec.env.copy"}));
    let rig = registered(|_| json!([stamped, whole]), json!({})).await;
    let _webhook = rig.install.pod("webhook").await.webhook(rig.install.port).ready().await;
    rig.install.in_effect().await;
    let controller = rig.controller(&["--log-level=trace"]);
    let (shop, own) = (rig.app("shop"), format!("{}/own", rig.secrets()));
    let reports = async |reason, words| delivered(&rig.home, &shop, reason, words).await;
    let copy = async |name| rig.runtime.get(&format!("{}/shop-{name}", rig.secrets())).await;

    let source =
        json!({"metadata": {"labels": null}, "stringData": {"password": "marker-1", "other": "x"}});
    put_secret(&rig, "own", source).await;
    let created =
        rig.create_app("shop", json!({"spec": {"oidc": null, "env": {"database": "own"}}})).await;
    assert_eq!(created["spec"]["env"]["copy"], "shop-db");
    assert_eq!(created["metadata"]["finalizers"], json!([FINALIZER]));
    reports("SourceMissing", "lacks the label hostmark.dev/bridge=true").await;
    assert_eq!(copy("db").await, Value::Null);

    set_password(&rig, "marker-1").await;
    reports("Delivered", "database: Secret").await;
    let good = copy("db").await;
    assert_eq!(good["data"], json!({"DB_PASSWORD": "bWFya2VyLTE="}));
    assert_eq!(good["metadata"]["labels"][LABEL], Value::Null);
    let edit = json!({"metadata": {"annotations": {"hostmark.dev/delivery": null}}, "stringData": {"extra": "x"}});
    rig.runtime.patch(&format!("{}/shop-db", rig.secrets()), edit).await;
    let is_intact = |it: &Value| {
        it["data"] == good["data"]
            && it["metadata"]["annotations"] == good["metadata"]["annotations"]
    };
    eventually(async || copy("db").await, is_intact).await;

    let token = json!({
        "type": "kubernetes.io/service-account-token", "stringData": {"password": "token"},
        "metadata": {"annotations": {"kubernetes.io/service-account.name": "default"}},
    });
    put_secret(&rig, "token", token).await;
    put_secret(&rig, "keyless", json!({"stringData": {"other": "x"}})).await;
    for (name, reason, words) in [
        ("token", "SourceNotAllowed", "service account's token"),
        ("keyless", "SourceKeyMissing", "has no key \"password\"; add it"),
        ("../own", "SourceNameInvalid", "spec.env.database"),
    ] {
        set_env(&rig, "shop", json!({"database": name})).await;
        reports(reason, words).await;
    }
    set_env(&rig, "shop", json!({"database": "own"})).await;
    reports("Delivered", "").await;
    rig.home
        .patch(&own, json!({"metadata": {"labels": null}, "stringData": {"password": "marker-2"}}))
        .await;
    reports("SourceMissing", "database: ").await;
    assert!(is_intact(&copy("db").await));

    // A fault of one delivery holds up no other.
    let tls = json!({"type": "kubernetes.io/tls", "stringData": {"tls.crt": "a", "tls.key": "b"}});
    put_secret(&rig, "tls", tls).await;
    set_env(&rig, "shop", json!({"whole": "tls"})).await;
    eventually(async || copy("whole").await, |it| it["type"] == "kubernetes.io/tls").await;
    set_env(&rig, "shop", json!({"whole": "keyless"})).await;
    assert!(rig.warned("shop", "CopyReplaced").await.contains("shop-whole"));
    explains(&rig, "shop", "CopyReplaced", "restore the source's type").await;
    assert_eq!(copy("whole").await["data"], json!({"other": "eA=="}));

    rig.runtime.patch(&format!("{}/shop-db", rig.secrets()), json!({"immutable": true})).await;
    set_password(&rig, "marker-3").await;
    reports("CopyImmutable", "shop-db").await;
    assert!(is_intact(&copy("db").await));
    let foreign = rig
        .runtime
        .create(
            &rig.secrets(),
            &json!({"metadata": {"name": "blog-db", "labels": rig.kedge_labels()}}),
        )
        .await;
    rig.create_app("blog", json!({"spec": {"env": {"database": "own"}}})).await;
    delivered(&rig.home, &rig.app("blog"), "NameConflict", "blog-db").await;
    assert_eq!(rig.runtime.get(&format!("{}/blog-db", rig.secrets())).await, foreign);

    set_env(&rig, "shop", json!({"database": null, "whole": ""})).await;
    reports("NothingToDeliver", "spec.env.database names no Secret").await;
    assert_eq!([copy("db").await, copy("whole").await], [Value::Null, Value::Null]);
    assert_eq!(rig.home.get(&shop).await["metadata"]["finalizers"], Value::Null);
    let said = controller.log() + &controller.metrics().await;
    assert!(said.contains(r#"cluster="runtime",delivery="database",outcome="Delivered""#));
    assert!(!said.contains("marker-") && !said.contains("bWFya2Vy"));
}

#[tokio::test]
async fn a_pull_secret_joins_a_service_account_and_leaves_the_others_entries() {
    let pull = |install: &Install| {
        let from = json!({"namespace": install.name, "name": "regcred"});
        json!([{"name": "registry", "from": from, "to": "{name}-pull", "serviceAccounts": ["default"]}])
    };
    let rig = registered(pull, json!({})).await;
    rig.install.unregister().await;
    assert!(!rig.install.may("controller", &rig.install.name, "get secrets/other"));
    let source = json!({"metadata": {"name": "regcred"}, "type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": "{}"}});
    rig.home.create(&format!("/api/v1/namespaces/{}/secrets", rig.install.name), &source).await;
    let controller = rig.controller(&[]);
    for app in ["shop", "blog"] {
        rig.create_app(app, json!({"spec": {"oidc": null}})).await;
        delivered(&rig.home, &rig.app(app), "ServiceAccountMissing", "\"default\"").await;
    }
    let copy = rig.runtime.get(&format!("{}/shop-pull", rig.secrets())).await;
    assert_eq!(copy["type"], source["type"]);
    explains(&rig, "shop", "ServiceAccountMissing", "as soon as it is created").await;

    let accounts = format!("/api/v1/namespaces/{}/serviceaccounts", rig.tenant);
    let default = format!("{accounts}/default");
    let lists = async |wanted: &[&str]| {
        let look = async || {
            let entries = rig.runtime.get(&default).await["imagePullSecrets"].take();
            let names = entries
                .as_array()
                .into_iter()
                .flatten()
                .map(|it| it["name"].as_str().unwrap().to_owned());
            let mut names: Vec<_> = names.collect();
            names.sort();
            names
        };
        eventually(look, |names| names == wanted).await;
    };
    let theirs = json!({"metadata": {"name": "default"}, "imagePullSecrets": [{"name": "theirs"}]});
    rig.runtime.create(&accounts, &theirs).await;
    lists(&["blog-pull", "shop-pull", "theirs"]).await;
    rig.runtime.patch(&default, json!({"imagePullSecrets": [{"name": "applied"}]})).await;
    lists(&["applied", "blog-pull", "shop-pull"]).await;
    delivered(&rig.home, &rig.app("shop"), "Delivered", "shop-pull").await;

    rig.home.delete(&rig.app("blog")).await;
    rig.app_is_gone("blog").await;
    lists(&["applied", "shop-pull"]).await;
    drop(controller);
    let release = aside(rig.pod.administer(&rig.install, "release --yes")).await;
    release.exits(0).lists(&["default: remove shop-pull"]);
    lists(&["applied"]).await;
    delivered(&rig.home, &rig.app("shop"), "Released", "").await;
}

#[tokio::test]
async fn a_new_value_restarts_the_workloads_that_the_config_asks_for() {
    let rig = registered(|_| json!([database()]), json!({"restartAllConsumers": true})).await;
    rig.install.unregister().await;
    rig.create_runtime_namespace(json!({})).await;
    let reader = |name| deployment(name, json!({"envFrom": [{"secretRef": {"name": "shop-db"}}]}));
    let mounting = |name, volume: Value| {
        let volumes = [with(&json!({"name": "secret"}), volume)];
        with(
            &deployment(name, json!({})),
            json!({"spec": {"template": {"spec": {"volumes": volumes}}}}),
        )
    };
    let workloads = [
        ("deployments", reader("env")),
        ("deployments", mounting("volume", json!({"secret": {"secretName": "shop-db"}}))),
        ("statefulsets", reader("set")),
        (
            "daemonsets",
            mounting(
                "projected",
                json!({"projected": {"sources": [{"secret": {"name": "shop-db"}}]}}),
            ),
        ),
        (
            "deployments",
            with(
                &reader("out"),
                json!({"metadata": {"annotations": {"hostmark.dev/restart": "false"}}}),
            ),
        ),
        ("deployments", mounting("other", json!({"secret": {"secretName": "blog-db"}}))),
    ];
    let mut paths = Vec::new();
    for (resource, workload) in &workloads {
        let collection = format!("/apis/apps/v1/namespaces/{}/{resource}", rig.tenant);
        rig.runtime.create(&collection, workload).await;
        paths.push(format!("{collection}/{}", workload["metadata"]["name"].as_str().unwrap()));
    }
    let rotate = async |value: &str| {
        set_password(&rig, value).await;
        until(async || {
            let copy = rig.runtime.get(&format!("{}/shop-db", rig.secrets())).await;
            decoded(&copy["data"]["DB_PASSWORD"]) == value
                && copy["metadata"]["annotations"]["hostmark.dev/restart-pending"].is_null()
        })
        .await;
        let mut generations = Vec::new();
        for path in &paths {
            generations.push(rig.runtime.get(path).await["metadata"]["generation"].take());
        }
        generations
    };
    rig.create_app("shop", json!({"spec": {"oidc": null, "env": {"database": "own"}}})).await;
    let controller = rig.controller(&[]);
    assert_eq!(rotate("one").await, [1; 6]);
    assert_eq!(rotate("two").await, [2, 2, 2, 2, 1, 1]);
    drop(controller);

    rig.pod.edit_config("restartAllConsumers", "restartConsumers");
    let _controller = rig.controller(&[]);
    assert_eq!(rotate("three").await, [3, 2, 2, 2, 1, 1]);
}
