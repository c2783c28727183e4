//! How each of an app's deliveries has fared on each cluster, and the conditions that say so.

use std::sync::Arc;

use super::{
    app::App,
    delivery::DeliveryId,
    fleet::Unplaced,
    status::{Outcome, Subject},
};
use crate::reconcile::Condition;

/// The most faults that one message describes, and the most clusters that it names for each.
const NAMED: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Results {
    /// The [`App::revision`] that they are for.
    pub revision: u64,
    pub entries: Vec<Entry>,
    /// Whether nothing is left that needs the app's finalizer.
    pub may_release: bool,
    /// Whether a copy stays only until other clusters have theirs.
    pub is_leaving: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub delivery: DeliveryId,
    /// The name of a cluster of the fleet, if the tenant may know it.
    pub cluster: Option<Arc<str>>,
    pub outcome: Outcome,
}

/// What one cluster of a fleet has filed for an app that matches it, or has a copy on it.
pub struct Filed {
    pub results: Option<Results>,
    pub is_match: bool,
    /// Whether the tenant may use the cluster.
    pub is_allowed: bool,
}

impl Results {
    pub fn is_success(&self) -> bool {
        self.entries.iter().all(|entry| entry.outcome.is_success())
    }

    pub fn needs_retry(&self) -> bool {
        self.entries.iter().any(|entry| entry.outcome.needs_retry())
    }

    /// Whether each of the `chosen` deliveries has a current copy, or needs none. A ServiceAccount
    /// or a route may appear only with the workload, so nothing waits for one.
    pub fn are_in_place(&self, chosen: impl Fn(DeliveryId) -> bool) -> bool {
        let mut entries = self.entries.iter().filter(|entry| chosen(entry.delivery));
        entries.all(|entry| match &entry.outcome {
            Outcome::AccountMissing(_) => true,
            Outcome::Gate(gate) => gate.is_up_to_others(),
            other => other.is_success(),
        })
    }

    /// Whether a delivery is optional, and has no source.
    pub fn needs_no_copy(&self, delivery: DeliveryId) -> bool {
        self.entries.iter().any(|it| it.delivery == delivery && it.outcome == Outcome::NotWanted)
    }

    /// Whether the client secret is in place under its present name, and has no fault anywhere.
    pub fn has_client_secret(&self) -> bool {
        let own = || self.entries.iter().filter(|it| it.delivery == DeliveryId::ClientSecret);
        own().any(|it| it.outcome == Outcome::SecretBridged)
            && own().all(|it| it.outcome.is_success())
    }

    /// Adds what the clusters of a fleet have filed to the results that an app has without any.
    /// Returns `None` until all of them have filed for this revision.
    pub fn merged(
        mut self,
        app: &App,
        unplaced: Option<&Unplaced>,
        all: Vec<Filed>,
    ) -> Option<Self> {
        if let Some(why) = unplaced {
            // A cluster that is not known yet may hold a copy.
            let holds = *why == Unplaced::Unlisted && app.can_be_released();
            self.may_release &= !holds;
            for entry in &mut self.entries {
                if holds || entry.outcome == Outcome::Elsewhere {
                    entry.outcome = Outcome::NoCluster(why.clone());
                }
            }
        }
        for Filed { results, is_match, is_allowed } in all {
            let results = results.filter(|it| it.revision == self.revision)?;
            self.may_release &= results.may_release;
            for entry in results.entries {
                match entry.outcome {
                    Outcome::Pending => return None,
                    // An app that has left a dead cluster has all that it needs.
                    Outcome::RuntimeUnreachable(_) if !is_match && !app.can_be_released() => {}
                    _ => {
                        let cluster = entry.cluster.filter(|_| is_allowed);
                        self.entries.push(Entry { cluster, ..entry });
                    }
                }
            }
        }
        Some(self)
    }

    /// Returns the condition that reports on the client secret.
    pub fn client_condition(&self, subject: Subject<'_>) -> Option<Condition> {
        let mut parts = self.worded(subject, |delivery| delivery == DeliveryId::ClientSecret);
        if parts.iter().all(|(_, part)| part.is_true) {
            parts.truncate(1);
        }
        joined(parts.into_iter().map(|(_, part)| part).collect())
    }

    /// Returns the condition that reports on the gate.
    pub fn login_condition(&self, subject: Subject<'_>) -> Option<Condition> {
        let parts = self.worded(subject, |delivery| delivery == DeliveryId::Login);
        joined(parts.into_iter().map(|(_, part)| part).collect())
    }

    /// Returns the condition that reports on all the other deliveries.
    pub fn delivered_condition(&self, subject: Subject<'_>) -> Option<Condition> {
        let parts = self.worded(subject, |delivery| !delivery.has_client_secret());
        let named = parts.into_iter().map(|(delivery, part)| Condition {
            message: format!("{}: {}", delivery.name(subject.kind), part.message),
            ..part
        });
        joined(named.collect())
    }

