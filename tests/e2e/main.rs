//! End-to-end tests of the real binary and the chart as it ships, against real API servers.
//!
//! They are one program so that they link once and share their API servers. [`harness`] has what
//! they are built from.

#![expect(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod admission;
mod audit;
mod authpolicy;
mod availability;
mod bridge;
mod certificates;
mod chart;
mod config;
mod conflicts;
mod doctor;
mod explain;
mod fixtures;
mod fleet;
mod harness;
mod hosts;
mod kcp;
mod kubeconfigs;
mod layers;
mod life;
mod limits;
mod login;
mod manual;
mod oauth;
mod observability;
mod own_kinds;
mod review;
mod rules;
mod schema;
mod shootauth;
mod soak;
mod test_files;
mod transport;
mod upgrade;
