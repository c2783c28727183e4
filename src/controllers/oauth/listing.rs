//! The applications of one provider, indexed by their markers.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::{
    marker::Marker,
    proof::{Evidence, Origin},
};
use crate::idp::Client as Application;

/// Its parts are shared, so that a copy with one more application is cheap.
#[derive(Clone, Default)]
pub struct Listing {
    by_marker: BTreeMap<Marker, Arc<[Application]>>,
    /// The client IDs of the applications that have no marker.
    unmarked: Arc<HashSet<String>>,
}

impl Listing {
    pub fn new(applications: Vec<Application>) -> Self {
        let (mut marked, mut unmarked) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
        for application in applications {
            if let Some(marker) = Marker::parse(&application) {
                marked.entry(marker).or_default().push(application);
            } else {
                unmarked.insert(application.client_id);
            }
        }
        let by_marker = marked.into_iter().map(|(marker, all)| (marker, all.into())).collect();
        Self { by_marker, unmarked: unmarked.into() }
    }

    /// Takes in a later read of one client's application, or of what has that client's ID.
    pub fn amend(&mut self, marker: &Marker, found: Option<&Application>) {
        let is_marked = |found: &&Application| Marker::parse(found).as_ref() == Some(marker);
        let marked = found.filter(is_marked);
        self.by_marker.insert(marker.clone(), marked.into_iter().cloned().collect());

        let client_id = marker.client_id();
        if found.is_some() && marked.is_none() {
            Arc::make_mut(&mut self.unmarked).insert(client_id);
        } else if self.has_unmarked(&client_id) {
            Arc::make_mut(&mut self.unmarked).remove(&client_id);
        }
    }

    /// Returns the applications that have this marker, whoever made them.
    pub fn marked(&self, marker: &Marker) -> &[Application] {
        self.by_marker.get(marker).map_or(&[], |applications| applications)
    }

    /// Whether [`Self::count_neighbours`] counts the client with this marker.
    pub fn counts(&self, marker: &Marker, is_stored: impl Fn(&str) -> bool) -> bool {
        self.marked(marker).iter().any(|application| is_proven(application, &is_stored))
    }

    /// Returns the applications that hostmark made for the client with this marker.
    pub fn owned_by(&self, marker: &Marker, evidence: &Evidence<'_>) -> Vec<Application> {
        let marked = self.marked(marker).iter();
        marked.filter(|application| evidence.proves(application, marker)).cloned().collect()
    }

    /// Counts the other clients in the marker's namespace that have an application. Deleted clients
    /// whose applications were retained count too, so that deleting clients is no way around a limit.
    /// An application of unproven origin counts only if `is_stored` knows its client ID.
    pub fn count_neighbours(&self, marker: &Marker, is_stored: impl Fn(&str) -> bool) -> usize {
        let counts = |application: &Application| is_proven(application, &is_stored);
        let namespace_hash = &marker.namespace_hash;
        let first = Marker { namespace_hash: namespace_hash.clone(), owner_id: String::new() };
        self.by_marker
            .range(first..)
            .take_while(|(other, _)| other.namespace_hash == *namespace_hash)
            .filter(|(other, applications)| *other != marker && applications.iter().any(counts))
            .count()
    }

    /// Returns every application that some installation of hostmark made, with its marker.
    pub fn proven(
        &self,
        is_stored: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = (&Marker, &Application)> {
        let marked = self.by_marker.iter().flat_map(|(marker, applications)| {
            applications.iter().map(move |application| (marker, application))
        });
        marked.filter(move |(_, application)| is_proven(application, &is_stored))
    }

    /// Whether an application has this client ID, but no marker.
    pub fn has_unmarked(&self, client_id: &str) -> bool {
        self.unmarked.contains(client_id)
    }
}

/// Whether hostmark made a marked application, judged without its client.
fn is_proven(application: &Application, is_stored: impl Fn(&str) -> bool) -> bool {
    Origin::of(application) == Origin::Administrator || is_stored(&application.client_id)
}
