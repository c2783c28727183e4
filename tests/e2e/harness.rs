//! What the tests stand on. Everything listens on loopback and ends with the test program.

mod api;
mod balancer;
mod cluster;
mod double;
mod front;
mod hostmark;
mod https;
mod install;
mod measure;
mod pki;
mod pod;
mod run;
mod wait;

pub use api::Api;
pub use balancer::Balancer;
pub use cluster::{Cluster, kubeconfig, shared_path, start_shared};
pub use double::{DoubleWebhook, serve_mutator, serve_tls};
pub use front::{Front, Verdict, one_write_at_a_time, serve};
pub use hostmark::{Server, Standalone, hostmark, peak_megabytes};
pub use https::Https;
pub use install::{Install, KEDGE_GROUP};
pub use measure::{percentiles, scaled};
pub use pki::{Pair, Pki};
pub use pod::Pod;
pub use run::{Output, Run, Scratch, aside, free_port, repo, tool};
use serde_json::Value;
pub use wait::{at_length, eventually, until};

/// `base` after a JSON merge patch.
#[expect(clippy::needless_pass_by_value, reason = "callers write a literal")]
pub fn with(base: &Value, changes: Value) -> Value {
    let mut merged = base.clone();
    json_patch::merge(&mut merged, &changes);
    merged
}

pub fn yaml_documents(text: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(repo(&format!("tests/fixtures/{name}.json"))).unwrap()
}
