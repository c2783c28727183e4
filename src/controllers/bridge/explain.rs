//! One app's copies, client, gate and conditions, for `hostmark explain`.
//!
//! The app is planned as in the dry run, but the caches hold only what concerns it. The reads use
//! the caller's credentials, so one that fails says nothing of the controller, and counts as unread.

mod conditions;
mod deliveries;
mod lists;

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, bail};
use futures::future::try_join_all;
use tokio::time::Instant;

use super::{
    BridgeController,
    app::{App, LoginMode},
    fleet::RuntimeCluster,
    pass::{AppReconciler, Work},
    plan::Step,
    platform::Platform,
    reconciler::Reconciler,
    report::StatusChanges,
    results::Results,
    status::{self, Outcome},
};
use crate::reconcile::{
    Condition, Context, PlannedWrite, State, Statement, StoredApp, Undone, read_warnings,
};

/// The reasons of the Events that tell what no read and no condition may show.
const EVENTS: [&str; 4] =
    ["InstallationClash", "CopyReplaced", Undone::REASONS[0], Undone::REASONS[1]];

struct Explanation<'a> {
    pass: &'a AppReconciler<'a>,
    /// Why the identity provider cannot be called from here.
    no_provider: Option<anyhow::Error>,
    statements: Vec<Statement>,
    /// The types of the conditions that rest on something that could not be read.
    unread: BTreeSet<&'static str>,
    /// The types of those that report on a write which is due.
    due: BTreeSet<&'static str>,
}

pub async fn explain(
    controller: &BridgeController,
    context: Context,
    stored: &StoredApp,
) -> Vec<Statement> {
    let (platform, no_provider) = match controller.provider.as_ref().map(Platform::open).transpose()
    {
        Ok(platform) => (platform, None),
        Err(error) => (None, Some(error)),
    };
    let reconciler = Reconciler::new(controller, platform, context);
    reconciler.add_configured_clusters();
    let (shard, _workers) = reconciler.add_shard(stored.shard.clone());
    let Some(pass) = AppReconciler::new(&reconciler, &shard, &stored.key, Instant::now()) else {
        return Vec::new();
    };

    let (statements, unread, due) = Default::default();
    let mut explanation = Explanation { pass: &pass, no_provider, statements, unread, due };
    let app = App::read(&stored.object, pass.kind(), controller);
    match Box::pin(explanation.plan(&app)).await {
        Ok((app, changes)) => explanation.add_conditions(&app, changes.as_ref()),
        Err(error) => {
            explanation.add(State::Unread.of("copy", format!("{error:#}")));
            explanation.unread.extend(app.conditions().map(|(name, _)| name));
            explanation.add_conditions(&app, None);
        }
    }
    explanation.add_events(stored).await;
    explanation.statements
}

impl Explanation<'_> {
    /// Each cluster of a fleet plans the app's one client and finalizer, so repeats are dropped.
    fn add(&mut self, statement: Statement) {
        if !self.statements.contains(&statement) {
            self.statements.push(statement);
        }
    }

    /// Explains the deliveries on each cluster. Returns the app as it was last read, and how its
    /// conditions must change, unless that is known only after the next writes.
    async fn plan(&mut self, app: &App) -> Result<(App, Option<StatusChanges>)> {
        let (pass, fleet) = (self.pass, &self.pass.reconciler.fleet);
        if let Err(error) = &pass.controller.admission
            && pass.controller.checks_hosts()
        {
            bail!("{error:#}");
        }
        Box::pin(pass.reconciler.add_discovered_clusters()).await?;
        self.statements.extend(Box::pin(pass.fill_caches(app)).await?);
        let labels = pass.read_labels(app).await.context("cannot read the app's Namespace")?;

        // A copy is deleted only once the clusters that the app matches have filed their results.
        let concerned =
            fleet.queued().into_iter().filter(|it| it.is_concerned(pass.key, app, &labels));
        let (matched, left): (Vec<_>, Vec<_>) =
            concerned.partition(|it| it.takes(pass.key, app, &labels));
        for clusters in [matched, left] {
            let plans = try_join_all(clusters.iter().map(|it| rehearse(pass, Some(it)))).await?;
            for (cluster, (work, of_gate)) in clusters.iter().zip(plans) {
                self.add_deliveries(cluster, &work, &of_gate);
                let results = pass.results(Some(cluster), &work.app, &work.deliveries);
                cluster.file(pass.key, Some(&results));
            }
        }

        let only = fleet.only();
        let (work, of_gate) = rehearse(pass, only.as_deref()).await?;
        if let Some(only) = &only {
            self.add_deliveries(only, &work, &of_gate);
        }
        let results = pass.merged_results(only.as_deref(), &work);
        if work.steps().any(|step| *step == Step::AddFinalizer) {
            self.add(State::Due.of("finalizer", "the controller has yet to add it"));
        }
        let Some(results) = results else {
            if self.due.is_empty() && self.unread.is_empty() {
                bail!("the app changed while it was being read; run this again");
            }
            return Ok((work.app, None));
        };
        self.add_merged(&work, &results);
        let changes = pass.status_changes(&results, &work.app);
        Ok((work.app, Some(changes)))
    }

    /// Adds what is true of the app as a whole, and of no one cluster.
    fn add_merged(&mut self, work: &Work, results: &Results) {
        let (pass, app) = (self.pass, &work.app);
        if results.may_release && self.unread.is_empty() {
            self.add(State::Due.of("finalizer", "the controller has yet to remove it"));
        }
        let unplaced =
            results.entries.iter().find(|it| matches!(it.outcome, Outcome::NoCluster(_)));
        if let Some(condition) = unplaced.and_then(|it| it.outcome.condition(pass.subject(app))) {
            self.add(stated("placement", condition));
        }
        // A fault of the app's mode needs no cluster, and so shows even if the app matches none.
        if pass.reconciler.fleet.is_configured {
            for planned in &work.deliveries {
                self.add_outcome(app, planned.snapshot.delivery, "", &planned.plan.outcome, false);
            }
        }
        if app.login_mode == LoginMode::Byo
            && let Some(older) = pass.shard.key_readers.older_than(pass.key, app)
        {
            let older = format!("the older app {:?}", older.name);
            let warning = status::shared_key(&older, pass.key, pass.controller);
            self.add(Statement { state: State::Warning, ..stated("source", warning) });
        }
    }

    async fn add_events(&mut self, stored: &StoredApp) {
        let events = match read_warnings(&self.pass.tenant_cluster, &stored.object).await {
            Ok(events) => events,
            Err(error) => {
                return self
                    .add(State::Skipped.of("event", format!("cannot list Events: {error}")));
            }
        };
        for reason in EVENTS {
            if let Some(event) = events.iter().find(|it| it.reason.as_deref() == Some(reason)) {
                let time = event.last_timestamp.as_ref().map(|time| time.0).unwrap_or_default();
                let message =
                    format!("at {time}: {:.1000}", event.message.as_deref().unwrap_or_default());
                self.add(State::Warning.of("event", message).because(reason));
            }
        }
    }
}

async fn rehearse(
    pass: &AppReconciler<'_>,
    cluster: Option<&RuntimeCluster>,
) -> Result<(Work, Vec<PlannedWrite>)> {
    let planned = Box::pin(pass.rehearse(cluster)).await;
    planned.context("cannot read the app or a source Secret")?.context("the app has just gone")
}

fn stated(part: &'static str, Condition { is_true, reason, message }: Condition) -> Statement {
    if is_true { State::Ok } else { State::Fault }.of(part, message).because(reason)
}
