//! The part of a tenant's app object that the bridge needs, which is all that its caches keep.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use hostmark_webhook::{Delivery, Field, Kind, names::is_dns_name};
use jiff::Timestamp;

use super::{
    BridgeController, CONDITION, DELIVERED, ENFORCED, config::SourceConfig, delivery::DeliveryId,
    fleet::Choice, status::warns_of_shared_key,
};
use crate::{
    cluster::{Metadata, RawObject},
    idp::RENEW,
    reconcile::{Interned, StoredCondition, abridged},
};

/// The annotation with which an app names another data key of the source Secret.
pub const SOURCE_KEY: &str = "hostmark.dev/source-key";
/// The most bytes of an issuer's URL or a client's id that a gate is given.
const MAX_SETTING_BYTES: usize = 2048;

/// The cache holds one for each app, so what most apps lack is behind a pointer.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct App {
    pub login_mode: LoginMode,
    /// The value of the annotation [`SOURCE_KEY`].
    pub source_key: Option<Interned>,
    /// The value of the annotation [`RENEW`], which is kept only under platform sign-on.
    pub renewal_request: Option<Interned>,
    /// The host is kept only under platform sign-on or `login`, for the redirect URI.
    pub host: Option<Box<Host>>,
    /// Whether its kind has `exposure: optIn`, and it has not opted in.
    pub unexposed: bool,
    /// Whether its Namespace is outside `namespaceSelector`. The object does not say, so this is
    /// set when a snapshot is taken.
    pub unselected: bool,
    /// Whether its stamp has the name that its kind gives its copy today.
    pub names_its_copy: bool,
    /// The Secret that its stamp names instead, which may be a copy with an earlier name.
    pub other_secret: Option<Interned>,
    /// Whether it gets the default key of a source Secret that is its tenant's own.
    pub reads_default_key: bool,
    pub created: Timestamp,
    pub terminating: bool,
    pub has_finalizer: bool,
    pub generation: Option<i64>,
    /// A hash that changes with its spec, its two annotations and its deletion, and when it is created again.
    pub revision: u64,
    pub condition: Option<StoredCondition>,
    /// The stored condition [`DELIVERED`], which most apps lack.
    pub delivered: Option<Box<StoredCondition>>,
    /// What its gate needs, if its kind has `login` or it still reports on one.
    pub login: Option<Box<AppLogin>>,
    /// What it says of each of its kind's `secrets`.
    pub requests: Box<[Request]>,
    /// What it says of each label in its kind's `placement`.
    pub choices: Box<[Choice]>,
}

/// An app's host, with the prefix that it is checked against.
#[derive(Clone, Debug)]
pub struct Host {
    pub name: String,
    pub prefix: Option<String>,
}

/// The part of an app that only its gate needs.
#[derive(Clone, Debug)]
pub struct AppLogin {
    /// The issuer of a `byo` app, unless that is missing or too long.
    pub issuer: Option<String>,
    /// The same for its client's id.
    pub client_id: Option<String>,
    /// The stored condition [`ENFORCED`].
    pub condition: Option<StoredCondition>,
}

impl AppLogin {
    fn read(object: &RawObject, kind: &Kind, mode: LoginMode) -> Option<Box<Self>> {
        let condition = StoredCondition::find(object, ENFORCED);
        let is_kept = |text: &String| mode == LoginMode::Byo && text.len() <= MAX_SETTING_BYTES;
        let read = |field| object.app_field(kind, field).filter(is_kept);
        (kind.login.is_some() || condition.is_some()).then(|| {
            Box::new(Self {
                issuer: read(Field::Issuer),
                client_id: read(Field::ClientId),
                condition,
            })
        })
    }
}

/// What an app says of one of its kind's `secrets`.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The name of the source, unless the app must give one and does not. It may not be valid.
    pub source: Option<String>,
    /// Whether its stamp has the copy's present name, or the delivery has no stamp.
    pub names_its_copy: bool,
    /// The Secret that its stamp names instead.
    pub other_secret: Option<Box<str>>,
}

impl Request {
    fn read(object: &RawObject, delivery: &Delivery) -> Self {
        let source = match delivery.from.name_field().map(|path| object.at(path.keys())) {
            None => delivery.from.name_for(object.name()),
            Some(field) if field.is_absent() || field.is("") => None,
            // A field of another type gives a name that is not valid, and so takes no copy away.
            Some(field) => Some(abridged(&field.parse::<String>().unwrap_or_default())),
        };
        let Some(path) = &delivery.stamp else {
            return Self { source, names_its_copy: true, other_secret: None };
        };
        let stamp: Option<String> = object.at(path.keys()).parse();
        let names_its_copy = stamp == Some(delivery.to.of(object.name()));
        let other_secret =
            stamp.filter(|name| !names_its_copy && is_dns_name(name)).map(Into::into);
        Self { source, names_its_copy, other_secret }
    }
}

