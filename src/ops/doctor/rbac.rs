//! Checks, with access reviews, that the webhook and the controller have the permissions that this
//! config needs.

use anyhow::{Result, ensure};
use hostmark_webhook::{HostConflicts, Tenancy};
use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    apps::v1::Deployment,
    authorization::v1::{
        ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
        SubjectAccessReview, SubjectAccessReviewSpec,
    },
    coordination::v1::Lease,
    core::v1::{Namespace, PodSpec, Secret},
};

use super::{Doctor, Finding, Report};
use crate::{
    admission::ConflictCheck,
    cluster::{Cluster, Error, app_resource, kcp, route_resource},
    reconcile::{ClusterUse, Objects, Permission, TargetCluster},
};

/// How many of the missing permissions a fault names.
const NAMED_AT_MOST: usize = 4;

/// How the chart runs the webhook or the controller.
pub(super) struct Deployed {
    /// The user name of its ServiceAccount.
    account: String,
    args: Vec<String>,
}

impl Deployed {
    fn has_runtime_kubeconfig(&self) -> bool {
        self.args.iter().any(|arg| arg.starts_with("--runtime-kubeconfig"))
    }

    pub(super) fn elects_a_leader(&self) -> bool {
        self.args.iter().any(|arg| arg == "--leader-elect")
    }

    /// Returns the value of a flag that is passed as `--name=value`, as the chart passes them.
    pub(super) fn flag(&self, name: &str) -> Option<&str> {
        self.args.iter().find_map(|arg| arg.strip_prefix(name)?.strip_prefix('='))
    }
}

/// The permissions that one component needs on the home cluster and on the provider.
#[derive(Default)]
struct Needs {
    at_home: Vec<Permission>,
    at_provider: Vec<Permission>,
}

impl Doctor<'_> {
    pub(super) async fn check_webhook_rbac(&self, report: &mut Report) {
        if self.installation.config.admission().is_ok() {
            self.check_component("webhook", Self::webhook_needs, report).await;
        }
    }

    pub(super) async fn check_controller_rbac(&self, report: &mut Report) {
        if !self.installation.config.enabled_controllers().is_empty() {
            self.check_component("controller", Self::controller_needs, report).await;
        }
    }

    /// Checks the runtime cluster's permissions on the home cluster, which is the runtime cluster
    /// unless the deployed controller has been given another.
    pub(super) async fn check_home_as_runtime(&self, needs: &[Permission]) -> Result<Finding> {
        let Some(deployed) = self.deployed("controller").await? else {
            return Ok(self.not_deployed("controller"));
        };
        if deployed.has_runtime_kubeconfig() {
            let why = "the controller has a runtime cluster of its own; pass --runtime-kubeconfig";
            return Ok(Finding::skipped(why));
        }
        check(&self.installation.home, Some(&deployed.account), needs).await
    }

    /// Whether the deployed controller has a runtime cluster other than the home cluster.
    pub(in crate::ops) async fn has_own_runtime_cluster(&self) -> bool {
        let deployed = self.deployed("controller").await.ok().flatten();
        deployed.is_some_and(|deployed| deployed.has_runtime_kubeconfig())
    }

    /// Reads the pod template of the chart's Deployment of `component`.
    pub(super) async fn pod_spec(&self, component: &str) -> Result<Option<PodSpec>> {
        let deployments =
            self.installation.home.namespaced::<Deployment>(&self.installation.namespace);
        let deployment = deployments.get(&format!("{}-{component}", self.name)).await?;
        Ok(deployment.and_then(|deployment| deployment.spec?.template.spec))
    }

    async fn check_component(
        &self,
        component: &str,
        needs: fn(&Self, &Deployed) -> Needs,
        report: &mut Report,
    ) {
        let deployed = match self.deployed(component).await {
            Ok(Some(deployed)) => deployed,
            other => {
                report.add("rbac", component, other.map(|_| self.not_deployed(component)));
                return;
            }
        };
        let Needs { mut at_home, at_provider } = needs(self, &deployed);
        if self.installation.config.tenancy == Tenancy::Kcp {
            let finding = check(&self.installation.provider, None, &at_provider).await;
            report.add("rbac", &format!("{component} in kcp"), finding);
        } else {
            at_home.extend(at_provider);
        }
        let finding = check(&self.installation.home, Some(&deployed.account), &at_home).await;
        report.add("rbac", component, finding);
    }

    pub(super) async fn deployed(&self, component: &str) -> Result<Option<Deployed>> {
        let Some(pod) = self.pod_spec(component).await? else { return Ok(None) };
        let Some(name) = pod.service_account_name else { return Ok(None) };
        let account = format!("system:serviceaccount:{}:{name}", self.installation.namespace);
        let args = pod.containers.into_iter().next().and_then(|container| container.args);
        Ok(Some(Deployed { account, args: args.unwrap_or_default() }))
    }

    pub(super) fn not_deployed(&self, component: &str) -> Finding {
        Finding::skipped(format!(
            "there is no Deployment {}-{component} in {}; see --namespace and --name",
            self.name, self.installation.namespace
        ))
    }

    fn webhook_needs(&self, deployed: &Deployed) -> Needs {
        let config = &self.installation.config;
        let mut needs = Needs::default();
        // The chart passes this flag only if certificates are self-managed.
        if let Some(secret) = deployed.flag("--tls-secret") {
            let on_secret = Permission::on::<Secret>(&["get", "list", "watch", "create", "patch"]);
            needs.at_home.push(on_secret.in_namespace(&self.installation.namespace).named(secret));
            let verbs = &["get", "list", "watch", "patch"];
            needs.at_provider.extend([
                Permission::on::<MutatingWebhookConfiguration>(verbs).named(self.name),
                Permission::on::<ValidatingWebhookConfiguration>(verbs).named(self.name),
            ]);
        }
        let on_apps = |kind, verbs| Permission::on_custom(app_resource(kind), verbs);
        match (config.host_conflicts.action(), config.tenancy) {
            (HostConflicts::Ignore, _) => {
                let scaled = config.kinds.iter().filter(|kind| kind.scale.is_some());
                needs.at_provider.extend(scaled.map(|kind| on_apps(kind, &["get"])));
            }
            (_, Tenancy::Kcp) => needs.at_provider.push(self.to_find_shards()),
            (_, Tenancy::Namespace) => {
                needs
                    .at_provider
                    .extend(config.kinds.iter().map(|kind| on_apps(kind, Permission::READ)));
            }
        }
        for kind in &config.routes.kinds {
            needs.at_home.push(Permission::on_custom(route_resource(*kind), Permission::READ));
        }
        if config.host_conflicts == ConflictCheck::Reserve {
            let on_leases = Permission::on::<Lease>(&["get", "list", "create", "patch", "delete"]);
            needs.at_home.push(on_leases.in_namespace(&self.installation.namespace));
        }
        if !config.label_keys().is_empty() {
            needs.at_home.push(Permission::on::<Namespace>(Permission::READ));
        }
        needs
    }

    fn controller_needs(&self, deployed: &Deployed) -> Needs {
        let config = &self.installation.config;
        let mut needs = Needs::default();
        if let Some(lease) = deployed.flag("--lease-name") {
            let on_lease = Permission::on::<Lease>(&["get", "create", "patch"]);
            needs.at_home.push(on_lease.in_namespace(&self.installation.namespace).named(lease));
        }
        for controller in config.enabled_controllers() {
            match (controller.reconciles().objects, config.tenancy) {
                (Objects::AtHome { resource, namespace }, _) => {
                    needs.at_home.extend(Permission::to_reconcile(resource, &namespace));
                }
                // Under kcp, apps are reached through the export, and not through RBAC on each kind.
                (Objects::Apps, Tenancy::Kcp) => needs.at_provider.push(self.to_find_shards()),
                (Objects::Apps, Tenancy::Namespace) => {
                    for kind in config.kinds.iter().filter(|kind| kind.is_bridged()) {
                        needs.at_provider.extend(Permission::to_reconcile(app_resource(kind), ""));
                    }
                }
            }
        }
        for ClusterUse { cluster, permissions } in self.cluster_uses() {
            match cluster {
                TargetCluster::Home => needs.at_home.extend(permissions),
                TargetCluster::Provider => needs.at_provider.extend(permissions),
                TargetCluster::Runtime | TargetCluster::Other { .. } => {}
            }
        }
        needs
    }

    fn to_find_shards(&self) -> Permission {
        let slice = self.installation.config.kcp.endpoint_slice();
        Permission::on_custom(kcp::endpoint_slices(), Permission::READ).named(slice)
    }
}

