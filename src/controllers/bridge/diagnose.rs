//! The bridge's checks for `hostmark doctor`: a second installation, shared client secrets, and
//! what the sweep must leave.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use futures::future::join_all;
use hostmark_webhook::Tenancy;
use k8s_openapi::api::{
    core::v1::{Namespace, Secret},
    rbac::v1::{ClusterRole, PolicyRule},
};

use super::{
    BridgeController, CONTROLLER, DELIVERED, ENFORCED,
    app::{LoginMode, SOURCE_KEY},
    copy::{self, SecretCopy},
    delivery::DeliveryId,
    fleet, gate,
    inventory::{self, Apps},
    platform::{ListedClients, Platform, client_id},
    shared_key::KeyReaders,
};
use crate::{
    cluster::{Cluster, Metadata, Shards, app_resource, kcp},
    reconcile::{Diagnosis, Finding, Key, Owner, StoredCondition},
};

/// Selects the cluster roles that the chart makes for controllers.
const CONTROLLER_ROLES: &str =
    "app.kubernetes.io/name=hostmark,app.kubernetes.io/component=controller";
/// The most objects that one line names.
const NAMED: usize = 20;
const CLASH_CURE: &str = "take the kind out of one installation's kinds, or disable its bridge";
const IF_DELETED: &str = "kcp answers alike for a deleted workspace and for one on a shard that \
                          it does not list, so the sweep keeps them. If the workspace is deleted";

struct Examination<'a> {
    controller: &'a BridgeController,
    apps: Apps,
    /// The workspaces that have an APIBinding, or `None` outside kcp.
    workspaces: Option<BTreeSet<String>>,
}

pub async fn diagnose(
    controller: &BridgeController,
    home: &Cluster,
    shards: &Shards,
    runtime: Option<&Cluster>,
) -> Vec<Diagnosis> {
    let line =
        |check, subject: &str, result| Diagnosis { check, subject: subject.to_owned(), result };
    let examination = match Examination::begin(controller, shards).await {
        Ok(examination) => examination,
        Err(fault) => return vec![line("orphans", "copies", Err(fault))],
    };
    let has_fleet = controller.config.has_fleet();
    let mut runtimes: Vec<_> = runtime.cloned().into_iter().collect();
    if has_fleet {
        // The check of each cluster has already reported those that cannot be used.
        let all = fleet::open_all(&controller.config, home, None).await.unwrap_or_default();
        let answers = join_all(all.iter().map(Cluster::ping)).await;
        runtimes = all.into_iter().zip(answers).filter(|it| it.1.is_ok()).map(|it| it.0).collect();
    }
    let mut lines = vec![
        line("clash", CONTROLLER, examination.check_clash(home, &runtimes).await),
        line("source-key", CONTROLLER, Ok(examination.check_source_keys())),
    ];
    if runtimes.is_empty() {
        lines.push(line("orphans", "copies", Ok(Finding::skipped("it needs the runtime cluster"))));
    }
    for runtime in &runtimes {
        let subject =
            if has_fleet { format!("copies on {}", runtime.name) } else { "copies".into() };
        lines.push(line("orphans", &subject, examination.check_copies(runtime).await));
        let policies = gate::check_policies(controller, &examination.apps, runtime).await;
        lines.extend(policies.transpose().map(|it| line("policies", &runtime.name, it)));
        if !controller.config.uses_existing_namespaces(&runtime.name) {
            lines.push(line(
                "tenant-labels",
                &runtime.name,
                examination.check_namespaces(runtime).await,
            ));
        }
    }
    // The check `provider` reports one that cannot be opened.
    if let Some(Ok(platform)) = controller.provider.as_ref().map(Platform::open) {
        let identifying = if has_fleet { Some(home) } else { runtime };
        let finding = examination.check_clients(&platform, &runtimes, identifying).await;
        lines.push(line("orphans", &format!("{} clients", platform.product()), finding));
    }
    let deliveries = examination.check_deliveries(shards).await.transpose();
    lines.extend(deliveries.map(|finding| line("deliveries", CONTROLLER, finding)));
    lines.extend(examination.check_logins().transpose().map(|it| line("logins", CONTROLLER, it)));
    lines
}

