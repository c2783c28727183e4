//! Talking to API servers: each call has a deadline, and no body is ever logged.

mod address;
mod calls;
mod connect;
mod object;
mod watch;

pub use address::{Address, Resource};
pub use calls::{Cluster, Error};
pub use connect::Access;
pub use object::Object;
pub use watch::{Change, Selector, Watch};
