//! Whether the API server is told to call us for what the config says.

use anyhow::{Result, bail, ensure};
use hostmark_webhook::{Kind, Mode};
use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;

use super::Finding;
use crate::{
    admission::{Registration, Webhook},
    cluster::Cluster,
    config::Config,
};

const CURE: &str = "upgrade the chart with this config";

pub async fn read(provider: &Cluster, name: &str) -> Result<Vec<Webhook>> {
    let configurations = Registration::new(provider.clone(), name).read().await?;
    let webhooks: Vec<_> = configurations.into_iter().flat_map(|found| found.webhooks).collect();
    ensure!(
        !webhooks.is_empty(),
        "no webhook configuration has this name; install the chart, or pass --name"
    );
    Ok(webhooks)
}

pub fn check(webhooks: &[Webhook], config: &Config) -> Result<Finding> {
    let mut routes: Vec<_> = webhooks.iter().map(Webhook::route).collect();
    routes.sort_unstable();
    ensure!(
        routes == ["admit"] || routes == ["mutate", "validate"],
        "it calls {routes:?}, but must call mutate and validate, or admit alone; {CURE}"
    );
    for webhook in webhooks {
        let name = &webhook.name;
        ensure!(
            !webhook.has_a_selector(),
            "{name} has a selector, so some apps pass unseen; remove that"
        );
        match (config.mode, webhook.failure_policy.as_str()) {
            (Mode::Observe, "Fail") => bail!(
                "{name} has failurePolicy Fail, so an outage in observe mode would block writes; {CURE}"
            ),
            (Mode::Enforce, "Ignore") => bail!(
                "{name} has failurePolicy Ignore, so an outage would let unstamped apps in; {CURE}, and failurePolicy Fail"
            ),
            _ => {}
        }
        for kind in config.kinds.iter() {
            let covered =
                |operation| webhook.rules.iter().any(|rule| covers(rule, kind, operation));
            if let Some(operation) =
                ["CREATE", "UPDATE"].into_iter().find(|operation| !covered(operation))
            {
                bail!(
                    "{name} is not called for {operation} of {} {}; {CURE}",
                    kind.qualified(),
                    kind.version
                );
            }
        }
        let mut resources = webhook.rules.iter().flat_map(|rule| rule.resources.iter().flatten());
        let is_known = |resource: &String| {
            resource == "*" || config.kinds.iter().any(|kind| kind.resource == *resource)
        };
        if let Some(resource) = resources.find(|resource| !is_known(resource)) {
            bail!("{name} is called for {resource}, which the config does not list; {CURE}");
        }
    }
    Ok(Finding::Fine("it matches the config".to_owned()))
}

fn covers(rule: &RuleWithOperations, kind: &Kind, operation: &str) -> bool {
    let lists = [&rule.api_groups, &rule.api_versions, &rule.resources, &rule.operations];
    lists
        .into_iter()
        .zip([&*kind.group, &kind.version, &kind.resource, operation])
        .all(|(list, wanted)| list.iter().flatten().any(|entry| entry == wanted || entry == "*"))
}
