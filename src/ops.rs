//! The work of the commands that an administrator runs against an installation.

pub mod audit;
mod batch;
pub mod doctor;
pub mod explain;
mod installation;
mod leases;
mod namespaces;
mod progress;
pub mod release;

pub use installation::Installation;
pub use leases::HostLeases;
pub use namespaces::NamespaceList;
