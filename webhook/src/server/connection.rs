//! One connection: its handshake, its requests, and the clock that ends it when it stalls.

use std::{
    convert::Infallible,
    error::Error,
    io,
    net::SocketAddr,
    pin::{Pin, pin},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll},
    time::Duration,
};

use axum::{Router, response::Response};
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
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, sleep_until, timeout},
};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use super::{
    Stop,
    pool::{Lease, Pool},
};

/// Longer than the 90 s for which Go keeps an idle connection. Were this end to close first, it
/// could cross with a request, and the API server does not retry one.
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
/// The most that a connection buffers before a request has its share of the bytes in flight.
const BUFFER_BYTES: u16 = 32 << 10;

const TLS_WARNING_INTERVAL: Duration = Duration::from_secs(10);

type Failure = Box<dyn Error + Send + Sync>;

/// What all connections of a listener share.
pub struct Service {
    pub routes: Router,
    pub tls: Option<TlsAcceptor>,
    pub read_timeout: Duration,
    pub stop: Stop,
    /// The slots of connections that have made a request.
    pub speaking: Arc<Pool>,
    pub last_tls_warning: Mutex<Option<Instant>>,
}

impl Service {
    pub async fn serve(self: Arc<Self>, stream: TcpStream, peer: SocketAddr, slot: Lease) {
        let evicted = slot.eviction();
        match evicted.run_until_cancelled(Box::pin(self.clone().converse(stream, slot))).await {
            Some(Ok(())) => {}
            Some(Err(error)) if self.is_worth_a_warning(&*error) => {
                tracing::warn!(%peer, %error, "TLS failed");
            }
            Some(Err(error)) => tracing::debug!(%peer, %error, "connection failed"),
            None => tracing::debug!(%peer, "connection closed to make room"),
        }
    }

    /// A certificate that one end rejects is an outage that nothing else would show. Anyone can
    /// cause the line, though, so it is rationed.
    fn is_worth_a_warning(&self, error: &(dyn Error + 'static)) -> bool {
        let cause = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        let mut last = self.last_tls_warning.lock().unwrap_or_else(PoisonError::into_inner);
        let due = cause.is_some_and(<dyn Error + Send + Sync>::is::<rustls::Error>)
            && last.is_none_or(|last| last.elapsed() >= TLS_WARNING_INTERVAL);
        if due {
            *last = Some(Instant::now());
        }
        due
    }

    async fn converse(self: Arc<Self>, stream: TcpStream, slot: Lease) -> Result<(), Failure> {
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return self.speak_http(stream, slot).await };
        let handshake = timeout(self.read_timeout, tls.accept(stream));
        match self.stop.closing.run_until_cancelled(handshake).await {
            Some(stream) => {
                self.speak_http(stream.map_err(|_| "TLS handshake timed out")??, slot).await
            }
            None => Ok(()),
        }
    }

    async fn speak_http<S>(self: Arc<Self>, stream: S, slot: Lease) -> Result<(), Failure>
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let activity = Arc::new(Activity::new(slot, self.read_timeout));
        let io = TokioIo::new(Watched { stream, activity: activity.clone() });
        let handler = service_fn(|request| self.clone().answer(request, activity.clone()));

        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().max_buf_size(BUFFER_BYTES.into());
        http.http2().max_header_list_size(BUFFER_BYTES.into());
        let mut connection = pin!(http.serve_connection(io, handler));

        // Through a child token, so that connections do not contend for one lock at every poll.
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
        let _busy = activity.begin(http1, &self.speaking);
        let mut response = self.routes.clone().oneshot(request).await?;
        if http1 && self.stop.leaving.is_cancelled() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }
}

/// Tells an idle connection from one that dribbles a header, which hyper's own timer cannot.
struct Activity {
    read_timeout: Duration,
    state: Mutex<State>,
}

struct State {
    slot: Lease,
    requests: usize,
    /// When to give up, unless a request is in progress.
    deadline: Instant,
    /// The next byte would begin a header. Never so on h2, where bytes may be mere pings.
    between_requests: bool,
}

/// A request in progress.
struct Busy<'a> {
    activity: &'a Activity,
    http1: bool,
}

impl Activity {
    fn new(slot: Lease, read_timeout: Duration) -> Self {
        let deadline = Instant::now() + read_timeout;
        let state = State { slot, requests: 0, deadline, between_requests: false };
        Self { read_timeout, state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn bytes_arrived(&self) {
        let mut state = self.state();
        if std::mem::take(&mut state.between_requests) {
            state.deadline = Instant::now() + self.read_timeout;
        }
    }

    fn begin(&self, http1: bool, speaking: &Arc<Pool>) -> Busy<'_> {
        let mut state = self.state();
        state.requests += 1;
        state.slot.renew_in(speaking);
        Busy { activity: self, http1 }
    }

    /// Looks now and then, which spares each request the resetting of a timer.
    async fn stalled(&self) {
        loop {
            let now = Instant::now();
            let next_look = now + self.read_timeout;
            let deadline =
                Some(self.state()).filter(|state| state.requests == 0).map(|state| state.deadline);
            match deadline {
                Some(deadline) if deadline <= now => return,
                _ => sleep_until(deadline.unwrap_or(next_look).min(next_look)).await,
            }
        }
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let mut state = self.activity.state();
        state.requests -= 1;
        state.deadline = Instant::now() + IDLE_TIMEOUT;
        state.between_requests = self.http1;
    }
}

/// A stream that reports arriving bytes.
struct Watched<S> {
    stream: S,
    activity: Arc<Activity>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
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

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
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
