//! Finds the stored apps and routes that admission would have stamped or refused, and stamps the
//! apps that it can.

mod finding;
mod hosts;

use std::{collections::BTreeMap, mem, sync::Arc};

use anyhow::{Context, Result, ensure};
use hostmark_webhook::{Admission, Claim, Flaw, Kind, RouteKind};
use serde::Serialize;

pub use self::finding::Finding;
use self::hosts::HeldHosts;
use super::{
    NamespaceList,
    batch::Batch,
    installation::{Installation, ObjectRef},
    progress::Progress,
};
use crate::reconcile::Key;

#[derive(Default, Serialize)]
pub struct Report {
    pub examined: usize,
    /// The number of apps outside `namespaceSelector`, if the config has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<usize>,
    /// The numbers of routes, if the config guards any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routes: Option<RouteCounts>,
    pub fixed: usize,
    pub findings: Vec<Finding>,
}

#[derive(Default, Serialize)]
pub struct RouteCounts {
    pub examined: usize,
    /// The routes in the namespaces that the chart leaves out.
    pub skipped: usize,
}

pub struct Audit<'a> {
    admission: Admission,
    namespaces: Arc<NamespaceList>,
    report: Report,
    hosts: HeldHosts,
    /// The hosts that each route would claim, if it were created now.
    claims: Vec<(Key, Claim)>,
    /// The apps to fix, which are kept only if that is asked for.
    unstamped: Option<BTreeMap<Key, (ObjectRef, &'a Kind)>>,
}

impl Report {
    fn add(&mut self, object: &Key, flaws: Vec<(Flaw, String)>) {
        let finding = |(flaw, detail): (_, String)| Finding::new(object.clone(), flaw, &detail);
        self.findings.extend(flaws.into_iter().map(finding));
    }
}

impl<'a> Audit<'a> {
    /// Examines every stored app and route. `will_fix` says whether [`fix`](Self::fix) is to follow.
    pub async fn scan(
        installation: &'a Installation,
        admission: Admission,
        will_fix: bool,
    ) -> Result<Self> {
        let mut progress = Progress::default();
        let skipped = (!admission.namespace_selector.selects_all()).then_some(0);
        let mut audit = Self {
            admission,
            namespaces: NamespaceList::empty(&installation.config).into(),
            report: Report { skipped, ..Report::default() },
            hosts: HeldHosts::default(),
            claims: Vec::new(),
            unstamped: will_fix.then(BTreeMap::new),
        };
        audit.list_namespaces(installation).await?;

        // These apps are in Namespaces that were created after the list of Namespaces was made.
        let mut late = Vec::new();
        let mut any_served = false;
        for kind in installation.config.kinds.iter() {
            let listed = installation.for_each_app(kind, |app, _, json| {
                if audit.namespaces.lacks(&app.key.namespace) {
                    late.push((app, kind, json.to_owned()));
                } else {
                    audit.examine(app, kind, json);
                }
                progress.show(format_args!("{} examined", audit.report.examined));
            });
            let listed = listed.await;
            any_served |=
                listed.with_context(|| format!("stopped after {} apps", audit.report.examined))?;
        }
        if !late.is_empty() {
            audit.list_namespaces(installation).await?;
        }
        for (app, kind, json) in late {
            audit.examine(app, kind, &json);
        }
        for kind in &installation.config.routes.kinds {
            any_served |= audit.scan_routes(installation, *kind).await?;
        }
        ensure!(any_served, "none of the config's kinds is served, so there is nothing to audit");
        audit.compare_hosts(installation);
        Ok(audit)
    }

    /// Examines the routes of one kind, and returns whether it is served.
    async fn scan_routes(&mut self, installation: &Installation, kind: RouteKind) -> Result<bool> {
        self.report.routes.get_or_insert_default();
        let mut late = Vec::new();
        let listed = installation.for_each_route(kind, |key, route, json| {
            for host in kind.hosts_in(route.spec.text()) {
                self.hosts.add(&host, &key);
            }
            if !installation.reviews_routes_in(&key.namespace) {
                self.report.routes.get_or_insert_default().skipped += 1;
            } else if self.namespaces.lacks(&key.namespace) {
                late.push((key, json.to_owned()));
            } else {
                self.examine_route(&key, kind, json);
            }
        });
        let is_served = listed.await?;
        if !is_served {
            tracing::warn!("{} is not served; install the Gateway API's CRDs", kind.qualified());
        }
        if !late.is_empty() {
            self.list_namespaces(installation).await?;
        }
        for (key, json) in late {
            self.examine_route(&key, kind, &json);
        }
        Ok(is_served)
    }

