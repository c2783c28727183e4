//! Computes an `OAuthClient`'s status from the outcome of a reconcile and from its Secret.

use jiff::Timestamp;
use serde_json::json;

use super::{
    client::{Client, READY, SYNCED},
    secret::ClientSecret,
};
use crate::{
    api::oauth_client::Status,
    cluster::{Api, FailureClass, RawObject},
    idp::{self, Abilities, SecretState},
    reconcile::{Condition, StoredCondition, Undone, WriteError, Writes},
};

/// How a reconcile ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The client is being deleted, and the controller is done with it.
    Finalized,
    InSync,
    /// The application was edited, and cannot be repaired. Each entry describes one field that differs.
    Drifted(Vec<String>),
    /// An administrator has disabled the application.
    Disabled,
    /// The application still exists, but its name has lost the marker.
    MarkerRemoved,
    /// An application that hostmark did not make has this client ID.
    ClientIdTaken(String),
    /// No grant covers the provider, scope or redirect URI that is named here.
    NotGranted(String),
    /// The namespace has reached this limit.
    TooManyClients(usize),
    UnknownProvider,
    /// A Secret of the wanted name exists, and is not this client's.
    SecretConflict,
    SecretImmutable,
    ProviderFailed(idp::Error),
    /// A write to the cluster failed.
    WriteRefused(FailureClass),
    Undone(Undone),
}

/// What the status says of a client's provider.
pub struct InProvider {
    pub abilities: &'static Abilities,
    pub secret: SecretState,
}

/// A status that a client should have, and does not have yet.
pub struct StatusUpdate {
    ready: Condition,
    pub synced: Condition,
    fields: Status,
}

impl StatusUpdate {
    /// Computes the client's status. Returns `None` if the client has it already, or is finalized.
    pub fn due(
        outcome: &Outcome,
        client: &Client,
        secret: Option<&ClientSecret>,
        provider: Option<&InProvider>,
    ) -> Option<Self> {
        let secret_name = &client.spec.secret_name;
        let secret = secret.filter(|secret| secret.is_ours);
        let synced = synced(outcome, secret_name, provider)?;
        let ready = if is_ready(outcome, secret) {
            let message = format!("the credentials are in the Secret {secret_name}");
            Condition { is_true: true, reason: "Published", message }
        } else {
            Condition { is_true: false, ..synced.clone() }
        };
        let update = Self { ready, synced, fields: fields(client, secret, provider) };
        (!update.is_stored_on(client)).then_some(update)
    }

    fn is_stored_on(&self, client: &Client) -> bool {
        let is_stored = |wanted: &Condition, stored: Option<&StoredCondition>| {
            stored.is_some_and(|stored| stored.matches(wanted, client.generation))
        };
        self.fields == client.status
            && is_stored(&self.ready, client.ready.as_ref())
            && is_stored(&self.synced, client.synced.as_ref())
    }

    /// Gives `object` this status.
    pub async fn write(
        &self,
        writes: Writes<'_>,
        api: &Api<RawObject>,
        object: &RawObject,
    ) -> Result<(), WriteError> {
        let conditions = [(READY, &self.ready), (SYNCED, &self.synced)];
        let is_as_sent =
            |stored: &RawObject| Client::parse(stored).is_some_and(|it| self.is_stored_on(&it));
        writes.set_status(api, object, &conditions, &json!(self.fields), is_as_sent).await
    }
}

/// Returns the reason and message of the Event for an application that had to be created again.
pub fn recreated(product: &str) -> Condition {
    let message = format!(
        "the application was gone from {product}, and was created again with new credentials"
    );
    Condition { is_true: false, reason: "Recreated", message }
}

