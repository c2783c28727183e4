//! What the controllers share: the [`Controller`] interface, caches, the work queue, conditions,
//! ownership, the tracking of writes and leader election.

mod app_gauge;
mod cache;
mod conditions;
pub mod consumers;
mod controller;
mod diagnosis;
mod events;
mod explanation;
mod interned;
mod key;
mod lease;
mod metrics;
mod namespaces;
mod orphans;
mod owner;
mod permission;
mod planned_write;
mod queue;
mod revision;
mod shared_read;
mod writes;

pub use app_gauge::{AppCounts, AppLabels, CountApps};
pub use cache::{Cache, Changed, abridged, watch_until_synced};
pub use conditions::{Condition, StoredCondition};
pub use controller::{
    ClusterUse, Clusters, Context, Controller, DiscoveredCluster, Leftover, Objects, OfflineReview,
    Reconciled, TargetCluster,
};
pub use diagnosis::{Diagnosis, Finding};
pub use events::{read_warnings, record_warning};
pub use explanation::{State, Statement, StoredApp};
pub use interned::{Interned, Interner};
pub use key::{Key, KeyFields};
pub use lease::LeaderElection;
pub use metrics::Metrics;
pub use namespaces::{LabelKeys, NamespaceCache};
pub use orphans::OrphanCandidates;
pub use owner::{InstallationName, Owner, Ownership};
pub use permission::Permission;
pub use planned_write::{PlannedWrite, Verb};
pub use queue::{Action, Queue, Wake, Workers};
pub use shared_read::SharedReads;
pub use writes::{Undone, Write, WriteError, WriteTracker, Writes};

/// How often every object is reconciled even though no watch reported a change. It is only a
/// safety net, because watches drive all the work.
pub const RESYNC: std::time::Duration = std::time::Duration::from_hours(1);
