//! The command line. Each command keeps its own flags beside its code.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand};
use hostmark_webhook::{Domain, names};

use crate::{
    cluster::{Access, Cluster},
    cmd,
    process::{Process, logging},
};

/// Gives tenants' apps a hostname and credentials as they are admitted
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 fine, 1 refused or failed, 2 bad usage or config.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub config: ConfigArgs,
    #[command(flatten)]
    pub logging: logging::Args,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve /mutate, /validate and /admit to the API server
    Webhook(Box<cmd::webhook::Args>),
    /// Run each enabled controller
    Controller(cmd::controller::Args),
    /// Stamp and check manifests, or answer an AdmissionReview, with no cluster
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    Review(cmd::review::Args),
}

#[derive(Args)]
#[command(next_help_heading = "Configuration")]
pub struct ConfigArgs {
    /// The YAML config file
    #[arg(long, global = true, env = "HOSTMARK_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The domain of new hosts; overrides the one in the config file
    #[arg(long, global = true, env = "HOSTMARK_BASE_DOMAIN", value_name = "DOMAIN")]
    pub base_domain: Option<Domain>,
}

/// The cluster in which hostmark keeps its own objects.
#[derive(Args)]
pub struct Home {
    /// The home cluster [default: as kubectl, then the pod's service account]
    #[arg(long, env = "HOSTMARK_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// hostmark's own namespace there [default: that of the context or the pod]
    #[arg(long, env = "HOSTMARK_NAMESPACE", value_name = "NAME", value_parser = object_name)]
    namespace: Option<String>,
}

impl Home {
    /// The cluster, and hostmark's namespace in it.
    pub async fn connect(&self, process: &mut Process) -> anyhow::Result<(Cluster, String)> {
        let access = Access::open("home", self.kubeconfig.clone()).await?;
        let namespace = self.namespace.clone().unwrap_or_else(|| access.namespace.clone());
        Ok((access.follow(process), namespace))
    }
}

pub fn object_name(text: &str) -> Result<String, String> {
    let name = names::is_dns_name(text).then(|| text.to_owned());
    name.ok_or_else(|| "write lower-case letters, digits, hyphens and dots".to_owned())
}

/// A parser of durations of at least `seconds`, and short enough to add to any clock.
pub fn duration_from(seconds: u64) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    let range = Duration::from_secs(seconds)..=Duration::from_hours(36_500 * 24);
    move |text| {
        let duration =
            humantime::parse_duration(text).ok().filter(|duration| range.contains(duration));
        duration.ok_or_else(|| {
            format!("write a time from {seconds}s to 36500d, such as 30s, 1h30m or 90d")
        })
    }
}

/// Reads `HOST:PORT`, or Go's `:PORT` for every address.
pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let full = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    full.parse()
        .map_err(|_| "write an IP address and a port, such as 127.0.0.1:9443 or [::]:9443".into())
}
