//! Compares an app's stored conditions with its present state.

use super::Explanation;
use crate::{
    controllers::bridge::{
        app::App,
        report::StatusChanges,
        status::{PROVIDER_REFUSED, PROVIDER_UNREACHABLE},
    },
    reconcile::{Condition, State, StoredCondition, Undone},
};

/// The reasons that come of a write, or of the controller's own rights or connections. No read from
/// here can show that one of them has ended.
const BEYOND_READS: [&str; 9] = [
    "SourceForbidden",
    "RuntimeUnreachable",
    "RuntimeRefused",
    "FinalizerRefused",
    "Released",
    PROVIDER_UNREACHABLE,
    PROVIDER_REFUSED,
    Undone::REASONS[0],
    Undone::REASONS[1],
];

/// What the reads show of the things that one condition reports on.
#[derive(Clone, Copy)]
enum Present<'a> {
    Unread,
    /// The stored condition describes them, or there is none and none is needed.
    Unchanged,
    /// A write is due, and the condition is true only after that.
    Due,
    Changed(&'a Condition),
    /// There is nothing left to report on.
    Gone,
}

impl Explanation<'_> {
    /// `changes` is `None` if they are not known.
    pub(super) fn add_conditions(&mut self, app: &App, changes: Option<&StatusChanges>) {
        if app.is_finalized() {
            let message = "the deletion does not wait for hostmark, which no longer updates them";
            return self.add(State::Skipped.of("condition", message));
        }
        for (name, stored) in app.conditions() {
            let wanted = changes.and_then(|it| it.set.iter().find(|(own, _)| *own == name));
            let would_be_true = match wanted {
                Some((_, wanted)) => wanted.is_true,
                None => stored.is_some_and(|stored| stored.status == "True"),
            };
            let present = match (changes, wanted) {
                _ if self.unread.contains(name) => Present::Unread,
                _ if self.due.contains(name) && (would_be_true || changes.is_none()) => {
                    Present::Due
                }
                (None, _) => Present::Unread,
                (_, Some((_, wanted))) => Present::Changed(wanted),
                (Some(changes), None) if changes.remove.contains(&name) => Present::Gone,
                (Some(_), None) => Present::Unchanged,
            };
            if let Some((state, message)) = judge(stored, present, app.generation) {
                let reason = stored.map_or("", |stored| &stored.reason);
                self.add(state.of("condition", message).about(name).because(reason));
            }
        }
    }
}

fn judge(
    stored: Option<&StoredCondition>,
    present: Present<'_>,
    generation: Option<i64>,
) -> Option<(State, String)> {
    let instead = match present {
        Present::Changed(Condition { is_true, reason, .. }) => {
            format!(
                "it should be {} with the reason {reason}",
                if *is_true { "True" } else { "False" }
            )
        }
        Present::Due => "a write is due".to_owned(),
        Present::Gone => "it has nothing left to report on".to_owned(),
        Present::Unread | Present::Unchanged => String::new(),
    };
    let Some(stored @ StoredCondition { status, reason, message, .. }) = stored else {
        return (!instead.is_empty())
            .then(|| (State::Stale, format!("the controller has not set it, and {instead}")));
    };
    let (is_true, is_current) = (*status == "True", stored.describes(generation));
    let stored_as = if is_current { "stored" } else { "stored for an earlier spec" };
    Some(match present {
        Present::Unchanged if is_current => {
            (if is_true { State::Ok } else { State::Fault }, format!("{status}, and up to date"))
        }
        Present::Unread => (
            if is_true { State::Unread } else { State::Fault },
            format!("{stored_as} as {status}, and not checked: {message}"),
        ),
        _ if !is_true && is_current && BEYOND_READS.contains(&&**reason) => (
            State::Fault,
            format!("stored as {status}, and no read can show whether that lasts: {message}"),
        ),
        Present::Unchanged => (State::Stale, format!("{stored_as} as {status}: {message}")),
        _ => (State::Stale, format!("{stored_as} as {status}, but {instead}. It says: {message}")),
    })
}
