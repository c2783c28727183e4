//! The least that a review can cost on hostmark's own TLS and HTTP stack: it reads the body, and
//! answers "allowed".
//!
//! Usage: `floor ADDR CERT_FILE KEY_FILE`

use anyhow::{Result, bail};
use axum::{Router, body::Bytes, extract::DefaultBodyLimit, routing::post};
use hostmark_certs::{Files, Resolver};
use hostmark_webhook::server::{Limits, Listener, Stop};
use http::header::CONTENT_TYPE;
use rustls::ServerConfig;

const ALLOWED: &str = r#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"","allowed":true}}"#;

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
    let answer = post(async |_: Bytes| ([(CONTENT_TYPE, "application/json")], ALLOWED));
    let routes = Router::new().route("/", answer).layer(DefaultBodyLimit::disable());
    let listener = Listener::bind(address.parse()?, Limits::default()).await?;
    Ok(tokio::spawn(listener.with_tls(tls).serve(routes, Stop::default())).await?)
}
