//! Tests of the OAuth clients that hostmark registers: `OAuthClient` with GitLab, platform
//! sign-on with Dex, and both with Keycloak.

mod benchmarks;
mod clients;
pub mod dex;
mod failures;
pub mod gitlab;
pub mod keycloak;
mod login;
mod neighbours;
mod operating;
mod orphans;
pub mod platform;
mod proxy;
mod requests;
mod rig;
mod strangers;
