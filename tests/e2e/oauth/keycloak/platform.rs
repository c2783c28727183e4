//! Tests of platform sign-on through Keycloak.

use std::cell::Cell;

use serde_json::{Value, json};

use super::realm::{CREATE, DELETE, MAKE_KEY, REGENERATE, Realm, UPDATE, USER};
use crate::{
    bridge::{KEY, Rig},
    fleet::{Fleet, kinds},
    harness::{Install, Server, aside, decoded, eventually, until, with},
    login::{Gate, install_crds, login},
    oauth::{
        platform::{ask_renewal, platform_mode, says},
        proxy::Oauth2Proxy,
    },
};

fn config(realm: &Realm) -> Value {
    json!({
        "identityProviders": [realm.provider()],
        "bridge": {"platform": {"provider": "sso", "renewalPeriodDays": 30}},
        "oauth": {"pollInterval": "1s"},
    })
}

async fn webhook(rig: &Rig) -> Server {
    let webhook = rig.install.pod("webhook").await.webhook(rig.install.port).ready().await;
    rig.install.in_effect().await;
    webhook
}

async fn start() -> (Realm, Rig, Server) {
    let realm = Realm::new().await;
    realm.allow_overlap(json!({})).await;
    let rig = Rig::registered(Install::new().await, config(&realm)).await;
    let webhook = webhook(&rig).await;
    (realm, rig, webhook)
}

/// Waits until the realm has exactly one client for an app, and the copy of `shop` holds its secret,
/// which must not be `old`. Returns that secret.
async fn fits(realm: &Realm, rig: &Rig, old: &str) -> String {
    let look = async || {
        let held = rig.value("shop").await;
        matches!(&realm.apps().await[..], [only] if only["secret"] == held && held != old)
            .then_some(held)
    };
    eventually(look, Option::is_some).await.unwrap()
}

