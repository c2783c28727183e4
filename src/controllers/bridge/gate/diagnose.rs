//! The check of one cluster's gates for `hostmark doctor`.

use anyhow::{Context, Result, ensure};

use super::{GATES, in_use, is_gate_of, policy::Policy};
use crate::{
    cluster::{Cluster, RawObject},
    controllers::bridge::{BridgeController, diagnose::listing, inventory::Apps},
    reconcile::Finding,
};

/// Fails for a missing CRD, and for the policies of a `login` that has left the config. Returns
/// `None` if no kind has `login`, and nothing is seen to remain of one.
pub async fn check_policies(
    controller: &BridgeController,
    apps: &Apps,
    runtime: &Cluster,
) -> Result<Option<Finding>> {
    let (mut count, mut orphans, mut remaining) = (0, 0, Vec::new());
    for gate in GATES.iter().copied() {
        let resource = gate.resource();
        let name = format!("{}.{}", resource.plural, resource.group);
        let visit = |object: RawObject, _: &str| {
            let Some((key, _)) = Policy::cache_entry(&object, gate, controller) else { return };
            count += 1;
            orphans += usize::from(apps.lacks(&key.owner));
            if !controller.kind_of(&key.owner).is_some_and(|kind| is_gate_of(gate, kind)) {
                remaining.push(format!("kubectl -n {} delete {name} {}", key.namespace, key.name));
            }
        };
        let api = runtime.custom(&resource, "");
        let listed = api.for_each(&controller.installation.selector(), visit).await;
        // Without `login`, the chart grants no permission on policies.
        if controller.kinds.iter().any(|kind| is_gate_of(gate, kind)) {
            let is_served = listed.with_context(|| format!("cannot list {name}"))?;
            ensure!(is_served, "{name} is not served; install the gateway and its CRDs");
        }
    }
    ensure!(
        remaining.is_empty(),
        "{} policies remain of a login that has left the config, and keep their routes shut; \
         once a route has another gate or may be open, run: {}",
        remaining.len(),
        listing(&remaining)
    );
    if in_use(&controller.kinds).next().is_none() {
        return Ok(None);
    }
    let routes = super::routes();
    let served = runtime.discover(&routes.group, &routes.version).await?;
    ensure!(
        served.iter().any(|it| it.name == routes.plural),
        "HTTPRoute is not served; install the CRDs of the Gateway API"
    );
    Ok(Some(Finding::ok(format!(
        "{count} policies found, of which {orphans} have no app and go once their routes do"
    ))))
}
