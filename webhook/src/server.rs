//! The HTTP side: routes that carry reviews to the decision, and a listener with limits.

mod body;
mod connection;
mod listener;
mod metrics;
mod pool;
mod routes;

pub use listener::{Limits, Listener, Stop};
pub use routes::routes;
