//! The servers, processes and helpers that the end-to-end tests share.
//!
//! Everything listens on loopback and ends with the test program. Most tests start with an
//! [`Install`], which puts the chart on a shared [`Cluster`]. A [`Pod`] then runs one of the
//! chart's Deployments as a local [`Server`], and [`eventually`] waits for the result. The tests of
//! a controller wrap those steps in a `Rig` of their own.

mod api;
mod balancer;
mod cluster;
mod double;
mod front;
mod hostmark;
mod https;
mod install;
mod measure;
mod neighbour;
mod objects;
mod pki;
mod pod;
mod proxy;
mod run;
mod serve;
mod wait;

pub use api::Api;
pub use balancer::Balancer;
pub use cluster::{ADMIN_TOKEN, Cluster, kubeconfig, shared_path, start_shared};
pub use double::{DoubleWebhook, serve_mutator};
pub use front::{Action, Front, one_write_at_a_time};
pub use hostmark::{Server, Standalone, hostmark, run_to_peak};
pub use https::Https;
pub use install::{Install, KEDGE_GROUP};
pub use measure::{at_most, percentiles, scaled};
pub use neighbour::{Rewriter, revert_until};
pub use objects::{decoded, deployment, fixture, review_of_length, with, yaml_documents};
pub use pki::{Pair, Pki};
pub use pod::Pod;
pub use proxy::Proxy;
pub use run::{Output, Run, Scratch, aside, free_port, repo, tool};
pub use serve::{serve, serve_tls};
pub use wait::{at_length, eventually, until};