impl<'a> Examination<'a> {
    async fn begin(controller: &'a BridgeController, shards: &Shards) -> Result<Self> {
        let apps = Apps::list(controller, shards).await?;
        if controller.tenancy != Tenancy::Kcp {
            return Ok(Self { controller, apps, workspaces: None });
        }
        let mut workspaces = BTreeSet::new();
        for shard in shards.list().await? {
            let bindings = shard.of_all_tenants(Tenancy::Kcp).custom(&kcp::bindings(), "");
            let listed = bindings.for_each("", |binding, _| {
                workspaces.extend(binding.tenant(Tenancy::Kcp).map(str::to_owned));
            });
            listed.await.with_context(|| format!("cannot list {bindings} in {}", shard.name))?;
        }
        Ok(Self { controller, apps, workspaces: Some(workspaces) })
    }

    /// Whether no shard shows the workspace of `app`, so that none can confirm that it is gone.
    fn has_lost_workspace(&self, app: &Key) -> bool {
        !self.apps.by_key.contains_key(app)
            && self.workspaces.as_ref().is_some_and(|bound| !bound.contains(&*app.tenant))
    }

    async fn check_clash(&self, home: &Cluster, runtimes: &[Cluster]) -> Result<Finding> {
        for runtime in runtimes {
            let Some(Owner { installation, key }) = self.copy_of_another(runtime).await? else {
                continue;
            };
            let other = installation.as_str();
            bail!(
                "the installation {other:?} holds the copy of {key}; {CLASH_CURE}. \
                 If {other:?} is gone, run hostmark release with its config"
            );
        }

        let roles = match home.all::<ClusterRole>().list(CONTROLLER_ROLES, Some).await {
            Ok(roles) => roles,
            Err(error) => {
                return Ok(Finding::skipped(format!("cannot list ClusterRoles: {error}")));
            }
        };
        for kind in self.controller.kinds.iter().filter(|kind| kind.is_bridged()) {
            let status = format!("{}/status", kind.resource);
            let covers = |rule: &PolicyRule| {
                rule.api_groups.iter().flatten().any(|group| *group == kind.group)
                    && rule.resources.iter().flatten().any(|resource| *resource == status)
            };
            let serving = roles.iter().filter(|role| role.rules.iter().flatten().any(covers));
            let names: Vec<_> = serving.map(|role| role.name().to_owned()).collect();
            if names.len() > 1 {
                let (kind, names) = (kind.qualified(), listing(&names));
                bail!(
                    "several installations serve {kind}, by the ClusterRoles {names}; {CLASH_CURE}"
                );
            }
        }
        Ok(Finding::ok("no other installation is seen to serve its kinds"))
    }

    /// Lists the apps that get an older app's client secret. Sharing one may be intended, so it is
    /// no failure.
    fn check_source_keys(&self) -> Finding {
        let readers = KeyReaders::default();
        readers.rebuild(self.apps.by_key.iter());
        let sharing =
            self.apps.by_key.iter().filter(|(key, app)| readers.older_than(key, app).is_some());
        let names: Vec<_> = sharing.map(|(key, _)| key.to_string()).collect();
        if names.is_empty() {
            return Finding::ok("no app gets another's client secret by default");
        }
        Finding::skipped(format!(
            "{} get an older app's client secret; annotate each with {SOURCE_KEY}: {}",
            names.len(),
            listing(&names)
        ))
    }

    /// Finds a Secret of another installation's that is where the copy of one of our apps belongs.
    async fn copy_of_another(&self, runtime: &Cluster) -> Result<Option<Owner>> {
        let BridgeController { installation, config, tenancy, .. } = self.controller;
        let mut found = None;
        let visit = |secret: Secret, _: &str| {
            if let Some(owner) = Owner::recorded_on(&secret)
                && owner.installation != *installation
                && self.apps.by_key.contains_key(&owner.key)
                && copy::is_original(&secret, &owner.key)
                && secret.namespace() == config.runtime_namespace(&owner.key, *tenancy)
            {
                found = Some(owner);
            }
        };
        let [has_installation, _] = Owner::LABELS;
        let secrets = runtime.all::<Secret>();
        secrets.for_each(has_installation, visit).await.context("cannot list the copies")?;
        Ok(found)
    }

