//! Reading the files that people write: the config, and manifests.

mod manifests;
mod source;

pub use manifests::{Document, Identity, objects_mut, of_kind};
pub use source::Source;
