//! `hostmark controller`.

mod assembly;

use std::time::Duration;

use anyhow::{Result, anyhow};
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};

use self::assembly::{Controllers, Wiring};
use super::{BadUsage, access};
use crate::{
    cluster::{Health, Resource},
    config::Config,
    parse,
    process::{self, Lease, Process},
    reconcile::Metrics,
};

const EXAMPLES: &str = "\
Examples:
  hostmark controller --config config.yaml --runtime-kubeconfig runtime.yaml --dry-run
  hostmark controller --config config.yaml --runtime-kubeconfig runtime.yaml --leader-elect";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    home: access::Home,
    #[command(flatten)]
    runtime: access::Runtime,
    /// List what each controller would create, change and delete, and exit
    #[arg(long, env = "HOSTMARK_DRY_RUN")]
    dry_run: bool,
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
    #[arg(value_parser = parse::object_name)]
    lease_name: String,
    /// How long a successor waits for a leader that has fallen silent
    #[arg(long, env = "HOSTMARK_LEASE_DURATION", value_name = "TIME", default_value = "15s")]
    #[arg(value_parser = parse::duration_from(3))]
    lease_duration: Duration,
    /// How long an output must have been without its owner before it is swept
    #[arg(long, env = "HOSTMARK_ORPHAN_GRACE", value_name = "TIME", default_value = "5m")]
    #[arg(value_parser = parse::duration_from(1))]
    orphan_grace: Duration,
    /// How often each watch is renewed, which also finds one that has gone silent
    #[arg(long, env = "HOSTMARK_WATCH_RENEWAL", value_name = "TIME", default_value = "1m")]
    #[arg(value_parser = parse::duration_from(1))]
    watch_renewal: Duration,
    #[command(flatten)]
    process: process::Args,
}

pub async fn run(args: Args, config: Config) -> Result<()> {
    if !config.enables_a_controller() {
        let cure = "set bridge.enabled, authPolicy.enabled, oauth.enabled or shootAuth.enabled in the config file";
        return Err(BadUsage(anyhow!("no controller is enabled: {cure}")).into());
    }
    if args.dry_run {
        Box::pin(rehearse(&args, &config)).await
    } else {
        Box::pin(serve(&args, &config)).await
    }
}

async fn rehearse(args: &Args, config: &Config) -> Result<()> {
    let home = args.home.open().await.map_err(BadUsage)?.cluster().read_only();
    let metrics = Metrics::new(&mut Registry::default());
    let wiring = Wiring { home, metrics, health: Health::default(), serving: None };
    let controllers = Controllers::assemble(args, config, wiring).await.map_err(BadUsage)?;
    let rows = controllers.preview().await?;
    super::print(&super::table(&rows))?;
    eprintln!("writes that are due: {}; none was made", rows.len());
    Ok(())
}

async fn serve(args: &Args, config: &Config) -> Result<()> {
    let mut process = Process::start(&args.process).await?;
    let (home, namespace) = args.home.connect(&mut process).await.map_err(BadUsage)?;
    let address = Resource::LEASES.at(&namespace, &args.lease_name);
    let mut lease =
        args.leader_elect.then(|| Lease::new(home.clone(), address, args.lease_duration));

    let (health, metrics) =
        (Health::new(&mut process.registry), Metrics::new(&mut process.registry));
    process.task("home probe", health.probe(home.clone()).1);
    let leader = Gauge::<i64>::default();
    process.registry.register("leader", "Whether this replica does the work", leader.clone());

    let fence = lease.as_ref().map(Lease::fence);
    let wiring = Wiring {
        home: home.fenced(fence.clone()),
        metrics,
        health,
        serving: Some((&mut process, fence)),
    };
    let controllers = Controllers::assemble(args, config, wiring).await.map_err(BadUsage)?;
    // It begins only when polled, and so only once this replica leads.
    let work = async {
        leader.set(1);
        controllers.run().await;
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
