//! Describes the writes that the controller would make now, for `hostmark controller --dry-run`.

use anyhow::{Context, Result};

use super::{
    client::{self, Client},
    marker::Marker,
    observe::Observed,
    plan::Write,
    proof::name_to_create,
    provider::Provider,
    reconciler::Reconciler,
    secret,
};
use crate::{
    idp::Abilities,
    reconcile::{PlannedWrite, Verb},
};

pub async fn planned_writes(reconciler: &Reconciler) -> Result<Vec<PlannedWrite>> {
    let home = reconciler.home();
    let mut keys = Vec::new();
    home.custom(&client::resource(), "")
        .for_each("", |object, _| {
            if let Some((key, _)) = Client::entry(&object) {
                keys.push(key);
            }
        })
        .await?;
    reconciler.secrets.fill(secret::list(home, &reconciler.installation).await?.into_iter());
    for (name, provider) in &reconciler.providers {
        let listing = provider.list().await;
        listing.with_context(|| format!("cannot list the applications of {name}"))?;
    }

    let mut planned = Vec::new();
    for key in keys {
        let Some(observed) = reconciler.observe(&key).await? else { continue };
        let Observed { client, secret, .. } = &observed;
        let provider = reconciler.providers.get(client.provider_name());
        let listing = provider.and_then(Provider::latest_listing);
        let plan = reconciler.plan(&key, client, secret.as_ref(), listing.as_ref());

        let abilities = provider.map(|provider| provider.api.abilities());
        for write in &plan.writes {
            planned.extend(describe(write, &observed, abilities, &home.name));
        }
        if let Some(update) = reconciler.status_due(&key, &plan.outcome, client, secret.as_ref()) {
            planned.push(PlannedWrite::status(&home.name, &key, &update.synced));
        }
    }
    for orphan in reconciler.orphans() {
        let provider = reconciler.providers.get(&orphan.provider);
        if let Some(Ok(listing)) = provider.and_then(Provider::latest_listing)
            && let Some(leftover) = reconciler.confirm(&orphan, &listing).await?
        {
            planned.extend(leftover.describe(&orphan.provider));
        }
    }
    Ok(planned)
}

/// Describes one write of a plan. New credentials take two lines: the provider's and the Secret's.
fn describe(
    write: &Write,
    observed: &Observed,
    abilities: Option<&Abilities>,
    home: &str,
) -> Vec<PlannedWrite> {
    let Observed { owner, client, secret_api, .. } = observed;
    let secret = secret_api.describe(&client.spec.secret_name);
    let secret_verb = if observed.secret.is_some() { Verb::Change } else { Verb::Create };
    let in_provider = |verb: Verb, name: &str| {
        verb.at(client.provider_name(), format_args!("the application {name:?}"))
    };

    match write {
        Write::AddFinalizer => vec![PlannedWrite::finalizer(home, &owner.key, true)],
        Write::CreateApplication => {
            let name = abilities.map(|it| name_to_create(&client.spec, &Marker::of(owner), it));
            let name = name.unwrap_or_default();
            vec![in_provider(Verb::Create, &name), secret_verb.at(home, secret)]
        }
        Write::RenewSecret(application) => {
            vec![in_provider(Verb::Change, &application.name), secret_verb.at(home, secret)]
        }
        Write::RestoreSecret => vec![secret_verb.at(home, secret)],
        Write::UpdateApplication(application, _) => {
            vec![in_provider(Verb::Change, &application.name)]
        }
        Write::DeleteApplication(application) => vec![in_provider(Verb::Delete, &application.name)],
        Write::RestoreOwnership => vec![Verb::Change.at(home, format_args!("{secret}: its marks"))],
        Write::RestartConsumers => {
            vec![Verb::Change.at(home, format_args!("the Deployments that read {secret}: restart"))]
        }
        Write::DeleteSecret => vec![Verb::Delete.at(home, secret)],
        Write::RemoveFinalizer => vec![PlannedWrite::finalizer(home, &owner.key, false)],
    }
}
