//! Settles two installations that serve one app and undo each other's writes.
//!
//! The two share nothing but the app, so they can only find each other through it. One that keeps
//! writing although nothing that it reads has changed *asks*: it appends a note to the condition's
//! message. Another installation that runs restores its own message, and the first then stands
//! back. It asks again at growing intervals, and takes the app back when the note stays.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    app::{App, LoginMode},
    delivery::DeliveryId,
    pass::Work,
    results::{Entry, Results},
    source::Digest,
    status::{ASKING, Outcome},
};
use crate::reconcile::{Key, RESYNC};

/// Writes that are further apart than this are not counted together. It is also how long the other
/// installation has to answer.
const PATIENCE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_secs(30);

/// The reconciles with writes after which an installation asks.
const WRITES: u32 = 8;
/// One that reports a fault asks sooner, so that the condition goes to the one that serves the app.
const WRITES_IF_FAILING: u32 = 4;
/// One that stands back still keeps its copy, but with too few writes to make the other ask.
const WRITES_IF_STANDING_BACK: u32 = 2;

/// What a reconcile may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Write,
    /// Only append the note to the condition's message.
    Ask,
    /// Leave the condition to the other installation.
    StandBack {
        may_take_steps: bool,
        /// Whether the other has just answered for the first time, so that a report is due.
        is_news: bool,
    },
}

/// What an app's condition shows of whoever wrote it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Upkeep {
    Current,
    /// It has the note.
    Asked,
    /// It is missing, or describes an earlier generation.
    Neglected,
}

impl Upkeep {
    fn of(app: &App) -> Self {
        match app.first_condition().map(|(_, stored)| stored) {
            Some(stored) if stored.message.ends_with(ASKING) => Self::Asked,
            Some(stored) if stored.describes(app.generation) => Self::Current,
            _ => Self::Neglected,
        }
    }
}

/// What a plan follows from, apart from the things that the bridge writes itself.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Inputs {
    generation: Option<i64>,
    unselected: bool,
    sources: Vec<Result<Digest, Outcome>>,
    runtime_faults: Vec<Outcome>,
    gate: Option<Outcome>,
    /// What the clusters of a fleet have filed.
    filed: Vec<Entry>,
}

impl Inputs {
    pub fn of(work: &Work, results: &Results) -> Self {
        let snapshots = || work.deliveries.iter().map(|planned| &planned.snapshot);
        // Under platform sign-on, the bridge generates the value itself.
        let is_byo = work.app.login_mode == LoginMode::Byo;
        let sourced =
            snapshots().filter(|it| is_byo || matches!(it.delivery, DeliveryId::Listed(_)));
        Self {
            generation: work.app.generation,
            unselected: work.app.unselected,
            sources: sourced.map(|it| it.source.clone()).collect(),
            runtime_faults: snapshots()
                .filter_map(|it| it.runtime.as_ref().err().cloned())
                .collect(),
            gate: work.deliveries.iter().find_map(|planned| planned.gate.clone()),
            filed: results.entries.iter().filter(|it| it.cluster.is_some()).cloned().collect(),
        }
    }
}

/// The recent writes for one app.
struct History {
    inputs: Inputs,
    writes: u32,
    last_write: Instant,
    is_failing: bool,
    standing_back: Option<StandingBack>,
}

struct StandingBack {
    /// Since when the other installation has owed the condition a write.
    silent_since: Option<Instant>,
    pause: Duration,
    ask_at: Instant,
    has_answered: bool,
    /// Whether the app has been queued for the present deadline.
    is_queued: bool,
}

impl History {
    fn turn(&mut self, inputs: Inputs, upkeep: Upkeep, is_due: bool, now: Instant) -> Turn {
        let gave_up = self.standing_back.is_some() && self.writes >= WRITES_IF_STANDING_BACK;
        if inputs != self.inputs || (now > self.last_write + PATIENCE && !gave_up) {
            (self.inputs, self.writes) = (inputs, 0);
        }

        let Some(state) = &mut self.standing_back else {
            // A note that is not ours means that the other installation stands back.
            if upkeep == Upkeep::Asked {
                self.writes = 0;
            }
            let limit = if self.is_failing { WRITES_IF_FAILING } else { WRITES };
            let asks = is_due && self.writes >= limit && upkeep == Upkeep::Current;
            return if asks { Turn::Ask } else { Turn::Write };
        };

        state.is_queued = false;
        let mut is_news = false;
        if upkeep == Upkeep::Current {
            state.silent_since = None;
            is_news = !std::mem::replace(&mut state.has_answered, true);
            if now >= state.ask_at && !is_news {
                return Turn::Ask;
            }
        } else if now >= *state.silent_since.get_or_insert(now) + PATIENCE {
            (self.standing_back, self.writes) = (None, 0);
            return Turn::Write;
        }
        Turn::StandBack { may_take_steps: self.writes < WRITES_IF_STANDING_BACK, is_news }
    }

