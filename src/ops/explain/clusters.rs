//! Connects to the clusters where apps run. One that cannot be used counts as down, and the rest of
//! the story is still told.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, anyhow};
use futures::future::join_all;
use prometheus_client::registry::Registry;
use tokio::sync::watch;

use super::Explain;
use crate::{
    cluster::{Cluster, Connector, FailureClass, Health},
    reconcile::{Clusters, Context, Controller, Metrics, State, Statement, TargetCluster},
};

/// A handle on a cluster, and why it is down, if it is.
type Probed = (Cluster, Option<(FailureClass, String)>);

impl Explain<'_> {
    /// Returns handles that refuse every write, and a statement for each cluster that is down.
    pub(super) async fn connect(
        &self,
        controllers: &[Box<dyn Controller>],
        runtime: Option<Result<Connector>>,
    ) -> (Context, Vec<Statement>) {
        let used: Vec<_> =
            controllers.iter().flat_map(|it| it.clusters()).map(|it| it.cluster).collect();
        let home = self.installation.home.clone().read_only();
        let runtime = match runtime {
            Some(connector) => connector.map(|connector| connector.cluster()),
            // The home cluster would show every copy as missing.
            None if used.contains(&TargetCluster::Runtime)
                && self.doctor().has_own_runtime_cluster().await =>
            {
                Err(anyhow!(
                    "the controller has a runtime cluster of its own; pass --runtime-kubeconfig"
                ))
            }
            None => Ok(home.clone().named("runtime")),
        };
        let others = used.into_iter().filter_map(|cluster| match cluster {
            TargetCluster::Other { name, kubeconfig } => Some((name, kubeconfig)),
            _ => None,
        });
        let others = others.map(async |(name, kubeconfig)| {
            let connector = Connector::open(&name, Some(kubeconfig)).await;
            probe(&name, connector.map(|connector| connector.cluster()), &home).await
        });
        let (runtime, others) = tokio::join!(probe("runtime", runtime, &home), join_all(others));

        let down = others.iter().chain([&runtime]).filter_map(|(cluster, outage)| {
            Some(State::Skipped.of("cluster", &outage.as_ref()?.1).on(&cluster.name))
        });
        let down = down.collect();
        let outage = |(_, outage): &Probed| watch::channel(outage.as_ref().map(|it| it.0)).1;
        let other_outages: BTreeMap<_, _> =
            others.iter().map(|it| (it.0.name.to_string(), outage(it))).collect();
        let clusters = Clusters {
            home,
            shards: self.installation.shards.clone(),
            runtime_outage: outage(&runtime),
            runtime: runtime.0,
            other_outages,
            others: others
                .into_iter()
                .map(|(cluster, _)| (cluster.name.to_string(), cluster))
                .collect(),
            health: Health::default(),
        };
        // Nothing is watched, swept or scraped.
        let (metrics, never) = (Metrics::new(&mut Registry::default()), Duration::MAX);
        (Context { clusters, metrics, watch_renewal: never, orphan_grace: never }, down)
    }
}

/// A cluster that is down is never called, so `home` can stand in for one that has no handle.
async fn probe(name: &str, opened: Result<Cluster>, home: &Cluster) -> Probed {
    match opened {
        Ok(cluster) => {
            let outage = cluster.ping().await.err().map(|error| {
                let class = error.class();
                (class, format!("it {}; {}: {error}", class.summary(), class.cure()))
            });
            (cluster.read_only(), outage)
        }
        Err(error) => {
            (home.clone().named(name), Some((FailureClass::BadKubeconfig, format!("{error:#}"))))
        }
    }
}
