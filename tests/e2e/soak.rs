//! The soak test that `hack/soak` runs: random writes under random faults.
//!
//! The seed fixes which writes and faults there are, but not how they interleave.

mod checker;
mod end_state;
mod faults;
mod neighbour;
mod workload;

use std::{env, time::Duration};

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::{checker::Checker, faults::Processes, neighbour::Neighbour, workload::Workload};
use crate::{
    bridge::Rig,
    fleet::{Fleet, kinds},
    harness::{Install, eventually, with},
    login::{install_crds, login},
    oauth::keycloak::Realm,
};

/// The run's seed. If the test panics, dropping it prints how to repeat the run.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the soak failed; to repeat it: hack/soak --seed {}", self.0);
        }
    }
}

/// Installs hostmark for three runtime clusters, or for the one if `hack/soak` asks for that.
async fn set_up(realm: &Realm) -> Fleet {
    let config = |install: &Install, placement: Value| {
        let delivery =
            json!({"name": "second", "from": {"name": "cloud-credentials"}, "to": "{name}-second"});
        let rule = json!({
            "name": "most-replicas",
            "rule": "quantity(variables.most).asInteger() >= object.spec.?replicas.orValue(1)",
            "messageExpression": "'at most %s'.format([variables.most])",
        });
        let most = json!({"name": "most", "expression": "namespaceObject.metadata.?labels.most.orValue('200')"});
        let kind = json!({
            "secrets": [delivery], "placement": placement, "login": login(),
            "rules": [rule], "variables": [most],
        });
        let grant =
            json!({"tenants": [format!("{}-t0", install.name)], "hosts": [workload::GRANTED]});
        json!({
            "namespaceSelector": {"matchExpressions": [{"key": "ignored", "operator": "DoesNotExist"}]},
            "identityProviders": [realm.provider()],
            "bridge": {"platform": {"provider": "sso"}, "restartAllConsumers": true},
            "acceptedBaseDomains": [workload::DOMAINS[1]],
            "hostConflicts": "reserve",
            "hosts": {"reserveFor": "10s", "grants": [grant]},
            "routes": {"kinds": ["Ingress"]},
            "kinds": kinds(install, kind),
        })
    };
    if env::var_os("HOSTMARK_TEST_ONE_CLUSTER").is_some() {
        let install = Install::new().await;
        let config = config(&install, Value::Null);
        return Fleet::of_one(Rig::registered(install, config).await).await;
    }
    Fleet::registered(Fleet::install().await, |install, clusters| {
        let placed = config(install, json!({"region": "spec.env.region"}));
        with(&placed, json!({"bridge": {"clusters": clusters}}))
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "hack/soak runs it"]
async fn under_faults() {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seed = Seed(number("HOSTMARK_TEST_SEED").unwrap_or_else(|| fastrand::u32(..).into()));
    let length = Duration::from_secs(number("HOSTMARK_TEST_SECONDS").unwrap_or(60));
    println!("seed {}, for {length:?}", seed.0);

    let realm = Realm::new().await;
    realm.allow_overlap(json!({})).await;
    let fleet = Box::pin(set_up(&realm)).await;
    for member in &fleet.members {
        install_crds(&member.api).await;
    }
    let rig = &fleet.rig;
    let webhook = json!({"timeoutSeconds": 1, "tls": {"caLifetime": "48s", "certLifetime": "12s"}});
    rig.install.helm_upgrade(json!({"webhook": webhook})).await;
    let mut processes = Processes::start(&fleet).await;
    rig.install.in_effect().await;
    let (mut rng, workload) = (Rng::with_seed(seed.0), Workload::prepare(&fleet).await);
    let neighbour = Neighbour::prepare(rig).await;
    let certificates =
        async || rig.home.get(&rig.install.certificate_secret()).await["data"].take();
    let first = certificates().await;

    let (mut checker, end) = (Checker::default(), Instant::now() + length);
    let watching = checker.watch(&fleet).await;
    let run = async {
        let (writes, faults, reverts) = tokio::join!(
            workload.run(rng.fork(), end),
            processes.afflict(rng.fork(), end),
            neighbour.run(&workload.tenants, rng.fork(), end),
        );
        println!("writes, by outcome: {writes:?}\nfaults: {faults:?}\nreverts: {reverts}");
        assert!(reverts > 1, "the neighbour and hostmark never met");
        checker::check_writes(&fleet, length, &faults);
        let settled =
            || eventually(async || end_state::discrepancies(&fleet, &realm).await, Vec::is_empty);
        processes.running(settled()).await;
        // The orphan sweep would hide a finalizer that was removed before its copy was deleted.
        processes.stop_sweeping();
        processes.running(workload.delete_all()).await;
        processes.running(settled()).await;
    };
    tokio::select! {
        violation = watching => panic!("{violation}"),
        () = Box::pin(run) => {}
    }

    println!("checked: {:?}", checker.seen);
    let checker::Seen { apps, moves, copies, issued, handovers } = checker.seen;
    assert!(
        apps > 0 && moves > 0 && copies > 0 && issued > 0 && handovers > 0,
        "too little happened to show anything"
    );
    let last = certificates().await;
    assert!(
        length < Duration::from_mins(1) || last["ca.crt"] != first["ca.crt"],
        "the CA was not rotated"
    );
    assert_ne!(last["tls.crt"], first["tls.crt"], "no certificate was rotated");
}
