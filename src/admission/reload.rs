//! Follows certificate files.

use std::{sync::Arc, time::Duration};

use super::Serving;

/// Polling sees a swapped symlink on every system, where notifications are easily lost.
const INTERVAL: Duration = Duration::from_secs(1);
/// A failure that lasts is reported again after this many attempts.
const REPEAT_AFTER: u32 = 60;

/// Calls `reload` for ever.
pub async fn follow_files(
    serving: Arc<Serving>,
    chore: &'static str,
    reload: impl Fn(&Serving) -> Result<(), hostmark_certs::Error>,
) {
    let mut failures = 0;
    loop {
        let result = reload(&serving);
        failures = if result.is_ok() { 0 } else { failures + 1 };
        if result.is_ok() || failures % REPEAT_AFTER == 1 {
            serving.report(chore, result.map_err(Into::into));
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
