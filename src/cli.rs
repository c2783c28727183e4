//! The command line. Each command keeps its own flags beside its code.

use std::{net::SocketAddr, path::PathBuf};

use clap::{Args, Parser, Subcommand};
use hostmark_webhook::Domain;

use crate::{cmd, process::logging};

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
    Webhook(cmd::webhook::Args),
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
