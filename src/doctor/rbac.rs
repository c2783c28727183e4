//! Whether each server may do what this config has it do, by asking the API server.

use anyhow::{Result, ensure};
use hostmark_webhook::{HostConflicts, Tenancy};
use serde_json::json;

use super::{Doctor, Finding, Lines};
use crate::{
    admission::CONFIGURATIONS,
    authpolicy,
    cluster::{Address, Cluster, Object, Resource},
    config::Config,
    shootauth,
};

const REVIEWS: &str = "authorization.k8s.io/v1";
const READ: &str = "get list watch";
const KEEP: &str = "get list watch create patch delete";
const NAMED_AT_MOST: usize = 4;

#[derive(Clone, Copy)]
pub enum Actor {
    Webhook,
    Controller,
}

pub struct Need {
    /// Separated by spaces.
    verbs: &'static str,
    address: Address,
    subresource: &'static str,
}

fn need(verbs: &'static str, address: Address) -> Need {
    Need { verbs, address, subresource: "" }
}

/// Of a kind whose objects get a finalizer and a status.
fn to_control(address: Address) -> [Need; 2] {
    [
        Need { subresource: "status", ..need("patch", address.clone()) },
        need("get list watch patch", address),
    ]
}

fn restarts(config: &Config) -> Option<Need> {
    config.bridge.restart_consumers.then(|| need("list patch", Resource::DEPLOYMENTS.all()))
}

pub fn at_runtime(config: &Config) -> Vec<Need> {
    let always =
        [need(KEEP, Resource::SECRETS.all()), need("get create", Resource::NAMESPACES.all())];
    always.into_iter().chain(restarts(config)).collect()
}

pub fn in_garden(config: &Config, garden: &str) -> Vec<Need> {
    let projects = config.shoot_auth.granted().filter(|(_, project)| project.garden == garden);
    let needs = projects.flat_map(|(_, project)| {
        [
            need("list watch patch", shootauth::SHOOTS.at(&project.namespace, "")),
            need(KEEP, Resource::CONFIG_MAPS.at(&project.namespace, "")),
        ]
    });
    needs.collect()
}

