//! `hostmark controller`.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Result, anyhow};
use futures::{
    FutureExt,
    future::{LocalBoxFuture, select_all},
};
use hostmark_webhook::Tenancy;
use prometheus_client::metrics::gauge::Gauge;

use super::BadUsage;
use crate::{
    authpolicy,
    bridge::{self, Bridge},
    cli,
    cluster::{Access, Cluster, Fence, Health, Resource, Shards},
    config::Config,
    oauth,
    process::{self, Lease, Process},
    reconcile::Metrics,
    shootauth,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    home: cli::Home,
    /// The cluster where apps run [default: the home cluster]
    #[arg(long, env = "HOSTMARK_RUNTIME_KUBECONFIG", value_name = "FILE")]
    runtime_kubeconfig: Option<PathBuf>,
    /// Work only while holding a Lease, so that several replicas can run
    #[arg(long, env = "HOSTMARK_LEADER_ELECT")]
    leader_elect: bool,
    /// That Lease, in hostmark's namespace
    #[arg(
        long,
        env = "HOSTMARK_LEASE_NAME",
        value_name = "NAME",
        default_value = "hostmark-controller"
    )]
    #[arg(value_parser = cli::object_name)]
    lease_name: String,
    /// How long a successor waits for a leader that has fallen silent
    #[arg(long, env = "HOSTMARK_LEASE_DURATION", value_name = "TIME", default_value = "15s")]
    #[arg(value_parser = cli::duration_from(3))]
    lease_duration: Duration,
    /// How long an output must have been without its owner before it is swept
    #[arg(long, env = "HOSTMARK_ORPHAN_GRACE", value_name = "TIME", default_value = "5m")]
    #[arg(value_parser = cli::duration_from(1))]
    orphan_grace: Duration,
    /// How often each watch is renewed, which also finds one that has gone silent
    #[arg(long, env = "HOSTMARK_WATCH_RENEWAL", value_name = "TIME", default_value = "1m")]
    #[arg(value_parser = cli::duration_from(1))]
    watch_renewal: Duration,
    #[command(flatten)]
    process: process::Args,
}

pub async fn run(args: Args, config: Config) -> Result<()> {
    if !(config.bridge.enabled
        || config.auth_policy.enabled
        || config.oauth.enabled
        || config.shoot_auth.enabled)
    {
        let cure = "set bridge.enabled, authPolicy.enabled, oauth.enabled or shootAuth.enabled in the config file";
        return Err(BadUsage(anyhow!("no controller is enabled: {cure}")).into());
    }
    let mut process = Process::start(&args.process).await?;
    let (home, namespace) = args.home.connect(&mut process).await.map_err(BadUsage)?;
    let address =
        Resource::built_in("coordination.k8s.io/v1", "leases").at(&namespace, &args.lease_name);
    let mut lease =
        args.leader_elect.then(|| Lease::new(home.clone(), address, args.lease_duration));

    let health = Health::new(&mut process.registry);
    process.task("home probe", health.probe(home.clone()).1);
    let fence = lease.as_ref().map(Lease::fence);
    let shared = Shared {
        home: home.fenced(fence.clone()),
        fence,
        health,
        metrics: Metrics::new(&mut process.registry),
    };
    let leader = Gauge::<i64>::default();
    process.registry.register("leader", "Whether this replica does the work", leader.clone());

    // They begin only when polled, and so only once this replica leads.
    let mut controllers = Vec::new();
    if config.bridge.enabled {
        controllers.push(bridge(&args, &config, &shared, &mut process).await.map_err(BadUsage)?);
    }
    if config.shoot_auth.enabled {
        controllers
            .push(shoot_auth(&args, &config, &shared, &mut process).await.map_err(BadUsage)?);
    }
    if config.oauth.enabled {
        let settings = oauth::Settings {
            config: config.oauth,
            installation: config.installation.clone(),
            restart_consumers: config.bridge.restart_consumers,
            watch_renewal: args.watch_renewal,
        };
        let oauth = oauth::start(
            settings,
            &config.identity_providers,
            shared.home.clone(),
            shared.metrics.clone(),
        );
        controllers.push(oauth.map_err(BadUsage)?.boxed_local());
    }
    if config.auth_policy.enabled {
        let Args { watch_renewal, orphan_grace, .. } = args;
        let settings = authpolicy::Settings {
            config: config.auth_policy,
            installation: config.installation,
            watch_renewal,
            orphan_grace,
        };
        controllers.push(authpolicy::run(settings, shared.home, shared.metrics).boxed_local());
    }
    let work = async {
        leader.set(1);
        select_all(controllers).await;
        anyhow!("a controller stopped")
    };

    // A replica that waits its turn is as ready as it can be, and must not stall a rollout.
    process.readiness().set();
    let closing = process.stop().closing;
    let main = async {
        let failure = match &mut lease {
            Some(lease) => closing.run_until_cancelled(lease.lead(work)).await,
            None => closing.run_until_cancelled(work).await,
        };
        if let Some(lease) = lease {
            lease.release().await;
        }
        failure.map_or(Ok(()), Err)
    };
    process.supervise(Duration::ZERO, Box::pin(main)).await
}

