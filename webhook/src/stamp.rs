//! The fields that hostmark owns, and the patch that brings an object to them.

use std::borrow::Cow;

use crate::{
    case::Case,
    host,
    names::{self, MAX_NAME_WITH_CREDENTIALS},
    patch::Patch,
    refusal::{Reason, Refusal, quoted},
};

/// A write by this field manager may take the finalizer off for good. Anybody can claim it, and
/// gains nothing: a running controller puts the finalizer back.
pub const RELEASING_MANAGER: &str = "hostmark-release";

const SECRET_FIELD: &str = "credentialsSecretName";
const ISSUER_FIELD: &str = "oidc.issuerURL";
const CLIENT_FIELD: &str = "oidc.clientID";

/// What hostmark's fields must hold once the object is stored.
pub struct Stamps<'a> {
    case: Case<'a>,
    name: Cow<'a, str>,
    pub host: Option<String>,
    secret_name: Option<String>,
    /// The issuer and the client id, under platform sign-on.
    sign_on: Option<[String; 2]>,
    /// Says so where a stamp is not what the client sent or would expect.
    pub warnings: Vec<String>,
}

impl<'a> Stamps<'a> {
    /// Refuses an edit of a stamp, and an object that cannot be named.
    pub fn decide(case: Case<'a>) -> Result<Self, Refusal> {
        case.tenant()?;
        case.new.well_typed()?;
        let name = name(case)?;
        let mut warnings = Vec::new();
        let host = host::decide(case, &name, &mut warnings)?;
        let secret_name = case.kind.credentials.then(|| secret_name(case, &name, &mut warnings));
        let sign_on = sign_on(case, &name)?;
        Ok(Self { case, name, host, sign_on, secret_name: secret_name.transpose()?, warnings })
    }

    /// Each stamp that the object lacks: its path below the root, what it holds, what it should.
    pub fn missing(&self) -> impl Iterator<Item = (&'static str, &str, &str)> {
        let new = self.case.new;
        let always = [
            (host::FIELD, &new.fqdn, self.host.as_ref()),
            (SECRET_FIELD, &new.secret_name, self.secret_name.as_ref()),
        ];
        let sign_on = self.sign_on.iter().flat_map(|[issuer, id]| {
            [
                (ISSUER_FIELD, &new.oidc.issuer_url, Some(issuer)),
                (CLIENT_FIELD, &new.oidc.client_id, Some(id)),
            ]
        });
        always
            .into_iter()
            .chain(sign_on)
            .map(|(field, sent, wanted)| {
                (field, sent.as_deref().unwrap_or_default(), wanted.map_or("", String::as_str))
            })
            .filter(|(_, sent, wanted)| sent != wanted)
    }

    pub fn patch(&self) -> Patch<'a> {
        let Case { kind, new, .. } = self.case;
        let mut patch = Patch::default();
        if new.name.is_none() {
            patch.set(["metadata", "name"], self.name.to_string());
        }
        for (field, _, wanted) in self.missing() {
            patch.set(kind.root_keys().chain(field.split('.')), wanted.to_owned());
        }
        if let Some(finalizer) = self.missing_finalizer() {
            patch.append(["metadata", "finalizers"], finalizer);
        }
        patch
    }

    /// What the patch does, for the API server's audit log.
    pub fn audit_annotations(&self) -> Vec<(&'static str, String)> {
        let key = |field| match field {
            host::FIELD => "fqdn",
            ISSUER_FIELD => "issuer-url",
            CLIENT_FIELD => "client-id",
            _ => "credentials-secret-name",
        };
        let fields = self.missing().map(|(field, _, wanted)| (key(field), wanted));
        let name = self.case.new.name.is_none().then_some(("name", &*self.name));
        let finalizer = self.missing_finalizer().map(|finalizer| ("finalizer", finalizer));
        fields.chain(name).chain(finalizer).map(|(key, value)| (key, value.to_owned())).collect()
    }

    /// For the validating phase, where whatever is missing was lost after the mutating one.
    pub fn refuse_missing(&self) -> impl Iterator<Item = Refusal> {
        self.missing().map(|(field, sent, wanted)| {
            let text = format!(
                "is {} but must be {}; hostmark's mutating webhook must run, and no other may rewrite it",
                quoted(sent),
                quoted(wanted),
            );
            Reason::NotStamped.at(self.case.kind.field(field), text)
        })
    }

    fn missing_finalizer(&self) -> Option<&'a str> {
        let Case { config, new, request, .. } = self.case;
        let finalizer = config.finalizer.as_deref()?;
        let bridged = matches!(new.oidc.mode.as_deref(), Some("byo" | "platform"));
        // The API server refuses a new finalizer on a terminating object.
        let missing = bridged && !self.case.terminating() && !new.has_finalizer(finalizer);
        let releasing = || request.field_manager().as_deref() == Some(RELEASING_MANAGER);
        (missing && !releasing()).then_some(finalizer)
    }
}

fn name(case: Case<'_>) -> Result<Cow<'_, str>, Refusal> {
    match (&case.new.name, &case.new.generate_name) {
        (Some(name), _) => Ok(Cow::Borrowed(name)),
        (None, Some(base)) if case.old.is_none() => Ok(names::generate(base).into()),
        _ => Err(Reason::BadName.at("metadata.name", "is empty; set it, or metadata.generateName")),
    }
}

fn secret_name(case: Case<'_>, name: &str, warnings: &mut Vec<String>) -> Result<String, Refusal> {
    if name.len() > MAX_NAME_WITH_CREDENTIALS {
        let text = format!(
            "is too long to name a Secret after; use at most {MAX_NAME_WITH_CREDENTIALS} characters"
        );
        return Err(Reason::BadName.at("metadata.name", text));
    }
    let computed = names::credentials_secret_name(name);
    if let Some(sent) = case.new.secret_name.as_deref().filter(|sent| *sent != computed) {
        let (field, sent, computed) =
            (case.kind.field(SECRET_FIELD), quoted(sent), quoted(&computed));
        if case.old.is_some_and(|old| old.secret_name != case.new.secret_name) {
            let text =
                format!("cannot be set to {sent}, because it is always {computed}; leave it out");
            return Err(Reason::SecretNameChanged.at(field, text));
        }
        warnings.push(format!("{field}: replaced {sent} with {computed}"));
    }
    Ok(computed)
}

/// Always computed: an app that named another's client would be a way to its users.
fn sign_on(case: Case<'_>, name: &str) -> Result<Option<[String; 2]>, Refusal> {
    let Case { config, kind, request, new, .. } = case;
    let Some(platform) =
        config.platform.as_ref().filter(|_| new.oidc.mode.as_deref() == Some("platform"))
    else {
        return Ok(None);
    };

    let id = names::platform_client_id([
        &platform.installation,
        case.tenant()?,
        &request.namespace,
        &kind.qualified(),
        name,
    ]);
    Ok(Some([platform.issuer_url.clone(), id]))
}
