//! The command line. Each command has a file with its flags and its wiring.

mod audit;
mod connection;
mod controller;
mod doctor;
mod explain;
mod offline;
mod output;
mod release;
mod review;
mod test;
mod webhook;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};
use hostmark_webhook::Domain;

#[cfg(fuzzing)]
pub use self::test::TestFile;
use crate::{
    config::Config,
    process::{self, logging},
};

const AFTER_HELP: &str = "\
Examples:
  hostmark review --base-domain apps.example.com --tenant team-a app.yaml
  hostmark test --config config.yaml tests/*.yaml
  hostmark audit --config config.yaml
  hostmark doctor --config config.yaml --namespace hostmark-system

Exit status: 0 fine, 1 refused or faults found, 2 bad usage or config.";

/// Gives tenants' apps a hostname and credentials as they are admitted
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Serve /mutate, /validate and /admit to the API server
    Webhook(Box<webhook::Args>),
    /// Run each enabled controller
    Controller(controller::Args),
    /// Stamp and check manifests, or answer an AdmissionReview, with no cluster
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    Review(review::Args),
    /// Run test cases against the config, with no cluster
    Test(test::Args),
    /// Print the config's JSON Schema, for editors and linters
    #[command(after_help = "Example:\n  hostmark schema | jq .properties.hosts")]
    Schema,
    /// Find stored apps that are unstamped, break a rule, or hold a foreign or shared host
    Audit(audit::Args),
    /// Check an installation, and name the cure for each fault
    Doctor(doctor::Args),
    /// Tell one app's story on a live cluster, and name the cure for each fault
    Explain(explain::Args),
    /// Let go of every object, before an uninstall or a rollback
    Release(release::Args),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(hostmark completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
#[command(next_help_heading = "Configuration")]
struct ConfigArgs {
    /// The YAML config file
    #[arg(long, global = true, env = "HOSTMARK_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The domain of new hosts; overrides the one in the config file
    #[arg(long, global = true, env = "HOSTMARK_BASE_DOMAIN", value_name = "DOMAIN")]
    base_domain: Option<Domain>,
}

/// An error in the flags or the config, which running the command again would not cure. It gives
/// exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct BadUsage(pub anyhow::Error);

impl Cli {
    pub fn run(self) -> Result<ExitCode> {
        self.logging.install();
        let ConfigArgs { config: path, base_domain } = self.config;
        let config = || Config::load(path.as_deref(), base_domain).map_err(BadUsage);
        let success = |()| ExitCode::SUCCESS;
        match self.command {
            Command::Webhook(args) => process::run(webhook::run(*args, config()?)).map(success),
            Command::Controller(args) => {
                process::run(controller::run(args, config()?)).map(success)
            }
            Command::Review(args) => review::run(&args, &config()?),
            Command::Test(args) => test::run(&args, &config()?),
            Command::Schema => output::print(&format!("{:#}\n", Config::schema())).map(success),
            Command::Audit(args) => process::run(audit::run(args, config()?)),
            Command::Doctor(args) => process::run(doctor::run(args, config()?)),
            Command::Explain(args) => process::run(explain::run(args, config()?)),
            Command::Release(args) => process::run(release::run(args, config()?)),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "hostmark", &mut script);
                output::print(&String::from_utf8(script)?).map(success)
            }
        }
    }
}
