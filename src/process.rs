//! What both servers need to be a good pod: probes, signals, and no task that dies unnoticed.

mod admin;
pub mod logging;

use std::{net::SocketAddr, process::ExitCode};

use anyhow::{Context, Result, anyhow};
use hostmark_webhook::server::{Limits, Listener, Stop};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::JoinSet,
};

use crate::cli;

/// CEL recurses, and unoptimised frames are large. Untouched stack costs no memory.
const STACK_BYTES: usize = 16 << 20;

#[derive(clap::Args)]
#[group(id = "process")]
pub struct Args {
    /// Where to serve /healthz and /readyz
    #[arg(
        long,
        env = "HOSTMARK_ADMIN_LISTEN",
        value_name = "ADDR",
        default_value = "0.0.0.0:8080"
    )]
    #[arg(value_parser = cli::listen_address)]
    admin_listen: SocketAddr,
}

/// Runs a server command to its end.
pub fn run(command: impl Future<Output = Result<()>>) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}

/// The long-lived tasks of a server.
pub struct Process {
    tasks: JoinSet<&'static str>,
    admin: Listener,
    signals: [Signal; 2],
    stop: Stop,
}

impl Process {
    pub async fn start(args: &Args) -> Result<Self> {
        let signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        let admin = Listener::bind(args.admin_listen, Limits::default()).await;
        let admin = admin.with_context(|| format!("cannot listen on {}", args.admin_listen))?;
        tracing::info!(address = %admin.local_addr()?, "serving probes");
        Ok(Self { tasks: JoinSet::new(), admin, signals, stop: Stop::default() })
    }

    pub fn stop(&self) -> Stop {
        self.stop.clone()
    }

    /// Starts a task that ends by itself once told to [`stop`](Self::stop).
    pub fn drained_task(
        &mut self,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        self.tasks.spawn(async move {
            task.await;
            name
        });
    }

    /// Runs until a signal comes or a task ends.
    pub async fn supervise(mut self) -> Result<()> {
        self.tasks.spawn({
            let serve = self.admin.serve(admin::routes(), self.stop.clone());
            async {
                serve.await;
                "admin"
            }
        });
        let [terminate, interrupt] = &mut self.signals;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            Some(ended) = self.tasks.join_next() => return Err(anyhow!("the {} task ended", ended?)),
        }
        self.stop.closing.cancel();
        self.tasks.join_all().await;
        Ok(())
    }
}
