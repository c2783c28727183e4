//! Events, which mark a change for the worse.

use jiff::Timestamp;
use serde_json::json;

use super::Verdict;
use crate::cluster::{Cluster, Object, Resource};

/// Best effort: the condition says the same, and we may not be allowed to write Events at all.
pub async fn warn(cluster: &Cluster, object: &Object, verdict: &Verdict) {
    let now = format!("{:.0}", Timestamp::now());
    let event = json!({
        // kcp does not infer these two from the URL.
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": "hostmark-"},
        "involvedObject": {
            "apiVersion": object.api_version,
            "kind": object.kind,
            "namespace": object.namespace(),
            "name": object.name(),
            "uid": object.uid(),
        },
        "type": "Warning",
        "reason": verdict.reason,
        "message": verdict.message,
        "source": {"component": "hostmark"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    let events = Resource::EVENTS.at(object.namespace_or_default(), "");
    if let Err(error) = cluster.create(&events, &event).await {
        tracing::debug!(%error, "cannot write an Event");
    }
}
