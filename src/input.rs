//! Reads and checks what people write: config files, manifests and the values of flags.

mod checked;
mod decode;
mod file;
mod manifests;
pub mod parse;
mod yaml;

pub use checked::Name;
pub(crate) use checked::checked_string;
pub use decode::decode_value;
pub use file::{InputFile, decode_text};
pub use manifests::{Document, Identity, objects_mut};
pub use yaml::{Lines, RepeatedKey};
