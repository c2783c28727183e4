//! Tests that a policy follows its app, and that the condition follows the gateway.

use http::Method;
use serde_json::{Value, json};

use super::rig::{Gate, ISSUER, condition, create_app, host, is_shut, reports, rig_with};
use crate::{
    bridge::reconciled,
    explain::{command, explains},
    harness::{Action, Install, Pki, aside, eventually, one_write_at_a_time, until, with},
    oauth::dex::Dex,
};

#[tokio::test]
async fn a_policy_comes_first_is_repaired_and_reports_what_the_gateway_says() {
    let rig = rig_with(Install::new().await, json!({})).await;
    let gate = Gate::of(&rig, &rig.runtime, "shop");
    let says = async |reason, words| reports(&rig, "shop", reason, words).await;
    create_app(&rig, "shop", json!({})).await;
    let dry_run = aside(rig.pod.clone().flag("--dry-run").command()).await;
    dry_run.exits(0).lists(&["create", "securitypolicies/", "/shop-login"]);

    let controller = rig.controller(&["--log-level=trace"]);
    says("SourceMissing", "cloud-credentials").await;
    let target = json!({"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": "shop"});
    let oidc = json!({
        "provider": {"issuer": ISSUER}, "clientID": "shop", "refreshToken": true,
        "clientSecret": {"group": "", "kind": "Secret", "name": "shop-login-client"},
        "redirectURL": format!("https://{}/auth/back", host(&rig, "shop")),
    });
    let spec = json!({"targetRefs": [target], "oidc": oidc});
    assert_eq!((&gate.stored().await["spec"], &*gate.value().await), (&spec, ""));

    rig.set_source("marker-1").await;
    says("RouteNotFound", "/shop ").await;
    assert_eq!([gate.value().await, rig.value("shop").await], ["marker-1"; 2]);
    gate.create_route().await;
    says("Pending", "has accepted").await;
    gate.accept().await;
    says("Enforced", "shop-login").await;
    gate.answer(&[["Accepted", "True", "Accepted"], ["Overridden", "True", "Overridden"]]).await;
    says("PolicyOverridden", "the gateway's words").await;
    gate.answer(&[["Accepted", "False", "Conflicted"]]).await;
    says("PolicyConflicted", "delete the older policy").await;
    gate.answer(&[["Accepted", "False", "Invalid"]]).await;
    says("PolicyRejected", "\"Invalid\"").await;
    gate.accept().await;
    says("Enforced", "").await;
    let parents = json!([{"namespace": "edge", "name": "public"}, {"name": "of-another-make"}]);
    rig.runtime.patch(&gate.route, json!({"spec": {"parentRefs": parents}})).await;
    says("Pending", "not every Gateway").await;
    let ours = json!([{"namespace": "edge", "name": "public"}]);
    let listeners = json!([ours[0], {"kind": "ListenerSet", "name": "more"}]);
    for (parents, hostname, reason) in [
        (&ours, "admin.example.org", "RouteLacksHost"),
        (&json!([]), "*.example.com", "Pending"),
        (&ours, "*.example.com", "Enforced"),
        (&listeners, "*.example.com", "Pending"),
        (&ours, &host(&rig, "shop"), "Enforced"),
    ] {
        let spec = json!({"parentRefs": parents, "hostnames": [hostname]});
        rig.runtime.patch(&gate.route, json!({"spec": spec})).await;
        says(reason, "").await;
    }
    rig.runtime.delete(&gate.route).await;
    says("RouteNotFound", "").await;
    gate.create_route().await;
    says("Enforced", "").await;

    // A repair makes a new generation, for which the earlier answer does not count.
    let labels = gate.stored().await["metadata"]["labels"].take();
    let edit = json!({
        "metadata": {"labels": null},
        "spec": {"oidc": {"provider": {"tokenEndpoint": "https://other.example.com"}}},
    });
    let uid = rig.runtime.patch(&gate.policy, edit).await["metadata"]["uid"].take();
    let repaired =
        gate.becomes(|it| it["spec"] == spec && it["metadata"]["labels"] == labels).await;
    assert_eq!(repaired["metadata"]["uid"], uid);
    says("Pending", "").await;
    rig.runtime.delete(&gate.policy).await;
    rig.runtime.delete(&gate.secret).await;
    gate.becomes(|it| it["spec"] == spec).await;
    gate.holds("marker-1").await;
    rig.set_source("marker-2").await;
    gate.holds("marker-2").await;
    rig.home.delete(&rig.source()).await;
    rig.reports("shop", "SourceMissing").await;
    gate.accept().await;
    says("Enforced", "").await;

    let edit = async |spec: Value| rig.home.patch(&rig.app("shop"), json!({"spec": spec})).await;
    let (moved, odd_id) = (host(&rig, "store"), "\"}, $(a) ../%2f\n");
    edit(
        json!({"expose": {"hostnamePrefix": "store", "fqdn": moved}, "oidc": {"clientID": odd_id}}),
    )
    .await;
    let redirect = format!("https://{moved}/auth/back");
    let followed = with(&spec, json!({"oidc": {"redirectURL": redirect, "clientID": odd_id}}));
    gate.becomes(|it| it["spec"] == followed).await;
    for (spec, reason) in [
        (json!({"expose": {"fqdn": "bank.example.org"}}), "HostNotValid"),
        (json!({"oidc": {"issuerURL": "http://plain.example.com"}}), "BadOIDC"),
        (json!({"oidc": {"mode": "platform"}}), "PlatformSSOUnsupported"),
        (json!({"oidc": {"mode": "nome"}}), "UnknownMode"),
    ] {
        edit(spec).await;
        says(reason, "refuses every request").await;
        assert!(is_shut(&gate.stored().await), "{reason}");
    }
    rig.set_mode("shop", "none").await;
    gate.becomes(Value::is_null).await;
    rig.reports("shop", "GateDisabled").await;
    assert!(!rig.home.get(&rig.app("shop")).await["status"].to_string().contains("LoginEnforced"));
    let said = controller.log() + &controller.metrics().await;
    assert!(
        said.contains(r#"delivery="loginGate",outcome="Enforced""#) && !said.contains("marker-")
    );
    assert!(rig.warnings("Pending").await.is_empty());
}

#[tokio::test]
async fn no_kill_puts_a_secret_before_its_policy_and_a_restart_writes_nothing() {
    let rig = rig_with(Install::new().await, json!({})).await;
    let gate = Gate::of(&rig, &rig.runtime, "shop");
    let (fronts, start) = ([&rig.home_front, &rig.runtime_front], || rig.controller(&[]));
    rig.set_source("one").await;
    create_app(&rig, "shop", json!({})).await;
    let is_done = async || {
        let has_secret = !(gate.value().await + &rig.value("shop").await).is_empty();
        assert!(!has_secret || !gate.stored().await.is_null());
        condition(&rig, "shop").await["reason"] == "RouteNotFound"
    };
    assert!(one_write_at_a_time(fronts, start, is_done).await >= 6);
    rig.home_front.come_back();
    rig.runtime_front.come_back();

    gate.create_route().await;
    gate.accept().await;
    let controller = start();
    reports(&rig, "shop", "Enforced", "").await;
    drop(controller);
    let (writes, policy) = (rig.writes().await, gate.stored().await);
    let controller = start();
    reconciled(&controller, "SecretBridged", 1).await;
    drop(controller);
    assert_eq!(rig.writes().await, writes);

    rig.home.delete(&rig.app("shop")).await;
    one_write_at_a_time(fronts, start, async || rig.home.get(&rig.app("shop")).await.is_null())
        .await;
    assert_eq!((gate.stored().await, gate.value().await), (policy, String::new()));
}

#[tokio::test]
async fn a_missing_crd_and_somebody_elses_policy_are_reported_and_cured_without_a_restart() {
    let rig = rig_with(Install::new().await, json!({})).await;
    let gate = Gate::of(&rig, &rig.runtime, "shop");
    rig.create_runtime_namespace(json!({})).await;
    let target = json!({"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": "shop"});
    let theirs = json!({
        "apiVersion": "gateway.envoyproxy.io/v1alpha1", "kind": "SecurityPolicy",
        "metadata": {"name": "shop-login", "labels": rig.kedge_labels()},
        "spec": {"targetRefs": [target]},
    });
    let theirs = rig.runtime.create(&gate.policies, &theirs).await;
    // Other tests need the CRDs, so the proxy hides them.
    let hide = |_: &Method, uri: &str| {
        if uri.contains("/apis/gateway.") { Action::Fail(404) } else { Action::Pass }
    };
    rig.runtime_front.judge(hide);
    rig.set_source("one").await;
    create_app(&rig, "shop", json!({})).await;
    let _controller = rig.controller(&[]);
    reports(&rig, "shop", "GateNotInstalled", "securitypolicies.gateway.envoyproxy.io").await;
    explains(&rig, "shop", "GateNotInstalled", "install the gateway and its CRDs").await;
    rig.reports("shop", "SecretBridged").await;
    let doctor = aside(rig.pod.administer(&rig.install, "doctor")).await;
    doctor
        .lists(&["FAIL", "policies", "install the gateway"])
        .lists(&["logins", "GateNotInstalled"]);

    rig.runtime_front.come_back();
    reports(&rig, "shop", "NameConflict", "shop-login on").await;
    assert_eq!(gate.value().await, "");
    rig.set_mode("shop", "none").await;
    rig.reports("shop", "GateDisabled").await;
    assert_eq!(gate.stored().await, theirs);
    rig.runtime.delete(&gate.policy).await;

    // The gateway would send somebody else's Secret to the tenant's issuer.
    let secret = json!({"metadata": {"name": "shop-login-client"}, "stringData": {"client-secret": "theirs"}});
    rig.runtime.create(&rig.secrets(), &secret).await;
    rig.set_mode("shop", "byo").await;
    reports(&rig, "shop", "NameConflict", "the name of its Secret is taken").await;
    assert!(is_shut(&gate.stored().await));
    rig.runtime.delete(&gate.secret).await;
    reports(&rig, "shop", "RouteNotFound", "").await;
    assert_eq!(gate.value().await, "one");
}

#[tokio::test]
async fn a_refused_policy_and_an_edit_during_a_deletion_leave_the_route_shut() {
    let rig = rig_with(Install::new().await, json!({})).await;
    let gate = Gate::of(&rig, &rig.runtime, "shop");
    rig.set_source("one").await;
    let mut writes = 0;
    rig.runtime_front.judge(move |method, uri| {
        let is_policy = method != Method::GET && uri.contains("/securitypolicies");
        writes += u32::from(is_policy);
        if is_policy && writes != 2 { Action::Fail(422) } else { Action::Pass }
    });
    create_app(&rig, "shop", json!({"metadata": {"finalizers": ["example.com/other"]}})).await;
    let _controller = rig.controller(&[]);
    gate.becomes(is_shut).await;
    rig.runtime_front.come_back();
    gate.create_route().await;
    reports(&rig, "shop", "Pending", "").await;
    gate.accept().await;
    reports(&rig, "shop", "Enforced", "").await;

    rig.home.delete(&rig.app("shop")).await;
    until(async || !rig.home.get(&rig.app("shop")).await.to_string().contains("Enforced")).await;
    rig.runtime.patch(&gate.policy, json!({"spec": {"oidc": null}})).await;
    gate.becomes(is_shut).await;
    rig.runtime.delete(&gate.policy).await;
    gate.becomes(is_shut).await;
    assert_eq!(gate.value().await, "");
}

#[tokio::test]
async fn a_platform_app_is_shut_while_its_provider_is_down_and_no_secret_outlasts_its_mode() {
    const PLATFORM: &str = "https://localhost:28443/platform";
    let (install, pki) = (Install::new().await, Pki::new());
    let (pair, dir) = (pki.issue("hostmark"), &install.dir);
    let ca = dir.write("ca.crt", pki.ca());
    let dex = Dex::start(&pki, &ca).await;
    let provider = json!({
        "address": dex.address, "issuerURL": PLATFORM, "caFile": ca,
        "certFile": dir.write("dex.crt", pair.certificate), "keyFile": dir.write("dex.key", pair.key),
    });
    let config = json!({"identityProviders": [{"name": "dex", "dex": provider}], "bridge": {"platform": {"provider": "dex"}}});
    let rig = rig_with(install, config).await;
    let gate = Gate::of(&rig, &rig.runtime, "shop");
    let _controller = rig.controller(&[]);
    rig.set_source("tenants-own").await;
    create_app(&rig, "shop", json!({})).await;
    reports(&rig, "shop", "RouteNotFound", "").await;

    // No webhook runs, so the app keeps the issuer and the client id that its tenant wrote.
    dex.state().storage_down = true;
    rig.set_mode("shop", "platform").await;
    reports(&rig, "shop", "ProviderUnreachable", "").await;
    explains(&rig, "shop", "ProviderUnreachable", "check its log").await;
    assert_eq!(gate.value().await, "");
    let oidc = gate.stored().await["spec"]["oidc"].take();
    assert_eq!(oidc["provider"]["issuer"], PLATFORM);

    dex.state().storage_down = false;
    reports(&rig, "shop", "RouteNotFound", "").await;
    let client = dex.state().clients.values().next().unwrap().clone();
    assert_eq!(oidc["clientID"], client.id);
    explains(&rig, "shop", "SecretBridged", "cloud-credentials-shop").await;
    let story = aside(command(&rig, "shop")).await;
    story.passes(&["client", "Dex", &client.id, &client.redirect_uris[0]]);
    story.passes(&["loginGate on runtime", "shop-login-client"]);
    assert!(!format!("{story:?}").contains(&client.secret));
    assert_eq!(client.redirect_uris, [format!("https://{}/auth/back", host(&rig, "shop"))]);
    assert_eq!(oidc["redirectURL"], client.redirect_uris[0]);
    assert_eq!([gate.value().await, rig.value("shop").await], [&*client.secret; 2]);
    rig.runtime.delete(&gate.secret).await;
    gate.holds(&client.secret).await;

    rig.home.delete(&rig.source()).await;
    rig.set_mode("shop", "byo").await;
    eventually(async || gate.value().await, String::is_empty).await;
    reports(&rig, "shop", "SourceMissing", "").await;
    assert_eq!(gate.stored().await["spec"]["oidc"]["provider"]["issuer"], ISSUER);
    until(async || dex.state().clients.is_empty()).await;
}
