//! The proof of all the rest: a create that is not stored comes back stamped.

use anyhow::{Result, bail, ensure};
use hostmark_webhook::{Admission, Kind, Mode, Tenancy, names};
use serde_json::{Value, json};

use super::{Finding, schema::Schema};
use crate::{
    bridge::BINDINGS,
    cluster::{Cluster, Error, Object, Resource, Trial},
    site::Site,
};

const NAME: &str = "hostmark-doctor";

/// Where to try, and with what.
struct Probe {
    cluster: Cluster,
    tenant: String,
    namespace: String,
    spec: Value,
}

pub async fn check(
    site: &Site,
    admission: &Admission,
    kind: &Kind,
    schema: &Schema,
) -> Result<Finding> {
    let mut inconclusive = "no workspace has bound the export yet".to_owned();
    for Probe { cluster, tenant, namespace, spec } in probes(site, kind, schema).await? {
        let Trial { answer, warnings } =
            cluster.dry_run(&Resource::of(kind).at(&namespace, ""), &app(kind, spec)).await?;
        match answer {
            Ok(_) if admission.mode == Mode::Observe => {
                let observed = warnings.iter().any(|warning| warning.contains(Mode::OBSERVING));
                ensure!(
                    observed,
                    "no webhook in observe mode answered; check its pods, and that it runs with this config"
                );
                return Ok(Finding::Fine("the webhook observed it".to_owned()));
            }
            Ok(stored) => return stamped(&stored, admission, kind, &tenant),
            Err(Error::Refused { message, .. }) if message.contains("failed calling webhook") => {
                bail!(
                    "the API server cannot call a webhook; check the webhook's pods, Service and certificate: {message}"
                )
            }
            // A rule, a quota or a pattern can refuse the probe although nothing is wrong.
            Err(error) => {
                inconclusive = format!("no probe was admitted: {:.300}", error.to_string());
            }
        }
    }
    Ok(Finding::Skipped(inconclusive))
}

fn stamped(stored: &Value, admission: &Admission, kind: &Kind, tenant: &str) -> Result<Finding> {
    let root = kind.root_keys().fold(stored, |parent, key| &parent[key]);
    let secret_named =
        !kind.credentials || root["credentialsSecretName"] == names::credentials_secret_name(NAME);
    let Some(host) =
        root["expose"]["fqdn"].as_str().filter(|host| !host.is_empty() && secret_named)
    else {
        bail!(
            "it came back without a stamp; see the registration and crd checks, and the webhook's mode"
        )
    };
    ensure!(
        names::is_valid_host(host, NAME, tenant, [&admission.base_domain]),
        "it came back as {host}, so the webhook runs with another baseDomain or tenancy; roll this config out"
    );
    Ok(Finding::Fine(format!("it came back as {host}")))
}

/// A stored app's `spec` is known to suit the schema. Failing that, one is made up.
async fn probes(site: &Site, kind: &Kind, schema: &Schema) -> Result<Vec<Probe>> {
    let (tenancy, mut probes) = (site.config.tenancy, Vec::new());
    for shard in site.shards.list().await? {
        let everybody = shard.of_tenant(tenancy, Cluster::EVERY_WORKSPACE);
        let probe = |tenant: &str, namespace: &str, spec| Probe {
            cluster: shard.of_tenant(tenancy, tenant),
            tenant: tenant.to_owned(),
            namespace: if schema.namespaced { namespace } else { "" }.to_owned(),
            spec,
        };
        let like =
            |app: Object| Some(probe(app.tenant(tenancy)?, app.namespace(), app.spec.parse()?));
        probes.extend(everybody.sample(&Resource::of(kind).all()).await?.and_then(like));
        probes.extend(match tenancy {
            Tenancy::Namespace => {
                Some(probe(&site.namespace, &site.namespace, schema.least_spec()))
            }
            Tenancy::Kcp => {
                let binding = everybody.sample(&BINDINGS.all()).await?.unwrap_or_default();
                binding.tenant(tenancy).map(|tenant| probe(tenant, "default", schema.least_spec()))
            }
        });
    }
    Ok(probes)
}

/// Exposed, and without a stamp.
fn app(kind: &Kind, spec: Value) -> Value {
    let mut app = json!({"apiVersion": format!("{}/{}", kind.group, kind.version), "kind": kind.kind, "metadata": {"name": NAME}});
    app["spec"] = spec;
    let bare = json!({"expose": {"fqdn": null, "hostnamePrefix": null, "enabled": true}, "credentialsSecretName": null});
    let keys: Vec<_> = kind.root_keys().collect();
    json_patch::merge(&mut app, &keys.into_iter().rfold(bare, |inner, key| json!({key: inner})));
    app
}
