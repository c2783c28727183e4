//! Tests against real Keycloak. One server serves them all, and each has a [`Realm`] of its own.

mod clients;
mod platform;
mod realm;

pub use self::realm::Realm;
