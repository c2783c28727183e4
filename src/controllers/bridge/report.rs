//! Tells the tenant how a reconcile ended, through the app's conditions and through Events.

use serde_json::Value;
use tokio::time::Instant;

use super::{
    CONDITION, DELIVERED, ENFORCED,
    app::{App, LoginMode},
    delivery::DeliveryId,
    fleet::RuntimeCluster,
    gate::PENDING,
    pass::AppReconciler,
    results::Results,
    status::{self, ASKING, Outcome, Subject},
};
use crate::{
    cluster::{Error, Metadata, RawObject},
    reconcile::{Condition, StoredCondition, Write, WriteError, record_warning},
};

/// How an app's conditions must change.
#[derive(Default)]
pub struct StatusChanges {
    /// Each condition to set, with its type.
    pub set: Vec<(&'static str, Condition)>,
    /// The types of the conditions that have nothing left to report on.
    pub remove: Vec<&'static str>,
}

impl StatusChanges {
    pub fn is_empty(&self) -> bool {
        self.set.is_empty() && self.remove.is_empty()
    }

    fn conditions(&self) -> Vec<(&str, &Condition)> {
        self.set.iter().map(|(name, condition)| (*name, condition)).collect()
    }
}

impl AppReconciler<'_> {
    pub fn subject<'s>(&'s self, app: &'s App) -> Subject<'s> {
        let (key, kind, controller) = (self.key, self.kind(), self.controller);
        Subject { key, app, kind, controller, delivery: DeliveryId::default(), cluster: "" }
    }

    /// Returns the conditions that `app` should have, unless it has those already.
    pub fn status_changes(&self, results: &Results, app: &App) -> StatusChanges {
        let mut changes = StatusChanges::default();
        changes.set.extend(self.changed_client_condition(results, app).map(|it| (CONDITION, it)));
        let subject = self.subject(app);
        for (name, wanted, stored, may_go) in [
            (
                DELIVERED,
                results.delivered_condition(subject),
                app.delivered.as_deref(),
                self.kind().secrets.is_empty() && !app.terminating,
            ),
            (ENFORCED, results.login_condition(subject), app.enforced(), true),
        ] {
            match wanted {
                Some(wanted) if stored.is_some_and(|it| it.matches(&wanted, app.generation)) => {}
                Some(wanted) => changes.set.push((name, wanted)),
                None if stored.is_some() && may_go => changes.remove.push(name),
                None => {}
            }
        }
        changes
    }

    fn changed_client_condition(&self, results: &Results, app: &App) -> Option<Condition> {
        let mut wanted = results.client_condition(self.subject(app))?;
        let stored = app.condition.as_ref();
        let is_stored =
            |wanted: &Condition| stored.is_some_and(|it| it.matches(wanted, app.generation));

        if let Some(platform) = &self.reconciler.platform
            && app.login_mode == LoginMode::Platform
            && results.has_client_secret()
        {
            wanted.message += &platform.note_on_renewal(&self.client_id());
        }
        let readers = &self.shard.key_readers;
        if readers.older_than(self.key, app).is_some() && results.has_client_secret() {
            let stays = readers.is_settled(self.key) && (stored.is_none() || is_stored(&wanted));
            if !stays {
                let warning = status::shared_key("an older app", self.key, self.controller);
                wanted.message = format!("{}; {}", wanted.message, warning.message);
            }
        }
        (!is_stored(&wanted)).then_some(wanted)
    }

    /// Names the results for metrics: by the reason of a false condition, or else of a true one.
    pub fn reason(&self, results: &Results, app: &App) -> &'static str {
        let subject = self.subject(app);
        let conditions = [
            results.client_condition(subject),
            results.delivered_condition(subject),
            results.login_condition(subject),
        ];
        match conditions.into_iter().flatten().min_by_key(|condition| condition.is_true) {
            Some(condition) => condition.reason,
            None => results.entries.first().map_or(&Outcome::Released, |it| &it.outcome).label(),
        }
    }

    /// Counts the outcome of each delivery on one cluster.
    pub fn count(&self, cluster: &RuntimeCluster, results: &Results, app: &App) {
        for entry in &results.entries {
            let subject = Subject { delivery: entry.delivery, ..self.subject(app) };
            if let Some(Condition { reason, .. }) = entry.outcome.condition(subject) {
                let delivery = entry.delivery.name(self.kind());
                self.reconciler.context.metrics.delivered(&cluster.handle.name, delivery, reason);
            }
        }
    }

    fn status_write(&self, changes: &StatusChanges, object: &RawObject) -> Write<'_> {
        self.writes().to_status(&self.apps(), object, &changes.conditions(), &Value::Null)
    }

    /// Whether the results hold an undone write, and that was not the last thing reported.
    pub fn is_first_report_of_undone(&self, results: &Results, object: &RawObject) -> bool {
        results.entries.iter().any(|entry| matches!(entry.outcome, Outcome::Undone(_))) && {
            let app = App::read(object, self.kind(), self.controller);
            !self.status_write(&self.status_changes(results, &app), object).was_made()
        }
    }

    /// Writes the conditions if they have changed, and returns whether they had.
    pub async fn write_status(
        &self,
        results: &Results,
        object: &RawObject,
    ) -> Result<bool, WriteError> {
        let app = App::read(object, self.kind(), self.controller);
        let changes = self.status_changes(results, &app);
        let is_gone = app.terminating && object.metadata.finalizers.iter().all(Vec::is_empty);
        if changes.is_empty() || is_gone {
            return Ok(false);
        }
        let mut patch = Condition::status_patch(changes.conditions(), &Value::Null, object);
        for name in &changes.remove {
            StoredCondition::remove_from(&mut patch, name);
        }
        let is_as_sent = |stored: &RawObject| {
            changes.set.iter().all(|(name, condition)| {
                StoredCondition::find(stored, name)
                    .is_some_and(|found| found.matches(condition, stored.metadata.generation))
            })
        };
        self.status_write(&changes, object)
            .send_status(&self.apps(), object, patch, is_as_sent)
            .await?;

        for (name, condition) in &changes.set {
            let Condition { is_true, reason, .. } = condition;
            tracing::info!(instance = %self.key, reason, "{name} is {is_true}");
            if *reason != PENDING
                && condition.is_new_failure(StoredCondition::find(object, name).as_ref())
            {
                record_warning(&self.tenant_cluster, object, condition).await;
            }
        }
        if changes.set.iter().any(|(name, _)| *name == CONDITION)
            && results.has_client_secret()
            && !status::warns_of_shared_key(&app)
            && let Some(older) = self.shard.key_readers.older_than(self.key, &app)
        {
            let older = format!("the older app {:?}", older.name);
            let warning = status::shared_key(&older, self.key, self.controller);
            record_warning(&self.tenant_cluster, object, &warning).await;
        }
        Ok(true)
    }

    /// Appends the note to a condition's message that another installation would remove.
    pub async fn ask_for_another_installation(
        &self,
        object: &RawObject,
        app: &App,
    ) -> Result<(), Error> {
        let name = app.first_condition().map_or(CONDITION, |(name, _)| name);
        let changes = StoredCondition::note_patch(object, name, ASKING);
        self.apps().patch_status(&self.key.name, object.resource_version(), changes).await?;
        self.shard.clashes.asked(self.key, Instant::now());
        tracing::info!(instance = %self.key, "checking whether another installation serves it");
        Ok(())
    }

    pub async fn report_clash(&self, object: &RawObject) {
        let warning = status::clash(self.controller);
        tracing::warn!(instance = %self.key, "{}", warning.message);
        record_warning(&self.tenant_cluster, object, &warning).await;
    }
}
