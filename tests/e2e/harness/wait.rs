//! Waiting on conditions, with a deadline.

use std::{
    fmt::Debug,
    panic::Location,
    time::{Duration, Instant},
};

use super::scaled;

/// Generous, because it passes only when a test fails.
pub const DEADLINE: Duration = Duration::from_mins(1);
const POLL: Duration = Duration::from_millis(40);

/// Looks until what it sees is `wanted`, and returns that. A failure shows the last sight.
#[track_caller]
pub fn eventually<T: Debug>(
    mut look: impl AsyncFnMut() -> T,
    wanted: impl Fn(&T) -> bool,
) -> impl Future<Output = T> {
    let (caller, start) = (Location::caller(), Instant::now());
    async move {
        loop {
            let seen = look().await;
            if wanted(&seen) {
                return seen;
            }
            assert!(start.elapsed() < DEADLINE, "{caller}: gave up waiting; last saw {seen:#?}");
            tokio::time::sleep(POLL).await;
        }
    }
}

/// Waits for longer than a test may, and looks less often: for benchmarks.
pub async fn at_length(mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < DEADLINE * scaled(10), "gave up waiting");
        tokio::time::sleep(POLL * 2).await;
    }
}

#[track_caller]
pub fn until(condition: impl AsyncFnMut() -> bool) -> impl Future<Output = bool> {
    eventually(condition, |holds| *holds)
}
