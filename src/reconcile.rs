//! The plumbing that controllers share.

mod cache;
mod conditions;
pub mod consumers;
#[cfg(test)]
pub mod crd;
mod events;
mod intent;
mod metrics;
mod owner;
mod queue;
mod sweep;

pub use cache::{Cache, Changed};
pub use conditions::{Condition, Verdict};
pub use events::warn;
pub use intent::{Intent, Verb, once_listed};
pub use metrics::Metrics;
pub use owner::{Claim, Installation, Key, Owner};
pub use queue::{Next, Queue, Workers};
pub use sweep::Suspects;

/// Only a net: everything is driven by watches.
pub const RESYNC: std::time::Duration = std::time::Duration::from_hours(1);
