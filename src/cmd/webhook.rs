//! `hostmark webhook`.

mod tls;

use std::{net::SocketAddr, num::NonZero, time::Duration};

use anyhow::Result;
use clap::value_parser;
use hostmark_webhook::server::{self, Limits};

use super::BadUsage;
use crate::{
    cli,
    config::Config,
    process::{self, Process},
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve reviews, over TLS
    #[arg(long, env = "HOSTMARK_LISTEN", value_name = "ADDR", default_value = "0.0.0.0:9443")]
    #[arg(value_parser = cli::listen_address)]
    listen: SocketAddr,
    #[command(flatten)]
    process: process::Args,
    /// How long to keep accepting after SIGTERM
    #[arg(long, env = "HOSTMARK_SHUTDOWN_GRACE", value_name = "TIME", default_value = "5s")]
    #[arg(value_parser = cli::duration_from(0))]
    shutdown_grace: Duration,
    /// The time allowed for each of a handshake, a header and a body
    #[arg(long, env = "HOSTMARK_READ_TIMEOUT", value_name = "TIME", default_value = "5s")]
    #[arg(value_parser = cli::duration_from(1))]
    read_timeout: Duration,
    /// Beyond this many connections, the one longest without a request is closed
    #[arg(long, env = "HOSTMARK_MAX_CONNECTIONS", value_name = "N", default_value = "1000")]
    max_connections: NonZero<usize>,
    /// Beyond this many MiB of bodies, the oldest unfinished request is cut off
    #[arg(long, env = "HOSTMARK_MAX_IN_FLIGHT_MIB", value_name = "N", default_value = "64")]
    #[arg(value_parser = value_parser!(u16).range(16..))]
    max_in_flight_mib: u16,
    #[command(flatten)]
    home: cli::Home,
    #[command(flatten)]
    tls: tls::Args,
}

pub async fn run(args: Args, config: Config) -> Result<()> {
    let admission = config.admission().map_err(BadUsage)?;
    let mut limits = Limits::default();
    limits.read_timeout = args.read_timeout;
    limits.connections = args.max_connections.get();
    limits.bytes_in_flight = usize::from(args.max_in_flight_mib) << 20;

    let mut process = Process::start(&args.process).await?;
    let listener = process::bind(args.listen, limits, "reviews").await?;
    let tls = args.tls.start(&args.home, &config, &mut process).await.map_err(BadUsage)?;
    let routes = server::routes(admission, limits, &mut process.registry);
    // On a worker, so that accepting a connection does not wake another thread.
    let serve = tokio::spawn(listener.with_tls(tls).serve(routes, process.stop()));
    process.supervise(args.shutdown_grace, async { Ok(serve.await?) }).await
}