/// How users sign in to an app, which decides where its client secret comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum LoginMode {
    /// The app has no sign-in, and needs no secret.
    #[default]
    None,
    /// The tenant brings its own client, and keeps the secret in the source Secret.
    Byo,
    /// The bridge keeps a client for the app in the identity provider.
    Platform,
    /// The app asks for platform sign-on, but no provider is configured.
    PlatformUnsupported,
    /// The field is malformed, or names no known mode.
    Unknown,
}

impl App {
    pub fn read(object: &RawObject, kind: &Kind, controller: &BridgeController) -> Self {
        let login_mode = match LoginMode::read(object, kind) {
            _ if !kind.credentials => LoginMode::None,
            LoginMode::Platform if controller.provider.is_none() => LoginMode::PlatformUnsupported,
            mode => mode,
        };
        let has_redirect = login_mode == LoginMode::Platform || kind.login.is_some();
        let for_redirect =
            |field| has_redirect.then(|| object.app_field(kind, field))?.as_deref().map(abridged);
        let opted_in = || object.at(kind.path(Field::Exposed).keys()).parse() == Some(true);
        let stamp = object.app_field(kind, Field::SecretName);
        let names_its_copy = stamp == Some(kind.secret_name.of(object.name()));
        let source_key = object.annotation(SOURCE_KEY);
        let renew = object.annotation(RENEW).filter(|_| login_mode == LoginMode::Platform);
        let identity =
            (object.uid(), object.metadata.generation, object.is_terminating(), source_key, renew);
        let mut app = Self {
            unselected: false,
            names_its_copy,
            other_secret: stamp.filter(|name| !names_its_copy && is_dns_name(name)).map(Into::into),
            login_mode,
            unexposed: kind.needs_opt_in() && !opted_in(),
            reads_default_key: false,
            created: object.metadata.creation_timestamp.as_ref().map(|at| at.0).unwrap_or_default(),
            source_key: source_key.map(|key| abridged(key).into()),
            renewal_request: renew.map(|request| abridged(request).into()),
            host: for_redirect(Field::Host)
                .map(|name| Box::new(Host { name, prefix: for_redirect(Field::HostPrefix) })),
            terminating: object.is_terminating(),
            has_finalizer: object.has_finalizer(controller.config.finalizer()),
            generation: object.metadata.generation,
            revision: BuildHasherDefault::<DefaultHasher>::new().hash_one(identity),
            condition: StoredCondition::find(object, CONDITION).filter(|_| kind.credentials),
            delivered: StoredCondition::find(object, DELIVERED).map(Box::new),
            login: AppLogin::read(object, kind, login_mode),
            requests: kind.secrets.iter().map(|it| Request::read(object, it)).collect(),
            choices: kind.placement.iter().map(|it| Choice::read(object, it.0, it.1)).collect(),
        };
        let source = &controller.config.source;
        app.reads_default_key = login_mode == LoginMode::Byo
            && app.wants_copy()
            && app.wanted_key(source) == source.key()
            && !source.is_shared(controller.tenancy);
        app
    }

    /// Drops the messages of its conditions, apart from the one warning that is looked for in the
    /// cache.
    pub fn trimmed(mut self) -> Self {
        let keeps_warning = warns_of_shared_key(&self);
        let conditions = [
            self.condition.as_mut().filter(|_| !keeps_warning),
            self.delivered.as_deref_mut(),
            self.login.as_mut().and_then(|login| login.condition.as_mut()),
        ];
        conditions.into_iter().flatten().for_each(StoredCondition::drop_message);
        self
    }

    pub fn request(&self, delivery: DeliveryId) -> Option<&Request> {
        if let DeliveryId::Listed(at) = delivery { self.requests.get(at) } else { None }
    }

    /// Whether it wants a copy from this delivery.
    pub fn wants(&self, delivery: DeliveryId) -> bool {
        match self.request(delivery) {
            Some(request) => request.source.is_some() && !self.terminating,
            None => delivery.has_client_secret() && self.wants_copy(),
        }
    }

    /// Whether it wants a copy from any of its kind's `secrets`.
    pub fn wants_listed(&self) -> bool {
        !self.terminating && self.requests.iter().any(|request| request.source.is_some())
    }

    /// Whether it has the finalizer, and would not get that from the webhook again.
    pub fn can_be_released(&self) -> bool {
        let has_login = !matches!(self.login_mode, LoginMode::None | LoginMode::Unknown);
        self.has_finalizer && (self.terminating || !(has_login || self.wants_listed()))
    }

    /// Whether a copy with an earlier name is no longer read.
    pub fn names_copy_of(&self, delivery: DeliveryId) -> bool {
        self.request(delivery).map_or(self.names_its_copy, |request| request.names_its_copy)
    }

