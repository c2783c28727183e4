//! The table of stamps: which field gets which value, and what happens to a write that sends
//! another.
//!
//! The patch, the validating phase, observe mode, the audit and `Admission::stamped_fields` all
//! walk these rows. To add a stamp, add its field to `kinds/fields.rs`, and a row here.

use super::{
    host,
    row::{Inputs, Mismatch, OnMismatch, Place, Stamp, Wanted},
};
use crate::{
    decision::settings::{Platform, Settings},
    kinds::{Field, Kind},
    names,
    wire::refusal::{Reason, Refusal, quoted},
};

/// Returns a kind's stamps, in the order in which they are patched and reported: [`STAMPS`], and
/// then one for each of its `secrets` that has a `stamp`.
pub fn rows(kind: &Kind) -> impl Iterator<Item = Stamp<'_>> {
    let listed = kind.secrets.iter().enumerate().filter_map(|(position, delivery)| {
        Some(Stamp {
            place: Place::Delivery { position, path: delivery.stamp.as_ref()? },
            audit_key: "delivered-secret-names",
            applies: |_, _| true,
            serves_login: false,
            value: secret_name,
            on_create: OnMismatch::ReplaceAndWarn,
            on_update: OnMismatch::RefuseEdit(refuse_secret_name),
        })
    });
    let shared: &[Stamp<'_>] = &STAMPS;
    shared.iter().copied().chain(listed)
}

/// The stamps that any kind can have.
pub static STAMPS: [Stamp<'static>; 4] = [
    Stamp {
        place: Place::Field(Field::Host),
        audit_key: "fqdn",
        applies: with_host,
        serves_login: false,
        value: host::wanted,
        on_create: OnMismatch::ReplaceAndWarn,
        on_update: OnMismatch::RefuseEditOnceStored(host::refuse_edit),
    },
    Stamp {
        place: Place::Field(Field::SecretName),
        audit_key: "credentials-secret-name",
        applies: with_credentials,
        serves_login: true,
        value: secret_name,
        on_create: OnMismatch::ReplaceAndWarn,
        on_update: OnMismatch::RefuseEdit(refuse_secret_name),
    },
    Stamp {
        place: Place::Field(Field::Issuer),
        audit_key: "issuer-url",
        applies: with_platform_sign_on,
        serves_login: true,
        value: |inputs, _| Ok(issuer(inputs)),
        on_create: OnMismatch::Replace,
        on_update: OnMismatch::Replace,
    },
    Stamp {
        place: Place::Field(Field::ClientId),
        audit_key: "client-id",
        applies: with_platform_sign_on,
        serves_login: true,
        value: |inputs, _| Ok(client_id(inputs)),
        on_create: OnMismatch::Replace,
        on_update: OnMismatch::Replace,
    },
];

fn with_host(_: &Settings<'_>, kind: &Kind) -> bool {
    kind.has(Field::Host)
}

fn with_credentials(_: &Settings<'_>, kind: &Kind) -> bool {
    kind.credentials
}

fn with_platform_sign_on(settings: &Settings<'_>, kind: &Kind) -> bool {
    kind.credentials && settings.platform.is_some()
}

/// The name of one of the app's Secrets, which follows from the app's name.
fn secret_name(inputs: &Inputs<'_>, _: &mut Vec<String>) -> Result<Wanted, Refusal> {
    let (kind, app) = (inputs.write.kind, inputs.write.new);
    let template = match inputs.place {
        Place::Field(_) => &kind.secret_name,
        Place::Delivery { position, .. } => {
            // A stamp could add a parent that the app left out on purpose. A name that is sent is
            // still held, so that no app can name another's Secret.
            let delivery = &kind.secrets[position];
            if !delivery.is_wanted_by(app.spec) && inputs.place.text_in(app).is_none() {
                return Ok(Wanted::Anything);
            }
            &delivery.to
        }
    };
    // An app that is older than its kind's `login` must stay editable.
    let login = kind.login.iter().filter(|_| inputs.write.old.is_none());
    let of_gate = login.map(|login| login.secret_name.longest_app_name());
    let longest = of_gate.fold(template.longest_app_name(), usize::min);
    if inputs.name.len() > longest {
        let text = format!("is too long to name a Secret after; use at most {longest} characters");
        return Err(Reason::BadName.at("metadata.name", text));
    }
    Ok(Wanted::Value(template.of(inputs.name)))
}

fn refuse_secret_name(inputs: &Inputs<'_>, mismatch: Mismatch<'_>) -> Refusal {
    let text = format!(
        "cannot be set to {}, because it is always {}; leave it out",
        quoted(mismatch.sent),
        quoted(mismatch.wanted),
    );
    Reason::SecretNameChanged.at(inputs.place.path(inputs.write.kind).as_str(), text)
}

/// The platform's issuer, for an app that uses the platform's sign-on.
fn issuer(inputs: &Inputs<'_>) -> Wanted {
    let Some(platform) = platform_used_by(inputs) else { return Wanted::Anything };
    Wanted::Value(platform.issuer_url.clone())
}

/// The id of the app's own client, for an app that uses the platform's sign-on. The app never
/// chooses it, because naming another app's client would give access to that app's users.
fn client_id(inputs: &Inputs<'_>) -> Wanted {
    let Some(platform) = platform_used_by(inputs) else { return Wanted::Anything };
    Wanted::Value(names::platform_client_id([
        &platform.installation,
        inputs.tenant,
        &inputs.write.request.namespace,
        &inputs.write.kind.qualified(),
        inputs.name,
    ]))
}

/// Returns the platform's sign-on, if the app's login mode asks for it.
fn platform_used_by<'a>(inputs: &Inputs<'a>) -> Option<&'a Platform> {
    match inputs.write.new.text(Field::LoginMode) {
        Some("platform") => inputs.write.settings.platform,
        _ => None,
    }
}
