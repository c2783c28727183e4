//! Notices writes that do not last, and backs off from repeating them.
//!
//! Somebody else can undo a write in two ways. An admission webhook *rewrites* it, which shows in
//! the API server's answer. A controller *reverts* it afterwards, which shows only in that the same
//! write is due again. So each write names its *intent*, the state that it is to bring about. A
//! write with a new intent is never delayed, and one that repeats the last intent may be.

use std::{
    collections::BTreeMap,
    fmt::Display,
    hash::{BuildHasher, Hash, RandomState},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::{Condition, Key, StoredCondition, record_warning};
use crate::cluster::{Api, Error, Metadata, RawObject, StatusPatch};

/// How often a write is made without delay. It leaves two installations of the bridge the writes
/// that they need to find each other.
const FREE_WRITES: u32 = 10;
/// The same, for a write that restarts pods or revokes a secret.
const FREE_DISRUPTIONS: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_mins(1);
/// How long a write that was reverted before must last, until others may build on it.
const SETTLING_TIME: Duration = Duration::from_secs(5);
/// A write that has not been due for this long is forgotten. It must exceed the queue's backoff.
const MEMORY: Duration = Duration::from_mins(2);

/// A write that somebody else undoes. Each variant holds the words for what was written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Undone {
    #[error(
        "{0} is not stored as hostmark sends it, so hostmark backs off; ask an administrator to \
         exempt it from the mutating webhook, admission policy or schema that changes it"
    )]
    Rewritten(String),
    #[error(
        "something keeps changing {0} back, so hostmark backs off; ask an administrator to find \
         the other writer in managedFields or the audit log, and to exempt the object from it"
    )]
    Reverted(String),
}

impl Undone {
    /// The reasons of the conditions that report an undone write.
    pub const REASONS: [&str; 2] = ["WriteRewritten", "WriteReverted"];

    pub fn reason(&self) -> &'static str {
        let [rewritten, reverted] = Self::REASONS;
        match self {
            Self::Rewritten(_) => rewritten,
            Self::Reverted(_) => reverted,
        }
    }

    pub fn condition(&self) -> Condition {
        Condition { is_true: false, reason: self.reason(), message: self.to_string() }
    }
}

/// Why a tracked write did not take effect.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Failed(#[from] Error),
    #[error(transparent)]
    Undone(#[from] Undone),
}

/// One controller's recent writes. It holds only keyed hashes, so an intent may be a secret value.
#[derive(Default)]
pub struct WriteTracker {
    hasher: RandomState,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// A first sync adds and drops thousands a minute. A hash map would be allocated anew for that,
    /// and leave holes of megabytes in the heap.
    histories: BTreeMap<u64, History>,
    pruned_at: Option<Instant>,
}

/// The latest writes of one part of one object, all with the same intent.
#[derive(Clone, Copy)]
struct History {
    intent: u64,
    writes: u32,
    /// How many of the latest writes in a row were not stored as sent.
    rewrites: u32,
    written_at: Instant,
    due_at: Instant,
    is_reported: bool,
}

impl History {
    /// Returns how long after the latest write the next may be made.
    fn delay(&self, free_writes: u32) -> Duration {
        let excess = self.rewrites.max((self.writes + 1).saturating_sub(free_writes));
        let Some(doublings) = excess.checked_sub(1) else { return Duration::ZERO };
        MAX_DELAY.min(FIRST_DELAY.saturating_mul(2_u32.saturating_pow(doublings)))
    }
}

impl WriteTracker {
    /// Returns the handle for the writes that are made on behalf of `owner`.
    pub fn of(&self, owner: &Key) -> Writes<'_> {
        Writes { tracker: self, owner: self.hasher.hash_one(owner) }
    }
}

/// The writes that are made on behalf of one object.
#[derive(Clone, Copy)]
pub struct Writes<'a> {
    tracker: &'a WriteTracker,
    owner: u64,
}

