//! The tenants' random writes in the soak test. Any of them may fail, as the webhook may be down.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use futures::future::join_all;
use hostmark_webhook::names::tenant_hash;
use http::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior};

use crate::{
    bridge::{KEY, Rig},
    fleet::Fleet,
    harness::{until, with},
    oauth::platform::platform_mode,
};

pub const DOMAINS: [&str; 2] = ["apps.example.com", "next.example.com"];
/// The host that only the first tenant may have.
pub const GRANTED: &str = "granted.example.org";
const TENANTS: usize = 4;
/// The names of the apps. Every tenant uses the same ones, so that a mix-up between tenants shows.
pub const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const PACE: Duration = Duration::from_millis(150);

pub struct Workload<'a> {
    fleet: &'a Fleet,
    rig: &'a Rig,
    pub tenants: Vec<String>,
}

impl<'a> Workload<'a> {
    pub async fn prepare(fleet: &'a Fleet) -> Self {
        let rig = &fleet.rig;
        let tenants: Vec<_> = (0..TENANTS).map(|n| format!("{}-t{n}", rig.install.name)).collect();
        for tenant in &tenants {
            rig.home.create("/api/v1/namespaces", &json!({"metadata": {"name": tenant}})).await;
            let source = json!({"metadata": {"name": "cloud-credentials"}, "stringData": {KEY: format!("{tenant}:0")}});
            rig.home.create(&format!("/api/v1/namespaces/{tenant}/secrets"), &source).await;
        }
        Self { fleet, rig, tenants }
    }

    /// Makes random writes until `end`, and returns how many got each HTTP status.
    pub async fn run(&self, mut rng: Rng, end: Instant) -> BTreeMap<u16, u32> {
        let busy = async |tenant, mut rng: Rng| {
            let (mut pace, mut codes) = (tokio::time::interval(PACE), Vec::new());
            pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
            while pace.tick().await < end {
                codes.push(match self.write(tenant, &mut rng).await {
                    Ok(_) => 200,
                    Err(kube::Error::Api(status)) => {
                        assert!(
                            !status.message.contains("x509"),
                            "a rotation failed a call: {status:?}"
                        );
                        status.code
                    }
                    Err(other) => panic!("{other}"),
                });
            }
            codes
        };
        let mut counts = BTreeMap::new();
        for code in
            join_all(self.tenants.iter().map(|tenant| busy(tenant, rng.fork()))).await.concat()
        {
            *counts.entry(code).or_default() += 1;
        }
        counts
    }

    fn apps(&self, tenant: &str) -> String {
        self.rig.install.apps().replace("/default/", &format!("/{tenant}/"))
    }

    async fn write(&self, tenant: &str, rng: &mut Rng) -> kube::Result<Value> {
        let (Rig { home, install, .. }, name) = (self.rig, rng.choice(NAMES).unwrap());
        let member = rng.choice(&self.fleet.members).unwrap();
        let region = json!({"spec": {"env": {"region": member.name}}});
        let (apps, source) =
            (self.apps(tenant), format!("/api/v1/namespaces/{tenant}/secrets/cloud-credentials"));
        let app = format!("{apps}/{name}");
        let patch = async |changes| home.send(Method::PATCH, &app, &changes).await;
        let mode = match rng.choice(["byo", "byo", "platform", "none"]).unwrap() {
            "platform" => platform_mode(),
            mode => {
                json!({"spec": {"oidc": {"mode": mode, "issuerURL": "https://localhost:28443/own", "clientID": name}}})
            }
        };
        let host = format!("{name}-{}.{}", tenant_hash(tenant), rng.choice(DOMAINS).unwrap());
        match rng.u8(..32) {
            0..5 => home.try_create(&apps, &with(&with(&install.app(name), region), mode)).await,
            5..7 => patch(json!({"spec": {"replicas": rng.u8(..)}})).await,
            7..9 => patch(mode).await,
            9 => patch(json!({"spec": {"expose": null, "credentialsSecretName": null}})).await,
            10 => patch(json!({"spec": {"expose": {"fqdn": host}}})).await,
            11..13 => {
                patch(json!({"metadata": {"annotations": {"hostmark.dev/rehost": host}}})).await
            }
            13..16 => {
                home.send(
                    Method::PATCH,
                    &source,
                    &json!({"stringData": {KEY: format!("{tenant}:{}", rng.u32(..))}}),
                )
                .await
            }
            16 => member.api.send(Method::DELETE, &format!("{source}-{name}"), &Value::Null).await,
            17..19 => home.send(Method::DELETE, &app, &Value::Null).await,
            19 => {
                home.send(Method::DELETE, &app, &Value::Null).await?;
                patch(json!({"metadata": {"finalizers": null}})).await
            }
            20..23 => patch(region).await,
            23 => {
                let annotations = json!({"hostmark.dev/renew": rng.u32(..).to_string()});
                patch(json!({"metadata": {"annotations": annotations}})).await
            }
            _ => self.contend(tenant, rng).await,
        }
    }

    /// Writes an Ingress, with a host that every tenant wants or with that of any tenant's app.
    async fn contend(&self, tenant: &str, rng: &mut Rng) -> kube::Result<Value> {
        let (home, name) = (&self.rig.home, NAMES[rng.usize(..2)]);
        let host = match rng.u8(..6) {
            0 => {
                format!("{name}-{}.{}", tenant_hash(rng.choice(&self.tenants).unwrap()), DOMAINS[0])
            }
            1 => GRANTED.to_owned(),
            n => format!("contested-{n}.example.org"),
        };
        let ingress = json!({"metadata": {"name": name}, "spec": {"rules": [{"host": host}]}});
        let all = format!("/apis/networking.k8s.io/v1/namespaces/{tenant}/ingresses");
        match rng.u8(..5) {
            0..2 => home.try_create(&all, &ingress).await,
            2 => home.send(Method::PATCH, &format!("{all}/{name}"), &ingress).await,
            _ => home.send(Method::DELETE, &format!("{all}/{name}"), &Value::Null).await,
        }
    }

    pub async fn delete_all(&self) {
        for tenant in self.tenants.iter().chain([&self.rig.tenant]) {
            until(async || {
                self.rig.home.send(Method::DELETE, &self.apps(tenant), &Value::Null).await.is_ok()
            })
            .await;
        }
    }
}
