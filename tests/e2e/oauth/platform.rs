//! Tests of platform sign-on, against the double of Dex.

mod hosts;
mod orphans;

use serde_json::{Value, json};

use super::dex::{Dex, Storage};
use crate::{
    bridge::Rig,
    harness::{Install, Pki, Server, eventually, until, with},
};

pub fn platform_mode() -> Value {
    json!({"spec": {"oidc": {"mode": "platform", "issuerURL": null, "clientID": null}}})
}

/// Sets up the bridge and starts a webhook, for a Dex at `address` whose certificates come from
/// `pki`.
pub async fn install_for(
    install: Install,
    pki: &Pki,
    address: &str,
    issuer: &str,
) -> (Rig, Server) {
    install_with(install, pki, address, issuer, json!({})).await
}

/// Like [`install_for`], with `changes` to the config.
async fn install_with(
    install: Install,
    pki: &Pki,
    address: &str,
    issuer: &str,
    changes: Value,
) -> (Rig, Server) {
    let (pair, dir) = (pki.issue("hostmark"), &install.dir);
    let dex = json!({
        "address": address, "issuerURL": issuer, "caFile": dir.write("ca.crt", pki.ca()),
        "certFile": dir.write("dex.crt", pair.certificate), "keyFile": dir.write("dex.key", pair.key),
    });
    let config = json!({
        "acceptedBaseDomains": ["next.example.com"],
        "identityProviders": [{"name": "dex", "dex": dex}],
        "bridge": {"platform": {"provider": "dex"}},
        "oauth": {"pollInterval": "1s"},
    });
    let rig = Rig::registered(install, with(&config, changes)).await;
    let webhook = rig.install.pod("webhook").await.webhook(rig.install.port).ready().await;
    rig.install.in_effect().await;
    (rig, webhook)
}

pub async fn start() -> (Rig, Dex, Server) {
    let (install, pki) = (Install::new().await, Pki::new());
    let dex = Dex::start(&pki, &install.dir.write("clients.crt", pki.ca())).await;
    let (rig, webhook) = install_for(install, &pki, &dex.address, "https://dex.example.com").await;
    (rig, dex, webhook)
}

/// Waits until Dex has exactly one client, which matches the stamps and the copy of the app `shop`.
/// Returns the client secret.
pub async fn fits(rig: &Rig, dex: &Dex) -> String {
    let agree = async || {
        let (spec, secret) =
            (rig.home.get(&rig.app("shop")).await["spec"].take(), rig.value("shop").await);
        let redirect =
            format!("https://{}/oauth2/callback", spec["expose"]["fqdn"].as_str().unwrap());
        let clients: Vec<_> = dex.state().clients.values().cloned().collect();
        matches!(&clients[..], [only] if spec["oidc"]["clientID"] == only.id && only.secret == secret && only.redirect_uris == [redirect])
    };
    until(agree).await;
    rig.value("shop").await
}

async fn move_to_the_next_domain(rig: &Rig, app: &Value) {
    let next = app["spec"]["expose"]["fqdn"].as_str().unwrap().replace("apps.", "next.");
    let rehost = json!({"metadata": {"annotations": {"hostmark.dev/rehost": next}}});
    rig.home.patch(&rig.app("shop"), rehost).await;
}

#[tokio::test]
async fn a_client_follows_its_app_and_each_side_restores_the_other() {
    let (rig, dex, _webhook) = start().await;
    let controller = rig.controller(&["--log-level=trace"]);
    rig.set_source("tenants-own").await;
    rig.create_app("shop", json!({})).await;
    rig.holds("shop", "tenants-own").await;

    let app = rig.home.patch(&rig.app("shop"), platform_mode()).await;
    assert_eq!(app["spec"]["oidc"]["issuerURL"], "https://dex.example.com");
    let secret = fits(&rig, &dex).await;
    move_to_the_next_domain(&rig, &app).await;
    assert_eq!(fits(&rig, &dex).await, secret);
    rig.runtime.delete(&rig.copy("shop")).await;
    assert_eq!(fits(&rig, &dex).await, secret);
    dex.state().clients.clear();
    assert_eq!(fits(&rig, &dex).await, secret);

    dex.state().storage_down = true;
    rig.reports("shop", "ProviderUnreachable").await;
    dex.state().storage_down = false;
    rig.reports("shop", "SecretBridged").await;
    assert_eq!(fits(&rig, &dex).await, secret);

    for mode in ["byo", "none"] {
        rig.set_mode("shop", mode).await;
        rig.holds("shop", if mode == "byo" { "tenants-own" } else { "" }).await;
        assert!(dex.state().clients.is_empty());
        rig.set_mode("shop", "platform").await;
        fits(&rig, &dex).await;
    }
    assert!(
        !String::from_utf8_lossy(&dex.state().received).contains("tenants-own")
            && !controller.log().contains(&secret)
    );
}

