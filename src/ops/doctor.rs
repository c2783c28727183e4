//! Checks an installation from outside. It writes nothing, and each fault names its cure.

mod certificate;
mod dry_run;
mod hosts;
mod leader;
mod namespaces;
mod rbac;
mod registration;
mod report;
mod schema;
mod selectors;

use std::time::Duration;

use anyhow::{Result, bail};
use hostmark_webhook::Tenancy;
use jiff::Timestamp;
use kube::core::ApiResource;

pub(super) use self::leader::NeverTaken;
use self::{dry_run::DryRun, report::Report, schema::Schema, selectors::Selectors};
use super::{Installation, NamespaceList};
use crate::{
    cluster::{Cluster, Connector},
    reconcile::{
        ClusterUse, Diagnosis, DiscoveredCluster, Finding, Objects, StoredCondition, TargetCluster,
    },
};

pub struct Doctor<'a> {
    pub installation: &'a Installation,
    /// The prefix of the names of the chart's objects.
    pub name: &'a str,
    /// How long an object may be terminating before it counts as stuck.
    pub stuck_after: Duration,
}

impl Doctor<'_> {
    /// Makes every check. `runtime` is `None` if no `--runtime-kubeconfig` was given.
    pub async fn examine(&self, runtime: Option<Result<Connector>>) -> Report {
        let mut report = Report::default();
        let is_reachable = self.check_home_and_kcp(&mut report).await;
        let runtime = self.check_other_clusters(runtime, is_reachable, &mut report).await;
        for provider in self.installation.config.identity_providers.iter() {
            let answer = async { provider.open()?.check_connection().await }.await;
            report.add("provider", provider.name(), answer.map(|()| Finding::ok("it answers")));
        }
        if !is_reachable {
            report.add("others", "", Ok(Finding::skipped("they need the clusters above")));
            return report;
        }

        self.check_discovered_clusters(&mut report).await;
        self.check_admission(&mut report).await;
        for controller in self.installation.config.enabled_controllers() {
            if let Objects::AtHome { resource, namespace } = controller.reconciles().objects {
                report.add("crd", &resource.plural, self.check_served(&resource, &namespace).await);
            }
            let Installation { home, shards, .. } = self.installation;
            for diagnosis in controller.diagnose(home, shards, runtime.as_ref()).await {
                let Diagnosis { check, subject, result } = diagnosis;
                report.add(check, &subject, result);
            }
        }
        self.check_webhook_rbac(&mut report).await;
        self.check_controller_rbac(&mut report).await;
        if !self.installation.config.enabled_controllers().is_empty() {
            report.add("leader", "controller", self.check_leader().await);
        }
        report.add("terminating", "", self.check_nothing_is_stuck().await);
        report
    }

    /// Returns whether the home cluster answers, and under kcp the provider and every shard too.
    async fn check_home_and_kcp(&self, report: &mut Report) -> bool {
        let Installation { config, home, provider, shards, .. } = self.installation;
        let mut all_answer = report.add("cluster", "home", ping(home).await);
        if config.tenancy != Tenancy::Kcp {
            return all_answer;
        }
        if !report.add("cluster", "kcp", ping(provider).await) {
            return false;
        }
        let shards = match shards.list().await {
            Ok(shards) => shards,
            Err(fault) => return report.add("cluster", "shards", Err(fault)),
        };
        for shard in shards {
            let answer = ping(&shard.workspace(Cluster::EVERY_WORKSPACE)).await;
            all_answer &= report.add("cluster", &shard.name, answer);
        }
        all_answer
    }

    /// Checks the connection to each further cluster of a controller, and the permissions there.
    /// Returns the runtime cluster, if it is known and answers.
    async fn check_other_clusters(
        &self,
        mut runtime: Option<Result<Connector>>,
        home_answers: bool,
        report: &mut Report,
    ) -> Option<Cluster> {
        let mut usable_runtime = None;
        for ClusterUse { cluster, permissions } in self.cluster_uses() {
            let is_runtime = cluster == TargetCluster::Runtime;
            let (name, connector) = match cluster {
                TargetCluster::Home | TargetCluster::Provider => continue,
                TargetCluster::Runtime => {
                    let Some(connector) = runtime.take() else {
                        if home_answers {
                            let finding = self.check_home_as_runtime(&permissions).await;
                            if !self.has_own_runtime_cluster().await {
                                usable_runtime =
                                    Some(self.installation.home.clone().named("runtime"));
                            }
                            report.add("rbac", "runtime", finding);
                        }
                        continue;
                    };
                    ("runtime".to_owned(), connector)
                }
                TargetCluster::Other { name, kubeconfig } => {
                    let connector = Connector::open(&name, Some(kubeconfig)).await;
                    (name, connector)
                }
            };
            let cluster = match connector {
                Ok(connector) => connector.cluster(),
                Err(fault) => {
                    report.add("cluster", &name, Err(fault));
                    continue;
                }
            };
            if report.add("cluster", &name, ping(&cluster).await) {
                report.add("rbac", &name, rbac::check(&cluster, None, &permissions).await);
                if is_runtime {
                    usable_runtime = Some(cluster);
                }
            }
        }
        usable_runtime
    }

    /// Checks the connection to each cluster that a controller finds by itself, and its permissions.
    async fn check_discovered_clusters(&self, report: &mut Report) {
        for controller in self.installation.config.enabled_controllers() {
            let found =
                controller.discover(&self.installation.home).await.unwrap_or_else(|fault| {
                    report.add("cluster", "clusterSecrets", Err(fault));
                    Vec::new()
                });
            for DiscoveredCluster { name, cluster, permissions } in found {
                match cluster {
                    Ok(cluster) => {
                        if report.add("cluster", &name, ping(&cluster).await) {
                            report.add(
                                "rbac",
                                &name,
                                rbac::check(&cluster, None, &permissions).await,
                            );
                        }
                    }
                    Err(fault) => _ = report.add("cluster", &name, Err(fault)),
                }
            }
        }
    }

    /// Lists each cluster that the enabled controllers use once, with all their permissions on it.
    fn cluster_uses(&self) -> Vec<ClusterUse> {
        let controllers = self.installation.config.enabled_controllers();
        let mut merged = Vec::<ClusterUse>::new();
        for used in controllers.iter().flat_map(|controller| controller.clusters()) {
            match merged.iter_mut().find(|known| known.cluster == used.cluster) {
                Some(known) => known.permissions.extend(used.permissions),
                None => merged.push(used),
            }
        }
        merged
    }

    async fn check_admission(&self, report: &mut Report) {
        let Installation { config, provider, .. } = self.installation;
        let Ok(admission) = config.admission() else {
            let skipped = Finding::skipped("the config has no baseDomain, so no webhook");
            report.add("registration", "", Ok(skipped));
            return;
        };
        let mut selectors = Selectors::default();
        match registration::read(provider, self.name).await {
            Ok(mut webhooks) => {
                let for_routes: Vec<_> = webhooks.extract_if(.., |it| it.is_for_routes()).collect();
                report.add("registration", self.name, registration::check(&webhooks, config));
                let finding = async {
                    selectors = Selectors::read(self.installation, &webhooks).await?;
                    selectors.check(self.installation).await
                };
                report.add("selectors", self.name, finding.await);
                if !for_routes.is_empty() || !config.routes.kinds.is_empty() {
                    report.add("routes", self.name, self.check_route_webhooks(&for_routes).await);
                }
                webhooks.extend(for_routes);
                report.add("certificate", self.name, self.check_certificate(&webhooks).await);
            }
            Err(fault) => _ = report.add("registration", self.name, Err(fault)),
        }
        let namespaces = match NamespaceList::of_cluster(self.installation).await {
            Ok(list) if list.is_needed() => {
                let finding = namespaces::check(self.installation, &admission, &list).await;
                report.add("namespaces", "", finding);
                list
            }
            Ok(list) => list,
            Err(fault) => {
                report.add("namespaces", "", Err(fault));
                NamespaceList::empty(config)
            }
        };
        let dry_run = DryRun {
            installation: self.installation,
            admission: &admission,
            selectors: &selectors,
            namespaces: &namespaces,
        };
        for kind in config.kinds.iter() {
            match Schema::read(self.installation, kind).await {
                Ok(schema) => {
                    report.add("crd", &kind.resource, schema.check(kind, &admission));
                    if let Some(finding) = schema.check_other_versions(kind, &admission) {
                        report.add("versions", &kind.resource, finding);
                    }
                    if let Some(path) = &kind.scale {
                        report.add("scale", &kind.resource, schema.check_scale(path));
                    }
                    report.add("dry-run", &kind.resource, dry_run.check(kind, &schema).await);
                }
                Err(fault) => _ = report.add("crd", &kind.resource, Err(fault)),
            }
        }
        for kind in &config.routes.kinds {
            report.add("crd", kind.resource(), self.check_route_is_served(*kind).await);
        }
        if let Some(finding) = self.check_host_leases(&admission).await {
            report.add("leases", "hosts", finding);
        }
    }

    async fn check_served(&self, resource: &ApiResource, namespace: &str) -> Result<Finding> {
        match self.installation.home.custom(resource, namespace).sample().await {
            Ok(_) => Ok(Finding::ok("it is served")),
            Err(error) if error.code() == Some(404) => {
                bail!("it is not served; install its CRD, or disable its controller")
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn check_nothing_is_stuck(&self) -> Result<Finding> {
        // Apps count even if their controller is disabled, since disabling it is what strands them.
        let mut controllers = self.installation.config.all_controllers();
        controllers.retain(|controller| {
            controller.is_enabled() || matches!(controller.reconciles().objects, Objects::Apps)
        });
        let mut stuck = self.installation.held_objects(&controllers).await?;
        let long_ago = Timestamp::now() - self.stuck_after;
        stuck.retain(|held| held.deleted_at.is_some_and(|at| at < long_ago));
        let Some(first) = stuck.first() else {
            return Ok(Finding::ok("nothing hangs on our finalizers"));
        };

        let key = &first.object.key;
        let stored = first.object.api.get(&key.name).await?.unwrap_or_default();
        let cause = [first.condition, "SecretsDelivered", "Ready"]
            .into_iter()
            .find_map(|name| StoredCondition::find(&stored, name)?.failure())
            .unwrap_or_else(|| "check that the controller runs, with that part enabled".to_owned());
        bail!(
            "{} stuck, such as {key}; {cause}. To do without the controller, run hostmark release",
            stuck.len()
        )
    }
}

async fn ping(cluster: &Cluster) -> Result<Finding> {
    if let Err(error) = cluster.ping().await {
        bail!("it {}; {}: {error}", error.class().summary(), error.class().cure());
    }
    Ok(Finding::ok("it answers"))
}
