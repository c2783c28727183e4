//! The few fields of an app object that a decision reads.

use std::borrow::Cow;

use crate::{
    Tenancy,
    json::{Json, Type},
    kinds::Kind,
    refusal::{Reason, Refusal},
};

/// The annotation that moves an app to another host on purpose.
pub const REHOST: &str = "hostmark.dev/rehost";

/// A string field. Absent, null and empty all read as `None`.
pub type Text<'a> = Option<Cow<'a, str>>;

/// An app object, borrowed from the request.
///
/// Reading never fails, because a stored object with a mistyped field must still be open to
/// repair and deletion. Such a field reads as absent and is noted in `mistyped`.
pub struct Instance<'a> {
    pub object: Json<'a>,
    pub spec: Option<Json<'a>>,
    pub name: Text<'a>,
    pub generate_name: Text<'a>,
    pub terminating: bool,
    pub kcp_cluster: Text<'a>,
    /// `Some("")` when the annotation is there but empty.
    pub rehost: Option<Cow<'a, str>>,
    pub prefix: Text<'a>,
    pub fqdn: Text<'a>,
    pub enabled: bool,
    pub secret_name: Text<'a>,
    pub oidc: Oidc<'a>,
    finalizers: Option<Json<'a>>,
    mistyped: Option<Mistyped>,
}

#[derive(Default)]
pub struct Oidc<'a> {
    pub mode: Text<'a>,
    pub issuer_url: Text<'a>,
    pub client_id: Text<'a>,
}

struct Mistyped {
    field: String,
    wanted: Type,
    found: Type,
}

impl<'a> Instance<'a> {
    pub fn read(object: Json<'a>, kind: &Kind) -> Self {
        let mut reader = Reader { kind, mistyped: None };
        reader.exactly(Type::Object, Some(object), Field::Top("object"));
        let [metadata, spec] = object.pick(["metadata", "spec"]);

        let metadata = reader.exactly(Type::Object, metadata, Field::Top("metadata"));
        let [name, generate_name, deleted, annotations, finalizers] = pick(
            metadata,
            ["name", "generateName", "deletionTimestamp", "annotations", "finalizers"],
        );
        let name = reader.exactly(Type::String, name, Field::Top("metadata.name"));
        let annotations =
            reader.nullable(Type::Object, annotations, Field::Top("metadata.annotations"));
        let [rehost, cluster] = pick(annotations, [REHOST, Tenancy::KCP_CLUSTER]);
        let rehost = reader.nullable(Type::String, rehost, Field::Top(REHOST));

        let root = reader.root(spec);
        let [expose, oidc, secret_name] = pick(root, ["expose", "oidc", "credentialsSecretName"]);
        let expose = reader.exactly(Type::Object, expose, Field::BelowRoot("expose"));
        let [prefix, fqdn, enabled] = pick(expose, ["hostnamePrefix", "fqdn", "enabled"]);
        let [oidc, secret_name] = if kind.credentials { [oidc, secret_name] } else { [None; 2] };

        Self {
            object,
            spec,
            name: name.and_then(Json::as_str).filter(|name| !name.is_empty()),
            generate_name: reader.text(generate_name, Field::Top("metadata.generateName")),
            terminating: deleted.and_then(Json::not_null).is_some(),
            kcp_cluster: cluster.and_then(Json::as_str).filter(|name| !name.is_empty()),
            rehost: rehost.and_then(Json::as_str),
            prefix: reader.text(prefix, Field::BelowRoot("expose.hostnamePrefix")),
            fqdn: reader.text(fqdn, Field::BelowRoot("expose.fqdn")),
            enabled: reader
                .nullable(Type::Boolean, enabled, Field::BelowRoot("expose.enabled"))
                .is_some_and(Json::is_true),
            secret_name: reader.text(secret_name, Field::BelowRoot("credentialsSecretName")),
            oidc: reader.oidc(oidc),
            finalizers: reader.nullable(Type::List, finalizers, Field::Top("metadata.finalizers")),
            mistyped: reader.mistyped,
        }
    }

    /// Refuses the first field that has the wrong type.
    pub fn well_typed(&self) -> Result<(), Refusal> {
        match &self.mistyped {
            None => Ok(()),
            Some(Mistyped { field, wanted, found }) => {
                Err(Reason::WrongType.at(field, format!("is {found}; make it {wanted}")))
            }
        }
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        let mut finalizers = self.finalizers.into_iter().flat_map(Json::items);
        finalizers.any(|item| item.as_str().is_some_and(|name| name == finalizer))
    }
}

fn pick<'a, const N: usize>(object: Option<Json<'a>>, keys: [&str; N]) -> [Option<Json<'a>>; N] {
    object.map_or([None; N], |object| object.pick(keys))
}

/// Names a field without allocating until it is found at fault.
#[derive(Clone, Copy)]
enum Field {
    Top(&'static str),
    /// The first so many keys of the root.
    Root(usize),
    BelowRoot(&'static str),
}

struct Reader<'k> {
    kind: &'k Kind,
    mistyped: Option<Mistyped>,
}

impl Reader<'_> {
    fn exactly<'a>(
        &mut self,
        wanted: Type,
        value: Option<Json<'a>>,
        field: Field,
    ) -> Option<Json<'a>> {
        let found = value?.type_of();
        if found == wanted {
            return value;
        }
        let field = match field {
            Field::Top(path) => path.to_owned(),
            Field::Root(keys) => self.kind.root_keys().take(keys).collect::<Vec<_>>().join("."),
            Field::BelowRoot(path) => self.kind.field(path),
        };
        self.mistyped.get_or_insert(Mistyped { field, wanted, found });
        None
    }

    fn nullable<'a>(
        &mut self,
        wanted: Type,
        value: Option<Json<'a>>,
        field: Field,
    ) -> Option<Json<'a>> {
        self.exactly(wanted, value.and_then(Json::not_null), field)
    }

    fn text<'a>(&mut self, value: Option<Json<'a>>, field: Field) -> Text<'a> {
        let json = self.nullable(Type::String, value, field)?;
        // Text with half a surrogate pair stays as it was sent, to be refused for what it is.
        Some(json.str_or_text()).filter(|text| !text.is_empty())
    }

    fn root<'a>(&mut self, spec: Option<Json<'a>>) -> Option<Json<'a>> {
        let mut node = self.exactly(Type::Object, spec, Field::Root(1))?;
        for (index, key) in self.kind.root_keys().enumerate().skip(1) {
            node = self.exactly(Type::Object, node.get(key), Field::Root(index + 1))?;
        }
        Some(node)
    }

    fn oidc<'a>(&mut self, oidc: Option<Json<'a>>) -> Oidc<'a> {
        let oidc = self.nullable(Type::Object, oidc, Field::BelowRoot("oidc"));
        let [mode, issuer_url, client_id] = pick(oidc, ["mode", "issuerURL", "clientID"]);
        Oidc {
            mode: self.text(mode, Field::BelowRoot("oidc.mode")),
            issuer_url: self.text(issuer_url, Field::BelowRoot("oidc.issuerURL")),
            client_id: self.text(client_id, Field::BelowRoot("oidc.clientID")),
        }
    }
}
