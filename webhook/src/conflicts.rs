//! `hostConflicts`: whether another app already has the host that one is about to get.
//!
//! An index of stored apps answers for all but the last moments. For those, each replica remembers
//! what it has admitted. Two replicas can still admit one host at once.

use std::{
    collections::HashMap,
    fmt,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use serde::Deserialize;

use crate::{
    Reply,
    case::Case,
    host,
    refusal::{Reason, Refusal, quoted},
};

/// Long enough for a write to be stored and watched. One that failed holds its host no longer.
const HOLD: Duration = Duration::from_secs(10);

/// What becomes of an app that would get another's host.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub enum HostConflicts {
    /// Nobody looks.
    #[default]
    Ignore,
    /// It is admitted with a warning.
    Warn,
    /// It is refused.
    Deny,
}

/// An app that has a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    /// Its tenant.
    pub tenant: String,
    /// Empty if it has none.
    pub namespace: String,
    /// As `Kind.group`.
    pub kind: String,
    /// Its name.
    pub name: String,
}

type Lookup = Box<dyn Fn(&str) -> Option<Vec<Holder>> + Send + Sync>;

/// Who holds which host.
pub struct Hosts {
    action: HostConflicts,
    index: Lookup,
    recent: Mutex<Recent>,
}

#[derive(Default)]
struct Recent {
    by_host: HashMap<String, (Holder, Instant)>,
    pruned: Option<Instant>,
}

/// The index cannot tell.
struct NotReady;

impl Hosts {
    /// `index` gives the stored apps that have a host, or `None` while it is not ready.
    pub fn new(
        action: HostConflicts,
        index: impl Fn(&str) -> Option<Vec<Holder>> + Send + Sync + 'static,
    ) -> Self {
        Self { action, index: Box::new(index), recent: Mutex::default() }
    }

    /// Says that the index has news of this app, and so speaks for it from now on.
    pub fn indexed(&self, host: &str, holder: &Holder) {
        let by_host = &mut self.recent().by_host;
        if by_host.get(host).is_some_and(|(admitted, _)| admitted == holder) {
            by_host.remove(host);
        }
    }

    fn recent(&self) -> MutexGuard<'_, Recent> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Looks, and holds nothing.
    pub(crate) fn would_refuse(&self, case: Case<'_>) -> Option<Refusal> {
        let (host, app) = wanted(case).filter(|_| self.action == HostConflicts::Deny)?;
        let rival = self.rival(&self.recent(), host, &app, Instant::now()).ok()??;
        Some(taken(case, host, &app, &rival))
    }

    /// Looks and holds in one step, so that of two writes at once only one has the host.
    pub(crate) fn claim(&self, case: Case<'_>, reply: &mut Reply) -> Option<Refusal> {
        let ((host, app), now) = (wanted(case)?, Instant::now());
        let mut recent = self.recent();
        match self.rival(&recent, host, &app, now) {
            Ok(None) => {}
            Ok(Some(rival)) if self.action == HostConflicts::Deny => {
                return Some(taken(case, host, &app, &rival));
            }
            Ok(Some(rival)) => reply.warn(&taken(case, host, &app, &rival).to_string()),
            Err(NotReady) => reply.warn(&format!(
                "{}: not checked against other apps' hosts, as hostmark's index is not ready",
                case.kind.field(host::FIELD),
            )),
        }
        if !case.request.dry_run {
            recent.hold(host, app, now);
        }
        None
    }

    fn rival(
        &self,
        recent: &Recent,
        host: &str,
        app: &Holder,
        now: Instant,
    ) -> Result<Option<Holder>, NotReady> {
        let stored = (self.index)(host).ok_or(NotReady)?;
        Ok(stored.iter().chain(recent.holder(host, now)).find(|holder| *holder != app).cloned())
    }
}

impl Recent {
    fn holder(&self, host: &str, now: Instant) -> Option<&Holder> {
        self.by_host.get(host).filter(|(_, until)| now < *until).map(|(holder, _)| holder)
    }

    fn hold(&mut self, host: &str, app: Holder, now: Instant) {
        if self.pruned.is_none_or(|pruned| now > pruned + HOLD) {
            self.by_host.retain(|_, (_, until)| now < *until);
            self.pruned = Some(now);
        }
        // Not renewed, so that the retries of a create that fails leave gaps for others.
        if self.holder(host, now).is_none() {
            self.by_host.insert(host.to_owned(), (app, now + HOLD));
        }
    }
}

impl fmt::Debug for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hosts").field("action", &self.action).finish_non_exhaustive()
    }
}

/// The host, if this write gives the app a new one.
fn wanted(case: Case<'_>) -> Option<(&str, Holder)> {
    let Case { new, old, kind, request, .. } = case;
    let host = new.fqdn.as_deref().filter(|_| old.is_none_or(|old| old.fqdn != new.fqdn))?;
    let app = Holder {
        tenant: case.tenant().ok()?.to_owned(),
        namespace: request.namespace.to_string(),
        kind: kind.qualified(),
        name: new.name.as_deref()?.to_owned(),
    };
    Some((host, app))
}

fn taken(case: Case<'_>, host: &str, app: &Holder, rival: &Holder) -> Refusal {
    let Holder { tenant, namespace, kind, name } = rival;
    let holder = match (*tenant == app.tenant, *namespace == app.namespace) {
        (false, _) => "another app".to_owned(),
        (true, true) => format!("{kind} {}", quoted(name)),
        (true, false) => format!("{kind} {} in the namespace {}", quoted(name), quoted(namespace)),
    };
    let prefix = case.kind.field("expose.hostnamePrefix");
    let text = format!("{} belongs to {holder}; set another {prefix}", quoted(host));
    Reason::HostTaken.at(case.kind.field(host::FIELD), text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_ends_however_often_it_is_asked_for() {
        let app = Holder {
            tenant: "a".into(),
            namespace: "a".into(),
            kind: "K".into(),
            name: "x".into(),
        };
        let (mut recent, start) = (Recent::default(), Instant::now());
        recent.hold("host", app.clone(), start);
        recent.hold("host", app.clone(), start + HOLD / 2);
        assert_eq!(recent.holder("host", start + HOLD / 2), Some(&app));
        assert_eq!(recent.holder("host", start + HOLD), None);
        recent.hold("other", app, start + HOLD * 2);
        assert_eq!(recent.by_host.len(), 1);
    }
}
