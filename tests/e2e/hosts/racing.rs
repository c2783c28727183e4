//! Simultaneous creates that want one host, on three replicas.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use tokio::time::sleep;

use super::rig::{Rig, refused, replica};
use crate::harness::{Action, Balancer, Front, Pod, Server, eventually, free_port, until};

const ROUNDS: usize = 200;

/// What became of one round's creates.
#[derive(Debug, Default)]
struct Round {
    /// The tenants that got the host.
    tenants: BTreeSet<usize>,
    apps: usize,
    refusals: Vec<String>,
}

/// Sends 8 creates for one host at once. Each tenant sends two, and the kinds take turns.
async fn race(rig: &Rig, number: usize) -> Round {
    let host = &rig.shared(&format!("round-{number}"));
    let create = async |racer: usize| {
        let (tenant, kind) = ((number + racer) % 4, (number + racer) % 3);
        let manifest = [Rig::app, Rig::ingress, Rig::route][kind];
        (
            tenant,
            kind == 0,
            rig.create(&manifest(rig, tenant, &format!("r{number}-{racer}"), host)).await,
        )
    };
    let mut round = Round::default();
    for (tenant, is_app, result) in join_all((0..8).map(create)).await {
        match result {
            Ok(stored) => {
                assert!(stored["spec"].to_string().contains(host), "{stored}");
                round.tenants.insert(tenant);
                round.apps += usize::from(is_app);
            }
            Err(refusal) => round.refusals.push(refusal),
        }
    }
    round
}

/// A replica that gets its share of the Service's connections until it is dropped.
struct Replica<'a> {
    server: Server,
    port: u16,
    service: &'a Balancer,
}

impl<'a> Replica<'a> {
    async fn start(pod: &Pod, service: &'a Balancer) -> Self {
        let port = free_port();
        let server = replica(pod, port).await;
        service.add(port);
        Self { server, port, service }
    }
}

impl Drop for Replica<'_> {
    fn drop(&mut self) {
        self.service.remove(self.port);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_tenant_wins_each_round_under_reserve_and_not_under_deny() {
    let rig = Rig::new(json!({"webhook": {"timeoutSeconds": 30}})).await;
    let service = Balancer::on(rig.install.port).await;
    let three = async || {
        let replicas = join_all((0..3).map(|_| Replica::start(&rig.pod, &service))).await;
        rig.in_effect().await;
        replicas
    };

    let replicas = three().await;
    for number in 0..ROUNDS {
        let round = race(&rig, number).await;
        assert!(round.tenants.len() == 1 && round.apps <= 1, "round {number}: {round:?}");
        assert!(round.refusals.iter().all(|it| it.contains("belongs to")), "{round:?}");
    }
    for Replica { server, .. } in &replicas {
        let metrics = server.metrics().await;
        assert!(metrics.contains("HostTaken"), "a replica took no part:\n{metrics}");
    }

    drop(replicas);
    rig.pod.edit_config("hostConflicts: reserve", "hostConflicts: deny");
    let _replicas = three().await;
    for number in ROUNDS..2 * ROUNDS {
        if race(&rig, number).await.tenants.len() > 1 {
            return;
        }
    }
    panic!("deny passes too, so these creates do not race");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_fault_of_a_replica_gives_a_host_to_two_tenants() {
    let values =
        json!({"config": {"hosts": {"reserveFor": "8s"}}, "webhook": {"timeoutSeconds": 2}});
    let rig = Rig::new(values).await;
    let (service, front) =
        (Balancer::on(rig.install.port).await, Front::before(rig.install.cluster).await);
    let behind = Replica::start(&rig.pod.clone().through(&front, &rig.install.dir), &service).await;
    rig.in_effect().await;
    front.judge(|_, uri| if uri.contains("watch=true") { Action::Hang } else { Action::Pass });
    front.mute_watches();

    // The index of this replica never shows the holder, so only the Lease can.
    let (holder, rival) =
        (rig.app(0, "holder", &rig.shared("held")), rig.ingress(1, "rival", &rig.shared("held")));
    let _ = eventually(async || rig.create(&holder).await, Result::is_ok).await;
    rig.comes_to_refuse(&rival, "belongs to another app").await;

    let mut others = join_all((0..2).map(|_| Replica::start(&rig.pod, &service))).await;
    let mut won = 0;
    for number in 0..24 {
        let victim = number / 8 % 2;
        let signal =
            [(2, Signal::KILL), (5, Signal::STOP)].into_iter().find(|(at, _)| number % 8 == *at);
        let strike = async {
            if let Some((_, signal)) = signal {
                // The delay lets the fault fall on any step of a reservation.
                sleep(Duration::from_millis(fastrand::u64(..40))).await;
                others[victim].server.signal(signal);
            }
        };
        let (round, ()) = tokio::join!(race(&rig, number), strike);
        assert!(round.tenants.len() <= 1 && round.apps <= 1, "round {number}: {round:?}");
        won += round.tenants.len();
        match signal {
            Some((_, Signal::KILL)) => others[victim] = Replica::start(&rig.pod, &service).await,
            Some(_) => others[victim].server.signal(Signal::CONT),
            None => {}
        }
    }
    assert!(won > 0, "no round had a winner");

    // The replicas that took most of the Leases are dead, and one that gets no reviews joins the sweep.
    drop(others);
    let idle = replica(&rig.pod, free_port()).await;
    // A change brings one bookmark, and the quiet after it brings none.
    let path = format!("{}/holder", holder.collection);
    rig.install.api.patch(&path, json!({"metadata": {"labels": {"edited": "yes"}}})).await;
    until(async || rig.leases().await == 0).await;
    assert_eq!(
        idle.metric("host_index_ready").await,
        Some(1.0),
        "a quiet watch passes for a stale one"
    );
    assert_eq!(behind.server.metric("host_index_ready").await, Some(0.0));
    rig.comes_to_refuse(&rival, "index is not ready").await;
    refused(rig.create(&rival).await, "index is not ready");

    front.come_back();
    front.cut_watches();
    rig.comes_to_refuse(&rival, "belongs to another app").await;
}
