//! Serving certificates for the hostmark webhook.
//!
//! They come from [`Files`] that something else keeps, or from a [`Bundle`] that all replicas
//! share and a [`Policy`] rotates. Either way a [`Resolver`] swaps them under a running server.
//! Nothing here reads a clock or talks to a cluster.
//!
//! This crate serves the `hostmark` binary and exports only what that needs.

mod bundle;
mod clients;
mod files;
mod identity;
mod issue;
mod resolver;
mod rotation;

pub use bundle::Bundle;
pub use clients::ClientAuth;
pub use files::Files;
pub use identity::{Error, Identity};
pub use resolver::Resolver;
pub use rotation::{Policy, Step};

/// The one TLS provider of the process. Unlike ring, it has post-quantum key exchange.
pub fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}
