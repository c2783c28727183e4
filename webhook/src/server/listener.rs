//! The accept loop, and how it stops.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::Router;
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{connection::Service, pool::Pool};

/// The longest that the API server waits for a webhook, so no reply is of use after it.
const DRAIN_TIME: Duration = Duration::from_secs(30);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(10);

/// What one caller, and all of them together, may cost.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// For each of the TLS handshake, a request's header and its body.
    pub read_timeout: Duration,
    /// Open connections: half for those that have made a request, and half for those yet to. One
    /// more in either half closes the one there that has gone longest without a request.
    pub connections: usize,
    /// Bytes of request bodies in memory. More cuts off the request that began longest ago.
    pub bytes_in_flight: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { read_timeout: Duration::from_secs(5), connections: 1000, bytes_in_flight: 64 << 20 }
    }
}

/// The two steps in which a server stops.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Stop {
    /// Still serve, but have each caller reconnect, which takes it to another replica.
    pub leaving: CancellationToken,
    /// Accept no more, finish what has begun, and return.
    pub closing: CancellationToken,
}

/// A bound port.
pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    limits: Limits,
}

impl Listener {
    /// Binds a port that speaks plain HTTP.
    ///
    /// # Errors
    /// When the address cannot be bound.
    pub async fn bind(address: SocketAddr, limits: Limits) -> io::Result<Self> {
        Ok(Self { socket: TcpListener::bind(address).await?, tls: None, limits })
    }

    /// Speaks TLS instead, offering h2 and HTTP/1.1.
    #[must_use]
    pub fn with_tls(self, mut config: ServerConfig) -> Self {
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Self { tls: Some(Arc::new(config).into()), ..self }
    }

    /// The address that was bound.
    ///
    /// # Errors
    /// When the system cannot tell.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Serves until told to stop. Each connection has its own task from the handshake on.
    pub async fn serve(self, routes: Router, stop: Stop) {
        let Self { socket, tls, limits } = self;
        let closing = stop.closing.clone();
        // Apart, so that a flood of connections that never speak cannot evict one that has.
        let silent = Pool::new(limits.connections.div_ceil(2));
        let speaking = Pool::new((limits.connections / 2).max(1));
        let Limits { read_timeout, .. } = limits;
        let service = Arc::new(Service {
            routes,
            tls,
            read_timeout,
            stop,
            speaking,
            last_tls_warning: Mutex::default(),
        });
        let tasks = TaskTracker::new();

        while let Some(accepted) = closing.run_until_cancelled(socket.accept()).await {
            match accepted {
                Ok((stream, peer)) => {
                    let mut slot = silent.lease();
                    slot.grow(1);
                    tasks.spawn(service.clone().serve(stream, peer, slot));
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // Most likely out of file descriptors, which is one more limit on connections.
                    tracing::warn!(%error, "cannot accept a connection");
                    let _ = silent.evict_oldest() || service.speaking.evict_oldest();
                    tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                }
            }
        }
        drop(socket);
        tasks.close();
        if tokio::time::timeout(DRAIN_TIME, tasks.wait()).await.is_err() {
            tracing::warn!(connections = tasks.len(), "gave up waiting for connections to finish");
        }
    }
}
