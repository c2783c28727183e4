//! Tests of a kind's `login`. No gateway runs, so each test writes the policies' status itself.

mod config;
mod explaining;
mod keeping;
mod leaving;
mod rig;

pub use rig::{Gate, install_crds, login};
