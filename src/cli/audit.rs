//! `hostmark audit`, which reports stored apps and routes that admission would change or refuse.

use std::{iter, process::ExitCode};

use anyhow::Result;
use clap::ValueEnum;

use super::{BadUsage, connection, output};
use crate::{
    config::Config,
    ops::audit::{Audit, Finding, Report, RouteCounts},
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
    installation: connection::InstallationArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

pub async fn run(args: Args, config: Config) -> Result<ExitCode> {
    let admission = config.admission().map_err(BadUsage)?;
    let installation = args.installation.open(config).await?;
    let mut audit = Audit::scan(&installation, admission, args.fix).await?;
    let fixing = if args.fix { audit.fix().await } else { Ok(()) };

    let report = audit.report();
    let Report { examined, skipped, routes, fixed, findings } = &report;
    match args.output {
        Format::Json => output::print_json(&report)?,
        Format::Table if findings.is_empty() => {}
        Format::Table => {
            let heading = ["TENANT", "KIND", "NAME", "FINDING", "DETAIL"].map(str::to_owned);
            output::print_rows(iter::once(heading).chain(findings.iter().map(row)))?;
        }
    }
    if let Some(skipped) = skipped {
        eprintln!("apps skipped, because they are outside namespaceSelector: {skipped}");
    }
    if let Some(RouteCounts { examined, skipped }) = routes {
        let own = &installation.namespace;
        eprintln!("routes examined: {examined}, skipped in kube-* and {own}: {skipped}");
    }
    eprintln!("apps examined: {examined}, fixed: {fixed}, findings: {}", findings.len());
    fixing?;
    Ok(output::exit_code(findings.is_empty()))
}

fn row(finding @ Finding { app, flaw, .. }: &Finding) -> [String; 5] {
    let kind = app.kind.split('.').next().unwrap_or_default();
    // Under kcp the tenant is a workspace, and the app's namespace must be shown too.
    let name = if app.namespace.is_empty() || app.namespace == app.tenant {
        app.name.to_string()
    } else {
        format!("{}/{}", app.namespace, app.name)
    };
    [app.tenant.to_string(), kind.into(), name, format!("{flaw:?}"), finding.detail()]
}
