//! Decides which writes are due for one client. It does no I/O and reads no clock.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    client::Client,
    config::Allowance,
    listing::Listing,
    marker::Marker,
    proof::{Evidence, name_to_create},
    provider::ListResult,
    secret::ClientSecret,
    status::Outcome,
};
use crate::{
    api::oauth_client::Spec,
    idp::{Abilities, Client as Application},
};

/// Everything that a plan depends on.
pub struct Snapshot<'a> {
    pub client: &'a Client,
    pub marker: Marker,
    pub secret: Option<&'a ClientSecret>,
    /// What the client's provider can do and has, or `None` if no such provider is configured.
    pub provider: Option<(&'a Abilities, &'a ListResult)>,
    pub allowance: Allowance,
    /// Whether any client's Secret in this client's namespace holds a given client ID.
    pub is_stored_in_namespace: &'a dyn Fn(&str) -> bool,
    pub restart_consumers: bool,
    pub now: Timestamp,
}

pub struct Plan {
    /// The writes that are due, in the order in which they must be made.
    pub writes: Vec<Write>,
    /// The outcome to report if every write succeeds.
    pub outcome: Outcome,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Write {
    AddFinalizer,
    /// Creates the application, and stores its credentials in the Secret.
    CreateApplication,
    /// Has the provider replace the application's secret, and stores the new one in the Secret.
    RenewSecret(Application),
    /// Reads the application's secret back, and stores it in the Secret.
    RestoreSecret,
    /// Undoes the drift, of which each string describes one field.
    UpdateApplication(Application, Vec<String>),
    DeleteApplication(Application),
    /// Puts back the Secret's ownership labels and annotation.
    RestoreOwnership,
    RestartConsumers,
    DeleteSecret,
    RemoveFinalizer,
}

impl Plan {
    fn no_writes(outcome: Outcome) -> Self {
        Self { writes: Vec::new(), outcome }
    }

    /// Returns the differences that the plan repairs, if it does.
    pub fn drift(&self) -> Option<&[String]> {
        self.writes.iter().find_map(|write| match write {
            Write::UpdateApplication(_, differences) => Some(&differences[..]),
            _ => None,
        })
    }

    /// Whether the plan must be made again from a fresh listing before it is applied. Only a fresh
    /// listing justifies a write to the provider, or shows that nothing is left there to delete.
    pub fn needs_fresh_listing(&self, client: &Client) -> bool {
        if client.is_terminating && client.cascades_deletion() {
            return !self.writes.is_empty();
        }
        self.writes.iter().any(Write::needs_provider)
    }
}

impl Write {
    fn needs_provider(&self) -> bool {
        matches!(
            self,
            Self::CreateApplication
                | Self::RenewSecret(_)
                | Self::RestoreSecret
                | Self::UpdateApplication(..)
                | Self::DeleteApplication(_)
        )
    }
}

pub fn plan(snapshot: &Snapshot<'_>) -> Plan {
    let planned =
        if snapshot.client.is_terminating { finalize(snapshot) } else { provision(snapshot) };
    planned.unwrap_or_else(Plan::no_writes)
}

/// Plans for a client that is not being deleted. If nothing may be written, the error is the
/// outcome to report.
fn provision(snapshot: &Snapshot<'_>) -> Result<Plan, Outcome> {
    let Snapshot { client, secret, .. } = *snapshot;
    let max_clients = snapshot.allowance.clone().map_err(Outcome::NotGranted)?;
    if secret.is_some_and(|secret| !secret.is_ours) {
        return Err(Outcome::SecretConflict);
    }
    let (abilities, listing) = snapshot.provider()?;
    let owned = listing.owned_by(&snapshot.marker, &snapshot.evidence());
    let kept = application_to_keep(&owned, snapshot.stored_client_id());
    if kept.is_none() {
        check_may_create(snapshot, max_clients)?;
    }

    let mut writes = Vec::new();
    if !client.has_finalizer {
        writes.push(Write::AddFinalizer);
    }

    let new_credentials = match kept {
        None => Some(Write::CreateApplication),
        // This comes first, because a renewal that was cut short may have replaced the secret.
        Some(kept) if abilities.reads_back && !is_stored(secret, kept) => {
            Some(Write::RestoreSecret)
        }
        Some(kept) if needs_renewal(snapshot, kept) => Some(Write::RenewSecret(kept.clone())),
        Some(_) => None,
    };
    let mut needs_restart = secret.is_some_and(|secret| secret.restart_token.is_some());
    if let Some(write) = new_credentials {
        // The provider would revoke the old secret, and the new one could not be stored.
        if secret.is_some_and(|secret| secret.is_immutable) {
            return Ok(Plan { writes, outcome: Outcome::SecretImmutable });
        }
        writes.push(write);
        needs_restart = true;
    } else if secret.is_some_and(|secret| !secret.has_ownership_metadata) {
        writes.push(Write::RestoreOwnership);
    }

    // The restart comes first, because a Deployment with a revoked secret does more harm than a
    // duplicate application.
    if needs_restart && snapshot.restart_consumers {
        writes.push(Write::RestartConsumers);
    }
    let Some(kept) = kept else { return Ok(Plan { writes, outcome: Outcome::InSync }) };
    for duplicate in owned.iter().filter(|application| application.id != kept.id) {
        writes.push(Write::DeleteApplication(duplicate.clone()));
    }

    let drift = drift(&client.spec, &snapshot.marker, abilities, kept);
    if !drift.is_empty() {
        if !abilities.updates {
            return Ok(Plan { writes, outcome: Outcome::Drifted(drift) });
        }
        writes.push(Write::UpdateApplication(kept.clone(), drift));
    }
    Ok(Plan { writes, outcome: if kept.is_disabled { Outcome::Disabled } else { Outcome::InSync } })
}

/// Plans for a client that is being deleted. Cleaning up needs no grant.
fn finalize(snapshot: &Snapshot<'_>) -> Result<Plan, Outcome> {
    if !snapshot.client.has_finalizer {
        return Ok(Plan::no_writes(Outcome::Finalized));
    }
    let mut writes = Vec::new();
    if snapshot.client.cascades_deletion() {
        let (_, listing) = snapshot.provider()?;
        for application in listing.owned_by(&snapshot.marker, &snapshot.evidence()) {
            writes.push(Write::DeleteApplication(application));
        }
        if snapshot.secret.is_some_and(|secret| secret.is_ours) {
            writes.push(Write::DeleteSecret);
        }
    }
    writes.push(Write::RemoveFinalizer);
    Ok(Plan { writes, outcome: Outcome::Finalized })
}

impl Snapshot<'_> {
    fn provider(&self) -> Result<(&Abilities, &Listing), Outcome> {
        match self.provider {
            Some((abilities, Ok(listing))) => Ok((abilities, listing)),
            Some((_, Err(error))) => Err(Outcome::ProviderFailed(error.clone())),
            None => Err(Outcome::UnknownProvider),
        }
    }

