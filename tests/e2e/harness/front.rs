//! A proxy before a real API server, for the faults that a test cannot ask of the server itself.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{StreamExt, future::pending, stream};
use hostmark_webhook::server::{Limits, Listener, Stop};
use http::{Method, StatusCode};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Cluster;

/// What becomes of a request.
pub enum Verdict {
    Pass,
    /// Passed on to another URI.
    Send(String),
    Fail(u16),
    /// Never forwarded, and never answered.
    Hang,
    /// Ends a watch as an API server does when it no longer has that version.
    Expire,
}

type Judge = Box<dyn FnMut(&Method, &str) -> Verdict + Send>;

pub struct Front {
    pub url: String,
    shared: Arc<Shared>,
}

struct Shared {
    upstream: kube::Client,
    judge: Mutex<Judge>,
    /// Ends the responses that are streaming now.
    cut: Mutex<CancellationToken>,
    /// Leaves them open, but carrying nothing more.
    mute: Mutex<CancellationToken>,
}

impl Front {
    /// Plain HTTP on loopback. Callers' own tokens go through, so RBAC still applies.
    pub async fn before(cluster: &Cluster) -> Self {
        Self::to(&cluster.url, &cluster.ca).await
    }

    pub async fn to(url: &str, ca: &str) -> Self {
        let mut config = kube::Config::new(url.parse().unwrap());
        config.root_cert = Some(
            CertificateDer::pem_slice_iter(ca.as_bytes())
                .map(|der| der.unwrap().to_vec())
                .collect(),
        );
        config.default_retry = false;
        let shared = Arc::new(Shared {
            upstream: config.try_into().unwrap(),
            judge: Mutex::new(Box::new(|_, _| Verdict::Pass)),
            cut: Mutex::default(),
            mute: Mutex::default(),
        });
        let url = serve(Router::new().fallback(forward).with_state(shared.clone())).await;
        Self { url, shared }
    }

    /// Decides each request from now on, by its method and URI.
    pub fn judge(&self, judge: impl FnMut(&Method, &str) -> Verdict + Send + 'static) {
        *self.shared.judge.lock().unwrap() = Box::new(judge);
    }

    pub fn go_down(&self) {
        self.judge(|_, _| Verdict::Fail(503));
        self.cut_watches();
    }

    pub fn come_back(&self) {
        self.judge(|_, _| Verdict::Pass);
    }

    pub fn mute_watches(&self) {
        std::mem::take(&mut *self.shared.mute.lock().unwrap()).cancel();
    }

    pub fn cut_watches(&self) {
        std::mem::take(&mut *self.shared.cut.lock().unwrap()).cancel();
    }
}

/// Serves plain HTTP on loopback for the rest of the test, and returns the URL.
pub async fn serve(routes: Router) -> String {
    let listener = Listener::bind(([127, 0, 0, 1], 0).into(), Limits::default()).await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(listener.serve(routes, Stop::default()));
    url
}

async fn forward(State(shared): State<Arc<Shared>>, mut request: Request) -> Response {
    let [cut, mute] = [&shared.cut, &shared.mute].map(|token| token.lock().unwrap().clone());
    let verdict = shared.judge.lock().unwrap()(request.method(), &request.uri().to_string());
    let status = |code| json!({"kind": "Status", "status": "Failure", "code": code, "message": "a planned fault"});
    match verdict {
        Verdict::Pass => {}
        Verdict::Send(uri) => *request.uri_mut() = uri.parse().unwrap(),
        Verdict::Fail(code) => {
            return (StatusCode::from_u16(code).unwrap(), status(code).to_string()).into_response();
        }
        Verdict::Hang => return pending().await,
        Verdict::Expire => {
            return format!("{}\n", json!({"type": "ERROR", "object": status(410)}))
                .into_response();
        }
    }
    let (head, body) = request.into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let Ok(response) = shared.upstream.send(Request::from_parts(head, body.into())).await else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    let muted = mute.clone();
    let silence = stream::once(async move {
        if muted.is_cancelled() { pending().await } else { Ok(Bytes::new()) }
    });
    response.map(|body| {
        let frames = Body::new(body).into_data_stream().take_until(mute.cancelled_owned());
        Body::from_stream(frames.chain(silence).take_until(cut.cancelled_owned()))
    })
}