    fn examine_route(&mut self, key: &Key, kind: RouteKind, json: &str) {
        let (audited, claim) = self.admission.audit_route(kind, &key.namespace, json);
        self.report.routes.get_or_insert_default().examined += 1;
        self.report.add(key, audited.flaws);
        self.claims.extend(claim.map(|claim| (key.clone(), claim)));
    }

    /// Adds the findings that rest on who else holds a host.
    fn compare_hosts(&mut self, installation: &Installation) {
        let hosts = mem::take(&mut self.hosts).sorted();
        // An object that is not reviewed holds its hosts against the others, but gets no finding.
        let is_reviewed = |Finding { app: key, .. }: &Finding| {
            if RouteKind::is_one(&key.kind) {
                installation.reviews_routes_in(&key.namespace)
            } else {
                self.namespaces.selects(&key.namespace)
            }
        };
        self.report.findings.extend(hosts.shared(&self.admission).into_iter().filter(is_reviewed));
        for (key, claim) in mem::take(&mut self.claims) {
            self.report.add(&key, hosts.other_flaws(&self.admission, &claim));
        }
    }

    async fn list_namespaces(&mut self, installation: &Installation) -> Result<()> {
        self.namespaces = NamespaceList::of_cluster(installation).await?.into();
        self.admission.namespaces = Some(self.namespaces.clone());
        Ok(())
    }

    fn examine(&mut self, app: ObjectRef, kind: &'a Kind, json: &str) {
        let key = app.key.clone();
        let audited = self.admission.audit(kind, &key.namespace, json);
        if let Some(host) = &audited.host {
            self.hosts.add(host, &key);
        }
        if !self.namespaces.selects(&key.namespace) {
            *self.report.skipped.get_or_insert_default() += 1;
            return;
        }
        if let Some(unstamped) = &mut self.unstamped
            && is_unstamped(&audited.flaws)
        {
            unstamped.insert(key.clone(), (app, kind));
        }
        self.report.examined += 1;
        self.report.add(&key, audited.flaws);
    }

    /// Sends each unstamped app through the webhook, which never moves a stored host by itself.
    /// It fails if the API server stops answering, and the report is then still right.
    pub async fn fix(&mut self) -> Result<()> {
        let mut unstamped = self.unstamped.take().unwrap_or_default();
        // This maps each app that stays unstamped to the reason why.
        let mut not_fixed = BTreeMap::new();
        for Finding { app, flaw, .. } in &self.report.findings {
            let blocks_a_fix = matches!(flaw, Flaw::Invalid | Flaw::SharedHost);
            if blocks_a_fix && unstamped.remove(app).is_some() {
                not_fixed.insert(app.clone(), format!("cure its {flaw:?} finding first"));
            }
        }

        let admission = &self.admission;
        let left = |app: &Key| (app.clone(), "the command stopped early".to_owned());
        not_fixed.extend(unstamped.keys().map(left));
        let apps: Vec<_> = unstamped.values().collect();
        let mut batch = Batch::new("fixed", apps, |(app, kind)| stamp(admission, app, kind));
        while let Some(((app, _), result)) = batch.next().await {
            if let Err(cause) = result {
                not_fixed.insert(app.key.clone(), format!("{:.500}", cause.to_string()));
            } else {
                not_fixed.remove(&app.key);
                self.report.fixed += 1;
            }
        }

        self.report.findings.retain_mut(|finding| {
            if finding.flaw != Flaw::Unstamped {
                return true;
            }
            let Some(cause) = not_fixed.get(&finding.app) else { return false };
            let detail = format!("{}; not fixed: {cause}", finding.detail());
            *finding = Finding::new(finding.app.clone(), finding.flaw, &detail);
            true
        });
        batch.finish().map(drop)
    }

    pub fn report(mut self) -> Report {
        self.report.findings.sort_unstable_by(Finding::order);
        self.report
    }
}

/// Sends one app through the webhook. The error says why it is still unstamped.
async fn stamp(admission: &Admission, app: &ObjectRef, kind: &Kind) -> Result<()> {
    let stored = app.api.touch(&app.key.name).await?;
    let flaws = admission.audit(kind, &app.key.namespace, stored.get()).flaws;
    ensure!(!is_unstamped(&flaws), "the webhook left it so; see hostmark doctor, and mode");
    Ok(())
}

fn is_unstamped(flaws: &[(Flaw, String)]) -> bool {
    flaws.iter().any(|(flaw, _)| *flaw == Flaw::Unstamped)
}
