//! Takes a source's new value to copies that were in order, without reading their app or them.
//!
//! One source can have thousands of copies, and those two reads cost more than the patch. The
//! patch names the version of the cached copy, so the API server refuses it if the cache is behind.

use super::{AppReconciler, Planned};
use crate::controllers::bridge::{
    app::App,
    copy::CopyOwnership,
    fleet::RuntimeCluster,
    observe::DeliveryReconciler,
    plan::{NamespaceState, Step},
    results::Results,
};

impl AppReconciler<'_> {
    /// Serves an app for whose cached revision `cluster` has filed a success. Returns `None` if
    /// more than a new value is due or if anything fails, and live reads must then decide.
    pub(super) async fn rotate(&self, cluster: &RuntimeCluster, cached: &App) -> Option<Results> {
        let (app, labels) = self.with_cached_labels(cached)?;
        let mut deliveries = self.plan_cached(Some(cluster), &app, &labels)?;
        if !deliveries.iter().all(is_rotation) {
            return None;
        }
        for planned in deliveries.iter_mut().filter(|it| !it.plan.steps.is_empty()) {
            self.delivery(cluster, planned.snapshot.delivery).read_content(planned).await?;
        }
        self.apply_on(cluster, &mut deliveries, None).await.ok()?;
        Some(self.results(Some(cluster), &app, &deliveries)).filter(Results::is_success)
    }
}

fn is_rotation(planned: &Planned) -> bool {
    let is_part = |step: &Step| match step {
        Step::UpdateCopy(update) => {
            let is_in_order = update.copy.ownership == CopyOwnership::Ours
                && update.copy.name == planned.snapshot.copy_name;
            update.set_value && is_in_order
        }
        Step::RestartConsumers(_) => true,
        _ => false,
    };
    planned.plan.outcome.is_success() && planned.plan.steps.iter().all(is_part)
}

impl DeliveryReconciler<'_> {
    /// Gives a plan from the caches its value, if that and the namespace are as the plan assumes.
    async fn read_content(&self, planned: &mut Planned) -> Option<()> {
        let snapshot = Some(&planned.snapshot).filter(|snapshot| !snapshot.is_issued())?;
        let (content, namespace) =
            tokio::join!(self.read_source(&snapshot.app), self.read_namespace());
        let (content, copy) =
            (content.ok()?.ok()?, snapshot.runtime.as_ref().ok()?.target.as_ref()?);
        // The cache lacks the names of a copy's keys, which a patch needs to remove one.
        let is_as_planned = matches!(namespace, Ok(NamespaceState::Usable))
            && snapshot.source == Ok(content.summary.digest)
            && snapshot.secret_type == content.summary.secret_type
            && content.has_keys_of(copy);
        is_as_planned.then(|| planned.content = Some(content))
    }
}
