//! Tests of `OAuthClient` on Keycloak.

use http::Method;
use serde_json::{Value, json};

use super::realm::{CREATE, DELETE, MAKE_KEY, REGENERATE, Realm, UPDATE};
use crate::{
    harness::{aside, decoded, eventually, until, with},
    oauth::rig::Rig,
};

async fn start() -> (Realm, Rig) {
    let realm = Realm::new().await;
    let rig = Rig::with_provider(Some(realm.provider()), json!({})).await;
    (realm, rig)
}

/// Waits until the realm has exactly one client for an app, and the Secret `shop` holds its present
/// credentials. Returns them.
async fn credentials(realm: &Realm, rig: &Rig) -> [String; 2] {
    let look = async || {
        let data = rig.api.get(&rig.secret("shop")).await["data"].take();
        let held = ["application_id", "secret"].map(|key| decoded(&data[key]));
        matches!(&realm.apps().await[..], [only] if only["clientId"] == held[0] && only["secret"] == held[1])
            .then_some(held)
    };
    eventually(look, Option::is_some).await.unwrap()
}

async fn renewed(realm: &Realm, rig: &Rig, old: &str) -> String {
    eventually(async || credentials(realm, rig).await[1].clone(), |new| new != old).await
}

#[tokio::test]
async fn it_is_repaired_read_back_and_renewed_before_it_expires() {
    let (realm, rig) = start().await;
    let controller = rig.controller();
    rig.create("shop", json!({})).await;
    let [id, first] = credentials(&realm, &rig).await;
    rig.says("shop", "InSync", "a renewal would end the old secret at once").await;
    assert!(realm.accepts(&id, &first).await);
    let made = realm.client(&id).await;
    assert_eq!(
        [&made["name"], &made["optionalClientScopes"], &made["fullScopeAllowed"]],
        [&json!("Shop"), &json!(["email"]), &json!(false)]
    );

    let scopes = realm.get("/client-scopes").await;
    let scope = |name| {
        scopes.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["id"]
            .as_str()
            .unwrap()
    };
    let path = realm.path(&id).await;
    for (method, kind, name) in
        [(Method::PUT, "default", "roles"), (Method::DELETE, "optional", "email")]
    {
        let path = format!("{path}/{kind}-client-scopes/{}", scope(name));
        realm.admin(method, &path, Value::Null).await;
    }
    let edits = json!({"name": "Bank", "redirectUris": ["*"], "directAccessGrantsEnabled": true});
    realm.edit(&id, with(&edits, json!({"enabled": false}))).await;
    let fields = [
        "name",
        "secret",
        "directAccessGrantsEnabled",
        "defaultClientScopes",
        "optionalClientScopes",
    ];
    let is_repaired = |now: &Value| {
        fields.iter().all(|field| now[field] == made[field])
            && now["redirectUris"].as_array().unwrap().len() == 2
    };
    eventually(async || realm.client(&id).await, is_repaired).await;
    let disabled = rig.reports("shop", "ClientDisabled").await;
    assert_eq!(disabled["conditions"][0]["status"], "False");
    assert_eq!(realm.client(&id).await["enabled"], false);
    realm.edit(&id, json!({"enabled": true})).await;
    rig.reports("shop", "InSync").await;

    rig.api.delete(&rig.secret("shop")).await;
    assert_eq!(credentials(&realm, &rig).await[1], first);
    rig.api.patch(&rig.secret("shop"), json!({"stringData": {"secret": "edited"}})).await;
    assert_eq!(credentials(&realm, &rig).await[1], first);

    rig.ask_renewal("shop", "now").await;
    let second = renewed(&realm, &rig, &first).await;
    rig.says("shop", "InSync", "the last renewal ended the old secret at once").await;
    assert!(!realm.accepts(&id, &first).await);

    realm.allow_overlap(json!({})).await;
    rig.ask_renewal("shop", "again").await;
    let third = renewed(&realm, &rig, &second).await;
    rig.says("shop", "InSync", "left the old secret valid until").await;
    assert!(rig.reports("shop", "InSync").await["nextRenewalTime"].is_string());

    // The secret is made to look as if it had only a quarter of its life left.
    let now = jiff::Timestamp::now().as_second();
    let times = json!({
        "client.secret.creation.time": (now - 3000).to_string(),
        "client.secret.expiration.time": (now + 1000).to_string(),
    });
    realm.edit(&id, json!({"attributes": times})).await;
    let fourth = renewed(&realm, &rig, &third).await;
    assert!(realm.accepts(&id, &third).await && realm.accepts(&id, &fourth).await);
    assert_eq!([CREATE, REGENERATE].map(|write| realm.count(write)), [1, 3]);

    rig.create("odd", json!({"scopes": ["unknown"]})).await;
    rig.says("odd", "ProviderError", "no client scope \"unknown\"").await;
    rig.create("wild", json!({"redirectURIs": ["https://a.example.com/*"]})).await;
    rig.says("wild", "ProviderError", "for a wildcard").await;
    rig.create("public", json!({"confidential": false})).await;
    let public = rig.reports("public", "InSync").await;
    assert_eq!(realm.client(public["clientID"].as_str().unwrap()).await["publicClient"], true);

    let log = controller.log();
    assert!([first, second, third, fourth].iter().all(|secret| !log.contains(secret)));
    drop(controller);

    // A secret expires while no controller runs.
    realm.allow_overlap(json!({"expiration-period": 1, "rotated-expiration-period": 0})).await;
    let expired = realm.admin(Method::POST, &format!("{path}/client-secret"), Value::Null).await;
    until(async || !realm.accepts(&id, expired["value"].as_str().unwrap()).await).await;
    realm.allow_overlap(json!({})).await;
    let controller = rig.controller();
    let held = async || decoded(&rig.api.get(&rig.secret("shop")).await["data"]["secret"]);
    until(async || realm.accepts(&id, &held().await).await).await;
    drop(controller);

    aside(rig.pod.administer_through(&rig.install, &rig.front, "release --yes")).await.exits(0);
    assert_eq!(realm.apps().await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_kill_at_each_write_leaves_one_client_and_its_look_alike_is_left_alone() {
    let (realm, rig) = start().await;
    realm.allow_overlap(json!({})).await;
    rig.create("shop", json!({})).await;
    realm.kill_at(&[MAKE_KEY, CREATE], || rig.controller()).await;
    let controller = rig.controller();
    let [id, first] = credentials(&realm, &rig).await;
    drop(controller);

    rig.ask_renewal("shop", "now").await;
    realm.kill_at(&[UPDATE, REGENERATE], || rig.controller()).await;
    let controller = rig.controller();
    renewed(&realm, &rig, &first).await;
    assert_eq!(rig.reports("shop", "InSync").await["conditions"][0]["status"], "True");
    let polls = realm.count(["GET", "/client-scopes"]);
    until(async || realm.count(["GET", "/client-scopes"]) >= polls + 2).await;
    assert!(realm.accepts(&id, &first).await, "it was renewed twice");
    drop(controller);

    let ours = realm.client(&id).await;
    rig.api.delete(&rig.client("shop")).await;
    realm.kill_at(&[DELETE], || rig.controller()).await;
    let _controller = rig.controller();
    rig.is_gone("shop").await;
    assert!(realm.apps().await.is_empty() && rig.api.get(&rig.secret("shop")).await.is_null());

    // A stranger can work out every attribute but the mark.
    let attributes = with(&ours["attributes"], json!({"hostmark.dev/mark": "A".repeat(43)}));
    realm.self_register(json!({"clientId": id, "name": "Shop", "attributes": attributes})).await;
    let theirs = realm.client(&id).await;
    rig.create("shop", json!({})).await;
    rig.says("shop", "ClientIDTaken", "ask an administrator to delete it").await;
    assert_eq!(rig.api.get(&rig.secret("shop")).await, Value::Null);
    let finalizers = json!({"metadata": {"finalizers": ["hostmark.dev/oauth-client"]}});
    rig.api.patch(&rig.client("shop"), finalizers).await;
    rig.api.delete(&rig.client("shop")).await;
    rig.is_gone("shop").await;
    assert_eq!(realm.apps().await, [theirs]);
}

#[tokio::test]
async fn a_wrong_realm_credential_or_role_is_reported_and_a_new_account_keeps_the_clients() {
    let (realm, rig) = start().await;
    let doctor =
        async || aside(rig.pod.administer_through(&rig.install, &rig.front, "doctor")).await;
    let controller = rig.controller();
    rig.create("shop", json!({})).await;
    let held = credentials(&realm, &rig).await;
    doctor().await.passes(&["provider", "sso"]).passes(&["orphans", "oauth"]);

    // With this role Keycloak lists no clients, which must not pass for their being gone.
    realm.set_role("hostmark", "query-clients").await;
    rig.says("shop", "ProviderError", "the role manage-clients").await;
    doctor().await.exits(1).lists(&["FAIL", "provider", "sso", "manage-clients"]);
    realm.set_credential("expired");
    rig.says("shop", "ProviderError", "check the provider's clientID and clientSecretFile").await;
    drop(controller);

    rig.pod.edit_config(realm.name(), "elsewhere");
    let controller = rig.controller();
    rig.says("shop", "ProviderError", "check the provider's url and realm").await;
    drop(controller);

    rig.pod.edit_config("elsewhere", realm.name());
    rig.pod.edit_config("clientID: hostmark", "clientID: successor");
    realm.admin(Method::DELETE, &realm.path("hostmark").await, Value::Null).await;
    realm.add_account("successor", "manage-clients").await;
    let _controller = rig.controller();
    rig.reports("shop", "InSync").await;
    assert_eq!((credentials(&realm, &rig).await, realm.count(CREATE)), (held, 1));
}