/// Checks the permissions of a ServiceAccount, or without one, those of the kubeconfig's own user.
pub async fn check(
    cluster: &Cluster,
    account: Option<&str>,
    needs: &[Permission],
) -> Result<Finding> {
    let mut lacking = Vec::new();
    for permission in needs {
        for verb in permission.verbs {
            match is_allowed(cluster, account, permission, verb).await {
                Ok(true) => {}
                Ok(false) => lacking.push(permission.describe(verb)),
                Err(error) if error.code() == Some(403) => {
                    let prefix = if account.is_some() { "" } else { "self" };
                    let why = format!("you may not create {prefix}subjectaccessreviews");
                    return Ok(Finding::skipped(why));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
    let who = account.unwrap_or("the kubeconfig's user");
    let count = lacking.len();
    lacking.truncate(NAMED_AT_MOST);
    ensure!(
        count == 0,
        "{who} lacks {count} permissions: {}; upgrade the chart's release there with this config",
        lacking.join(", ")
    );
    Ok(Finding::ok(format!("{who} may do all that it needs")))
}

async fn is_allowed(
    cluster: &Cluster,
    account: Option<&str>,
    permission: &Permission,
    verb: &str,
) -> Result<bool, Error> {
    let resource_attributes = Some(ResourceAttributes {
        verb: Some(verb.to_owned()),
        group: Some(permission.resource.group.clone()),
        resource: Some(permission.resource.plural.clone()),
        subresource: Some(permission.subresource.to_owned()),
        namespace: Some(permission.namespace.clone()),
        name: Some(permission.name.clone()),
        ..ResourceAttributes::default()
    });
    let status = if let Some(account) = account {
        let spec = SubjectAccessReviewSpec {
            resource_attributes,
            user: Some(account.to_owned()),
            groups: Some(vec!["system:serviceaccounts".into(), "system:authenticated".into()]),
            ..SubjectAccessReviewSpec::default()
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        cluster.all::<SubjectAccessReview>().create(&review).await?.status
    } else {
        let spec =
            SelfSubjectAccessReviewSpec { resource_attributes, non_resource_attributes: None };
        let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
        cluster.all::<SelfSubjectAccessReview>().create(&review).await?.status
    };
    Ok(status.is_some_and(|status| status.allowed))
}
