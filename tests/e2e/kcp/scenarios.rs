//! The scenarios that run on both the stand-in and a real kcp.

use hostmark_webhook::names::tenant_hash;
use http::Method;
use serde_json::{Value, json};

use super::platform::{Kcp, Platform, SOURCE, Workspace};
use crate::{
    bridge::FINALIZER,
    explain::names,
    fleet::delivered,
    harness::{Pod, Run, aside, eventually, until, with},
};

macro_rules! on_both {
    ($($scenario:ident),*) => {
        mod on_the_stand_in {$(
            #[tokio::test(flavor = "multi_thread")]
            async fn $scenario() {
                Box::pin(super::$scenario::<crate::kcp::stand_in::StandIn>()).await;
            }
        )*}
        mod on_real_kcp {$(
            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs HOSTMARK_TEST_KCP"]
            async fn $scenario() {
                Box::pin(super::$scenario::<crate::kcp::real::RealKcp>()).await;
            }
        )*}
    };
}

on_both!(
    a_forged_tenant_gains_nothing,
    same_names_never_mix,
    a_claim_is_told_from_a_missing_secret,
    deletions_finish,
    kedges_pull_secret_and_an_administrators_are_delivered,
    an_administrator_can_try_diagnose_and_leave
);

pub fn host(workspace: &Workspace) -> String {
    format!("shop-{}.apps.example.com", tenant_hash(&workspace.name))
}

async fn a_forged_tenant_gains_nothing<K: Kcp>() {
    let platform = Platform::<K>::new().await;
    let (mine, theirs) = tokio::join!(platform.kcp.workspace(true), platform.kcp.workspace(true));
    let _webhook = platform.start_webhook(&mine).await;
    let forged = json!({"metadata": {"annotations": {"kcp.io/cluster": theirs.name}}});

    let shop = with(&platform.install.app("shop"), forged.clone());
    let dry_run = mine.api.create(&format!("{}?dryRun=All", platform.apps()), &shop).await;
    assert_eq!(dry_run["spec"]["expose"]["fqdn"], host(&mine));
    assert_eq!(mine.api.get(&platform.app("shop")).await, Value::Null);
    let created = mine
        .api
        .create(
            &platform.apps(),
            &with(&shop, json!({"spec": {"expose": {"fqdn": host(&theirs)}}})),
        )
        .await;
    assert_eq!(created["spec"]["expose"]["fqdn"], host(&mine));
    assert_eq!(created["metadata"]["finalizers"], json!([FINALIZER]));

    let hijack =
        with(&forged, json!({"metadata": {"annotations": {"hostmark.dev/rehost": host(&theirs)}}}));
    let refusal =
        mine.api.send(Method::PATCH, &platform.app("shop"), &hijack).await.unwrap_err().to_string();
    assert!(
        refusal.contains(&format!("is not a valid host for this app; use {}", host(&mine))),
        "{refusal}"
    );
    let updated = mine
        .api
        .patch(&platform.app("shop"), with(&forged, json!({"spec": {"expose": null}})))
        .await;
    assert_eq!(updated["spec"]["expose"]["fqdn"], host(&mine));

    // hostmark maintains the caBundle in the provider's workspace, where the webhook is registered.
    let [path, _] = platform.install.configuration_paths();
    let mut webhooks = platform.provider.get(&path).await["webhooks"].take();
    let ca_bundle = webhooks[0]["clientConfig"]["caBundle"].take();
    platform.provider.patch(&path, json!({"webhooks": webhooks})).await;
    let repaired = |found: &Value| found["webhooks"][0]["clientConfig"]["caBundle"] == ca_bundle;
    eventually(async || platform.provider.get(&path).await, repaired).await;
}

