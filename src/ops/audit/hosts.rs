//! Compares the hosts of all the stored apps and routes.

use hostmark_webhook::{Admission, Claim, Flaw, Holder, RouteKind};

use super::Finding;
use crate::reconcile::{Key, KeyFields, abridged};

/// How many of the other objects that share a host are named in a finding.
const OTHERS_NAMED: usize = 3;

/// The objects that have each host, or would get it. The hosts are written backwards, so that those
/// of one domain sort next to each other.
#[derive(Default)]
pub struct HeldHosts(Vec<Held>);

/// The same, sorted by host. The holders of one host keep the order in which they were added.
pub struct SortedHosts(Vec<Held>);

type Held = (Box<str>, Key);

impl HeldHosts {
    pub fn add(&mut self, host: &str, holder: &Key) {
        self.0.push((backwards(&abridged(host)).into(), holder.clone()));
    }

    pub fn sorted(mut self) -> SortedHosts {
        self.0.sort_by(|(one, _), (other, _)| one.cmp(other));
        SortedHosts(self.0)
    }
}

impl SortedHosts {
    /// Returns a finding for each object that has a host with another that it may not share it with.
    pub fn shared(&self, admission: &Admission) -> Vec<Finding> {
        let mut findings = Vec::new();
        for held in by_host(&self.0).filter(|held| held.len() > 1) {
            let (host, holders) = (backwards(&held[0].0), &holders_of(held));
            for holder in holders {
                let rivals: Vec<_> = admission.rivals(holder, holders).take(OTHERS_NAMED).collect();
                if rivals.is_empty() {
                    continue;
                }
                let cure = if rivals.iter().chain([&holder]).any(|it| RouteKind::is_one(&it.kind)) {
                    "take it from the tenant that should not have it"
                } else {
                    "give one another prefix, with hostmark.dev/rehost if it has the host already"
                };
                let named: Vec<_> = rivals.into_iter().map(|it| key_of(it).to_string()).collect();
                let detail = format!(
                    "{host:?} is, or would be, also the host of {}; {cure}",
                    named.join(" and ")
                );
                findings.push(Finding::new(key_of(holder), Flaw::SharedHost, &detail));
            }
        }
        findings
    }

    /// Lists what a route would be refused for because of the holders of its hosts, apart from the
    /// rivals that [`shared`](Self::shared) names.
    pub fn other_flaws(&self, admission: &Admission, claim: &Claim) -> Vec<(Flaw, String)> {
        claim.flaws(|query| {
            let start = backwards(&abridged(query));
            let is_match = |host: &str| {
                if query.starts_with('.') { host.starts_with(&start) } else { host == start }
            };
            let onward = &self.0[self.0.partition_point(|(host, _)| **host < *start)..];
            let matching = &onward[..onward.partition_point(|(host, _)| is_match(host))];
            by_host(matching)
                .flat_map(|held| unnamed(admission, claim, &holders_of(held)))
                .collect()
        })
    }
}

/// Returns the holders of one host, without the route's rivals if the route is among them.
fn unnamed(admission: &Admission, Claim { object, .. }: &Claim, holders: &[Holder]) -> Vec<Holder> {
    let rivals = holders.contains(object).then(|| admission.rivals(object, holders));
    let mut rivals = rivals.into_iter().flatten().peekable();
    // The rivals come in the order of the holders.
    holders.iter().filter(|holder| rivals.next_if_eq(holder).is_none()).cloned().collect()
}

fn by_host(sorted: &[Held]) -> impl Iterator<Item = &[Held]> {
    sorted.chunk_by(|(one, _), (other, _)| one == other)
}

fn holders_of(held: &[Held]) -> Vec<Holder> {
    let holder = |(_, key): &Held| Holder {
        tenant: key.tenant.to_string(),
        namespace: key.namespace.to_string(),
        kind: key.kind.to_string(),
        name: key.name.to_string(),
    };
    held.iter().map(holder).collect()
}

fn key_of(Holder { tenant, namespace, kind, name }: &Holder) -> Key {
    let [tenant, namespace, kind] = [tenant, namespace, kind].map(|it| it.as_str().into());
    KeyFields { tenant, name: name.as_str().into(), namespace, kind }.into()
}

fn backwards(host: &str) -> String {
    host.chars().rev().collect()
}
