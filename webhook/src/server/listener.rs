//! The accept loop, its limits, and how it shuts down.
//!
//! The loop is written by hand because `axum::serve` cannot do what a webhook needs to stay
//! available: run each TLS handshake in its own task, so that a slow one holds up no other client,
//! and close the least recently used connection at the limit, so that idle clients cannot lock out
//! the API server.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::Router;
use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{connection::Service, pool::Pool};

/// How long a shutdown waits for open connections. The API server waits no longer than this for a
/// webhook, so a later reply would be of no use.
const DRAIN_TIME: Duration = Duration::from_secs(30);
/// The most bytes of HTTP/2 replies that wait for their clients.
const UNSENT_BYTES: usize = 4 << 20;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(10);

/// Limits on the time and memory that clients can take.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The time allowed for each of the TLS handshake, a request's header and its body.
    pub read_timeout: Duration,
    /// The most open connections. Half are for connections that have made a request, and half for
    /// those that have not. When a half is full, a new connection closes the one in it that has
    /// gone longest without a request.
    pub connections: usize,
    /// The most bytes of request bodies in memory. Beyond it, the oldest request is cut off.
    pub bytes_in_flight: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { read_timeout: Duration::from_secs(5), connections: 1000, bytes_in_flight: 64 << 20 }
    }
}

/// The signals for the two steps of a server's shutdown.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Stop {
    /// Once this is cancelled, the server still answers, but asks each HTTP/1 client to reconnect,
    /// which takes it to another replica.
    pub leaving: CancellationToken,
    /// Once this is cancelled, the server accepts no more connections, finishes the requests in
    /// progress, and returns.
    pub closing: CancellationToken,
}

/// A bound TCP port, ready to serve HTTP or HTTPS.
pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    limits: Limits,
}

impl Listener {
    /// Binds a port for plain HTTP.
    ///
    /// # Errors
    /// When the address cannot be bound.
    pub async fn bind(address: SocketAddr, limits: Limits) -> io::Result<Self> {
        Ok(Self { socket: TcpListener::bind(address).await?, tls: None, limits })
    }

    /// Makes the listener use TLS, offering HTTP/2 and HTTP/1.1.
    #[must_use]
    pub fn with_tls(self, mut config: ServerConfig) -> Self {
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Self { tls: Some(Arc::new(config).into()), ..self }
    }

    /// Returns the address that was bound.
    ///
    /// # Errors
    /// When the operating system cannot report the address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Serves `routes` until `stop` says to close. Each connection runs in its own task, handshake
    /// included.
    pub async fn serve(self, routes: Router, stop: Stop) {
        let Self { socket, tls, limits } = self;
        let closing = stop.closing.clone();
        // With two pools, a flood of connections that send nothing cannot evict one that makes
        // requests.
        let new_connections = Pool::new(limits.connections.div_ceil(2));
        let active_connections = Pool::new((limits.connections / 2).max(1));
        let service = Arc::new(Service {
            routes,
            tls,
            read_timeout: limits.read_timeout,
            stop,
            active_connections,
            unsent_replies: Pool::new(UNSENT_BYTES),
            last_tls_warning: Mutex::default(),
        });
        let tasks = TaskTracker::new();

        while let Some(accepted) = closing.run_until_cancelled(socket.accept()).await {
            match accepted {
                Ok((stream, peer)) => {
                    let mut slot = new_connections.new_share();
                    slot.grow(1);
                    service.clone().spawn(&tasks, stream, peer, slot);
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // The process is most likely out of file descriptors, so closing a connection
                    // helps.
                    tracing::warn!(%error, "cannot accept a connection");
                    if !new_connections.evict_oldest() {
                        service.active_connections.evict_oldest();
                    }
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
