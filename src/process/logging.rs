//! Logs, on standard error.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use tracing_subscriber::EnvFilter;

#[derive(clap::Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logging")]
pub struct Args {
    /// error, warn, info, debug or trace; or per module, as in info,hostmark=debug
    #[arg(
        long,
        global = true,
        env = "HOSTMARK_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    log_level: String,
}

impl Args {
    pub fn install(&self) -> Result<()> {
        let filter = EnvFilter::try_new(&self.log_level).context("--log-level")?;
        let stderr =
            tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
        stderr.with_env_filter(filter).init();
        Ok(())
    }
}
