//! Checks an installation from outside. It writes nothing, and each fault names its cure.

mod certificate;
mod dry_run;
mod rbac;
mod registration;
mod schema;

use std::{fmt::Display, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use hostmark_webhook::Tenancy;
use jiff::Timestamp;

use self::{rbac::Actor, schema::Schema};
use crate::{
    cluster::{Address, Cluster, Error},
    idp::gitlab::GitLab,
    reconcile::Condition,
    site::{Held, Site},
};

/// What a check found, unless it found a fault.
enum Finding {
    Fine(String),
    Skipped(String),
}

pub struct Doctor<'a> {
    pub site: &'a Site,
    /// What the names of the chart's objects begin with.
    pub name: &'a str,
    pub stuck_after: Duration,
}

/// For each check: how it went, its name, what it was about, and the words.
#[derive(Default)]
pub struct Lines {
    pub rows: Vec<[String; 4]>,
    pub faults: usize,
}

impl Lines {
    /// Returns whether there was no fault.
    fn add(&mut self, check: &str, subject: impl Display, result: Result<Finding>) -> bool {
        let passed = result.is_ok();
        let (mark, text) = match result {
            Ok(Finding::Fine(text)) => ("ok", text),
            Ok(Finding::Skipped(text)) => ("skip", text),
            Err(fault) => ("FAIL", format!("{fault:#}")),
        };
        self.faults += usize::from(!passed);
        self.rows.push([mark.to_owned(), check.to_owned(), subject.to_string(), text]);
        passed
    }

    /// The cluster, if it answers.
    async fn reach(&mut self, name: &str, cluster: Result<Cluster>) -> Option<Cluster> {
        let ping = async {
            let cluster = cluster?;
            let answer = cluster.ping().await;
            answer.context(
                "it does not answer; check the address and the credentials in its kubeconfig",
            )?;
            Ok(cluster)
        };
        match ping.await {
            Ok(cluster) => self
                .add("cluster", name, Ok(Finding::Fine("it answers".to_owned())))
                .then_some(cluster),
            Err(fault) => {
                self.add("cluster", name, Err(fault));
                None
            }
        }
    }
}

