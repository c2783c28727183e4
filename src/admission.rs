//! The webhook's side that faces outward: where its certificate comes from, and who trusts it.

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