    async fn copies(&self, runtime: &Cluster) -> Result<Vec<(Key, SecretCopy)>> {
        inventory::copies(self.controller, runtime).await.context("cannot list the copies")
    }

    async fn check_copies(&self, runtime: &Cluster) -> Result<Finding> {
        let copies = self.copies(runtime).await?;
        let stranded = copies.iter().filter(|(owner, _)| self.has_lost_workspace(owner));
        let commands: Vec<_> = stranded
            .map(|(_, copy)| format!("kubectl -n {} delete secret {}", copy.namespace, copy.name))
            .collect();
        if !commands.is_empty() {
            let (count, commands) = (commands.len(), listing(&commands));
            bail!(
                "{count} belong to workspaces that no shard shows; {IF_DELETED}, \
                 run on the runtime cluster: {commands}"
            );
        }
        let dropped = copies.iter().filter(|(_, copy)| copy.delivery == DeliveryId::Dropped);
        let names: Vec<_> =
            dropped.map(|(_, it)| format!("{}/{}", it.namespace, it.name)).collect();
        if !names.is_empty() {
            bail!(
                "{} belong to deliveries that have left the config; run the controller, which \
                 deletes them: {}",
                names.len(),
                listing(&names)
            );
        }
        let orphans = copies.iter().filter(|(owner, _)| self.apps.lacks(owner)).count();
        Ok(Finding::ok(format!("{} found, of which {orphans} await the sweep", copies.len())))
    }

    /// Finds the copies that would not follow their sources, which no condition shows until one changes.
    async fn check_namespaces(&self, runtime: &Cluster) -> Result<Finding> {
        let copies = self.copies(runtime).await?;
        let used: BTreeSet<_> =
            copies.iter().map(|(app, it)| (&it.namespace, &app.tenant)).collect();
        let (namespaces, mut unlabelled) = (runtime.all::<Namespace>(), Vec::new());
        for (name, tenant) in used {
            let found = namespaces.get(name).await.context("cannot read a namespace")?;
            let labels = found.map(|it| it.metadata.labels.unwrap_or_default());
            if labels.is_some_and(|it| !self.controller.config.is_for_tenant(&it, tenant)) {
                unlabelled.push(name.clone());
            }
        }
        if !unlabelled.is_empty() {
            bail!(
                "{} lack their tenant's label, so the copies in them are not updated; give them \
                 bridge.labels, or set useExistingNamespaces: {}",
                unlabelled.len(),
                listing(&unlabelled)
            );
        }
        Ok(Finding::ok("each namespace that has copies has its tenant's label"))
    }

    /// Lists the apps whose deliveries fail, and fails for those that report on deliveries which
    /// their kind no longer has. Returns `None` if there is no delivery and nothing remains of one.
    async fn check_deliveries(&self, shards: &Shards) -> Result<Option<Finding>> {
        let BridgeController { kinds, tenancy, .. } = self.controller;
        let (mut remaining, mut failing) = (Vec::new(), Vec::new());
        for (key, app) in &self.apps.by_key {
            match app.delivered.as_deref() {
                Some(_) if app.requests.is_empty() => remaining.push(key.to_string()),
                Some(stored) if stored.status == "False" => {
                    failing.push(format!("{key} ({})", stored.reason.escape_debug()));
                }
                _ => {}
            }
        }
        for shard in shards.list().await? {
            for kind in kinds.iter().filter(|kind| !kind.is_bridged()) {
                let apps = shard.of_all_tenants(*tenancy).custom(&app_resource(kind), "");
                let listed = apps.for_each("", |app, _| {
                    if StoredCondition::find(&app, DELIVERED).is_some() {
                        remaining
                            .extend(Key::of_app(&app, kind, *tenancy).map(|it| it.to_string()));
                    }
                });
                listed.await.with_context(|| format!("cannot list {apps} in {}", shard.name))?;
            }
        }
        if !remaining.is_empty() {
            bail!(
                "{} apps still report {DELIVERED}, and may hold the finalizer; run the controller \
                 with `secrets: []` on their kinds: {}",
                remaining.len(),
                listing(&remaining)
            );
        }
        // A tenant's missing Secret is no fault of the installation.
        Ok(self.controller.deliveries().next().map(|_| match failing.len() {
            0 => Finding::ok("no app reports a failing delivery"),
            count => {
                Finding::skipped(format!("{count} apps report a fault: {}", listing(&failing)))
            }
        }))
    }

