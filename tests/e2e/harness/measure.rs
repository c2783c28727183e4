//! Helpers for the benchmarks.

use std::time::Duration;

/// Returns a benchmark's usual size multiplied by `HOSTMARK_BENCH_SCALE`, and at least 1.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
pub fn scaled(usual: u32) -> u32 {
    let scale = std::env::var("HOSTMARK_BENCH_SCALE").map_or(1.0, |scale| scale.parse().unwrap());
    ((f64::from(usual) * scale).round() as u32).max(1)
}

/// Like [`scaled`], for a size that a small scale shrinks but a large one does not raise.
pub fn at_most(usual: u32) -> u32 {
    scaled(usual).min(usual)
}

pub fn percentiles(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
    format!("p50 {:.1?}, p99 {:.1?}", at(50), at(99))
}
