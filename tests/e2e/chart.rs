//! Tests of the chart as it ships, checked by Helm, the API server and promtool.

mod cert_manager;
mod names;
mod network;
mod own_kinds;
mod reinvocation;

use serde_json::{Value, json};

use crate::harness::{Install, Output, Run, eventually, tool, with, yaml_documents};

/// Runs `helm template`, with `values` merged over the one required value.
fn template(install: &Install, values: Value) -> Output {
    let values = with(&json!({"config": {"baseDomain": "apps.example.com"}}), values);
    install.helm("template").arg("--values=-").feed(values.to_string())
}

#[track_caller]
fn rendered(install: &Install, kind: &str, values: Value) -> Value {
    let documents = yaml_documents(template(install, values).ok());
    documents.into_iter().find(|document| document["kind"] == kind).unwrap()
}

#[track_caller]
fn pod_template(install: &Install, values: Value) -> Value {
    rendered(install, "Deployment", values)["spec"]["template"].take()
}

/// Returns chart values for each source of certificates, with every optional object and volume of
/// the webhook.
fn each_tls_source() -> [Value; 3] {
    let everything = json!({
        "webhook": {"clientAuth": {"configMapName": "callers"}, "networkPolicy": {"enabled": true}},
        "metrics": {"serviceMonitor": {"enabled": true}, "prometheusRule": {"enabled": true}},
    });
    [
        json!({"source": "self"}),
        json!({"source": "certManager"}),
        json!({"source": "secret", "secretName": "mine"}),
    ]
    .map(|tls| with(&everything, json!({"webhook": {"tls": tls}})))
}

/// Returns the values of [`each_tls_source`], with every controller enabled too.
fn with_controllers(install: &Install) -> [Value; 3] {
    let example = |name| install.example(&format!("{name}/values"))[0].clone();
    let mut controllers = with(&example("oauth"), example("shoot-auth"));
    controllers = with(
        &controllers,
        json!({"config": {"authPolicy": {"enabled": true, "policyNamespace": install.name}}}),
    );
    controllers["config"]["shootAuth"]["gardens"][0]["grants"][0]["namespace"] =
        json!(install.name);
    controllers = with(&controllers, json!({"webhook": null, "crds": {"install": false}}));
    each_tls_source().map(|values| with(&controllers, values))
}

