//! Minted clients: `OAuthClient` on a double of GitLab, and platform sign-on on Dex.

mod benchmarks;
mod clients;
mod dex;
mod failures;
mod gitlab;
mod login;
mod operating;
mod platform;
mod rig;