async fn same_names_never_mix<K: Kcp>() {
    let platform = Platform::<K>::new().await;
    // The controller starts before any binding exists, when the endpoint slice lists no shard.
    let controller = platform.start_controller().ready().await;
    let (a, b) = tokio::join!(platform.kcp.workspace(true), platform.kcp.workspace(true));
    let _webhook = platform.start_webhook(&a).await;
    platform.bridged(&a, "a1").await;
    platform.bridged(&b, "b1").await;
    let ambiguous = aside(platform.explain(None)).await;
    for workspace in [&a, &b] {
        ambiguous.exits(1).says(&format!("--tenant {}", workspace.name));
        let copy = format!("{}-default/cloud-credentials-shop", workspace.name);
        (aside(platform.explain(Some(workspace))).await.exits(0))
            .passes(&["host", &host(workspace)])
            .passes(&["copy", "SecretBridged", &copy]);
    }

    a.rotate("a2").await;
    platform.holds(&a, "a2").await;
    a.api.delete(&platform.app("shop")).await;
    platform.holds(&a, "").await;
    assert_eq!(platform.value(&b).await, "b1");
    let metrics = controller.metrics().await;
    let health: Vec<_> =
        metrics.lines().filter(|line| line.starts_with("hostmark_cluster_up")).collect();
    assert!(health.len() == 3 && health.iter().all(|line| line.ends_with(" 1")), "{health:?}");

    drop(controller);
    b.api.delete(&platform.app("shop")).await;
    b.api.patch(&platform.app("shop"), json!({"metadata": {"finalizers": null}})).await;
    let _controller = platform.start_controller();
    platform.holds(&b, "").await;
}

async fn a_claim_is_told_from_a_missing_secret<K: Kcp>() {
    let platform = Platform::<K>::new().await;
    let tenant = platform.kcp.workspace(false).await;
    let _webhook = platform.start_webhook(&tenant).await;
    let controller = platform.start_controller();

    platform.create_app(&tenant, "shop").await;
    let condition = platform.reports(&tenant, "ClaimNotAccepted").await;
    assert!(
        condition["message"].as_str().unwrap().contains("accept the permission claim for secrets")
    );
    names(|| platform.explain(None), "ClaimNotAccepted", "accept the permission claim").await;
    platform.kcp.set_claim(&tenant, true).await;
    platform.reports(&tenant, "SourceMissing").await;
    names(|| platform.explain(None), "SourceMissing", "the claim's selector").await;
    tenant.create_source("one").await;
    platform.reports(&tenant, "SecretBridged").await;

    platform.kcp.set_claim(&tenant, false).await;
    platform.reports(&tenant, "ClaimNotAccepted").await;
    tenant.rotate("two").await;
    assert_eq!(platform.value(&tenant).await, "one");
    platform.kcp.set_claim(&tenant, true).await;
    platform.holds(&tenant, "two").await;
    tenant.api.delete(SOURCE).await;
    platform.reports(&tenant, "SourceMissing").await;

    let events = async || tenant.api.get("/api/v1/namespaces/default/events").await.to_string();
    eventually(events, |events| events.contains("SourceMissing")).await;
    let log = controller.log();
    assert!(
        !log.contains("\"ERROR\"") && !log.contains("Event"),
        "a refused Event is no error: {log}"
    );
}

async fn deletions_finish<K: Kcp>() {
    let platform = Platform::<K>::new().await;
    let (unbound, deleted) =
        tokio::join!(platform.kcp.workspace(true), platform.kcp.workspace(true));
    let webhook = platform.start_webhook(&unbound).await;
    let controller = platform.start_controller();
    platform.bridged(&unbound, "one").await;
    platform.bridged(&deleted, "two").await;
    drop(webhook);

    platform.kcp.delete_binding(&unbound).await;
    assert_eq!([platform.value(&unbound).await, platform.value(&deleted).await], ["", "two"]);
    platform.kcp.delete_workspace(&deleted).await;
    assert_eq!(platform.value(&deleted).await, "");
    controller.logs("a shard has gone").await;
}