fn client_id(app: &Value) -> &str {
    app["spec"]["oidc"]["clientID"].as_str().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_stamps_and_the_copy_complete_a_login_and_none_fails_through_a_renewal() {
    let (realm, rig, _webhook) = start().await;
    let controller = rig.controller(&["--log-level=trace"]);
    let app = rig.create_app("shop", platform_mode()).await;
    let first = fits(&realm, &rig, "").await;
    let proxy = Oauth2Proxy::start(&realm.pki, &app["spec"], &first).await;
    assert!(proxy.sign_in("username=ada&password=wrong").await.contains("Invalid username"));

    let (logins, is_over) = (Cell::new(0), Cell::new(false));
    let users = async {
        while !is_over.get() {
            assert_eq!(proxy.sign_in(USER).await, "Authenticated");
            logins.set(logins.get() + 1);
        }
    };
    let some_more = async || {
        let so_far = logins.get();
        until(async || logins.get() >= so_far + 3).await;
    };
    let renewal = async {
        some_more().await;
        ask_renewal(&rig, "now").await;
        let second = fits(&realm, &rig, &first).await;
        // A kubelet takes its time to update a mounted Secret.
        some_more().await;
        proxy.mount(&second);
        some_more().await;
        is_over.set(true);
        second
    };
    let ((), second) = tokio::join!(users, renewal);
    says(&rig, "SecretBridged", "left the old secret valid until").await;
    assert_eq!(realm.count(REGENERATE), 1);
    proxy.mount("wrong");
    assert_ne!(proxy.sign_in(USER).await, "Authenticated", "the proxy does not reread its secret");

    proxy.mount(&second);
    let edits = json!({"redirectUris": ["https://other.example.org/*"], "enabled": false});
    realm.edit(client_id(&app), edits).await;
    says(&rig, "ProviderRefused", "is disabled in Keycloak").await;
    let repaired = realm.client(client_id(&app)).await;
    assert_eq!(repaired["enabled"], false);
    assert!(repaired["redirectUris"][0].as_str().unwrap().ends_with("/oauth2/callback"));
    realm.edit(client_id(&app), json!({"enabled": true})).await;
    says(&rig, "SecretBridged", "").await;
    assert_eq!(proxy.sign_in(USER).await, "Authenticated");

    let long_ago = json!({"attributes": {"client.secret.creation.time": "1"}});
    realm.edit(client_id(&app), long_ago).await;
    let third = fits(&realm, &rig, &second).await;
    assert_eq!(proxy.sign_in(USER).await, "Authenticated");

    rig.home.delete(&rig.app("shop")).await;
    rig.app_is_gone("shop").await;
    assert!(realm.apps().await.is_empty() && rig.value("shop").await.is_empty());
    assert!(proxy.sign_in(USER).await.contains("Client not found"));
    let log = controller.log();
    assert!([first, second, third].iter().all(|secret| !log.contains(secret)));
}

#[tokio::test]
async fn a_kill_at_each_write_leaves_one_client_and_only_ours_are_swept_or_released() {
    let (realm, rig, _webhook) = start().await;
    let app = rig.create_app("shop", platform_mode()).await;
    let id = client_id(&app);
    let dry_run = aside(rig.pod.clone().flag("--dry-run").command()).await;
    dry_run.exits(0).lists(&["create", "Keycloak", id, "/oauth2/callback"]);
    assert_eq!([MAKE_KEY, CREATE].map(|write| realm.count(write)), [0, 0]);

    realm.kill_at(&[MAKE_KEY, CREATE], || rig.controller(&[])).await;
    let controller = rig.controller(&[]);
    says(&rig, "SecretBridged", "").await;
    let first = fits(&realm, &rig, "").await;
    drop(controller);
    assert_eq!(realm.count(REGENERATE), 0, "a new secret counts as old");
    ask_renewal(&rig, "now").await;
    realm.kill_at(&[UPDATE, REGENERATE], || rig.controller(&[])).await;
    let controller = rig.controller(&[]);
    let second = fits(&realm, &rig, &first).await;
    says(&rig, "SecretBridged", "left the old secret valid until").await;
    assert!(realm.accepts(id, &first).await, "it was renewed twice");
    drop(controller);

    realm.edit(id, json!({"publicClient": true})).await;
    realm.kill_at(&[UPDATE], || rig.controller(&[])).await;
    assert_eq!(rig.value("shop").await, second, "the copy got a secret that no client has");
    let controller = rig.controller(&[]);
    assert!(realm.accepts(id, &fits(&realm, &rig, "").await).await);

    realm.set_role("hostmark", "view-users").await;
    says(&rig, "ProviderRefused", "the role manage-clients").await;
    drop(controller);
    realm.set_role("hostmark", "manage-clients").await;

    let ours = realm.client(id).await;
    rig.home.delete(&rig.app("shop")).await;
    realm.kill_at(&[DELETE], || rig.controller(&[])).await;
    let controller = rig.controller(&[]);
    rig.app_is_gone("shop").await;
    assert!(realm.apps().await.is_empty());

    // The look-alike has the app's id and record, and the true mark of another client.
    for name in ["lost", "kept"] {
        rig.create_app(name, platform_mode()).await;
        rig.reports(name, "SecretBridged").await;
    }
    let mark = realm.apps().await[0]["attributes"]["hostmark.dev/mark"].take();
    let attributes = with(&ours["attributes"], json!({"hostmark.dev/mark": mark}));
    realm.self_register(json!({"clientId": id, "name": "theirs", "attributes": attributes})).await;
    let theirs = realm.client(id).await;
    rig.create_app("shop", platform_mode()).await;
    says(&rig, "ClientIDTaken", id).await;
    assert_eq!(rig.value("shop").await, "");
    rig.home.delete(&rig.app("shop")).await;
    rig.app_is_gone("shop").await;
    drop(controller);

    rig.runtime.delete(&rig.copy("lost")).await;
    rig.force_delete("lost").await;
    let doctor = aside(rig.pod.administer(&rig.install, "doctor")).await;
    doctor.passes(&["provider", "sso"]).passes(&["Keycloak clients", "2 found, of which 1 await"]);
    let controller = rig.controller(&["--orphan-grace=1s"]);
    until(async || realm.apps().await.len() == 2).await;
    drop(controller);
    aside(rig.pod.administer(&rig.install, "release --yes")).await.exits(0);
    assert_eq!(realm.apps().await, [theirs]);
}

#[tokio::test]
async fn a_fleet_shares_one_client_and_each_gate_follows_its_one_renewal() {
    let realm = Realm::new().await;
    let fleet = Fleet::registered(Fleet::install().await, |install, clusters| {
        let kinds = kinds(install, json!({"login": login()}));
        with(&config(&realm), json!({"kinds": kinds, "bridge": {"clusters": clusters}}))
    })
    .await;
    let rig = &fleet.rig;
    for member in &fleet.members {
        install_crds(&member.api).await;
    }
    let (_webhook, _controller) = (webhook(rig).await, rig.controller(&[]));
    let app = rig.create_app("shop", platform_mode()).await;
    let all_hold = async |secret: &str| {
        for member in &fleet.members {
            let copy = async || decoded(&member.api.get(&rig.copy("shop")).await["data"][KEY]);
            eventually(copy, |held| held == secret).await;
            Gate::of(rig, &member.api, "shop").holds(secret).await;
        }
    };
    let first = fits(&realm, rig, "").await;
    all_hold(&first).await;

    let gate = Gate::of(rig, &fleet.members[2].api, "shop");
    let (oidc, client) =
        (&gate.stored().await["spec"]["oidc"], realm.client(client_id(&app)).await);
    let redirect = format!("https://{}/auth/back", app["spec"]["expose"]["fqdn"].as_str().unwrap());
    assert_eq!(oidc["provider"]["issuer"], format!("{}/realms/{}", realm.url, realm.name()));
    assert_eq!([&oidc["clientID"], &oidc["redirectURL"]], [client_id(&app), &redirect]);
    assert_eq!(client["redirectUris"], json!([redirect]));

    ask_renewal(rig, "now").await;
    all_hold(&fits(&realm, rig, &first).await).await;
    says(rig, "SecretBridged", "ended the old secret at once; ask an administrator").await;
    assert_eq!(realm.count(REGENERATE), 1);

    // A lost gate's copy is restored although all else is at rest.
    gate.api.delete(&gate.secret).await;
    all_hold(&fits(&realm, rig, &first).await).await;
}
