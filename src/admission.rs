//! The webhook's side that faces a cluster: where its certificate comes from, who trusts it, and
//! which hosts are taken.

mod hosts;
mod keeper;
mod registration;
mod reload;
mod serving;
mod store;

pub use hosts::index_hosts;
pub use keeper::Keeper;
pub use registration::{CONFIGURATIONS, Registration, Webhook};
pub use reload::follow_files;
pub use serving::Serving;
pub use store::Store;
