//! Talking to API servers: each call has a deadline, and no body is ever logged.

mod address;
mod calls;
mod connect;
mod error;
mod health;
mod inquiries;
mod object;
mod shards;
mod watch;

pub use address::{Address, Resource};
pub use calls::{Cluster, Fence};
pub use connect::Access;
pub use error::Error;
pub use health::Health;
pub use inquiries::Trial;
pub use object::{Object, Part};
pub use shards::Shards;
pub use watch::{Change, Selector, Watch};
