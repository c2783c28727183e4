//! Background tasks, none of which may end unnoticed.

use std::panic::AssertUnwindSafe;

use anyhow::anyhow;
use futures::FutureExt;
use tokio::task::JoinSet;

/// They are aborted when this is dropped.
#[derive(Default)]
pub struct Tasks(JoinSet<&'static str>);

impl Tasks {
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(AssertUnwindSafe(task).catch_unwind().map(move |_| name));
    }

    /// Waits until one returns or panics.
    pub async fn first_death(&mut self) -> anyhow::Error {
        match self.0.join_next().await {
            Some(Ok(name)) => anyhow!("the {name} task died"),
            Some(Err(error)) => error.into(),
            None => std::future::pending().await,
        }
    }
}