/// Returns the `Synced` condition, which a finalized client does not need.
fn synced(
    outcome: &Outcome,
    secret_name: &str,
    provider: Option<&InProvider>,
) -> Option<Condition> {
    let product = provider.map_or("the provider", |it| it.abilities.product);
    let (reason, message) = match outcome {
        Outcome::Finalized => return None,
        Outcome::Undone(undone) => return Some(undone.condition()),
        Outcome::InSync => {
            let note = provider.map(|it| it.secret.overlap.note(it.abilities)).unwrap_or_default();
            ("InSync", format!("the application in {product} is as specified{note}"))
        }
        Outcome::Drifted(differences) => (
            "Drifted",
            format!(
                "{}; undo that in {product}, as recreating it would sign every user out",
                differences.join("; ")
            ),
        ),
        Outcome::Disabled => (
            "ClientDisabled",
            format!(
                "the application is disabled in {product}, so nobody can sign in; ask an \
                 administrator to enable it"
            ),
        ),
        Outcome::MarkerRemoved => (
            "MarkerRemoved",
            "displayName in GitLab has lost the [hostmark:...] marker that shows the application \
             to be ours; put it back, or delete the application there"
                .to_owned(),
        ),
        Outcome::ClientIdTaken(id) => (
            "ClientIDTaken",
            format!(
                "{product} has a client {id} that hostmark did not make, and leaves alone; ask an \
                 administrator to delete it, or give this OAuthClient another name"
            ),
        ),
        Outcome::NotGranted(what) => (
            "NotGranted",
            format!("this namespace has no grant for {what}; ask an administrator for one"),
        ),
        Outcome::TooManyClients(max) => (
            "TooManyClients",
            format!(
                "this namespace may have {max} applications, retained ones included; delete one"
            ),
        ),
        Outcome::UnknownProvider => (
            "UnknownProvider",
            "its provider is no longer configured; restore that, or set deletionPolicy to Retain"
                .to_owned(),
        ),
        Outcome::SecretConflict => (
            "SecretConflict",
            format!(
                "the Secret {secret_name} is not this client's; delete it, or use another \
                 secretName"
            ),
        ),
        Outcome::SecretImmutable => (
            "SecretImmutable",
            format!(
                "new credentials are due, but the Secret {secret_name} is immutable; delete it"
            ),
        ),
        Outcome::ProviderFailed(error @ idp::Error::RateLimited(_)) => {
            ("RateLimited", error.to_string())
        }
        Outcome::ProviderFailed(error) => {
            ("ProviderError", format!("{error}; hostmark keeps trying"))
        }
        Outcome::WriteRefused(class) => {
            let (summary, cure) = (class.summary(), class.cure());
            let message = format!(
                "a write of the Secret {secret_name}, of a Deployment that uses it or of this \
                 client failed, as the cluster {summary}; {cure}"
            );
            ("WriteRefused", message)
        }
    };
    Some(Condition { is_true: *outcome == Outcome::InSync, reason, message })
}

/// Whether the Secret can be used. Stored credentials keep working through most failures, such as
/// an outage of the provider, so those leave a client ready.
fn is_ready(outcome: &Outcome, secret: Option<&ClientSecret>) -> bool {
    if matches!(
        outcome,
        Outcome::NotGranted(_)
            | Outcome::TooManyClients(_)
            | Outcome::ClientIdTaken(_)
            | Outcome::Disabled
    ) {
        return false;
    }
    secret.is_some_and(|secret| secret.client_id.is_some() && !secret.is_renewing)
}

/// Computes the fields of the status other than its conditions.
fn fields(client: &Client, secret: Option<&ClientSecret>, provider: Option<&InProvider>) -> Status {
    let stored_id = secret.and_then(|secret| secret.client_id.as_ref());
    let client_id = stored_id.or(client.status.client_id.as_ref());
    let last_renewal = secret.and_then(|secret| secret.issued_at);
    let by_period = secret.and_then(|secret| secret.next_renewal(&client.spec));
    let next_renewal =
        by_period.into_iter().chain(provider.and_then(|it| it.secret.renew_by())).min();
    let in_whole_seconds = |time: Timestamp| format!("{time:.0}");
    Status {
        observed_generation: client.generation,
        // The ID is cut short because a tenant can put text of any length in the Secret.
        client_id: client_id.map(|id| format!("{id:.255}")),
        last_renewal_time: last_renewal.map(in_whole_seconds),
        next_renewal_time: next_renewal.map(in_whole_seconds),
    }
}
