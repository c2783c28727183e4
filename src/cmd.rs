//! The commands: the only place where the parts are wired together.

mod access;
pub mod audit;
pub mod controller;
pub mod doctor;
pub mod release;
pub mod review;
pub mod webhook;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use clap::CommandFactory;

use crate::{
    cli::{Cli, Command},
    config::Config,
    process,
};

/// Marks an error that running again unchanged would not cure: exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct BadUsage(pub anyhow::Error);

pub fn run(cli: Cli) -> Result<ExitCode> {
    cli.logging.install();
    let config = || Config::load(cli.config).map_err(BadUsage);
    let fine = |()| ExitCode::SUCCESS;
    match cli.command {
        Command::Webhook(args) => process::run(webhook::run(*args, config()?)).map(fine),
        Command::Controller(args) => process::run(controller::run(args, config()?)).map(fine),
        Command::Review(args) => review::run(&args, &config()?),
        Command::Audit(args) => process::run(audit::run(args, config()?)),
        Command::Doctor(args) => process::run(doctor::run(args, config()?)),
        Command::Release(args) => process::run(release::run(args, config()?)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "hostmark", &mut script);
            print(&String::from_utf8(script)?).map(fine)
        }
    }
}

/// Writes a result. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn status(fine: bool) -> ExitCode {
    if fine { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Lines with their cells aligned. The last cell of each is not padded.
fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            // Cells quote tenants, who must not be able to forge a line or steer the terminal.
            let cell = cell.replace(char::is_control, " ");
            if column + 1 == N { cell + "\n" } else { format!("{cell:width$}  ") }
        });
        cells.collect::<String>()
    };
    rows.iter().map(line).collect()
}