async fn kedges_pull_secret_and_an_administrators_are_delivered<K: Kcp>() {
    let platform = Platform::<K>::with_config(|install| {
        let mut config = install.example("kcp/pull-secrets")[0]["config"].take();
        let shared = json!({"name": "ca", "from": {"namespace": install.name, "name": "ca"}, "to": "{name}-ca"});
        config["kinds"][0]["secrets"].as_array_mut().unwrap().push(shared);
        config
    })
    .await;
    let Platform { install, runtime, .. } = &platform;
    let ca = json!({"metadata": {"name": "ca"}, "stringData": {"ca.crt": "one"}});
    install.api.create(&format!("/api/v1/namespaces/{}/secrets", install.name), &ca).await;
    let (mine, theirs) = tokio::join!(platform.kcp.workspace(true), platform.kcp.workspace(true));
    let _webhook = platform.start_webhook(&mine).await;
    let _controller = platform.start_controller();
    let (shop, namespace) =
        (platform.app("shop"), format!("/api/v1/namespaces/{}-default", mine.name));
    for workspace in [&mine, &theirs] {
        platform.create_app(workspace, "shop").await;
        delivered(&workspace.api, &shop, "Delivered", "the optional Secret default/shop-registry")
            .await;
    }

    runtime
        .create(&format!("{namespace}/serviceaccounts"), &json!({"metadata": {"name": "default"}}))
        .await;
    let source = json!({"metadata": {"name": "shop-registry"}, "stringData": {".dockerconfigjson": "{}", "note": "x"}});
    mine.api.create("/api/v1/namespaces/default/secrets", &source).await;
    delivered(&mine.api, &shop, "Delivered", "shop-registry is up to date").await;
    let path = format!("{namespace}/secrets/shop-registry");
    let copy = runtime.get(&path).await;
    assert_eq!(copy["type"], "kubernetes.io/dockerconfigjson");
    assert_eq!(copy["data"], json!({".dockerconfigjson": "e30="}));
    assert_eq!(runtime.get(&path.replace(&mine.name, &theirs.name)).await, Value::Null);
    let entries = async || {
        runtime.get(&format!("{namespace}/serviceaccounts/default")).await["imagePullSecrets"]
            .take()
    };
    assert_eq!(entries().await, json!([{"name": "shop-registry"}]));

    mine.api.delete(&shop).await;
    eventually(async || mine.api.get(&shop).await, Value::is_null).await;
    assert_eq!(runtime.get(&format!("{namespace}/secrets")).await["items"], json!([]));
    assert_eq!(entries().await, Value::Null);
}

async fn an_administrator_can_try_diagnose_and_leave<K: Kcp>() {
    let platform = Platform::<K>::new().await;
    let (mine, theirs) = tokio::join!(platform.kcp.workspace(true), platform.kcp.workspace(true));
    let webhook = platform.start_webhook(&mine).await;
    platform.install.in_effect_at(&theirs.api, &platform.apps()).await;
    let access = platform.install.dir.write("admin.kcp", platform.kcp.administrators_kubeconfig());
    let run = |pod: &Pod, args| {
        pod.administer(&platform.install, args).args(["--kcp-kubeconfig", &access]).run()
    };

    until(async || webhook.metric("host_index_ready").await == Some(1.0)).await;
    for workspace in [&mine, &theirs] {
        workspace.create_source("one").await;
        platform.create_app(workspace, "shop").await;
    }
    let twin = with(
        &platform.install.app("twin"),
        json!({"spec": {"expose": {"hostnamePrefix": "shop"}}}),
    );
    let refusal = mine.api.try_create(&platform.apps(), &twin).await.unwrap_err().to_string();
    assert!(refusal.contains("belongs to Application"), "{refusal}");

    let secret = format!("secrets/{}-default/cloud-credentials-shop", theirs.name);
    platform.controller.command().arg("--dry-run").run().exits(0).lists(&["create", &secret]);
    assert_eq!(platform.value(&theirs).await, "");
    let controller = platform.start_controller();
    platform.reports(&mine, "SecretBridged").await;
    platform.reports(&theirs, "SecretBridged").await;
    drop(controller);

    run(&platform.controller, "doctor")
        .misses_only_the_leader()
        .passes(&["dry-run", "applications"])
        .passes(&["crd"]);
    run(&platform.controller, "audit").exits(0).says("examined: 2");
    run(&platform.controller, "audit --base-domain=other.example.com")
        .exits(1)
        .lists(&[&theirs.name, "ForeignHost"]);

    drop(webhook);
    platform.webhook.edit_config("mode: enforce", "mode: observe");
    let observer = platform.webhook.webhook(platform.install.port).ready().await;
    assert_eq!(platform.create_app(&theirs, "tried").await["spec"]["expose"]["fqdn"], Value::Null);
    drop(observer);
    platform.webhook.edit_config("mode: observe", "mode: enforce");
    let _webhook = platform.start_webhook(&theirs).await;
    run(&platform.controller, "audit --fix").exits(0).says("fixed: 1");

    run(&platform.controller, "release --yes").exits(0).lists(&["delete", &secret]);
    for workspace in [&mine, &theirs] {
        assert_eq!(platform.value(workspace).await, "");
        assert_eq!(
            workspace.api.get(&platform.app("shop")).await["metadata"]["finalizers"],
            Value::Null
        );
    }
}
