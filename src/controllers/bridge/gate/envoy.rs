//! Envoy Gateway's `SecurityPolicy`.

use kube::core::ApiResource;
use serde_json::{Value, json};

use super::{Answer, Gate, GatewayName, SignIn};
use crate::{
    cluster::{RawField, RawObject, api_resource},
    reconcile::abridged,
};

/// The most entries that the Gateway API allows in a policy's `status.ancestors`.
const MAX_ANCESTORS: usize = 16;

pub struct EnvoyGateway;

impl Gate for EnvoyGateway {
    fn name(&self) -> &'static str {
        "envoyGateway"
    }

    fn resource(&self) -> ApiResource {
        api_resource("gateway.envoyproxy.io", "v1alpha1", "SecurityPolicy", "securitypolicies")
    }

    fn secret_key(&self) -> &'static str {
        "client-secret"
    }

    fn spec(&self, routes: &[String], sign_in: Option<&SignIn>) -> Value {
        let ApiResource { group, kind, .. } = super::routes();
        let targets: Value =
            routes.iter().map(|name| json!({"group": group, "kind": kind, "name": name})).collect();
        let Some(SignIn { issuer, client_id, redirect, secret }) = sign_in else {
            return json!({"targetRefs": targets, "authorization": {"defaultAction": "Deny"}});
        };
        let oidc = json!({
            "provider": {"issuer": issuer},
            "clientID": client_id,
            "clientSecret": {"group": "", "kind": "Secret", "name": secret},
            "redirectURL": redirect,
            "refreshToken": true,
        });
        json!({"targetRefs": targets, "oidc": oidc})
    }

    fn routes(&self, policy: &RawObject) -> Vec<String> {
        let targets = policy.spec.get("targetRefs");
        let all = targets.items().chain([policy.spec.get("targetRef")]);
        all.filter_map(|target| target.get("name").parse()).collect()
    }

    fn redirect(&self, policy: &RawObject) -> Option<String> {
        policy.spec.get("oidc").get("redirectURL").parse()
    }

    fn answers(&self, policy: &RawObject) -> Vec<(GatewayName, Answer)> {
        let read = |ancestor: RawField| {
            let gateway = GatewayName::read(&ancestor.get("ancestorRef"));
            (gateway, answer(&ancestor.get("conditions"), policy.metadata.generation))
        };
        policy.status.get("ancestors").items().take(MAX_ANCESTORS).map(read).collect()
    }
}

fn answer(conditions: &RawField, generation: Option<i64>) -> Answer {
    let find = |name| conditions.items().find(|it| it.get("type").is(name));
    let text = |field: RawField| abridged(&field.parse::<String>().unwrap_or_default());
    let is_current = |it: &RawField| it.get("observedGeneration").parse() == generation;
    let Some(accepted) = find("Accepted").filter(is_current) else { return Answer::Outstanding };
    match (&*text(accepted.get("status")), text(accepted.get("reason"))) {
        // A policy that another beats on one rule of the route stays accepted.
        ("True", _) => match find("Overridden").filter(|it| it.get("status").is("True")) {
            Some(overridden) => Answer::Overridden(text(overridden.get("message"))),
            None => Answer::Accepted,
        },
        ("False", reason) if reason == "Conflicted" => Answer::Conflicted,
        ("False", reason) => Answer::Rejected(reason),
        _ => Answer::Outstanding,
    }
}