    /// Like [`check_deliveries`](Self::check_deliveries), for the apps' gates.
    fn check_logins(&self) -> Result<Option<Finding>> {
        let (mut remaining, mut failing) = (Vec::new(), Vec::new());
        for (key, app) in &self.apps.by_key {
            let Some(stored) = app.enforced() else { continue };
            if self.controller.kind_of(key).is_some_and(|kind| kind.login.is_none()) {
                remaining.push(key.to_string());
            } else if stored.status == "False" {
                failing.push(format!("{key} ({})", stored.reason.escape_debug()));
            }
        }
        if !remaining.is_empty() {
            let (count, names) = (remaining.len(), listing(&remaining));
            bail!(
                "{count} apps still report {ENFORCED}; run the controller, which removes it: {names}"
            );
        }
        let has_login = self.controller.kinds.iter().any(|kind| kind.login.is_some());
        Ok(has_login.then(|| match failing.len() {
            0 => Finding::ok("no app reports that its login is not enforced"),
            count => {
                Finding::skipped(format!("{count} apps report a fault: {}", listing(&failing)))
            }
        }))
    }

    async fn check_clients(
        &self,
        platform: &Platform,
        runtimes: &[Cluster],
        identifying: Option<&Cluster>,
    ) -> Result<Finding> {
        let installation = &self.controller.installation;
        let mut copies = Vec::new();
        for runtime in runtimes {
            copies.extend(self.copies(runtime).await?);
        }
        let issued =
            copies.iter().filter(|(_, copy)| copy.records_client()).map(|(owner, _)| owner);
        let known = self.apps.by_key.keys().chain(issued.clone());
        let listed = ListedClients::list(platform, installation, identifying, known).await?;
        let (product, cure) = (platform.product(), platform.api.abilities().manual_deletion);

        let owners =
            listed.as_ref().map_or_else(|| issued.cloned().collect(), |it| it.owners.clone());
        let stranded = owners.iter().filter(|owner| self.has_lost_workspace(owner));
        let ids: Vec<_> = stranded.map(|owner| client_id(installation, owner)).collect();
        if !ids.is_empty() {
            let (count, ids) = (ids.len(), listing(&ids));
            bail!(
                "{count} belong to workspaces that no shard shows; {IF_DELETED}, \
                 {cure}: {ids}"
            );
        }

        let Some(ListedClients { unclaimed, .. }) = listed else {
            return Ok(Finding::skipped(
                "Dex lists clients only from 2.44 on, and not on its Kubernetes storage",
            ));
        };
        if !unclaimed.is_empty() {
            return Ok(Finding::skipped(format!(
                "{} name no installation on this runtime cluster and match no app; unless another \
                 installation uses this {product}, {cure}: {}",
                unclaimed.len(),
                listing(&unclaimed)
            )));
        }
        let is_orphan = |owner: &&Key| match self.apps.by_key.get(owner) {
            Some(app) => app.login_mode != LoginMode::Platform,
            None => self.apps.lacks(owner),
        };
        let orphans = owners.iter().filter(is_orphan).count();
        Ok(Finding::ok(format!("{} found, of which {orphans} await the sweep", owners.len())))
    }
}

/// Joins the first few items, and says how many more there are.
pub fn listing(items: &[String]) -> String {
    match items.split_at_checked(NAMED) {
        Some((named, rest)) if !rest.is_empty() => {
            format!("{} (and {} more)", named.join("; "), rest.len())
        }
        _ => items.join("; "),
    }
}
