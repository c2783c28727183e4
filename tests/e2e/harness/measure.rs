//! What benchmarks share.

use std::time::Duration;

/// A benchmark's usual size, times `HOSTMARK_BENCH_SCALE`.
pub fn scaled(usual: u32) -> u32 {
    usual * std::env::var("HOSTMARK_BENCH_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

pub fn percentiles(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
    format!("p50 {:.1?}, p99 {:.1?}", at(50), at(99))
}
