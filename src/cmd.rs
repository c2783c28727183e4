//! The commands: the only place where the parts are wired together.

pub mod controller;
pub mod review;
pub mod webhook;

use std::process::ExitCode;

use anyhow::Result;

use crate::{
    cli::{Cli, Command},
    config::Config,
    process,
};

/// Marks an error that running again unchanged would not cure: exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct BadUsage(anyhow::Error);

pub fn run(cli: Cli) -> Result<ExitCode> {
    cli.logging.install();
    let config = Config::load(cli.config).map_err(BadUsage)?;
    match cli.command {
        Command::Webhook(args) => process::run(webhook::run(*args, config)),
        Command::Controller(args) => process::run(controller::run(args, config)),
        Command::Review(args) => review::run(&args, &config),
    }
}
