//! `hostmark audit`.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::Result;
use clap::ValueEnum;

use super::{BadUsage, access};
use crate::{
    audit::{Audit, Finding, Report},
    config::Config,
};

const EXAMPLES: &str = "\
Examples:
  hostmark audit --config config.yaml
  hostmark audit --config config.yaml --fix
  hostmark audit --config config.yaml -o json | jq '.findings[] | select(.finding == \"SharedHost\")'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Send unstamped apps through the webhook, with an empty patch
    #[arg(long, env = "HOSTMARK_FIX")]
    fix: bool,
    /// The format of the findings
    #[arg(long, short, env = "HOSTMARK_AUDIT_OUTPUT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    visit: access::Visit,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

pub async fn run(args: Args, config: Config) -> Result<ExitCode> {
    let admission = config.admission().map_err(BadUsage)?;
    let site = args.visit.open(config).await?;
    let line = Progress(io::stderr().is_terminal());
    let mut audit = Audit::scan(&site, &admission, |count| line.show(count, "examined")).await?;
    if args.fix {
        audit.fix(|count| line.show(count, "fixed")).await;
    }
    drop(line);

    let report = audit.report();
    let Report { examined, fixed, findings } = &report;
    match args.output {
        Format::Json => super::print(&(serde_json::to_string_pretty(&report)? + "\n"))?,
        Format::Table if findings.is_empty() => {}
        Format::Table => super::print(&table(findings))?,
    }
    eprintln!("apps examined: {examined}, fixed: {fixed}, findings: {}", findings.len());
    Ok(super::status(findings.is_empty()))
}

fn table(findings: &[Finding]) -> String {
    let row = |Finding { app, flaw, detail }: &Finding| {
        let kind = app.kind.split('.').next().unwrap_or_default();
        let apart = !app.namespace.is_empty() && app.namespace != app.tenant;
        let name =
            if apart { format!("{}/{}", app.namespace, app.name) } else { app.name.to_string() };
        [app.tenant.to_string(), kind.to_owned(), name, format!("{flaw:?}"), detail.clone()]
    };
    let head = ["TENANT", "KIND", "NAME", "FINDING", "DETAIL"].map(str::to_owned);
    super::table(&[head].into_iter().chain(findings.iter().map(row)).collect::<Vec<_>>())
}

/// One line of a terminal, which is wiped at the end.
struct Progress(bool);

impl Progress {
    fn show(&self, count: usize, what: &str) {
        if self.0 && count % 50 == 1 {
            eprint!("\r\x1b[K{count} {what}...");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.0 {
            eprint!("\r\x1b[K");
        }
    }
}