#[tokio::test]
async fn the_ent_storage_gets_the_logo_that_it_demands() {
    let (rig, dex, _webhook) = start().await;
    dex.state().storage = Storage::Ent;
    let _controller = rig.controller(&[]);
    let app = rig.create_app("shop", platform_mode()).await;
    fits(&rig, &dex).await;
    let logo = || dex.state().clients.values().next().unwrap().logo_url.clone();
    assert!(logo().starts_with("https://dex.example.com/theme/logo.png#"), "{}", logo());

    // A client without a logo gets one only with a write that is due anyway.
    dex.state().clients.values_mut().for_each(|client| client.logo_url.clear());
    dex.state().calls.clear();
    until(async || dex.state().calls.len() >= 3).await;
    assert_eq!(logo(), "");
    move_to_the_next_domain(&rig, &app).await;
    fits(&rig, &dex).await;
}

#[tokio::test]
async fn killed_before_and_after_each_call_to_dex() {
    let (rig, dex, _webhook) = start().await;
    let die_at = async |method, done| {
        dex.state().hang = Some((method, done));
        let _controller = rig.controller(&[]);
        until(async || dex.state().hang.is_none()).await;
    };
    for done in [false, true] {
        let app = rig.create_app("shop", platform_mode()).await;
        die_at("GetClient", done).await;
        die_at("CreateClient", done).await;
        let controller = rig.controller(&[]);
        let secret = fits(&rig, &dex).await;
        drop(controller);

        move_to_the_next_domain(&rig, &app).await;
        die_at("UpdateClient", done).await;
        let controller = rig.controller(&[]);
        assert_eq!(fits(&rig, &dex).await, secret);
        drop(controller);

        rig.home.delete(&rig.app("shop")).await;
        die_at("DeleteClient", done).await;
        let _controller = rig.controller(&[]);
        rig.app_is_gone("shop").await;
        assert!(dex.state().clients.is_empty() && rig.value("shop").await.is_empty());
    }
}

#[tokio::test]
async fn a_foreign_host_gets_no_client_and_an_orphans_is_swept() {
    let (rig, dex, _webhook) = start().await;
    let controller = rig.controller(&[]);
    rig.create_app("shop", platform_mode()).await;
    fits(&rig, &dex).await;
    drop(controller);
    rig.force_delete("shop").await;

    rig.install.unregister().await;
    rig.create_app(
        "bank",
        json!({"spec": {"oidc": {"mode": "platform"}, "expose": {"fqdn": "evil.org"}}}),
    )
    .await;
    let _controller = rig.controller(&["--orphan-grace=1s"]);
    rig.reports("bank", "HostNotValid").await;
    rig.copy_is_gone("shop").await;
    assert!(dex.state().clients.is_empty());
}

/// Gives the app `shop` this value of the annotation that asks for a new secret.
pub async fn ask_renewal(rig: &Rig, value: &str) {
    let annotations = json!({"hostmark.dev/renew": value});
    rig.home.patch(&rig.app("shop"), json!({"metadata": {"annotations": annotations}})).await;
}

/// Waits until the app `shop` reports this reason, with `words` in the message.
pub async fn says(rig: &Rig, reason: &str, words: &str) {
    let message = async || rig.reports("shop", reason).await["message"].take();
    eventually(message, |message| message.as_str().unwrap().contains(words)).await;
}

#[tokio::test]
async fn a_secret_is_renewed_on_request_and_by_period_and_the_status_admits_the_gap() {
    let (rig, dex, _webhook) = start().await;
    let mut controller = rig.controller(&[]);
    rig.create_app("shop", platform_mode()).await;
    let mut secret = fits(&rig, &dex).await;
    let mut is_renewed = async || {
        secret = eventually(async || fits(&rig, &dex).await, |now| *now != secret).await;
    };

    // A renewal is a deletion and a create, and a kill must not lose the client or the request.
    for (method, done) in [("DeleteClient", true), ("CreateClient", true)] {
        dex.state().hang = Some((method, done));
        ask_renewal(&rig, method).await;
        until(async || dex.state().hang.is_none()).await;
        drop(controller);
        controller = rig.controller(&[]);
        is_renewed().await;
    }
    says(&rig, "SecretBridged", "ended the old secret at once; Dex cannot").await;
    let deletions = || dex.state().calls.iter().filter(|call| *call == "DeleteClient").count();
    assert_eq!(deletions(), 3);

    drop(controller);
    rig.pod.edit_config("provider: dex", "provider: dex\n    renewalPeriodDays: 30");
    let _controller = rig.controller(&[]);
    is_renewed().await;
    for client in dex.state().clients.values_mut() {
        let (logo, notes) = client.logo_url.split_once("issued=").unwrap();
        client.logo_url = format!("{logo}issued=1{}", &notes[notes.find('&').unwrap()..]);
    }
    is_renewed().await;
    let calls = dex.state().calls.len();
    until(async || dex.state().calls.len() >= calls + 4).await;
    assert_eq!(deletions(), 5);
}
