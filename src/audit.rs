//! Finds the stored apps that admission would not have let in as they are.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use hostmark_webhook::{Admission, Flaw, Kind};
use serde::Serialize;

use crate::{
    reconcile::Key,
    site::{Place, Site},
};

const FIXES_AT_ONCE: usize = 8;
const RIVALS_NAMED: usize = 3;

#[derive(Default, Serialize)]
pub struct Report {
    pub examined: usize,
    pub fixed: usize,
    pub findings: Vec<Finding>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub app: Key,
    #[serde(rename = "finding")]
    pub flaw: Flaw,
    pub detail: String,
}

pub struct Audit<'a> {
    admission: &'a Admission,
    report: Report,
    unstamped: BTreeMap<Key, (Place, &'a Kind)>,
}

impl<'a> Audit<'a> {
    /// `progress` is told how many apps have been examined.
    pub async fn scan(
        site: &'a Site,
        admission: &'a Admission,
        progress: impl Fn(usize),
    ) -> Result<Self> {
        let mut audit = Self { admission, report: Report::default(), unstamped: BTreeMap::new() };
        let (mut hosts, mut any_served) = (Vec::new(), false);
        for kind in site.config.kinds.iter() {
            let served = site.each_app(kind, |place, app, json| {
                let audited = admission.audit(kind, app.namespace(), json);
                hosts.extend(audited.host.map(|host| (host, place.key.clone())));
                audit.note(place, kind, audited.flaws);
                progress(audit.report.examined);
            });
            any_served |= served.await?;
        }
        ensure!(any_served, "none of the config's kinds is served, so there is nothing to audit");
        audit.report.findings.extend(shared(hosts));
        Ok(audit)
    }

    fn note(&mut self, place: Place, kind: &'a Kind, flaws: Vec<(Flaw, String)>) {
        let app = place.key.clone();
        if flaws.iter().any(|(flaw, _)| *flaw == Flaw::Unstamped) {
            self.unstamped.insert(app.clone(), (place, kind));
        }
        self.report.examined += 1;
        let finding = |(flaw, detail)| Finding { app: app.clone(), flaw, detail };
        self.report.findings.extend(flaws.into_iter().map(finding));
    }

    /// Sends the unstamped through the webhook, which never changes a stored host unasked.
    pub async fn fix(&mut self, progress: impl Fn(usize)) {
        let mut left = BTreeMap::new();
        for Finding { app, flaw, .. } in &self.report.findings {
            if matches!(flaw, Flaw::Invalid | Flaw::SharedHost)
                && self.unstamped.remove(app).is_some()
            {
                left.insert(app.clone(), format!("cure its {flaw:?} finding first"));
            }
        }
        let send = async |(Place { cluster, address, key }, kind): (Place, &Kind)| {
            let cause = match cluster.touch(&address).await {
                Err(error) => Some(format!("{:.500}", error.to_string())),
                Ok(stored) => {
                    let flaws = self.admission.audit(kind, &address.namespace, stored.get()).flaws;
                    let unstamped = flaws.iter().any(|(flaw, _)| *flaw == Flaw::Unstamped);
                    unstamped
                        .then(|| "the webhook left it so; see hostmark doctor, and mode".to_owned())
                }
            };
            (key, cause)
        };
        let apps = std::mem::take(&mut self.unstamped).into_values();
        let mut results = stream::iter(apps).map(send).buffer_unordered(FIXES_AT_ONCE);
        let mut fixed = 0;
        while let Some((app, cause)) = results.next().await {
            match cause {
                Some(cause) => _ = left.insert(app, cause),
                None => fixed += 1,
            }
            progress(fixed);
        }
        drop(results);
        self.report.fixed = fixed;
        self.report.findings.retain_mut(|Finding { app, flaw, detail }| {
            *flaw != Flaw::Unstamped
                || left
                    .get(app)
                    .inspect(|cause| *detail = format!("{detail}; not fixed: {cause}"))
                    .is_some()
        });
    }

    pub fn report(mut self) -> Report {
        self.report.findings.sort();
        self.report
    }
}

fn shared(mut hosts: Vec<(String, Key)>) -> Vec<Finding> {
    hosts.sort();
    let groups = hosts.chunk_by(|a, b| a.0 == b.0).filter(|group| group.len() > 1);
    let finding = |group: &[(String, Key)], (host, app): &(String, Key)| {
        let rivals = group.iter().map(|(_, other)| other).filter(|other| *other != app);
        let named: Vec<_> = rivals.take(RIVALS_NAMED).map(Key::to_string).collect();
        let detail = format!(
            "{host:?} is, or would be, also the host of {}; give one another prefix, with hostmark.dev/rehost if it has the host already",
            named.join(" and ")
        );
        Finding { app: app.clone(), flaw: Flaw::SharedHost, detail }
    };
    groups.flat_map(|group| group.iter().map(move |entry| finding(group, entry))).collect()
}