impl Doctor<'_> {
    /// `runtime` is `None` where that is the home cluster.
    pub async fn examine(&self, runtime: Option<Result<Cluster>>) -> Lines {
        let (Site { config, home, provider, .. }, mut lines) = (self.site, Lines::default());
        let mut reachable = lines.reach("home", Ok(home.clone())).await.is_some();
        if config.tenancy == Tenancy::Kcp {
            reachable &= lines.reach("kcp", Ok(provider.clone())).await.is_some()
                && self.shards(&mut lines).await;
        }
        self.elsewhere(runtime, reachable, &mut lines).await;
        self.providers(&mut lines).await;
        if !reachable {
            lines.add(
                "others",
                "",
                Ok(Finding::Skipped("they need the clusters above".to_owned())),
            );
            return lines;
        }

        self.admission(&mut lines).await;
        for (collection, _) in self.site.controlled() {
            lines.add("crd", collection.resource.plural(), self.is_served(&collection).await);
        }
        for actor in [Actor::Webhook, Actor::Controller] {
            self.rbac_at_home(actor, &mut lines).await;
        }
        lines.add("terminating", "", self.nothing_is_stuck().await);
        lines
    }

    async fn shards(&self, lines: &mut Lines) -> bool {
        let shards = match self.site.shards.list().await {
            Ok(shards) => shards,
            Err(fault) => return lines.add("cluster", "shards", Err(fault)),
        };
        let mut all = true;
        for shard in shards {
            all &= lines
                .reach(&shard.name, Ok(shard.workspace(Cluster::EVERY_WORKSPACE)))
                .await
                .is_some();
        }
        all
    }

    /// The runtime cluster and the gardens.
    async fn elsewhere(
        &self,
        runtime: Option<Result<Cluster>>,
        home_answers: bool,
        lines: &mut Lines,
    ) {
        let config = &self.site.config;
        let needs = rbac::at_runtime(config);
        match runtime.filter(|_| config.bridge.enabled) {
            Some(runtime) => {
                if let Some(runtime) = lines.reach("runtime", runtime).await {
                    lines.add("rbac", "runtime", rbac::check(&runtime, None, &needs).await);
                }
            }
            None if config.bridge.enabled && home_answers => {
                lines.add("rbac", "runtime", self.rbac_of_home_as_runtime(&needs).await);
            }
            None => {}
        }
        for garden in config.shoot_auth.gardens.iter().filter(|_| config.shoot_auth.enabled) {
            let name = format!("garden/{}", &*garden.name);
            if let Some(cluster) =
                lines.reach(&name, garden.open().await.map(|access| access.cluster())).await
            {
                lines.add(
                    "rbac",
                    name,
                    rbac::check(&cluster, None, &rbac::in_garden(config, &garden.name)).await,
                );
            }
        }
    }

    async fn providers(&self, lines: &mut Lines) {
        let (providers, fine) =
            (&self.site.config.identity_providers, || Finding::Fine("it answers".to_owned()));
        for (name, config) in providers.gitlabs() {
            let list = async { anyhow::Ok(GitLab::new(config.clone())?.list().await?) };
            let result =
                list.await.context("it lists no applications; check url, tokenFile and caFile");
            lines.add("provider", name, result.map(|_| fine()));
        }
        for (name, dex) in providers.dexes() {
            let result = dex
                .get("hostmark-doctor")
                .await
                .context("it does not answer; check address and the three files");
            lines.add("provider", name, result.map(|_| fine()));
        }
    }

    async fn admission(&self, lines: &mut Lines) {
        let Site { config, provider, .. } = self.site;
        let Ok(admission) = config.admission() else {
            lines.add(
                "registration",
                "",
                Ok(Finding::Skipped("the config has no baseDomain, so no webhook".to_owned())),
            );
            return;
        };
        match registration::read(provider, self.name).await {
            Ok(webhooks) => {
                lines.add("registration", self.name, registration::check(&webhooks, config));
                lines.add("certificate", self.name, self.certificate(&webhooks).await);
            }
            Err(fault) => _ = lines.add("registration", self.name, Err(fault)),
        }
        for kind in config.kinds.iter() {
            match Schema::read(self.site, kind).await {
                Ok(schema) => {
                    lines.add("crd", &kind.resource, schema.check(kind, config));
                    lines.add(
                        "dry-run",
                        &kind.resource,
                        dry_run::check(self.site, &admission, kind, &schema).await,
                    );
                }
                Err(fault) => _ = lines.add("crd", &kind.resource, Err(fault)),
            }
        }
    }

    async fn is_served(&self, collection: &Address) -> Result<Finding> {
        let sample = self.site.home.sample(collection).await;
        ensure!(
            sample.as_ref().err().and_then(Error::code) != Some(404),
            "it is not served; install its CRD, or disable its controller"
        );
        sample?;
        Ok(Finding::Fine("it is served".to_owned()))
    }

    async fn nothing_is_stuck(&self) -> Result<Finding> {
        let (held, long_ago) = (self.site.held(true).await?, Timestamp::now() - self.stuck_after);
        let stuck: Vec<_> =
            held.iter().filter(|held| held.deleted_at.is_some_and(|at| at < long_ago)).collect();
        let Some(Held { place, .. }) = stuck.first() else {
            return Ok(Finding::Fine("nothing hangs on our finalizers".to_owned()));
        };
        let object = place.cluster.get(&place.address).await?.unwrap_or_default();
        let cause = ["OIDCConfigured", "Synced", "Ready"]
            .into_iter()
            .find_map(|name| Condition::find(&object, name)?.complaint());
        bail!(
            "{} stuck, such as {}; {}. To do without the controller, run hostmark release",
            stuck.len(),
            place.key,
            cause.unwrap_or_else(
                || "check that the controller runs, with that part enabled".to_owned()
            ),
        )
    }
}