    fn asked(&mut self, now: Instant) {
        let before = self.standing_back.take();
        if before.is_none() {
            self.writes = 0;
        }
        let pause = before.as_ref().map_or(FIRST_PAUSE, |state| RESYNC.min(state.pause * 2));
        self.standing_back = Some(StandingBack {
            silent_since: Some(now),
            pause,
            ask_at: now + pause,
            has_answered: before.is_some(),
            is_queued: false,
        });
    }
}

/// The apps that were written lately, and those from which this installation stands back.
#[derive(Default)]
pub struct Clashes(Mutex<HashMap<Key, History>>);

impl Clashes {
    /// Decides what a reconcile may write. `is_due` says whether it has anything to write.
    pub fn turn(&self, key: &Key, inputs: Inputs, app: &App, is_due: bool, now: Instant) -> Turn {
        let upkeep = Upkeep::of(app);
        let mut all = self.0.lock();
        all.get_mut(key).map_or(Turn::Write, |history| history.turn(inputs, upkeep, is_due, now))
    }

    /// Counts a reconcile that wrote something.
    pub fn wrote(&self, key: &Key, inputs: Inputs, is_success: bool, now: Instant) {
        let mut all = self.0.lock();
        let history = all.entry(key.clone()).or_insert_with(|| History {
            inputs,
            writes: 0,
            last_write: now,
            is_failing: false,
            standing_back: None,
        });
        history.writes += 1;
        history.last_write = now;
        history.is_failing = !is_success;
    }

    /// Records that the note has been written.
    pub fn asked(&self, key: &Key, now: Instant) {
        if let Some(history) = self.0.lock().get_mut(key) {
            history.asked(now);
        }
    }

    pub fn stands_back_from(&self, key: &Key) -> bool {
        self.0.lock().get(key).is_some_and(|history| history.standing_back.is_some())
    }

    pub fn forget(&self, key: &Key) {
        self.0.lock().remove(key);
    }

    /// Forgets old writes, and returns the apps for which it is time to ask or to stop waiting.
    pub fn due(&self, now: Instant) -> Vec<Key> {
        let mut due = Vec::new();
        self.0.lock().retain(|key, history| {
            let Some(state) = &mut history.standing_back else {
                return now <= history.last_write + PATIENCE;
            };
            let deadline = state.silent_since.map_or(state.ask_at, |since| since + PATIENCE);
            if now >= deadline && !std::mem::replace(&mut state.is_queued, true) {
                due.push(key.clone());
            }
            true
        });
        due
    }
}

#[cfg(test)]
mod tests {
    use super::{Upkeep::*, *};

    fn inputs(generation: i64) -> Inputs {
        Inputs { generation: Some(generation), ..Inputs::default() }
    }

    fn after(writes: u32, is_failing: bool, last_write: Instant) -> History {
        History { inputs: inputs(1), writes, last_write, is_failing, standing_back: None }
    }

    fn standing_back(may_take_steps: bool, is_news: bool) -> Turn {
        Turn::StandBack { may_take_steps, is_news }
    }

    #[test]
    fn only_quick_writes_for_the_same_inputs_lead_to_asking() {
        let now = Instant::now();
        for (name, writes, is_failing, generation, upkeep, at, expected) in [
            ("at the limit", WRITES, false, 1, Current, now, Turn::Ask),
            ("below it", WRITES - 1, false, 1, Current, now, Turn::Write),
            ("failing", WRITES_IF_FAILING, true, 1, Current, now, Turn::Ask),
            ("the app was edited", WRITES, false, 2, Current, now, Turn::Write),
            ("long after", WRITES, false, 1, Current, now + PATIENCE * 2, Turn::Write),
            ("the other asked first", WRITES, false, 1, Asked, now, Turn::Write),
        ] {
            let turn = after(writes, is_failing, now).turn(inputs(generation), upkeep, true, at);
            assert_eq!(turn, expected, "{name}");
        }
    }

    #[test]
    fn it_stands_back_for_as_long_as_the_other_answers() {
        let start = Instant::now();
        let mut history = after(WRITES, false, start);
        history.asked(start);
        assert_eq!(history.turn(inputs(1), Asked, true, start), standing_back(true, false));
        assert_eq!(history.turn(inputs(1), Current, true, start), standing_back(true, true));

        history.writes = WRITES_IF_STANDING_BACK;
        let later = start + PATIENCE * 2;
        assert_eq!(history.turn(inputs(1), Current, true, later), standing_back(false, false));
        assert_eq!(history.turn(inputs(2), Current, true, later), standing_back(true, false));

        let again = start + FIRST_PAUSE;
        assert_eq!(history.turn(inputs(2), Current, true, again), Turn::Ask);
        history.asked(again);
        let soon = again + FIRST_PAUSE;
        assert_eq!(history.turn(inputs(2), Current, true, soon), standing_back(true, false));
        assert_eq!(history.turn(inputs(3), Neglected, true, soon), standing_back(true, false));
        assert_eq!(history.turn(inputs(3), Neglected, true, soon + PATIENCE), Turn::Write);
    }
}
