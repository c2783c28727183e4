//! Helpers that wait for a condition, with a deadline.

use std::{
    fmt::Debug,
    panic::Location,
    time::{Duration, Instant},
};

use super::scaled;

/// How long a test waits for a condition. It is generous, because only a failing test waits it out.
pub const DEADLINE: Duration = Duration::from_mins(1);
const POLL: Duration = Duration::from_millis(40);

/// Calls `look` until its result satisfies `wanted`, and returns that result. At the deadline it
/// panics, showing the last result.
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

/// Waits for a condition in a benchmark, with a longer deadline than [`until`]. It looks ever less
/// often, which adds at most 2% to a long wait and keeps its own load out of the figures.
pub async fn at_length(mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < DEADLINE * scaled(10).max(2), "gave up waiting");
        tokio::time::sleep((start.elapsed() / 50).max(POLL / 2)).await;
    }
}

/// Waits until `condition` is true, and panics at the deadline.
#[track_caller]
pub fn until(condition: impl AsyncFnMut() -> bool) -> impl Future<Output = bool> {
    eventually(condition, |holds| *holds)
}
