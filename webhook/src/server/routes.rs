//! `/mutate`, `/validate` and `/admit`, and where each review is run.

use std::{
    num::NonZero,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Body,
    extract::State,
    http::{HeaderValue, StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::post,
};
use prometheus_client::registry::Registry;
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};

use super::{
    Limits,
    body::{self, Unread},
    metrics::Metrics,
    pool::{Lease, Pool},
};
use crate::{Admission, Phase, Reply, admit::RULE_TIME, request};

/// A review within both of these runs on the thread that read it, which nearly all do.
const INLINE_BYTES: usize = 32 << 10;
const INLINE_TIME: Duration = Duration::from_millis(2);
/// The rules of any other get this long before it joins the queue of the costly.
const LARGE_TIME: Duration = Duration::from_millis(50);

/// The admission routes.
pub fn routes(admission: Admission, limits: Limits, registry: &mut Registry) -> Router {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let reviewer = Reviewer {
        metrics: Metrics::new(&admission, &FAILURES.map(|failure| failure.cause), registry),
        admission,
        read_timeout: limits.read_timeout,
        bytes: Pool::new(limits.bytes_in_flight),
        large: Arc::new(Semaphore::new(cores.min(4))),
        costly: Arc::new(Semaphore::new((cores / 2).clamp(1, 2))),
    };
    let route = |phase| post(move |State(reviewer), body| Reviewer::respond(reviewer, phase, body));
    Router::new()
        .route("/mutate", route(Phase::Mutate))
        .route("/validate", route(Phase::Validate))
        .route("/admit", route(Phase::Admit))
        .with_state(Arc::new(reviewer))
}

struct Reviewer {
    admission: Admission,
    metrics: Metrics,
    read_timeout: Duration,
    bytes: Arc<Pool>,
    /// Two queues for threads, so that a large review never waits for a costly one.
    large: Arc<Semaphore>,
    costly: Arc<Semaphore>,
}

/// A body, and its share of the bytes in flight.
struct Received {
    bytes: Vec<u8>,
    share: Lease,
}

/// No review took place. The API server applies its `failurePolicy`.
#[derive(Clone, Copy)]
struct Failure {
    cause: &'static str,
    status: StatusCode,
    text: &'static str,
}

const OVERLOADED: Failure = Failure {
    cause: "overloaded",
    status: StatusCode::SERVICE_UNAVAILABLE,
    text: "too many bytes of reviews are in flight\n",
};
const TIMED_OUT: Failure = Failure {
    cause: "timed_out",
    status: StatusCode::REQUEST_TIMEOUT,
    text: "the body did not arrive in time\n",
};
const CUT_SHORT: Failure = Failure {
    cause: "cut_short",
    status: StatusCode::BAD_REQUEST,
    text: "the body was cut short\n",
};
const CRASHED: Failure = Failure {
    cause: "crashed",
    status: StatusCode::INTERNAL_SERVER_ERROR,
    text: "the review failed\n",
};
const FAILURES: [Failure; 4] = [OVERLOADED, TIMED_OUT, CUT_SHORT, CRASHED];

impl Reviewer {
    async fn respond(self: Arc<Self>, phase: Phase, body: Body) -> Response {
        let (started, share) = (Instant::now(), self.bytes.lease());
        let reply = share.eviction().run_until_cancelled(self.reply(phase, body, share)).await;
        let reply = match reply.unwrap_or(Err(OVERLOADED)) {
            Ok(reply) => reply,
            Err(Failure { cause, status, text }) => {
                self.metrics.failed(phase, cause);
                return (status, text).into_response();
            }
        };
        self.metrics.answered(phase, &reply, started.elapsed());

        // Without a uid it is no answer that an API server could use.
        let unusable = reply.uid.is_empty() && !reply.refusals.is_empty();
        let status = if unusable { StatusCode::BAD_REQUEST } else { StatusCode::OK };
        let json = [(CONTENT_TYPE, HeaderValue::from_static("application/json"))];
        (status, json, Body::from(reply.to_json())).into_response()
    }

    async fn reply(
        self: &Arc<Self>,
        phase: Phase,
        body: Body,
        mut share: Lease,
    ) -> Result<Reply, Failure> {
        let read = timeout(self.read_timeout, body::read(body, &mut share, self.read_timeout));
        let bytes = match read.await.map_err(|_| TIMED_OUT)? {
            Ok(bytes) => bytes,
            Err(Unread::TooLarge(head)) => {
                return Ok(self
                    .admission
                    .mode
                    .applied_to(Reply::unreadable(&head, request::too_large())));
            }
            Err(Unread::Broken) => return Err(CUT_SHORT),
        };
        let received = Received { bytes, share };

        if received.bytes.len() <= INLINE_BYTES {
            let reply = self.admission.review_within(INLINE_TIME, phase, &received.bytes);
            if !reply.out_of_time {
                return Ok(reply);
            }
        }
        let (reply, received) = self.on_thread(&self.large, LARGE_TIME, phase, received).await?;
        if reply.out_of_time {
            return Ok(self.on_thread(&self.costly, RULE_TIME, phase, received).await?.0);
        }
        Ok(reply)
    }

    async fn on_thread(
        self: &Arc<Self>,
        queue: &Arc<Semaphore>,
        rule_time: Duration,
        phase: Phase,
        received: Received,
    ) -> Result<(Reply, Received), Failure> {
        let turn = queue.clone().acquire_owned().await.map_err(|_| CRASHED)?;
        let reviewer = self.clone();
        // The thread owns the turn and the share: it runs on even if the caller hangs up.
        let review = spawn_blocking(move || {
            let _turn = turn;
            let reply = received
                .share
                .pinned(|| reviewer.admission.review_within(rule_time, phase, &received.bytes));
            (reply, received)
        });
        review.await.map_err(|_| CRASHED)
    }
}
