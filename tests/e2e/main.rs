//! End-to-end tests: the real binary, the chart as it ships, and real API servers.
//!
//! They are one program so that they link once and share their API servers.

#![expect(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod admission;
mod config;
mod fixtures;
mod harness;
mod review;
mod transport;
