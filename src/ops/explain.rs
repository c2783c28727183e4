//! Tells one app's whole story, from reads alone: what `audit` finds in it, whether the controller
//! is at work as `doctor` sees it, and what each controller would do for it now.

mod admission;
mod clusters;
mod find;

use std::time::Duration;

use anyhow::Result;
use hostmark_webhook::Kind;
use serde::Serialize;

pub use self::find::{AppName, own_namespace};
use super::{
    Installation,
    doctor::{Doctor, NeverTaken},
};
use crate::{
    cluster::{self, Connector, Metadata},
    reconcile::{Controller, Finding, Key, Objects, State, Statement, StoredApp},
};

#[derive(Serialize)]
pub struct Report {
    pub app: Key,
    /// Whether all that the app depends on was read, and is in order.
    pub ready: bool,
    pub findings: Vec<Statement>,
}

pub struct Explain<'a> {
    pub installation: &'a Installation,
    /// The prefix of the names of the chart's objects.
    pub name: &'a str,
}

impl Explain<'_> {
    /// Fails only if the app itself cannot be read. `runtime` is `None` if no `--runtime-kubeconfig`
    /// was given.
    pub async fn app(
        &self,
        wanted: &AppName<'_>,
        runtime: Option<Result<Connector>>,
    ) -> Result<Report> {
        let (app, json) = wanted.find(self.installation).await?;
        let mut controllers = self.installation.config.all_controllers();
        controllers.retain(|it| matches!(it.reconciles().objects, Objects::Apps));
        let mut findings = deletion(&app, wanted.kind, &controllers);
        findings.extend(admission::explain(self.installation, wanted.kind, &app, &json).await);

        controllers.retain(|controller| controller.is_enabled() && wanted.kind.is_bridged());
        if !controllers.is_empty() {
            let of_controllers = async {
                let (context, mut found) = self.connect(&controllers, runtime).await;
                for controller in &controllers {
                    found.extend(controller.explain(context.clone(), &app).await);
                }
                found
            };
            let doctor = self.doctor();
            let (found, leader) = tokio::join!(Box::pin(of_controllers), doctor.check_leader());
            let is_behind = found.iter().any(|it| matches!(it.state, State::Due | State::Stale));
            findings.extend(found);
            findings.push(liveness(leader, is_behind));
        }
        let ready = findings.iter().all(|finding| finding.state.passes());
        Ok(Report { app: app.key, ready, findings })
    }

    fn doctor(&self) -> Doctor<'_> {
        Doctor { installation: self.installation, name: self.name, stuck_after: Duration::ZERO }
    }
}

/// Says whether the app is being deleted, and whether it has a finalizer that nothing would remove.
fn deletion(
    StoredApp { object, .. }: &StoredApp,
    kind: &Kind,
    controllers: &[Box<dyn Controller>],
) -> Vec<Statement> {
    let mut found = Vec::new();
    if let Some(since) = &object.metadata.deletion_timestamp {
        let finalizers: Vec<_> = object.finalizers().collect();
        let message = format!(
            "it began at {}, and waits for the finalizers {finalizers:?}; if that lasts, check the \
             controller that owns each",
            since.0
        );
        found.push(State::Fault.of("deletion", message));
    }
    for controller in controllers.iter().filter(|it| !it.is_enabled() || !kind.is_bridged()) {
        let (name, finalizer) = (controller.name(), controller.reconciles().finalizer);
        if object.has_finalizer(&finalizer) {
            let message = format!(
                "nothing removes {finalizer}, because the {name} is disabled or does not serve this \
                 kind; enable it, or run hostmark release with the config that it had"
            );
            found.push(State::Fault.of("finalizer", message));
        } else if kind.is_bridged() {
            found.push(
                State::Skipped.of("copy", format!("the {name} is disabled, so the app gets none")),
            );
        }
    }
    found
}

/// Words doctor's check of the leader. `is_behind` says whether the app awaits a write.
fn liveness(leader: Result<Finding>, is_behind: bool) -> Statement {
    let unknown = |why: String| {
        let message = format!("cannot tell whether it runs: {why}");
        if is_behind {
            (
                State::Warning,
                format!("{message}. It has writes to make, so if that lasts, it is not running"),
            )
        } else {
            (State::Skipped, message)
        }
    };
    let (state, message) = match leader {
        Ok(Finding::Ok(text)) => (State::Ok, text),
        // doctor has another name for that flag.
        Ok(Finding::Skipped(why)) => unknown(why.replace("--namespace", "--hostmark-namespace")),
        Err(error) if error.is::<cluster::Error>() => unknown(format!("{error:#}")),
        // Some controller has done all there is to do, so one may be running outside the chart.
        Err(error) if error.is::<NeverTaken>() && !is_behind => {
            (State::Warning, format!("{error:#}"))
        }
        Err(error) => (State::Fault, format!("it is not running: {error:#}")),
    };
    state.of("controller", message)
}