impl<'a> Writes<'a> {
    /// Prepares a write of `part` of the object `name`, such as `the data`. `intent` must leave out
    /// whatever differs from one try to the next, such as times and random tokens.
    pub fn to<K>(self, api: &Api<K>, name: &str, part: &str, intent: impl Hash) -> Write<'a> {
        let (object, cluster) = (api.describe(name), &api.cluster().name);
        self.to_other(format_args!("{part} of {object} on the cluster {cluster}"), intent)
    }

    /// Prepares a write of something that is not on a cluster.
    pub fn to_other(self, target: impl Display, intent: impl Hash) -> Write<'a> {
        let (target, hasher) = (target.to_string(), &self.tracker.hasher);
        Write {
            tracker: self.tracker,
            id: hasher.hash_one((self.owner, &target)),
            intent: hasher.hash_one(intent),
            free_writes: FREE_WRITES,
            target,
        }
    }

    /// Adds or removes a finalizer, and returns the object as it was stored.
    pub async fn set_finalizer(
        self,
        api: &Api<RawObject>,
        object: &RawObject,
        finalizer: &str,
        present: bool,
    ) -> Result<RawObject, WriteError> {
        let intent = (object.uid(), object.metadata.generation, present);
        let write = self.to(api, object.name(), "the list of finalizers", intent);
        let request = api.set_finalizer(object, finalizer, present);
        write.send(request, |stored| stored.has_finalizer(finalizer) == present).await
    }

    /// Prepares the write of a status with these `conditions` and other `fields`.
    pub fn to_status(
        self,
        api: &Api<RawObject>,
        object: &RawObject,
        conditions: &[(&str, &Condition)],
        fields: &Value,
    ) -> Write<'a> {
        let intent = (object.uid(), object.metadata.generation, conditions, fields.to_string());
        self.to(api, object.name(), "the status", intent)
    }

    /// Sets these `conditions` and the status's other `fields`.
    pub async fn set_status(
        self,
        api: &Api<RawObject>,
        object: &RawObject,
        conditions: &[(&str, &Condition)],
        fields: &Value,
        is_as_sent: impl FnOnce(&RawObject) -> bool,
    ) -> Result<(), WriteError> {
        let changes = Condition::status_patch(conditions.iter().copied(), fields, object);
        let write = self.to_status(api, object, conditions, fields);
        write.send_status(api, object, changes, is_as_sent).await
    }

    /// Sets one condition and the status's other `fields`, and checks only the condition.
    pub async fn set_condition(
        self,
        api: &Api<RawObject>,
        object: &RawObject,
        (name, condition): (&str, &Condition),
        fields: &Value,
    ) -> Result<(), WriteError> {
        let is_as_sent = |stored: &RawObject| {
            StoredCondition::find(stored, name)
                .is_some_and(|found| found.matches(condition, stored.metadata.generation))
        };
        self.set_status(api, object, &[(name, condition)], fields, is_as_sent).await
    }
}

/// One write that is due.
pub struct Write<'a> {
    tracker: &'a WriteTracker,
    id: u64,
    intent: u64,
    free_writes: u32,
    target: String,
}

