//! A time limit for rules.
//!
//! The interpreter cannot be interrupted. So compilation makes every loop consult the variable
//! [`IN_TIME`] on each turn, and the [`Budget`] answers for it.

use std::{
    sync::atomic::{AtomicBool, AtomicU32, Ordering},
    time::{Duration, Instant},
};

use cel::{
    common::{types::CelBool, value::CowVal},
    context::VariableResolver,
};

/// No rule can spell this name.
pub const IN_TIME: &str = "@inTime";

/// Rules this short finish whatever the clock says, which also runs while a thread is not.
const FREE_STEPS: u32 = 256;

/// The time that one review may spend on rules.
pub struct Budget {
    deadline: Instant,
    steps: AtomicU32,
    ran_out: AtomicBool,
}

impl Budget {
    pub fn new(time: Duration) -> Self {
        Self {
            deadline: Instant::now() + time,
            steps: AtomicU32::new(0),
            ran_out: AtomicBool::new(false),
        }
    }

    /// Whether more work may start. A no is remembered, as the work is then left undone.
    pub fn in_time(&self) -> bool {
        let in_time = self.steps.fetch_add(1, Ordering::Relaxed) < FREE_STEPS
            || Instant::now() < self.deadline;
        if !in_time {
            self.ran_out.store(true, Ordering::Relaxed);
        }
        in_time
    }

    /// Whether any work was left undone.
    pub fn ran_out(&self) -> bool {
        self.ran_out.load(Ordering::Relaxed)
    }
}

impl VariableResolver for Budget {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        (variable == IN_TIME).then(|| {
            CowVal::Borrowed(if self.in_time() { &CelBool::TRUE } else { &CelBool::FALSE })
        })
    }
}
