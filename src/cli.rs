//! The command line. Each command keeps its own flags beside its code.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use hostmark_webhook::Domain;

use crate::{cmd, process::logging};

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