    /// The Secret that a delivery's stamp names in place of its copy.
    pub fn other_secret_of(&self, delivery: DeliveryId) -> Option<&str> {
        match self.request(delivery) {
            Some(request) => request.other_secret.as_deref(),
            None => self.other_secret.as_deref().filter(|_| delivery == DeliveryId::ClientSecret),
        }
    }

    /// The first of the bridge's conditions that it has, with its type.
    pub fn first_condition(&self) -> Option<(&'static str, &StoredCondition)> {
        let delivered = self.delivered.as_deref().map(|stored| (DELIVERED, stored));
        self.condition.as_ref().map(|stored| (CONDITION, stored)).or(delivered)
    }

    /// Whether its deletion waits only for others. Its conditions then stay as they last were.
    pub fn is_finalized(&self) -> bool {
        self.terminating && !self.has_finalizer
    }

    /// The type of each of the bridge's conditions, and what it has stored of that.
    pub fn conditions(&self) -> [(&'static str, Option<&StoredCondition>); 3] {
        [
            (CONDITION, self.condition.as_ref()),
            (DELIVERED, self.delivered.as_deref()),
            (ENFORCED, self.enforced()),
        ]
    }

    /// The stored condition [`ENFORCED`].
    pub fn enforced(&self) -> Option<&StoredCondition> {
        self.login.as_ref()?.condition.as_ref()
    }

    /// Whether it has several deliveries to report on, and all were well for its present spec.
    pub fn was_delivered(&self) -> bool {
        let is_well = |it: &StoredCondition| it.status == "True" && it.describes(self.generation);
        self.delivered.as_deref().is_some_and(is_well) && self.condition.iter().all(is_well)
    }

    /// Whether it wants a copy of its client secret.
    pub fn wants_copy(&self) -> bool {
        matches!(self.login_mode, LoginMode::Byo | LoginMode::Platform)
            && !self.terminating
            && !self.unexposed
    }

    /// Whether it asks for sign-in, but has nothing to sign in to until it is exposed.
    pub fn awaits_exposure(&self) -> bool {
        !matches!(self.login_mode, LoginMode::None | LoginMode::Unknown)
            && !self.terminating
            && self.unexposed
    }

    /// Whether it is outside `namespaceSelector`, and shows no sign that the bridge ever served it.
    pub fn is_stranger(&self) -> bool {
        self.unselected && !self.has_finalizer && self.first_condition().is_none()
    }

    /// Returns the data key of the source Secret that this app asks for.
    pub fn wanted_key<'a>(&'a self, source: &'a SourceConfig) -> &'a str {
        self.source_key.as_deref().unwrap_or(source.key())
    }
}

impl LoginMode {
    /// Reads the mode through its parent field. [`RawObject::app_field`] would take a malformed
    /// field for an absent one, and the condition would then say that the app wants no sign-in.
    fn read(object: &RawObject, kind: &Kind) -> Self {
        let mut keys = kind.path(Field::LoginMode).keys();
        let last_key = keys.next_back().unwrap_or_default();
        let parent = object.at(keys);
        if parent.is_absent() {
            return Self::None;
        }
        if !parent.is_object() {
            return Self::Unknown;
        }
        let field = parent.get(last_key);
        if field.is_absent() {
            return Self::None;
        }
        match field.parse::<String>().as_deref() {
            Some("" | "none") => Self::None,
            Some("byo") => Self::Byo,
            Some("platform") => Self::Platform,
            _ => Self::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use hostmark_webhook::Kinds;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn an_absent_login_mode_is_none_and_a_malformed_one_is_unknown() {
        let kinds = Kinds::default();
        let path: Vec<_> = kinds[0].path(Field::LoginMode).keys().collect();
        let (field, parent) = (&path[..], &path[..path.len() - 1]);
        for (keys, value, expected) in [
            (field, json!("byo"), LoginMode::Byo),
            (field, json!("platform"), LoginMode::Platform),
            (field, json!("none"), LoginMode::None),
            (field, json!(""), LoginMode::None),
            (field, Value::Null, LoginMode::None),
            (field, json!("magic"), LoginMode::Unknown),
            (field, json!(7), LoginMode::Unknown),
            (field, json!({}), LoginMode::Unknown),
            (parent, Value::Null, LoginMode::None),
            (parent, json!({}), LoginMode::None),
            (parent, json!("byo"), LoginMode::Unknown),
            (parent, json!([]), LoginMode::Unknown),
        ] {
            let text = keys.iter().rfold(value, |inner, key| json!({*key: inner})).to_string();
            let object = serde_json::from_str(&text).unwrap();
            assert_eq!(LoginMode::read(&object, &kinds[0]), expected, "{text}");
        }
    }
}