/// What every controller is given.
struct Shared {
    home: Cluster,
    fence: Option<Fence>,
    health: Health,
    metrics: Metrics,
}

async fn bridge(
    args: &Args,
    config: &Config,
    shared: &Shared,
    process: &mut Process,
) -> Result<LocalBoxFuture<'static, ()>> {
    let runtime = match args.runtime_kubeconfig.clone() {
        Some(path) => Access::open("runtime", Some(path)).await?.follow(process),
        None => shared.home.clone().named("runtime"),
    };
    let provider = config.kcp.provider(config.tenancy, &shared.home, process).await?;
    let [runtime, provider] =
        [runtime, provider].map(|cluster| cluster.fenced(shared.fence.clone()));
    let (runtime_up, probe) = shared.health.probe(runtime.clone());
    process.task("runtime probe", probe);

    let shards = match config.tenancy {
        Tenancy::Namespace => Shards::One(provider),
        Tenancy::Kcp => Shards::Listed {
            provider,
            slice: config.kcp.endpoint_slice(),
            health: shared.health.clone(),
        },
    };
    let platform = config.platform_provider()?.map(|dex| {
        dex.check()?;
        let admission = config.admission()?;
        anyhow::Ok(bridge::Platform {
            dex: dex.clone(),
            domains: [vec![admission.base_domain], admission.accepted_base_domains].concat(),
        })
    });
    let settings = bridge::Settings {
        platform: platform.transpose()?,
        poll_interval: config.oauth.poll_interval(),
        config: config.bridge.clone(),
        installation: config.installation.clone(),
        tenancy: config.tenancy,
        kinds: config.kinds.clone(),
        watch_renewal: args.watch_renewal,
        orphan_grace: args.orphan_grace,
    };
    let bridge = Bridge::new(settings, runtime, runtime_up, shared.metrics.clone());
    Ok(async move { bridge.run(shards).await }.boxed_local())
}

async fn shoot_auth(
    args: &Args,
    config: &Config,
    shared: &Shared,
    process: &mut Process,
) -> Result<LocalBoxFuture<'static, ()>> {
    let mut gardens = BTreeMap::new();
    for garden in &config.shoot_auth.gardens {
        let cluster = garden.open().await?.follow(process).fenced(shared.fence.clone());
        process.task("garden probe", shared.health.probe(cluster.clone()).1);
        gardens.insert(garden.name.to_string(), cluster);
    }
    let settings = shootauth::Settings {
        config: config.shoot_auth.clone(),
        installation: config.installation.clone(),
        watch_renewal: args.watch_renewal,
    };
    Ok(shootauth::run(settings, shared.home.clone(), gardens, shared.metrics.clone()).boxed_local())
}