#[tokio::test]
async fn the_pods_meet_the_restricted_level() {
    let install = Install::new().await;
    let namespace = format!("/api/v1/namespaces/{}", install.name);
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    install.api.patch(&namespace, json!({"metadata": {"labels": labels}})).await;
    let render = |values, kind: &str| {
        let mut documents = yaml_documents(template(&install, values).ok());
        documents.retain(|document| document["kind"] == kind);
        assert_eq!(documents.len(), 2, "one {kind} each for the webhook and the controller");
        documents
    };
    let all = with_controllers(&install);
    for account in render(all[0].clone(), "ServiceAccount") {
        install.api.create(&format!("{namespace}/serviceaccounts"), &account).await;
    }
    let pods = format!("{namespace}/pods?dryRun=All&fieldValidation=Strict");

    for deployment in all.into_iter().flat_map(|values| render(values, "Deployment")) {
        let pod = with(&deployment["spec"]["template"], json!({"metadata": {"name": "pod"}}));

        // A lax pod is refused first, which shows that the Pod Security level is enforced.
        let lax = with(&pod, json!({"spec": {"securityContext": {"seccompProfile": null}}}));
        let refusal = |result: &kube::Result<Value>| {
            matches!(result, Err(kube::Error::Api(status))
                if status.message.contains(r#"PodSecurity "restricted:latest": seccompProfile"#))
        };
        let _ = eventually(async || install.api.try_create(&pods, &lax).await, refusal).await;

        install.api.create(&pods, &pod).await;
    }
}

#[tokio::test]
async fn the_api_server_accepts_every_built_in_object() {
    let install = Install::new().await;
    for values in with_controllers(&install) {
        let objects = yaml_documents(template(&install, values).ok());
        // The CRDs of cert-manager and of the Prometheus operator are not installed.
        let custom = ["cert-manager.io/v1", "monitoring.coreos.com/v1"];
        let items: Vec<_> = objects
            .iter()
            .filter(|object| custom.iter().all(|version| object["apiVersion"] != *version))
            .collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        install.send("create --dry-run=server --validate=strict", &list).ok();
    }
}

#[tokio::test]
async fn promtool_accepts_the_alert_rules() {
    let install = Install::new().await;
    let [values, ..] = with_controllers(&install);
    let rules = rendered(&install, "PrometheusRule", values);
    let file = install.dir.write("rules.json", rules["spec"].to_string());
    let output = tool("promtool").args(["check", "rules", "--lint-fatal", &file]).run();
    assert!(output.ok().contains("11 rules found"), "{output:?}");
}

#[tokio::test]
async fn rendering_is_repeatable_and_leaves_the_ca_bundle_to_its_owner() {
    let install = Install::new().await;
    for values in with_controllers(&install) {
        let first = template(&install, values.clone());
        assert_eq!(first.ok(), template(&install, values).ok());
        assert!(!first.ok().contains("caBundle:"), "{}", first.stdout);
    }
}

#[tokio::test]
async fn a_change_of_config_rolls_the_pods() {
    let install = Install::new().await;
    let before = pod_template(&install, json!({}));
    assert_ne!(before, pod_template(&install, json!({"config": {"baseDomain": "example.org"}})));
    assert_eq!(before, pod_template(&install, json!({"webhook": {"replicas": 3}})));
}

#[tokio::test]
async fn certificate_files_need_no_access_to_the_api_server() {
    let install = Install::new().await;
    let [_, files @ ..] = each_tls_source();
    for values in files {
        let values = with(&values, json!({"config": {"hostConflicts": "ignore"}}));
        assert!(!template(&install, values.clone()).ok().contains("rbac.authorization.k8s.io"));
        assert_eq!(pod_template(&install, values)["spec"]["automountServiceAccountToken"], false);
    }
}

#[tokio::test]
async fn a_mistake_in_the_values_is_named() {
    let install = Install::new().await;
    let tls = |tls: Value| json!({"webhook": {"tls": tls}});
    for (values, words) in [
        (json!({"webhok": {}}), "webhok"),
        (json!({"webhook": {"replicaCount": 3}}), "replicaCount"),
        (json!({"config": {"baseDomain": ""}}), "config.baseDomain is required"),
        (tls(json!({"source": "cert-manager"})), "certManager"),
        (tls(json!({"certLifetime": "3 months"})), "certLifetime"),
        (tls(json!({"source": "secret"})), "webhook.tls.secretName must name"),
        (tls(json!({"secretName": "mine"})), "needs webhook.tls.source=secret"),
        (json!({"webhook": {"clientAuth": {"names": ["a"]}}}), "clientAuth.configMapName"),
        (json!({"metrics": {"prometheusRule": {"enabled": true}}}), "serviceMonitor.enabled"),
    ] {
        template(&install, values).exits(1).says(words);
    }
}

#[tokio::test]
async fn values_that_cannot_work_together_are_named() {
    let install = Install::new().await;
    let bridge = json!({"bridge": {"enabled": true}});
    let kcp = |changes| {
        with(
            &json!({"config": {"tenancy": "kcp"}, "webhook": {"url": "https://a.example.com"}}),
            changes,
        )
    };
    let files = json!({"tls": {"source": "certManager"}});
    for (values, words) in [
        (json!({"runtimeOnly": true, "providerOnly": true}), "set at most one"),
        (json!({"webhook": {"enabled": false}, "config": bridge}), "need the webhook"),
        (json!({"webhook": {"enabled": false}}), "nothing would run"),
        (json!({"webhook": {"url": "http://a.example.com"}}), "only https:// URLs"),
        (
            json!({"webhook": {"tls": {"source": "secret", "secretName": "a", "caBundle": "Y2E="}}}),
            "must be PEM text",
        ),
        (json!({"gardenOnly": "main"}), "config.shootAuth.gardens names []"),
        (json!({"providerOnly": true}), "providerOnly needs config.tenancy=kcp"),
        (json!({"config": {"tenancy": "kcp"}}), "webhook.url is required"),
        (kcp(json!({})), "to maintain caBundle under kcp"),
        (kcp(json!({"webhook": files})), "to find host conflicts under kcp"),
        (
            kcp(json!({"webhook": {"kcpKubeconfigSecret": "a"}, "config": bridge})),
            "to run the bridge under kcp",
        ),
    ] {
        template(&install, values).exits(1).says(words);
    }
}

#[tokio::test]
async fn the_schema_leaves_room_for_a_parent_chart() {
    let install = Install::new().await;
    template(&install, json!({"global": {"region": "eu"}})).ok();
}
