//! The `shootAuth` controller, with the runtime cluster for a garden.

mod benchmarks;
mod checker;
mod delivery;
mod garden;
mod leaving;
mod operating;
mod rig;
