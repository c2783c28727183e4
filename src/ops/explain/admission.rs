//! The part of an app's story that the webhook writes: its stamps, its host and its rules.

use std::sync::Arc;

use hostmark_webhook::{Field, FieldPath, Flaw, Kind, Mode};

use crate::{
    cluster::RawObject,
    ops::{Installation, NamespaceList},
    reconcile::{State, Statement, StoredApp, abridged},
};

/// Audits the app, whose JSON is `json`.
pub async fn explain(
    installation: &Installation,
    kind: &Kind,
    app: &StoredApp,
    json: &str,
) -> Vec<Statement> {
    let (object, namespace) = (&app.object, &*app.key.namespace);
    let Ok(mut admission) = installation.config.admission() else {
        let message = "the config has no baseDomain; if a webhook runs, pass its --base-domain";
        return vec![State::Skipped.of("stamps", message)];
    };
    match NamespaceList::of_one(installation, namespace).await {
        Ok(list) if list.selects(namespace) => admission.namespaces = Some(Arc::new(list)),
        Ok(_) => {
            let message = "the Namespace is outside namespaceSelector, so the app is neither stamped nor checked; label the namespace";
            return vec![State::Warning.of("stamps", message)];
        }
        Err(error) => return vec![State::Unread.of("stamps", format!("{error:#}"))],
    }

    let flaws = admission.audit(kind, namespace, json).flaws;
    let has = |wanted: Flaw| flaws.iter().any(|(flaw, _)| *flaw == wanted);
    let mut found = Vec::new();
    // The stamps of an invalid app may not have been computed.
    if !has(Flaw::Unstamped) && !has(Flaw::Invalid) {
        found.extend(stamps(kind, object).map(|stamps| State::Ok.of("stamps", stamps)));
    }
    if let Some(host) = object.app_field(kind, Field::Host).filter(|_| !has(Flaw::ForeignHost)) {
        let message =
            format!("{}; only hostmark audit compares it with other apps' hosts", abridged(&host));
        found.push(State::Ok.of("host", message));
    }
    found.extend(flaws.iter().map(|(flaw, detail)| {
        let statement = match flaw {
            Flaw::Unstamped if installation.config.mode == Mode::Observe => State::Fault.of(
                "stamps",
                format!("{detail}; set mode: enforce, and then run hostmark audit --fix"),
            ),
            Flaw::Unstamped => {
                State::Fault.of("stamps", format!("{detail}; run hostmark audit --fix"))
            }
            Flaw::ForeignHost => State::Fault.of("host", detail),
            Flaw::RuleWarning => State::Warning.of("spec", detail),
            _ => State::Fault.of("spec", detail),
        };
        statement.because(&format!("{flaw:?}"))
    }));
    found
}

/// Lists the app's stamps with their values, if it has any.
fn stamps(kind: &Kind, object: &RawObject) -> Option<String> {
    let fields = [Field::Host, Field::SecretName].into_iter().filter(|field| kind.has(*field));
    let paths = fields.map(|field| kind.path(field)).chain(kind.delivery_stamps());
    let stamp = |path: &FieldPath| {
        let value = object.at(path.keys()).parse::<String>().filter(|value| !value.is_empty())?;
        Some(format!("{path} is {:?}", abridged(&value)))
    };
    Some(paths.filter_map(stamp).collect::<Vec<_>>().join(", ")).filter(|all| !all.is_empty())
}
