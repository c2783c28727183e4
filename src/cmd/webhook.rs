//! `hostmark webhook`.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use hostmark_certs::Files;
use hostmark_webhook::server::{self, Limits, Listener};
use rustls::{ServerConfig, sign::SingleCertAndKey};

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
    /// The serving certificate and its chain, as PEM
    #[arg(long, env = "HOSTMARK_TLS_CERT_FILE", value_name = "FILE")]
    tls_cert_file: PathBuf,
    /// Its private key, as PEM
    #[arg(long, env = "HOSTMARK_TLS_KEY_FILE", value_name = "FILE")]
    tls_key_file: PathBuf,
    #[command(flatten)]
    process: process::Args,
}

pub async fn run(args: Args, config: Config) -> Result<()> {
    let admission = config.admission().map_err(BadUsage)?;
    let files = Files::new(args.tls_cert_file, args.tls_key_file);
    let identity = files.load().context("--tls-cert-file and --tls-key-file").map_err(BadUsage)?;
    let resolver = Arc::new(SingleCertAndKey::from(identity.certified_key()));
    let tls = ServerConfig::builder_with_provider(hostmark_certs::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(resolver);

    let mut process = Process::start(&args.process).await?;
    let limits = Limits::default();
    let listener = Listener::bind(args.listen, limits).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {}", args.listen))?.with_tls(tls);
    tracing::info!(address = %listener.local_addr()?, "serving reviews");
    process
        .drained_task("webhook", listener.serve(server::routes(admission, limits), process.stop()));
    process.supervise().await
}