impl Write<'_> {
    /// Marks this as a write that restarts pods or revokes a secret, and so backs off sooner.
    pub fn disruptive(self) -> Self {
        Self { free_writes: FREE_DISRUPTIONS, ..self }
    }

    /// Sends `request` unless it has to wait. `is_as_sent` judges the object that was stored, and
    /// should accept any change that would not make this write due again.
    pub async fn send<T>(
        &self,
        request: impl Future<Output = Result<T, Error>>,
        is_as_sent: impl FnOnce(&T) -> bool,
    ) -> Result<T, WriteError> {
        self.check(Instant::now())?;
        let stored = request.await?;
        self.record(is_as_sent(&stored), Instant::now())?;
        Ok(stored)
    }

    /// Sends a patch of `object`'s status. No condition can report that a status is undone, so an
    /// Event does, once.
    pub async fn send_status(
        &self,
        api: &Api<RawObject>,
        object: &RawObject,
        changes: StatusPatch,
        is_as_sent: impl FnOnce(&RawObject) -> bool,
    ) -> Result<(), WriteError> {
        let request = api.patch_status(object.name(), object.resource_version(), changes);
        let result = self.send(request, is_as_sent).await.map(drop);
        let mark_reported = |it: &mut History| std::mem::replace(&mut it.is_reported, true);
        if let Err(WriteError::Undone(undone)) = &result
            && self.with_history(Instant::now(), mark_reported) == Some(false)
        {
            record_warning(api.cluster(), object, &undone.condition()).await;
        }
        result
    }

    /// Fails if this write was undone before, and has to wait.
    pub fn check(&self, now: Instant) -> Result<(), Undone> {
        match self.history(now) {
            Some(it) if now < it.written_at + it.delay(self.free_writes) => Err(self.undone(&it)),
            _ => Ok(()),
        }
    }

    /// Counts this write as made, and fails unless it was stored as sent.
    pub fn record(&self, is_as_sent: bool, now: Instant) -> Result<(), Undone> {
        let before = self.history(now);
        let history = History {
            intent: self.intent,
            writes: before.map_or(0, |it| it.writes) + 1,
            rewrites: if is_as_sent { 0 } else { before.map_or(0, |it| it.rewrites) + 1 },
            written_at: now,
            due_at: now,
            is_reported: before.is_some_and(|it| it.is_reported),
        };
        let mut state = self.tracker.state.lock();
        if state.pruned_at.is_none_or(|at| now >= at + MEMORY / 12) {
            state.histories.retain(|_, it| now < it.due_at + MEMORY);
            state.pruned_at = Some(now);
        }
        state.histories.insert(self.id, history);
        drop(state);

        if is_as_sent {
            return Ok(());
        }
        let undone = self.undone(&history);
        tracing::warn!("{undone}");
        Err(undone)
    }

    /// Whether this write was made lately, and was stored as sent.
    pub fn was_made(&self) -> bool {
        self.history(Instant::now()).is_some_and(|it| it.rewrites == 0)
    }

    /// Whether this write was rewritten, or has been reverted several times.
    pub fn is_contested(&self) -> bool {
        self.history(Instant::now()).is_some_and(|it| !it.delay(FREE_DISRUPTIONS).is_zero())
    }

    /// Fails if this write was reverted so often, and made so lately, that it may not last. Call it
    /// before restarting the pods that read what was written.
    pub fn ensure_settled(&self, now: Instant) -> Result<(), Undone> {
        match self.history(now) {
            Some(it) if it.writes > FREE_DISRUPTIONS && now < it.written_at + SETTLING_TIME => {
                Err(self.undone(&it))
            }
            _ => Ok(()),
        }
    }

    fn undone(&self, history: &History) -> Undone {
        let target = self.target.clone();
        if history.rewrites > 0 { Undone::Rewritten(target) } else { Undone::Reverted(target) }
    }

    fn history(&self, now: Instant) -> Option<History> {
        self.with_history(now, |history| *history)
    }

    /// Calls `visit` with the earlier writes that had this intent, and keeps them in memory.
    fn with_history<T>(&self, now: Instant, visit: impl FnOnce(&mut History) -> T) -> Option<T> {
        let mut state = self.tracker.state.lock();
        let history = state.histories.get_mut(&self.id)?;
        if history.intent != self.intent || now >= history.due_at + MEMORY {
            return None;
        }
        history.due_at = now;
        Some(visit(history))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tries a write every second, and returns the seconds at which it was made.
    fn made_at(write: &Write<'_>, is_as_sent: bool, start: Instant, seconds: u64) -> Vec<u64> {
        let is_made = |second: &u64| {
            let now = start + Duration::from_secs(*second);
            write.check(now).map(|()| write.record(is_as_sent, now)).is_ok()
        };
        (0..seconds).filter(is_made).collect()
    }

    #[test]
    fn an_undone_write_backs_off_and_a_new_intent_does_not_wait() {
        let (tracker, start) = (WriteTracker::default(), Instant::now());
        let write = |target, intent| tracker.of(&Key::default()).to_other(target, intent);

        let rewritten = made_at(&write("a", 1), false, start, 200);
        assert_eq!(rewritten, [0, 1, 3, 7, 15, 31, 63, 123, 183]);
        let end = start + Duration::from_secs(200);
        assert_eq!(write("a", 1).check(end), Err(Undone::Rewritten("a".into())));
        assert_eq!(write("a", 2).check(end), Ok(()));
        assert_eq!(tracker.of(&Key::prefix("other", "")).to_other("a", 1).check(end), Ok(()));

        let reverted = made_at(&write("b", 1), true, start, 30);
        assert_eq!(reverted, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16, 24]);
        let after = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(write("b", 1).ensure_settled(after(28)), Err(Undone::Reverted("b".into())));
        assert_eq!(write("b", 1).ensure_settled(after(29)), Ok(()));
        assert_eq!(made_at(&write("c", 1).disruptive(), true, start, 10), [0, 1, 2, 3, 5, 9]);
    }

    #[test]
    fn a_write_that_lasts_is_forgotten() {
        let (tracker, start) = (WriteTracker::default(), Instant::now());
        let write = |target| tracker.of(&Key::default()).to_other(target, ());
        made_at(&write("a"), false, start, 10);
        made_at(&write("b"), true, start, 10);
        assert_eq!(made_at(&write("a"), true, start + MEMORY * 2, 5), [0, 1, 2, 3, 4]);
        assert_eq!(tracker.state.lock().histories.len(), 1);
    }
}
