//! hostmark gives tenants' apps a hostname and credentials. See `docs/` for the manual.

mod admission;
mod authpolicy;
mod bridge;
mod cli;
mod cluster;
mod cmd;
mod config;
mod files;
mod idp;
mod kcp;
mod oauth;
mod process;
mod reconcile;
mod shootauth;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match cmd::run(cli::Cli::parse()) {
        Ok(status) => status,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(if error.is::<cmd::BadUsage>() { 2 } else { 1 })
        }
    }
}