    fn evidence(&self) -> Evidence<'_> {
        Evidence::of(self.client, self.secret)
    }

    fn stored_client_id(&self) -> Option<&str> {
        self.secret?.client_id.as_deref()
    }
}

/// Picks the application whose credentials are in the Secret, or else the oldest. A client has
/// several if GitLab carried out a create late, after a listing had not shown it.
fn application_to_keep<'a>(
    owned: &'a [Application],
    stored_client_id: Option<&str>,
) -> Option<&'a Application> {
    let in_use = owned.iter().find(|application| Some(&*application.client_id) == stored_client_id);
    in_use.or_else(|| owned.iter().min_by_key(|Application { id, .. }| (id.len(), id)))
}

fn check_may_create(snapshot: &Snapshot<'_>, max_clients: usize) -> Result<(), Outcome> {
    let (abilities, listing) = snapshot.provider()?;
    let (own_id, known_ids) = (snapshot.marker.client_id(), snapshot.evidence().client_ids);
    if abilities.reads_back {
        if listing.has_unmarked(&own_id) {
            return Err(Outcome::ClientIdTaken(own_id));
        }
    // A tenant can write both of these IDs, so they never cause a write to an unmarked application.
    } else if known_ids.into_iter().flatten().any(|id| listing.has_unmarked(id)) {
        return Err(Outcome::MarkerRemoved);
    }
    if listing.count_neighbours(&snapshot.marker, snapshot.is_stored_in_namespace) >= max_clients {
        return Err(Outcome::TooManyClients(max_clients));
    }
    Ok(())
}

/// Whether the Secret holds the credentials that the provider shows.
fn is_stored(secret: Option<&ClientSecret>, application: &Application) -> bool {
    secret.is_some_and(|secret| {
        secret.client_id.as_ref() == Some(&application.client_id)
            && application.secret.fingerprint.is_none_or(|it| Some(it) == secret.fingerprint)
    })
}

fn needs_renewal(snapshot: &Snapshot<'_>, application: &Application) -> bool {
    // Where a secret cannot be read back, only a renewal can replace one that is lost.
    let Some(secret) = snapshot.secret else { return true };
    let is_lost = secret.is_renewing || secret.client_id.as_ref() != Some(&application.client_id);

    let Client { spec, renewal_request, .. } = snapshot.client;
    let is_requested = renewal_request.is_some() && *renewal_request != secret.renewal_request;
    // A secret of unknown age counts as due.
    let is_due = spec.renewal_period_days.is_some()
        && secret.next_renewal(spec).is_none_or(|due| due <= snapshot.now);

    is_lost || is_requested || is_due || application.secret.is_due(None, None, snapshot.now)
}

/// Describes each field in which the application differs from the `spec`, with both values.
fn drift(
    spec: &Spec,
    marker: &Marker,
    abilities: &Abilities,
    application: &Application,
) -> Vec<String> {
    let product = abilities.product;
    let mut differences = Vec::new();
    let mut compare = |field: &str, wanted: String, actual: String| {
        if wanted != actual {
            differences.push(format!("{field} is {wanted} here and {actual:.2000} in {product}"));
        }
    };

    // A name is right with or without the label that proves its origin.
    let actual_name = application.name.trim();
    if actual_name != marker.application_name(&spec.display_name).trim() {
        let name = name_to_create(spec, marker, abilities);
        compare("displayName", format!("{:?}", name.trim()), format!("{actual_name:?}"));
    }
    compare(
        "redirectURIs",
        format_set(&spec.redirect_uris),
        format_set(&application.redirect_uris),
    );
    if let Some(scopes) = &application.scopes {
        let is_chosen = |scope: &&String| !abilities.implicit_scopes.contains(&scope.as_str());
        let chosen = |scopes: &[String]| format_set(scopes.iter().filter(is_chosen));
        compare("scopes", chosen(&spec.scopes), chosen(scopes));
    }
    if let Some(confidential) = application.confidential {
        compare("confidential", spec.confidential.to_string(), confidential.to_string());
    }
    if application.is_altered {
        differences.push(format!("its flows or other fixed settings were changed in {product}"));
    }
    differences
}

/// Formats a list so that neither the order of its items nor repeats make a difference.
fn format_set(items: impl IntoIterator<Item = impl Into<String>>) -> String {
    let set: BTreeSet<String> = items.into_iter().map(Into::into).collect();
    format!("{set:?}")
}
