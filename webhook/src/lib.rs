//! hostmark's admission webhook: it stamps a host and other fields onto apps, and refuses bad
//! writes.
//!
//! An *app* is an object of one of the configured [`Kinds`]. A *stamp* is a field of an app whose
//! value hostmark sets. Start reading at [`Admission::review`]. It is synchronous and does no I/O,
//! so the [`server`] and the offline commands give the same answers.
//!
//! Each module imports only from the lines below its own:
//!
//! ```text
//! server       HTTP: the listener, limits, routes and metrics
//! review       from a request's bytes to its reply; observe mode; the audit of stored apps
//! decision     a pure function from a write and some facts to a patch, warnings and refusals
//! kinds        what the config says of kinds, fields, CEL rules, host templates and grants
//! wire  names  AdmissionReview, JSON Patch and JSON itself | how hosts and Secrets are named
//! ```
//!
//! This crate serves the `hostmark` binary and exports only what that needs.

mod decision;
mod kinds;
pub mod names;
mod review;
pub mod server;
#[cfg(test)]
mod tests;
mod wire;

pub use decision::{
    Phase,
    conflicts::{Claim, ClaimedHost, Holder, HostConflicts, Obstacle},
    settings::Platform,
    stamps::RELEASING_MANAGER,
    tenancy::Tenancy,
};
pub use kinds::{
    Delivery, DeliverySource, Field, FieldPath, Kind, Kinds, LabelSelector, Labels, Login,
    NamespaceFields, SecretName,
    hosts::HostsConfig,
    or_default,
    routes::{RouteKind, Routes},
};
pub use names::Domain;
pub use review::{
    Admission,
    audit::{Audited, Flaw},
    hosts::Hosts,
    live::{Namespaces, Reader, Reading, Reserver},
    observe::Mode,
};
#[cfg(fuzzing)]
pub use wire::json::fuzzing;
pub use wire::reply::Reply;
