//! Checks that a replica of the controller is the leader.
//!
//! The check waits to see the Lease renewed. The time in the Lease comes from the leader's clock, so
//! comparing it with this machine's could pass a dead leader or fail a live one.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::coordination::v1::Lease;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::{Doctor, Finding};
use crate::cluster::{Api, RawObject};

const POLL: Duration = Duration::from_millis(250);
/// The longest wait for a renewal, however long the Lease lasts.
const MAX_WAIT: Duration = Duration::from_mins(1);
const CURE: &str = "check that the controller's pods run, and read their log";

/// The fault of a Lease that does not exist.
#[derive(Debug, thiserror::Error)]
#[error("no replica has taken {0}; {cure}", cure = CURE)]
pub struct NeverTaken(String);

/// The part of a Lease's `spec` that shows a leader at work.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Renewal {
    holder_identity: String,
    renew_time: String,
    lease_duration_seconds: u64,
}

impl Doctor<'_> {
    pub(in crate::ops) async fn check_leader(&self) -> Result<Finding> {
        let deployed = self.deployed("controller").await?;
        if deployed.as_ref().is_some_and(|deployed| !deployed.elects_a_leader()) {
            let why = "it runs without --leader-elect, so no Lease shows whether it is alive";
            return Ok(Finding::skipped(why));
        }
        // A controller that runs outside the chart may hold a Lease of the chart's name all the same.
        let usual_name = format!("{}-controller", self.name);
        let name = deployed.as_ref().and_then(|deployed| deployed.flag("--lease-name"));
        let name = name.unwrap_or(&usual_name);

        let leases = self.installation.home.unparsed::<Lease>(&self.installation.namespace);
        match read(&leases, name).await? {
            Some(first) => await_renewal(&leases, name, &first).await,
            None if deployed.is_none() => Ok(self.not_deployed("controller")),
            None => bail!(NeverTaken(leases.describe(name))),
        }
    }
}

/// Waits for a renewal after the `first`, for as long as a successor would.
async fn await_renewal(leases: &Api<RawObject>, name: &str, first: &Renewal) -> Result<Finding> {
    let duration = Duration::from_secs(first.lease_duration_seconds);
    let deadline = Instant::now() + duration.min(MAX_WAIT);
    while Instant::now() < deadline {
        sleep(POLL).await;
        let Some(latest) = read(leases, name).await? else { continue };
        if latest.renew_time != first.renew_time && !latest.holder_identity.is_empty() {
            return Ok(Finding::ok(format!("{:?} is renewing the Lease", latest.holder_identity)));
        }
    }
    let lease = leases.describe(name);
    if duration > MAX_WAIT {
        return Ok(Finding::skipped(format!(
            "{lease} was not renewed in {MAX_WAIT:?}, but it lasts {duration:?}"
        )));
    }
    bail!("no replica renewed {lease} in {duration:?}, so nothing is reconciled; {CURE}")
}

async fn read(leases: &Api<RawObject>, name: &str) -> Result<Option<Renewal>> {
    let lease = leases.get(name).await;
    let lease = lease.with_context(|| format!("cannot read {}", leases.describe(name)))?;
    Ok(lease.map(|lease| lease.spec.parse().unwrap_or_default()))
}
