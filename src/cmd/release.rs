//! `hostmark release`.

use std::{io, process::ExitCode};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{BadUsage, access};
use crate::{
    cluster::{Cluster, Resource},
    config::Config,
    process::Lease,
    reconcile::Intent,
    release::Release,
};

const EXAMPLES: &str = "\
Stop the controller first. Give this the config that the controller ran with.

Examples:
  hostmark release --config config.yaml --namespace hostmark-system --runtime-kubeconfig runtime.yaml
  hostmark release --config config.yaml --namespace hostmark-system --keep-secrets --yes";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Leave Secrets, and the clients whose credentials they hold, so that apps keep working
    #[arg(long, env = "HOSTMARK_KEEP_SECRETS")]
    keep_secrets: bool,
    /// Do not ask
    #[arg(long, short, env = "HOSTMARK_YES")]
    yes: bool,
    #[command(flatten)]
    visit: access::Visit,
    #[command(flatten)]
    runtime: access::Runtime,
    #[command(flatten)]
    name: access::ChartName,
}

pub async fn run(args: Args, config: Config) -> Result<ExitCode> {
    if !config.enables_a_controller() {
        let cure = "pass the --config that the controller ran with";
        return Err(BadUsage(anyhow!(
            "the config enables no controller, so nothing is known to be held: {cure}"
        ))
        .into());
    }
    let site = args.visit.open(config).await?;
    let deployment = format!("{}-controller", args.name.or_installation(&site.config));
    let stop = |namespace: &str| {
        format!("stop it first: kubectl -n {namespace} scale deployment {deployment} --replicas=0")
    };
    if let Some(namespace) = where_it_leads(&site.home, &deployment).await? {
        bail!("the controller is running, and would undo this; {}", stop(&namespace));
    }

    let runtime = args.runtime.open(&site.home, |access| access.cluster());
    let runtime = if args.keep_secrets { None } else { Some(runtime.await.map_err(BadUsage)?) };
    let release = Release::plan(&site, runtime.as_ref()).await?;
    let rows: Vec<_> = release.intents().iter().map(Intent::cells).collect();
    if rows.is_empty() {
        eprintln!("nothing is held");
        return Ok(ExitCode::SUCCESS);
    }
    super::print(&super::table(&rows))?;
    ensure!(args.yes || agrees(rows.len())?, "nothing was changed; answer yes, or pass --yes");
    release.carry_out().await?;

    let again = site.held(site.config.bridge.enabled).await?.len();
    ensure!(
        again == 0,
        "{again} objects have a finalizer again. If a controller is running, {}. Then run this again",
        stop(&site.namespace)
    );
    eprintln!("released; writes made: {}", rows.len());
    Ok(ExitCode::SUCCESS)
}

fn agrees(writes: usize) -> Result<bool> {
    eprint!("Make these {writes} writes? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// In any namespace, so that a forgotten `--namespace` does not pass for a stopped controller.
async fn where_it_leads(home: &Cluster, lease: &str) -> Result<Option<String>> {
    let (leases, mut found) = (Resource::LEASES.all(), None);
    let listed = home.each(&leases, "", |other, _| {
        if other.name() == lease && Lease::seems_held(&other) {
            found = Some(other.namespace().to_owned());
        }
    });
    listed.await.context("cannot tell whether the controller runs")?;
    Ok(found)
}
