//! The state that the soak test must reach once its writes and faults have ended.

use std::collections::BTreeMap;

use super::checker::{all_apps, is_copy, place, text, value};
use crate::{fleet::Fleet, oauth::keycloak::Realm};

/// Lists what has yet to converge: copies that differ from their sources or clients, missing
/// policies, orphans and stuck finalizers.
pub async fn discrepancies(fleet: &Fleet, realm: &Realm) -> Vec<String> {
    let (rig, mut copies, mut policies) = (&fleet.rig, BTreeMap::new(), Vec::new());
    let apps = rig.home.get(&all_apps(rig)).await;
    for member in &fleet.members {
        let path = |object| format!("{}/{}", member.name, place(object).join("/"));
        let secrets = member.api.get("/api/v1/secrets").await;
        let all = member.api.get("/apis/gateway.envoyproxy.io/v1alpha1/securitypolicies").await;
        for copy in secrets["items"].as_array().unwrap().iter().filter(|it| is_copy(place(it)[1])) {
            copies.insert(path(copy), value(copy));
        }
        policies.extend(all["items"].as_array().unwrap().iter().map(path));
    }
    let clients = realm.apps().await;
    let mut clients: BTreeMap<_, _> =
        clients.iter().map(|it| (text(&it["clientId"]), text(&it["secret"]))).collect();

    let mut found = Vec::new();
    for app in apps["items"].as_array().unwrap() {
        let ([tenant, name], region) = (place(app), text(&app["spec"]["env"]["region"]));
        if app["metadata"]["deletionTimestamp"].is_string() {
            found.push(format!("{tenant}/{name} is stuck"));
            continue;
        }
        let source = format!("/api/v1/namespaces/{tenant}/secrets/cloud-credentials");
        let (source, oidc) = (value(&rig.home.get(&source).await), &app["spec"]["oidc"]);
        let client_secret = match text(&oidc["mode"]) {
            "byo" => Some(source.as_str()),
            "platform" => Some(clients.remove(text(&oidc["clientID"])).unwrap_or("no client")),
            _ => None,
        };
        let mut wanted = vec![(format!("{name}-second"), source.as_str())];
        if let Some(secret) = client_secret {
            wanted.push((format!("cloud-credentials-{name}"), secret));
            wanted.push((format!("{name}-login-client"), secret));
            let policy = format!("{region}/{tenant}/{name}-login");
            found.extend((!policies.contains(&policy)).then(|| format!("{policy} is missing")));
        }
        for (copy, value) in wanted {
            let copy = format!("{region}/{tenant}/{copy}");
            if copies.remove(&copy).as_deref() != Some(value) {
                found.push(format!("{copy} is not its source"));
            }
        }
    }
    let orphans = copies.keys().map(String::as_str).chain(clients.into_keys());
    found.extend(orphans.map(|name| format!("{name} is an orphan")));
    found
}