    /// Words each outcome of the `wanted` deliveries once, for all the clusters that have it.
    fn worded(
        &self,
        subject: Subject<'_>,
        wanted: impl Fn(DeliveryId) -> bool,
    ) -> Vec<(DeliveryId, Condition)> {
        let mut groups = Vec::<(&Entry, Vec<&str>)>::new();
        for entry in self.entries.iter().filter(|entry| wanted(entry.delivery)) {
            let is_alike =
                |it: &Entry| it.delivery == entry.delivery && it.outcome == entry.outcome;
            match groups.iter_mut().find(|(first, _)| is_alike(first)) {
                Some((_, names)) => names.extend(entry.cluster.as_deref()),
                None => groups.push((entry, entry.cluster.as_deref().into_iter().collect())),
            }
        }
        groups.sort_by_key(|(entry, _)| entry.delivery);
        let has_fleet = subject.controller.config.has_fleet();
        let word = |(entry, names): (&Entry, Vec<&str>)| {
            let (delivery, cluster) = (entry.delivery, &clusters(&names, has_fleet));
            Some((delivery, entry.outcome.condition(Subject { delivery, cluster, ..subject })?))
        };
        groups.into_iter().filter_map(word).collect()
    }
}

/// Names clusters for a message.
pub fn clusters(names: &[&str], has_fleet: bool) -> String {
    match (names, names.split_at_checked(NAMED)) {
        ([], _) if has_fleet => "a cluster that the app has left".to_owned(),
        ([], _) => "the runtime cluster".to_owned(),
        ([name], _) => format!("the cluster {name}"),
        (_, Some((named, rest @ [_, ..]))) => {
            format!("each of the clusters {} and {} more", named.join(", "), rest.len())
        }
        _ => format!("each of the clusters {}", names.join(", ")),
    }
}

/// Makes one condition of several. It describes only the faults, if there are any.
fn joined(mut parts: Vec<Condition>) -> Option<Condition> {
    let is_true = parts.iter().all(|part| part.is_true);
    parts.retain(|part| part.is_true == is_true);
    let first = parts.iter().find(|part| part.reason != "NothingToDeliver").or(parts.first())?;
    let mut messages: Vec<_> = parts.iter().take(NAMED).map(|part| part.message.clone()).collect();
    if parts.len() > NAMED {
        messages.push(format!("And {} more", parts.len() - NAMED));
    }
    Some(Condition { is_true, reason: first.reason, message: messages.join(". ") })
}

#[cfg(test)]
mod tests {
    use super::{Outcome::*, *};
    use crate::cluster::FailureClass;

    const DOWN: Outcome = RuntimeUnreachable(FailureClass::NoAnswer);

    fn results(cluster: Option<&str>, outcome: Outcome) -> Results {
        let may_release = outcome == Released;
        let entry =
            Entry { delivery: DeliveryId::default(), cluster: cluster.map(Into::into), outcome };
        Results { entries: vec![entry], may_release, ..Results::default() }
    }

    fn filed(outcome: Outcome, is_match: bool) -> Filed {
        Filed { results: Some(results(Some("eu"), outcome)), is_match, is_allowed: is_match }
    }

    #[test]
    fn a_condition_waits_for_every_cluster_and_forgives_one_that_the_app_has_left() {
        let merged = |all| results(None, Elsewhere).merged(&App::default(), None, all);
        let stale = Results { revision: 7, ..results(Some("eu"), SecretBridged) };
        for results in [None, Some(stale), Some(results(Some("eu"), Pending))] {
            assert_eq!(merged(vec![Filed { results, ..filed(SecretBridged, true) }]), None);
        }
        let with_dead = |is_match| merged(vec![filed(SecretBridged, true), filed(DOWN, is_match)]);
        assert!(with_dead(false).unwrap().has_client_secret());
        assert!(!with_dead(true).unwrap().has_client_secret());
    }

    #[test]
    fn a_deletion_waits_for_every_copy_and_names_no_forbidden_cluster() {
        let app = App { terminating: true, has_finalizer: true, ..App::default() };
        let merged = |why, all| results(None, Released).merged(&app, why, all).unwrap();
        assert!(merged(Some(&Unplaced::NoMatch), vec![filed(Released, false)]).may_release);
        assert!(!merged(Some(&Unplaced::Unlisted), vec![]).may_release);
        let held = merged(None, vec![filed(Released, true), filed(DOWN, false)]);
        assert!(!held.may_release);
        assert_eq!(held.entries.last(), results(None, DOWN).entries.first());
    }
}
