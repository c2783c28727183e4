//! The soak test's invariants for every version of every object.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use futures::{StreamExt, stream};
use hostmark_webhook::names::tenant_hash;
use serde_json::{Value, json};

use super::{
    faults::Fault,
    neighbour,
    workload::{DOMAINS, GRANTED},
};
use crate::{
    bridge::{KEY, Rig},
    fleet::Fleet,
    harness::{decoded, with},
};

#[derive(Default)]
pub struct Checker {
    /// Each app's host and its rehost annotation, by the app's uid.
    hosts: HashMap<String, [Value; 2]>,
    /// The tenant and the host of each stored Ingress, by its uid.
    routes: HashMap<String, [String; 2]>,
    /// The tenant whose Ingress had each host last.
    last_holders: HashMap<String, String>,
    /// The tenant in whose namespace each of Keycloak's secrets was seen first.
    issued_to: HashMap<String, String>,
    pub seen: Seen,
}

/// How many object versions the checker has seen.
#[derive(Debug, Default)]
pub struct Seen {
    pub apps: u32,
    pub moves: u32,
    pub copies: u32,
    /// The copies whose value came from Keycloak.
    pub issued: u32,
    /// How often a host went from one tenant to another.
    pub handovers: u32,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn place(object: &Value) -> [&str; 2] {
    ["namespace", "name"].map(|field| text(&object["metadata"][field]))
}

pub fn is_copy(name: &str) -> bool {
    name.starts_with("cloud-credentials")
        || name.ends_with("-second")
        || name.ends_with("-login-client")
}

/// Returns the client secret that a source or a copy holds.
pub fn value(secret: &Value) -> String {
    let is_at_gate = place(secret)[1].ends_with("-login-client");
    decoded(&secret["data"][if is_at_gate { "client-secret" } else { KEY }])
}

pub fn all_apps(rig: &Rig) -> String {
    format!("/apis/{}/v1alpha1/applications", rig.install.group)
}

impl Checker {
    /// Opens the watches, and returns a future that resolves to the first violation.
    pub async fn watch(&mut self, fleet: &Fleet) -> impl Future<Output = String> + use<'_> {
        let rig = &fleet.rig;
        let apps = rig
            .home
            .watch(&format!(
                "{}?watch=true&resourceVersion=0&timeoutSeconds=1000000",
                all_apps(rig)
            ))
            .await;
        let routes = rig
            .home
            .watch("/apis/networking.k8s.io/v1/ingresses?watch=true&resourceVersion=0&timeoutSeconds=1000000")
            .await;
        let end = || stream::iter([Ok("null".to_owned())]);
        let mut watches = vec![apps, routes];
        for member in &fleet.members {
            let secrets = "/api/v1/secrets?watch=true&resourceVersion=0&timeoutSeconds=1000000";
            watches.push(member.api.watch(secrets).await);
        }
        let mut events =
            stream::select_all(watches.into_iter().map(|watch| Box::pin(watch.chain(end()))));
        async move {
            loop {
                let event: Value =
                    serde_json::from_str(&events.next().await.unwrap().unwrap()).unwrap();
                let object = &event["object"];
                if event["type"] == "DELETED" && object["kind"] == "Ingress" {
                    self.routes.remove(text(&object["metadata"]["uid"]));
                } else if let Err(violation) = self.check(object) {
                    return format!("{violation}: {event}");
                }
            }
        }
    }

    fn check(&mut self, object: &Value) -> Result<(), &'static str> {
        let [tenant, name] = place(object);
        match text(&object["kind"]) {
            "Secret" if !is_copy(name) => Ok(()),
            "Secret" => {
                self.seen.copies += 1;
                let value = value(object);
                let own = if object["metadata"]["annotations"]["hostmark.dev/issued"].is_null() {
                    value.starts_with(&format!("{tenant}:"))
                } else {
                    self.seen.issued += 1;
                    self.issued_to.entry(value).or_insert_with(|| tenant.into()) == tenant
                };
                own.then_some(()).ok_or("a secret reached another tenant's namespace")
            }
            "Application" => self.check_app(object),
            "Ingress" => self.check_route(object),
            _ => Err("a watch ended, so something may have gone unseen"),
        }
    }

    /// Checks that no host is held by two tenants. One watch shows all Ingresses in the order of
    /// their writes. An app's host has its tenant's hash, so a route's must have the same.
    fn check_route(&mut self, ingress: &Value) -> Result<(), &'static str> {
        let ([tenant, _], host) = (place(ingress), text(&ingress["spec"]["rules"][0]["host"]));
        self.routes.insert(text(&ingress["metadata"]["uid"]).into(), [tenant.into(), host.into()]);
        let last = self.last_holders.insert(host.into(), tenant.into());
        self.seen.handovers += u32::from(last.is_some_and(|last| last != tenant));
        let is_an_apps = DOMAINS.iter().any(|domain| host.ends_with(domain));
        if is_an_apps && !host.contains(&format!("-{}.", tenant_hash(tenant)))
            || host == GRANTED && !tenant.ends_with("-t0")
            || self.routes.values().any(|[other, held]| held == host && other != tenant)
        {
            return Err("a host is held by two tenants");
        }
        Ok(())
    }

    fn check_app(&mut self, app: &Value) -> Result<(), &'static str> {
        self.seen.apps += 1;
        let ([tenant, name], host) = (place(app), &app["spec"]["expose"]["fqdn"]);
        let is_valid = DOMAINS
            .iter()
            .any(|domain| *host == format!("{name}-{}.{domain}", tenant_hash(tenant)));
        if !is_valid || app["spec"]["credentialsSecretName"] != format!("cloud-credentials-{name}")
        {
            return Err("an unstamped app was stored");
        }
        let asked = &app["metadata"]["annotations"]["hostmark.dev/rehost"];
        match self
            .hosts
            .insert(text(&app["metadata"]["uid"]).to_owned(), [host.clone(), asked.clone()])
        {
            Some([before, asked_before]) if before != *host => {
                self.seen.moves += 1;
                (asked == host && asked_before != *asked)
                    .then_some(())
                    .ok_or("a host changed unasked")
            }
            _ => Ok(()),
        }
    }
}