impl Doctor<'_> {
    /// The account and the arguments of one of the chart's Deployments.
    async fn deployed(&self, component: &str) -> Result<Option<(String, Vec<String>)>> {
        let (namespace, name) = (&self.site.namespace, format!("{}-{component}", self.name));
        let read = |deployment: Object| {
            let pod: serde_json::Value = deployment.spec.get("template").get("spec").parse()?;
            let account = format!(
                "system:serviceaccount:{namespace}:{}",
                pod["serviceAccountName"].as_str()?
            );
            Some((
                account,
                serde_json::from_value(pod["containers"][0]["args"].clone()).unwrap_or_default(),
            ))
        };
        Ok(self.site.home.get(&Resource::DEPLOYMENTS.at(namespace, &name)).await?.and_then(read))
    }

    pub(super) async fn rbac_at_home(&self, actor: Actor, lines: &mut Lines) {
        let site = self.site;
        let (component, runs) = match actor {
            Actor::Webhook => ("webhook", site.config.admission().is_ok()),
            Actor::Controller => ("controller", site.config.enables_a_controller()),
        };
        if !runs {
            return;
        }
        let (account, args) = match self.deployed(component).await {
            Ok(Some(deployed)) => deployed,
            other => {
                lines.add("rbac", component, other.map(|_| self.not_deployed(component)));
                return;
            }
        };
        let flag =
            |name: &str| args.iter().find_map(|arg| arg.strip_prefix(name)?.strip_prefix('='));
        let (mut at_home, at_provider) = match actor {
            Actor::Webhook => self.of_webhook(flag("--tls-secret")),
            Actor::Controller => self.of_controller(flag("--lease-name")),
        };
        if site.config.tenancy == Tenancy::Kcp {
            let subject = format!("{component} in kcp");
            lines.add("rbac", subject, check(&site.provider, None, &at_provider).await);
        } else {
            at_home.extend(at_provider);
        }
        lines.add("rbac", component, check(&site.home, Some(&account), &at_home).await);
    }

    /// Without `--runtime-kubeconfig`, for which the controller itself may have a reason.
    pub(super) async fn rbac_of_home_as_runtime(&self, needs: &[Need]) -> Result<Finding> {
        match self.deployed("controller").await? {
            Some((_, args)) if args.iter().any(|arg| arg.starts_with("--runtime-kubeconfig")) => {
                Ok(Finding::Skipped(
                    "the controller has a runtime cluster of its own; pass --runtime-kubeconfig"
                        .to_owned(),
                ))
            }
            Some((account, _)) => check(&self.site.home, Some(&account), needs).await,
            None => Ok(self.not_deployed("controller")),
        }
    }

    fn not_deployed(&self, component: &str) -> Finding {
        let (namespace, name) = (&self.site.namespace, self.name);
        Finding::Skipped(format!(
            "there is no Deployment {name}-{component} in {namespace}; see --namespace and --name"
        ))
    }

    /// Its needs at home, and where the apps are offered.
    fn of_webhook(&self, self_managed_secret: Option<&str>) -> (Vec<Need>, Vec<Need>) {
        let (config, mut at_home, mut at_provider) = (&self.site.config, Vec::new(), Vec::new());
        if let Some(secret) = self_managed_secret {
            at_home.push(need(
                "get list watch create patch",
                Resource::SECRETS.at(&self.site.namespace, secret),
            ));
            at_provider.extend(
                CONFIGURATIONS.map(|kind| need("get list watch patch", kind.at("", self.name))),
            );
        }
        match config.tenancy {
            _ if config.host_conflicts == HostConflicts::Ignore => {}
            Tenancy::Kcp => at_provider.push(need(READ, config.kcp.endpoint_slice())),
            Tenancy::Namespace => at_provider.extend(
                config.kinds.iter().map(|kind| need("list watch", Resource::of(kind).all())),
            ),
        }
        (at_home, at_provider)
    }

    fn of_controller(&self, lease: Option<&str>) -> (Vec<Need>, Vec<Need>) {
        let (config, mut at_home, mut at_provider) = (&self.site.config, Vec::new(), Vec::new());
        at_home.extend(
            lease.map(|name| {
                need("get create patch", Resource::LEASES.at(&self.site.namespace, name))
            }),
        );
        at_home.extend(self.site.controlled().flat_map(|(collection, _)| to_control(collection)));
        match config.tenancy {
            _ if !config.bridge.enabled => {}
            Tenancy::Kcp => at_provider.push(need(READ, config.kcp.endpoint_slice())),
            Tenancy::Namespace => {
                let kinds = config.kinds.iter().filter(|kind| kind.credentials);
                at_provider.extend(kinds.flat_map(|kind| to_control(Resource::of(kind).all())));
                at_provider.push(need(READ, Resource::SECRETS.at("", config.bridge.source.name())));
            }
        }
        if config.auth_policy.enabled {
            at_home.push(need(READ, authpolicy::MODELS.all()));
            at_home.push(need("list watch", authpolicy::ROUTES.all()));
            at_home.push(need(KEEP, authpolicy::AUTH_POLICIES.all()));
            let asks = config.auth_policy.has_default_audience();
            at_home.extend(asks.then(|| need("get", authpolicy::openshift_authentication())));
        }
        if config.oauth.enabled {
            at_home
                .extend([need(KEEP, Resource::SECRETS.all())].into_iter().chain(restarts(config)));
        }
        let sources = config.shoot_auth.granted().filter(|_| config.shoot_auth.enabled);
        at_home.extend(
            sources.map(|(namespace, _)| need(READ, Resource::CONFIG_MAPS.at(namespace, ""))),
        );
        (at_home, at_provider)
    }
}

/// For a service account, or else for whoever the cluster's kubeconfig is.
pub async fn check(cluster: &Cluster, account: Option<&str>, needs: &[Need]) -> Result<Finding> {
    let plural =
        if account.is_some() { "subjectaccessreviews" } else { "selfsubjectaccessreviews" };
    let reviews = Resource::new(REVIEWS, plural).all();
    let mut lacking = Vec::new();
    for Need { verbs, address, subresource } in needs {
        for verb in verbs.split(' ') {
            let Address { resource, namespace, name } = address;
            let mut spec = json!({"resourceAttributes": {
                "verb": verb, "group": resource.group(), "resource": resource.plural(),
                "subresource": subresource, "namespace": namespace, "name": name,
            }});
            if let Some(account) = account {
                spec["user"] = account.into();
                spec["groups"] = json!(["system:serviceaccounts", "system:authenticated"]);
            }
            let kind =
                if account.is_some() { "SubjectAccessReview" } else { "SelfSubjectAccessReview" };
            let answer = match cluster
                .create(&reviews, &json!({"apiVersion": REVIEWS, "kind": kind, "spec": spec}))
                .await
            {
                Err(error) if error.code() == Some(403) => {
                    return Ok(Finding::Skipped(format!("you may not create {plural}")));
                }
                other => other?,
            };
            if answer.status.get("allowed").parse() != Some(true) {
                lacking.push(format!("{verb} {address} {subresource}").trim_end().to_owned());
            }
        }
    }
    let (who, count) = (account.unwrap_or("the kubeconfig's user"), lacking.len());
    lacking.truncate(NAMED_AT_MOST);
    ensure!(
        count == 0,
        "{who} lacks {count} permissions: {}; upgrade the chart's release there with this config",
        lacking.join(", ")
    );
    Ok(Finding::Fine(format!("{who} may do all that it needs")))
}
