//! Counts a shard's apps by their stored conditions.

use super::shard::Shard;
use crate::reconcile::{AppCounts, AppLabels, CountApps};

/// Every reason that hostmark gives in an app's condition. A tenant may be able to write its app's
/// status, so any other counts as `Other`, and adds no series.
const REASONS: &[&str] = &[
    "SecretBridged",
    "Delivered",
    "Enforced",
    "GateDisabled",
    "NotExposed",
    "NothingToDeliver",
    "BadOIDC",
    "ClaimNotAccepted",
    "ClientIDTaken",
    "CopyImmutable",
    "FinalizerRefused",
    "GateNotInstalled",
    "HostNotValid",
    "NameConflict",
    "NamespaceNotAllowed",
    "NoCluster",
    "NotSelected",
    "Pending",
    "PlatformSSOUnsupported",
    "PolicyConflicted",
    "PolicyOverridden",
    "PolicyRejected",
    "ProviderRefused",
    "ProviderUnreachable",
    "Released",
    "RouteLacksHost",
    "RouteNotFound",
    "RuntimeRefused",
    "RuntimeUnreachable",
    "ServiceAccountMissing",
    "SourceForbidden",
    "SourceKeyEmpty",
    "SourceKeyMissing",
    "SourceKeyNotAllowed",
    "SourceMissing",
    "SourceNameInvalid",
    "SourceNotAllowed",
    "UnknownMode",
    "WriteReverted",
    "WriteRewritten",
];

impl CountApps for Shard {
    fn count<'a>(&'a self, counts: &mut AppCounts<'a>) {
        let among = |all: &[&'static str], text: &str| all.iter().copied().find(|it| *it == text);
        // The first list would show as apps that come into being.
        for watched in self.kinds.iter().filter(|watched| !watched.apps.is_starting()) {
            let kind = watched.qualified_name.split('.').next().unwrap_or_default();
            for (_, app) in watched.apps.all().into_iter().filter(|(_, app)| !app.is_finalized()) {
                for (condition, stored) in app.conditions() {
                    let Some(stored) = stored else { continue };
                    let status = among(&["True", "False"], &stored.status).unwrap_or("Unknown");
                    let reason = among(REASONS, &stored.reason).unwrap_or("Other");
                    *counts.entry(AppLabels { kind, condition, status, reason }).or_default() += 1;
                }
            }
        }
    }
}
