//! The built-in checks beside the stamps: `immutable` paths and `oidc`.

use crate::{
    case::Case,
    json::Json,
    names::is_issuer_url,
    refusal::{Reason, Refusal, clipped, quoted},
};

/// A refusal for each `immutable` path that an update changes, adds or removes.
pub fn fixed_fields(case: Case<'_>) -> impl Iterator<Item = Refusal> {
    case.kind.immutable.iter().filter_map(move |path| {
        let [from, to] = [case.old?, case.new]
            .map(|instance| path.within(instance.spec).and_then(Json::not_null));
        (from != to).then(|| {
            let (from, to) = (shown(from), shown(to));
            let text =
                format!("cannot change from {from} to {to}; put it back, or create a new app");
            Reason::FixedFieldChanged.at(path.to_string(), text)
        })
    })
}

fn shown(value: Option<Json<'_>>) -> String {
    match value {
        None => "(unset)".to_owned(),
        Some(value) if let Some(text) = value.as_str() => quoted(&text),
        Some(value) => clipped(value.text()).into_owned(),
    }
}

/// Checks the sign-in gate. `exposed` says whether the app has a host.
pub fn oidc(case: Case<'_>, exposed: bool, warnings: &mut Vec<String>) -> Vec<Refusal> {
    let Case { kind, new, old, .. } = case;
    let refuse = |field, text: String| Reason::BadOidc.at(kind.field(field), text);
    let mut refusals = Vec::new();
    match new.oidc.mode.as_deref().unwrap_or("none") {
        "none" if kind.credentials && exposed && old.is_none() => warnings.push(format!(
            "{} is none: the app's URL is open to anyone; set it to byo to require a sign-in",
            kind.field("oidc.mode"),
        )),
        "none" => {}
        "platform" if case.config.platform.is_some() => {}
        "platform" => warnings.push(format!(
            "{} is platform, but this installation has no platform sign-on; use byo",
            kind.field("oidc.mode"),
        )),
        "byo" => {
            if new.oidc.client_id.as_deref().is_none_or(|id| id.trim().is_empty()) {
                let text = "is empty; with mode byo, set it to the client's id at your provider";
                refusals.push(refuse("oidc.clientID", text.to_owned()));
            }
            let issuer = new.oidc.issuer_url.as_deref().unwrap_or_default();
            if !is_issuer_url(issuer) {
                // Not echoed: a URL that is refused may hold a password.
                let cause = if issuer.is_empty() { "is empty" } else { "is not an issuer's URL" };
                let cure = "with mode byo, set it to an https URL with no user, query or fragment";
                refusals.push(refuse("oidc.issuerURL", format!("{cause}; {cure}")));
            }
        }
        unknown => {
            let text = format!("{} is not a mode; use none, byo or platform", quoted(unknown));
            refusals.push(refuse("oidc.mode", text));
        }
    }
    refusals
}