/// Checks, from the audit logs, that the controllers wrote no object too often in a run of `length`.
pub fn check_writes(fleet: &Fleet, length: Duration, faults: &BTreeMap<Fault, u32>) {
    let rig = &fleet.rig;
    let account = format!("system:serviceaccount:{0}:{0}-", rig.install.name);
    let mut counts = BTreeMap::<_, u64>::new();
    for cluster in fleet.members.iter().map(|member| member.cluster).chain([rig.install.cluster]) {
        for event in cluster.audited(&account) {
            let [resource, namespace, name] =
                ["resource", "namespace", "name"].map(|field| text(&event["objectRef"][field]));
            let is_ours = text(&event["user"]["username"]).starts_with(&account);
            if is_ours && !["leases", "events"].contains(&resource) {
                *counts.entry(format!("{resource}/{namespace}/{name}")).or_default() += 1;
            }
        }
    }
    // Each new leader starts its backoff afresh.
    let changes_of_leader = [Fault::KillController, Fault::PauseController];
    let leaders = 1 + changes_of_leader.iter().filter_map(|fault| faults.get(fault)).sum::<u32>();
    let mut most = [0; 2];
    for (object, count) in counts {
        let is_contested = object.contains(neighbour::APP);
        // A tenant's writes concern each of its objects about twice a second.
        let limit = if is_contested {
            25 * u64::from(leaders) + length.as_secs() / 10
        } else {
            3 * length.as_secs()
        };
        assert!(count <= limit, "{object} was written {count} times, and the limit is {limit}");
        let most = &mut most[usize::from(is_contested)];
        *most = count.max(*most);
    }
    println!("most writes of one object: {}, and of a contested one: {}", most[0], most[1]);
    assert!(!most.contains(&0), "the audit logs show no writes");
}

#[test]
fn each_violation_is_seen() {
    let host = |domain| json!({"spec": {"expose": {"fqdn": format!("a-37a8eec1ce19.{domain}")}}});
    let metadata = json!({"namespace": "default", "name": "a", "uid": "1"});
    let bare = json!({"kind": "Application", "metadata": metadata, "spec": {"credentialsSecretName": "cloud-credentials-a"}});
    let copy = json!({"kind": "Secret", "metadata": {"namespace": "default", "name": "cloud-credentials-a"}, "data": {KEY: "b3RoZXI6MA=="}});
    let mut checker = Checker::default();
    assert_eq!(checker.check(&with(&bare, host(DOMAINS[0]))), Ok(()));
    assert_eq!(checker.check(&with(&bare, host(DOMAINS[1]))), Err("a host changed unasked"));
    assert_eq!(checker.check(&bare), Err("an unstamped app was stored"));
    assert_eq!(checker.check(&copy), Err("a secret reached another tenant's namespace"));
    let issued = |tenant| {
        with(
            &copy,
            json!({"metadata": {"namespace": tenant, "annotations": {"hostmark.dev/issued": "true"}}}),
        )
    };
    assert_eq!(checker.check(&issued("a")), Ok(()));
    assert_eq!(checker.check(&issued("b")), Err("a secret reached another tenant's namespace"));

    let ingress = |tenant: &str, host: &str| json!({"kind": "Ingress", "metadata": {"namespace": tenant, "uid": tenant}, "spec": {"rules": [{"host": host}]}});
    assert_eq!(checker.check(&ingress("a", "example.org")), Ok(()));
    for host in ["example.org", "a-37a8eec1ce19.apps.example.com", GRANTED] {
        assert_eq!(checker.check(&ingress("b", host)), Err("a host is held by two tenants"));
    }
}
