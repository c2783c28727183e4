//! Serving certificates for the hostmark webhook.
//!
//! This crate serves the `hostmark` binary and exports only what that needs.

mod files;
mod identity;

pub use files::Files;
pub use identity::{Error, Identity};

/// The one TLS provider of the process. Unlike ring, it has post-quantum key exchange.
pub fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}
