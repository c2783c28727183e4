//! `hostmark explain`, which tells one app's story and names the cure for each fault.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use hostmark_webhook::{Kind, Kinds, Tenancy};

use super::{BadUsage, connection, output};
use crate::{
    cluster::{Connector, Health},
    config::Config,
    input::parse::object_name,
    ops::{
        Installation,
        explain::{AppName, Explain, own_namespace},
    },
    reconcile::{State, Statement},
};

const EXAMPLES: &str = "\
Examples:
  hostmark explain application/shop --config config.yaml -n team-a
  hostmark explain application/shop --config config.yaml -n team-a --runtime-kubeconfig runtime.yaml -o json";

// This command alone takes `--namespace` for an app's, as kubectl does, so it has flags of its own
// for the home cluster.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The app. KIND is the kind or its resource, in any case, with or without its group
    #[arg(value_name = "KIND/NAME", value_parser = kind_and_name)]
    app: (String, String),
    /// The app's namespace [default: that of the context, or under kcp any]
    #[arg(long, short, env = "HOSTMARK_APP_NAMESPACE", value_name = "NAME", value_parser = object_name)]
    namespace: Option<String>,
    /// Under kcp, the logical cluster of the app's workspace [default: any]
    #[arg(long, env = "HOSTMARK_TENANT", value_name = "NAME")]
    tenant: Option<String>,
    /// The format of the explanation
    #[arg(long, short, env = "HOSTMARK_EXPLAIN_OUTPUT", default_value = "table")]
    output: Format,
    /// The home cluster [default: as kubectl, then the pod's service account]
    #[arg(long, env = "HOSTMARK_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// hostmark's own namespace there [default: the one that has its controller]
    #[arg(long, env = "HOSTMARK_NAMESPACE", value_name = "NAME", value_parser = object_name)]
    hostmark_namespace: Option<String>,
    /// The provider's kcp workspace; overrides the one in the config file
    #[arg(long, env = "HOSTMARK_KCP_KUBECONFIG", value_name = "FILE")]
    kcp_kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    runtime: connection::Runtime,
    #[command(flatten)]
    name: connection::ChartName,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

pub async fn run(args: Args, mut config: Config) -> Result<ExitCode> {
    args.runtime.check(&config)?;
    let (kinds, is_kcp) = (config.kinds.clone(), config.tenancy == Tenancy::Kcp);
    let kind = kind_named(&kinds, &args.app.0).map_err(BadUsage)?;
    if args.tenant.is_some() && !is_kcp {
        bail!(BadUsage(anyhow!(
            "--tenant is for `tenancy: kcp`; here a tenant is a namespace, so pass -n"
        )));
    }

    // With neither stamps nor copies to check, every app would seem to have no fault.
    if !(config.bridge.enabled && kind.is_bridged()) {
        let cause = "there is nothing to check without the installation's --config";
        config.admission().context(cause).map_err(BadUsage)?;
    }

    config.kcp.kubeconfig = args.kcp_kubeconfig.or(config.kcp.kubeconfig);
    let connector = Connector::open("home", args.kubeconfig).await.map_err(BadUsage)?;
    let provider = connection::open_provider(&config).await.map_err(BadUsage)?;
    let home = connector.cluster().read_only();
    let provider = provider.as_ref().unwrap_or(&connector).cluster().read_only();
    let shards = config.kcp.shards(config.tenancy, provider.clone(), Health::default());
    let name = args.name.or_installation(&config).to_owned();
    let namespace = match args.hostmark_namespace {
        Some(namespace) => namespace,
        None => own_namespace(&home, &name).await.unwrap_or_else(|| connector.namespace.clone()),
    };
    let installation = &Installation { config, home, namespace, provider, shards };

    let app = AppName {
        kind,
        name: &args.app.1,
        namespace: args.namespace.as_deref().or((!is_kcp).then_some(&*connector.namespace)),
        tenant: args.tenant.as_deref(),
    };
    let runtime = args.runtime.open().await.transpose();
    let report = Box::pin(Explain { installation, name: &name }.app(&app, runtime)).await?;
    match args.output {
        Format::Json => output::print_json(&report)?,
        Format::Table => output::print_table(&report.findings.iter().map(row).collect::<Vec<_>>())?,
    }
    let summary = match report
        .findings
        .iter()
        .filter(|it| !it.state.passes())
        .map(|it| it.state)
        .collect::<Vec<_>>()
    {
        failed if failed.is_empty() => "has no fault",
        failed if failed.iter().all(|state| *state == State::Unread) => "could not be read in full",
        _ => "has a fault",
    };
    eprintln!("{} {summary}", report.app);
    Ok(output::exit_code(report.ready))
}

fn kind_and_name(text: &str) -> Result<(String, String), String> {
    let (kind, name) = text.split_once('/').ok_or("write KIND/NAME, as in application/shop")?;
    Ok((kind.to_owned(), object_name(name)?))
}

fn kind_named<'a>(kinds: &'a Kinds, text: &str) -> Result<&'a Kind> {
    let (name, group) =
        text.split_once('.').map_or((text, None), |(name, group)| (name, Some(group)));
    let mut found = kinds.iter().filter(|kind| {
        [&kind.kind, &kind.resource].iter().any(|own| own.eq_ignore_ascii_case(name))
            && group.is_none_or(|group| group == kind.group)
    });
    let all = kinds.iter().map(Kind::qualified).collect::<Vec<_>>().join(", ");
    let Some(kind) = found.next() else {
        bail!("the config has no kind {text:?}; write one of {all}")
    };
    ensure!(found.next().is_none(), "several kinds are named {text:?}; write one of {all}");
    Ok(kind)
}

fn row(Statement { state, part, subject, cluster, reason, message }: &Statement) -> [String; 4] {
    let state = match state {
        State::Ok => "ok",
        State::Skipped => "skip",
        State::Warning => "warn",
        State::Fault => "FAIL",
        State::Due => "DUE",
        State::Stale => "STALE",
        State::Unread => "UNREAD",
    };
    let joined = |first: &str, between: &str, second: &str| {
        let between = if first.is_empty() || second.is_empty() { "" } else { between };
        [first, between, second].concat()
    };
    [
        state.to_owned(),
        (*part).to_owned(),
        joined(subject, " on ", cluster),
        joined(reason, ": ", message),
    ]
}
