//! The admin port.

use axum::{Router, routing::get};

pub fn routes() -> Router {
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get("ok\n"))
}
