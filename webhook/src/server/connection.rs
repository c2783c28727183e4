//! Serves one connection: its TLS handshake, its requests, and the timeouts that close it if it
//! stalls.

use std::{
    convert::Infallible,
    error::Error,
    io,
    net::SocketAddr,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    Router,
    body::{Body, Bytes, HttpBody},
    response::Response,
};
use http_body_util::BodyExt;
use hyper::{
    Request, Version,
    body::Incoming,
    header::{CONNECTION, HeaderValue},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, sleep_until, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use super::{
    Stop,
    pool::{Pool, Share},
};

/// How long an idle connection stays open. It is longer than the 90 s for which Go's client keeps
/// one. If the server closed first, that could cross with a request, and the API server does not
/// retry.
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
/// The most bytes that a connection buffers before its request is charged to the bytes in flight.
const BUFFER_BYTES: u16 = 32 << 10;
/// The most bytes that an HTTP/2 client may send ahead of what has been charged so.
const WINDOW_BYTES: u32 = 128 << 10;
/// The most requests in progress on one HTTP/2 connection. Go's client opens another for more.
const STREAMS: u32 = 32;
/// What an unsent reply is charged on top of its length, for the state of its stream.
const STREAM_BYTES: usize = 1 << 10;
/// The most bytes that TLS holds for a client that does not read.
const TLS_BUFFER_BYTES: usize = 16 << 10;

/// The shortest time between two warnings about failed TLS handshakes.
const TLS_WARNING_INTERVAL: Duration = Duration::from_secs(10);

type BoxError = Box<dyn Error + Send + Sync>;

/// The state that all connections of a listener share.
pub struct Service {
    pub routes: Router,
    pub tls: Option<TlsAcceptor>,
    pub read_timeout: Duration,
    pub stop: Stop,
    /// The pool of the connections that have made a request.
    pub active_connections: Arc<Pool>,
    /// The pool of the bytes of HTTP/2 replies that their clients have not taken yet.
    pub unsent_replies: Arc<Pool>,
    pub last_tls_warning: Mutex<Option<Instant>>,
}

impl Service {
    /// Serves a connection in a task of its own.
    ///
    /// An `async fn` is compiled in the crate that awaits it, with all the generic code of hyper and
    /// Tokio below it. This plain function keeps that code out of the binary's crate, which is
    /// optimised for size.
    pub fn spawn(
        self: Arc<Self>,
        tasks: &TaskTracker,
        stream: TcpStream,
        peer: SocketAddr,
        slot: Share,
    ) {
        tasks.spawn(self.serve(stream, peer, slot));
    }

    /// Serves a connection until it ends, or until its `slot` among the open connections is
    /// evicted.
    async fn serve(self: Arc<Self>, stream: TcpStream, peer: SocketAddr, slot: Share) {
        let evicted = slot.eviction();
        let connection = Box::pin(self.clone().handshake_and_serve(stream, slot));
        match evicted.run_until_cancelled(connection).await {
            Some(Ok(())) => {}
            Some(Err(error)) if self.is_worth_a_warning(&*error) => {
                tracing::warn!(%peer, %error, "TLS failed");
            }
            Some(Err(error)) => tracing::debug!(%peer, %error, "connection failed"),
            None => tracing::debug!(%peer, "connection closed to make room"),
        }
    }

    /// Whether to log a connection's error as a warning, which is done only for TLS errors.
    ///
    /// A certificate that one side rejects is an outage that nothing else would show. But anyone
    /// can cause a TLS error, so these warnings are rate-limited.
    fn is_worth_a_warning(&self, error: &(dyn Error + 'static)) -> bool {
        let cause = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        let Some(cause) = cause else { return false };
        if !cause.is::<rustls::Error>() {
            return false;
        }
        let mut last_warning = self.last_tls_warning.lock();
        if last_warning.is_some_and(|last| last.elapsed() < TLS_WARNING_INTERVAL) {
            return false;
        }
        *last_warning = Some(Instant::now());
        true
    }

    async fn handshake_and_serve(
        self: Arc<Self>,
        stream: TcpStream,
        slot: Share,
    ) -> Result<(), BoxError> {
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return self.serve_http(stream, slot).await };
        let accept = tls.accept_with(stream, |tls| tls.set_buffer_limit(Some(TLS_BUFFER_BYTES)));
        let handshake = timeout(self.read_timeout, accept);
        let Some(finished) = self.stop.closing.run_until_cancelled(handshake).await else {
            return Ok(());
        };
        let accepted = finished.map_err(|_| "TLS handshake timed out")?;
        self.serve_http(accepted?, slot).await
    }

    async fn serve_http<S>(self: Arc<Self>, stream: S, slot: Share) -> Result<(), BoxError>
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let activity = Arc::new(Activity::new(slot, self.read_timeout));
        let io = TokioIo::new(TrackedStream { stream, activity: activity.clone() });
        let handler = service_fn(|request| self.clone().answer(request, activity.clone()));

        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().max_buf_size(BUFFER_BYTES.into());
        http.http2()
            .max_header_list_size(BUFFER_BYTES.into())
            .max_concurrent_streams(STREAMS)
            .initial_connection_window_size(WINDOW_BYTES)
            .initial_stream_window_size(WINDOW_BYTES);
        let mut connection = pin!(http.serve_connection(io, handler));

        // With a child token of its own, a connection does not contend for one shared lock at every
        // poll.
        let closing = self.stop.closing.child_token();
        tokio::select! {
            biased;
            result = &mut connection => result,
            () = activity.stalled() => Err("timed out waiting for a request".into()),
            () = closing.cancelled() => {
                connection.as_mut().graceful_shutdown();
                timeout(self.read_timeout, connection).await?
            }
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        activity: Arc<Activity>,
    ) -> Result<Response, Infallible> {
        let http1 = request.version() < Version::HTTP_2;
        let _in_progress = activity.begin_request(http1, &self.active_connections);
        let mut response = self.routes.clone().oneshot(request).await?;
        if !http1 {
            return Ok(response.map(|body| self.charged(body, &activity)));
        }
        if self.stop.leaving.is_cancelled() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }

    /// Charges a reply to the pool of unsent ones until its bytes are written. An HTTP/2 client can
    /// send more requests without reading, and loses its connection if the pool evicts its reply.
    fn charged(&self, body: Body, activity: &Activity) -> Body {
        let mut share = self.unsent_replies.new_share_with(activity.state.lock().slot.eviction());
        share.grow(STREAM_BYTES + usize::try_from(body.size_hint().lower()).unwrap_or_default());
        let share = Arc::new(share);
        Body::new(body.map_frame(move |frame| {
            frame.map_data(|bytes| Bytes::from_owner(Unsent { bytes, _share: share.clone() }))
        }))
    }
}

/// The bytes of a reply, with the share that is given back when they are dropped.
struct Unsent {
    bytes: Bytes,
    _share: Arc<Share>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Tracks what a connection is doing, to time it out. An idle connection may stay open much longer
/// than one that sends a header slowly, and hyper's own timer cannot tell the two apart.
struct Activity {
    read_timeout: Duration,
    state: Mutex<State>,
}

struct State {
    slot: Share,
    /// The number of requests in progress.
    requests: usize,
    /// When to close the connection, unless a request is in progress.
    deadline: Instant,
    /// Whether the next byte would begin a request's header. It is never true on HTTP/2, where
    /// bytes may be only pings.
    between_requests: bool,
}

/// A guard that counts a request as in progress until it is dropped.
struct RequestInProgress<'a> {
    activity: &'a Activity,
    http1: bool,
}

impl Activity {
    fn new(slot: Share, read_timeout: Duration) -> Self {
        let deadline = Instant::now() + read_timeout;
        let state = State { slot, requests: 0, deadline, between_requests: false };
        Self { read_timeout, state: Mutex::new(state) }
    }

    /// Starts the read timeout, if these bytes begin a request's header.
    fn bytes_arrived(&self) {
        let mut state = self.state.lock();
        if state.between_requests {
            state.between_requests = false;
            state.deadline = Instant::now() + self.read_timeout;
        }
    }

    /// Counts a request as in progress, and makes its connection the last to be evicted.
    fn begin_request(&self, http1: bool, active_connections: &Arc<Pool>) -> RequestInProgress<'_> {
        let mut state = self.state.lock();
        state.requests += 1;
        state.slot.renew_in(active_connections);
        RequestInProgress { activity: self, http1 }
    }

    /// Returns once the connection has passed its deadline. It checks at intervals, so that no
    /// request has to reset a timer.
    async fn stalled(&self) {
        loop {
            let now = Instant::now();
            let mut next_check = now + self.read_timeout;
            if let Some(deadline) = self.deadline() {
                if deadline <= now {
                    return;
                }
                next_check = next_check.min(deadline);
            }
            sleep_until(next_check).await;
        }
    }

    /// When to close the connection, or `None` while a request is in progress.
    fn deadline(&self) -> Option<Instant> {
        let state = self.state.lock();
        (state.requests == 0).then_some(state.deadline)
    }
}

impl Drop for RequestInProgress<'_> {
    fn drop(&mut self) {
        let mut state = self.activity.state.lock();
        state.requests -= 1;
        state.deadline = Instant::now() + IDLE_TIMEOUT;
        state.between_requests = self.http1;
    }
}

/// A stream that tells its connection's [`Activity`] when bytes arrive.
struct TrackedStream<S> {
    stream: S,
    activity: Arc<Activity>,
}

impl<S: AsyncRead + Unpin> AsyncRead for TrackedStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_read(cx, buf);
        if poll.is_ready() {
            self.activity.bytes_arrived();
        }
        poll
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for TrackedStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
