//! The command line. Each command keeps its own flags beside its code.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use hostmark_webhook::{Domain, names};

use crate::{
    cluster::{Access, Cluster},
    cmd,
    config::Config,
    process::{Process, logging},
    site::Site,
};

const AFTER_HELP: &str = "\
Examples:
  hostmark review --base-domain apps.example.com --tenant team-a app.yaml
  hostmark audit --config config.yaml
  hostmark doctor --config config.yaml --namespace hostmark-system

Exit status: 0 fine, 1 refused or faults found, 2 bad usage or config.";

/// Gives tenants' apps a hostname and credentials as they are admitted
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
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
    /// Find stored apps that are unstamped, break a rule, or hold a foreign or shared host
    Audit(cmd::audit::Args),
    /// Check an installation, and name the cure for each fault
    Doctor(cmd::doctor::Args),
    /// Let go of every object, before an uninstall or a rollback
    Release(cmd::release::Args),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(hostmark completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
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
    #[arg(long, short, env = "HOSTMARK_NAMESPACE", value_name = "NAME", value_parser = object_name)]
    namespace: Option<String>,
}

impl Home {
    pub async fn open(&self) -> Result<Access> {
        let mut access = Access::open("home", self.kubeconfig.clone()).await?;
        access.namespace = self.namespace.clone().unwrap_or(access.namespace);
        Ok(access)
    }

    /// The cluster, and hostmark's namespace in it.
    pub async fn connect(&self, process: &mut Process) -> Result<(Cluster, String)> {
        let access = self.open().await?;
        let namespace = access.namespace.clone();
        Ok((access.follow(process), namespace))
    }
}

#[derive(Args)]
pub struct Runtime {
    /// The cluster where apps run [default: the home cluster]
    #[arg(long, env = "HOSTMARK_RUNTIME_KUBECONFIG", value_name = "FILE")]
    runtime_kubeconfig: Option<PathBuf>,
}

impl Runtime {
    pub fn is_home(&self) -> bool {
        self.runtime_kubeconfig.is_none()
    }

    /// `connect` decides whether the kubeconfig is followed.
    pub async fn open(
        &self,
        home: &Cluster,
        connect: impl FnOnce(Access) -> Cluster,
    ) -> Result<Cluster> {
        Ok(match self.runtime_kubeconfig.clone() {
            Some(path) => connect(Access::open("runtime", Some(path)).await?),
            None => home.clone().named("runtime"),
        })
    }
}

/// The way in, for a command that an administrator runs from outside.
#[derive(Args)]
pub struct Visit {
    #[command(flatten)]
    home: Home,
    /// The provider's kcp workspace; overrides the one in the config file
    #[arg(long, env = "HOSTMARK_KCP_KUBECONFIG", value_name = "FILE")]
    kcp_kubeconfig: Option<PathBuf>,
}

impl Visit {
    pub async fn open(&self, mut config: Config) -> Result<Site, cmd::BadUsage> {
        config.kcp.kubeconfig = self.kcp_kubeconfig.clone().or(config.kcp.kubeconfig);
        let open = async { Site::open(&self.home.open().await?, config).await };
        open.await.map_err(cmd::BadUsage)
    }
}

#[derive(Args)]
pub struct ChartName {
    /// What the names of the chart's objects begin with [default: the config's installation]
    #[arg(long, env = "HOSTMARK_NAME", value_name = "NAME", value_parser = object_name)]
    name: Option<String>,
}

impl ChartName {
    pub fn or_installation<'a>(&'a self, config: &'a Config) -> &'a str {
        self.name.as_deref().unwrap_or(config.installation.as_str())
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
