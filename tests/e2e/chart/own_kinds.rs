//! Tests of what the chart derives from `namespaceSelector`, `hosts` and `scale`.

use serde_json::{Value, json};

use super::template;
use crate::harness::{Install, with, yaml_documents};

#[tokio::test]
async fn the_webhook_gets_only_the_access_that_the_config_needs() {
    let install = Install::new().await;
    let kind = json!({"group": "a.com", "version": "v1", "kind": "App", "resource": "apps"});
    let base = json!({
        "config": {"hostConflicts": "ignore", "kinds": [kind]},
        "webhook": {"tls": {"source": "secret", "secretName": "mine"}},
    });
    let selector = json!({"matchLabels": {"a": "b"}});
    let namespaces = json!([{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "list", "watch"]}]);
    let scaled = json!({"kinds": [with(&kind, json!({"scale": "spec.size"}))]});
    let grant = |to| json!({"hosts": {"grants": [with(&json!({"hosts": ["b.com"]}), to)]}});

    for (config, rules) in [
        (json!({"namespaceSelector": {"matchLabels": {}}}), &Value::Null),
        (grant(json!({"tenants": ["a"]})), &Value::Null),
        (grant(json!({"namespaceSelector": selector})), &namespaces),
        (json!({"namespaceSelector": selector}), &namespaces),
        (json!({"hosts": {"variables": {"team": {"namespaceLabel": "a"}}}}), &namespaces),
        (
            scaled.clone(),
            &json!([{"apiGroups": ["a.com"], "resources": ["apps"], "verbs": ["get"]}]),
        ),
    ] {
        let output = template(&install, with(&base, json!({"config": config})));
        assert!(!output.ok().contains("kedge"), "{}", output.stdout);
        let documents = yaml_documents(output.ok());
        let find = |kind| documents.iter().find(|it| it["kind"] == kind).unwrap_or(&Value::Null);
        assert_eq!(&find("ClusterRole")["rules"], rules, "{config}");
        let pod = &find("Deployment")["spec"]["template"]["spec"];
        assert_eq!(pod["automountServiceAccountToken"], !rules.is_null(), "{config}");

        let calls_for_scale = |kind| find(kind).to_string().contains("apps/scale");
        assert!(!calls_for_scale("MutatingWebhookConfiguration"));
        assert_eq!(calls_for_scale("ValidatingWebhookConfiguration"), config == scaled);
    }

    let under_kcp =
        |config| template(&install, json!({"config": with(&json!({"tenancy": "kcp"}), config)}));
    under_kcp(json!({"namespaceSelector": selector})).exits(1).says("has no Namespace to read");
    let rule = json!({"rule": "false", "messageExpression": "namespaceObject.metadata.name"});
    let kind =
        json!({"group": "a.io", "version": "v1", "kind": "A", "resource": "as", "rules": [rule]});
    under_kcp(json!({"kinds": [kind]})).exits(1).says("has no Namespace to read");
    under_kcp(scaled).exits(1).says("remove scale from config.kinds");
}
