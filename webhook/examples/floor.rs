//! A server that does no review, as the baseline for benchmarks of the webhook.
//!
//! It runs on hostmark's own TLS and HTTP stack. At `/` it reads the body and answers "allowed". At
//! `/stamp` it gives the least that an API server accepts from a stamping webhook: the review's uid
//! and a fixed patch.
//!
//! It is in this crate so that it is optimised like the webhook. The binary's crate is built for
//! size.
//!
//! Usage: `floor ADDR CERT_FILE KEY_FILE`

use anyhow::{Result, bail};
use axum::{
    Router, body::Bytes, extract::DefaultBodyLimit, http::header::CONTENT_TYPE, routing::post,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use hostmark_certs::{Files, Resolver};
use hostmark_webhook::server::{Limits, Listener, Stop};
use rustls::ServerConfig;
use tokio::signal::unix::{SignalKind, signal};

const ALLOWED: &str = r#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"","allowed":true}}"#;

const PATCH: &str = r#"[{"op":"add","path":"/spec/expose/fqdn","value":"shop-floor.apps.example.com"},{"op":"add","path":"/spec/credentialsSecretName","value":"cloud-credentials-shop"}]"#;

/// Answers a review with its uid and the fixed patch.
fn stamp(review: &str) -> Option<String> {
    // An API server writes the request's uid before any other uid.
    let (_, from_uid) = review.split_once(r#""uid":""#)?;
    let (uid, _) = from_uid.split_once('"')?;
    let patch = BASE64_STANDARD.encode(PATCH);
    Some(ALLOWED.replace(
        r#""uid":"""#,
        &format!(r#""uid":"{uid}","patchType":"JSONPatch","patch":"{patch}""#),
    ))
}

#[tokio::main]
async fn main() -> Result<()> {
    let [_, address, certificate, key] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: floor ADDR CERT_FILE KEY_FILE")
    };
    let resolver = Resolver::default();
    resolver.serve(&Files::new(certificate.into(), key.into()).load(jiff::Timestamp::now())?);
    let tls = ServerConfig::builder_with_provider(hostmark_certs::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(std::sync::Arc::new(resolver));
    let json = || [(CONTENT_TYPE, "application/json")];
    let routes = Router::new()
        .route("/", post(async move |_: Bytes| (json(), ALLOWED)))
        .route("/stamp", post(async move |body: String| (json(), stamp(&body).unwrap_or_default())))
        .layer(DefaultBodyLimit::disable());
    let listener = Listener::bind(address.parse()?, Limits::default()).await?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::spawn(listener.with_tls(tls).serve(routes, Stop::default()));
    terminate.recv().await;
    Ok(())
}
