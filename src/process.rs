//! What both servers need to be a good pod: probes, metrics, signals, and supervised tasks.

mod admin;
mod lease;
pub mod logging;
mod tasks;

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use hostmark_webhook::server::{Limits, Listener, Stop};
use prometheus_client::registry::Registry;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::timeout,
};

use self::tasks::Tasks;
pub use self::{admin::Readiness, lease::Lease};
use crate::parse;

/// CEL recurses, and unoptimised frames are large. Untouched stack costs no memory.
const STACK_BYTES: usize = 16 << 20;

#[derive(clap::Args)]
#[group(id = "process")]
pub struct Args {
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(
        long,
        env = "HOSTMARK_ADMIN_LISTEN",
        value_name = "ADDR",
        default_value = "0.0.0.0:8080"
    )]
    #[arg(value_parser = parse::listen_address)]
    admin_listen: SocketAddr,
}

/// Runs a command to its end.
pub fn run<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    // For kube, which takes the default. It fails only if that is already set.
    let _ = hostmark_certs::provider().as_ref().clone().install_default();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result
}

pub async fn bind(address: SocketAddr, limits: Limits, serves: &str) -> Result<Listener> {
    let listener = Listener::bind(address, limits)
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!(address = %listener.local_addr()?, "listening for {serves}");
    Ok(listener)
}

/// A server being put together. Nothing answers probes until it is [supervised](Self::supervise).
pub struct Process {
    pub registry: Registry,
    tasks: Tasks,
    admin: Listener,
    signals: Signals,
    readiness: Readiness,
    stop: Stop,
}

impl Process {
    pub async fn start(args: &Args) -> Result<Self> {
        let mut limits = Limits::default();
        limits.connections = 64;
        Ok(Self {
            signals: Signals([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]),
            admin: bind(args.admin_listen, limits, "probes and metrics").await?,
            registry: admin::registry(),
            tasks: Tasks::default(),
            readiness: Readiness::default(),
            stop: Stop::default(),
        })
    }

    pub fn stop(&self) -> Stop {
        self.stop.clone()
    }

    pub fn readiness(&self) -> Readiness {
        self.readiness.clone()
    }

    /// Starts a task that must last as long as the process.
    pub fn task(&mut self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(name, task);
    }

    /// Runs `main` until a signal, then for `grace` more, and then tells it to [stop](Self::stop)
    /// and waits for it. If `main` or any task ends before that, so does the process, in failure.
    pub async fn supervise(
        self,
        grace: Duration,
        main: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let Self { registry, mut tasks, admin, mut signals, readiness, stop } = self;
        tasks.spawn(
            "admin",
            admin.serve(admin::routes(registry, readiness, stop.leaving.clone()), Stop::default()),
        );
        let shut_down = async {
            signals.next().await;
            tracing::info!(?grace, "shutting down");
            stop.leaving.cancel();
            // Callers keep coming until every proxy has heard. A second signal ends the wait.
            let _ = timeout(grace, signals.next()).await;
            stop.closing.cancel();
            std::future::pending().await
        };
        tokio::select! {
            result = main => result,
            error = tasks.first_death() => Err(error),
            never = shut_down => never,
        }
    }
}

struct Signals([Signal; 2]);

impl Signals {
    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_that_ends_or_panics_fails_the_process() {
        for panics in [false, true] {
            let result = run(async {
                let mut process =
                    Process::start(&Args { admin_listen: ([127, 0, 0, 1], 0).into() }).await?;
                process.task("healthy", std::future::pending());
                process.task("doomed", async move { assert!(!panics, "on purpose") });
                process.supervise(Duration::ZERO, std::future::pending()).await
            });
            assert_eq!(result.unwrap_err().to_string(), "the doomed task died");
        }
    }
}
