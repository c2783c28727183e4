//! Warning Events, which are recorded when something goes wrong with an object, and not again.

use std::cmp::Reverse;

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};

use super::Condition;
use crate::cluster::{Cluster, Error, Metadata, RawObject};

const COMPONENT: &str = "hostmark";

/// Records a Warning Event on `object`. A failure is ignored, because the condition or the log
/// says the same, and an installation may have no permission to write Events.
pub async fn record_warning(cluster: &Cluster, object: &RawObject, condition: &Condition) {
    let now = Time(Timestamp::now());
    let event = Event {
        metadata: ObjectMeta { generate_name: Some("hostmark-".into()), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some(object.api_version.clone()),
            kind: Some(object.kind.clone()),
            namespace: object.metadata.namespace.clone(),
            name: Some(object.name().to_owned()),
            uid: Some(object.uid().to_owned()),
            ..ObjectReference::default()
        },
        type_: Some("Warning".into()),
        reason: Some(condition.reason.into()),
        message: Some(condition.message.clone()),
        source: Some(EventSource { component: Some(COMPONENT.into()), host: None }),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        count: Some(1),
        ..Event::default()
    };
    if let Err(error) = cluster.namespaced::<Event>(namespace_for(object)).create(&event).await {
        tracing::debug!(%error, "cannot write an Event");
    }
}

/// Lists the Events that [`record_warning`] has recorded on `object`, the latest first.
pub async fn read_warnings(cluster: &Cluster, object: &RawObject) -> Result<Vec<Event>, Error> {
    let is_ours = |event: &Event| {
        event.involved_object.uid.as_deref() == Some(object.uid())
            && event.source.as_ref().and_then(|it| it.component.as_deref()) == Some(COMPONENT)
    };
    let (events, mut found) = (cluster.unparsed::<Event>(namespace_for(object)), Vec::new());
    events
        .for_each("", |_, json| found.extend(serde_json::from_str(json).ok().filter(is_ours)))
        .await?;
    found.sort_by_key(|event| Reverse(event.last_timestamp.as_ref().map(|time| time.0)));
    Ok(found)
}

/// Kubernetes keeps the Events of a cluster-scoped object in the default namespace.
fn namespace_for(object: &RawObject) -> &str {
    object.metadata.namespace.as_deref().unwrap_or("default")
}
