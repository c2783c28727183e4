//! `hostmark doctor`.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;

use super::access;
use crate::{config::Config, doctor::Doctor, parse};

const EXAMPLES: &str = "\
Examples:
  hostmark doctor --config config.yaml --namespace hostmark-system
  hostmark doctor --config config.yaml --namespace hostmark-system --runtime-kubeconfig runtime.yaml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    visit: access::Visit,
    #[command(flatten)]
    runtime: access::Runtime,
    #[command(flatten)]
    name: access::ChartName,
    /// How long an object may be terminating before it counts as stuck
    #[arg(long, env = "HOSTMARK_STUCK_AFTER", value_name = "TIME", default_value = "5m")]
    #[arg(value_parser = parse::duration_from(0))]
    stuck_after: Duration,
}

pub async fn run(args: Args, config: Config) -> Result<ExitCode> {
    if !config.enables_a_controller() {
        // With neither, there would be nothing to check and all would seem well.
        config.admission().map_err(super::BadUsage)?;
    }
    let site = &args.visit.open(config).await?;
    let runtime = args.runtime.open(&site.home, |access| access.cluster()).await;
    let doctor = Doctor {
        site,
        name: args.name.or_installation(&site.config),
        stuck_after: args.stuck_after,
    };
    let lines = Box::pin(doctor.examine((!args.runtime.is_home()).then_some(runtime))).await;
    super::print(&super::table(&lines.rows))?;
    Ok(super::status(lines.faults == 0))
}
