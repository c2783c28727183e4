//! hostmark gives tenants' apps a hostname and credentials. See `docs/` for the manual.
//!
//! This is a program. It is a library only so that fuzz targets can reach into it.

mod admission;
mod audit;
mod authpolicy;
mod bridge;
mod cli;
mod cluster;
mod cmd;
mod config;
mod doctor;
mod files;
#[cfg(fuzzing)]
pub mod fuzzing;
mod idp;
mod kcp;
mod oauth;
mod parse;
mod process;
mod reconcile;
mod release;
mod shootauth;
mod site;

use std::process::ExitCode;

use clap::Parser;

#[doc(hidden)]
pub fn main() -> ExitCode {
    match cmd::run(cli::Cli::parse()) {
        Ok(status) => status,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(if error.is::<cmd::BadUsage>() { 2 } else { 1 })
        }
    }
}
