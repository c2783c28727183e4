//! What the config says of apps: which objects they are, where their fields are, how their hosts and
//! Secrets are named, and which rules they must meet.

mod config;
mod delivery;
mod fields;
pub mod hosts;
pub mod layout;
mod login;
mod path;
pub mod routes;
pub mod rules;
mod secret_name;
mod selector;

use std::{collections::BTreeMap, mem, ops::Deref};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

pub use self::{
    config::Exposure,
    delivery::{Delivery, DeliverySource},
    fields::Field,
    login::Login,
    path::FieldPath,
    rules::NamespaceFields,
    secret_name::SecretName,
    selector::{LabelSelector, Labels},
};
use self::{delivery::first_repeat, fields::FIELDS, layout::Node, rules::Rules};
use crate::names::Template;

/// The configured kinds. No kind is listed twice.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<Kind>")]
#[schemars(with = "Vec<config::Kind>")]
pub struct Kinds(Vec<Kind>);

/// One kind of app, with its paths and rules compiled.
#[derive(Debug, Deserialize)]
#[serde(try_from = "config::Kind")]
#[non_exhaustive]
pub struct Kind {
    /// The API group.
    pub group: String,
    /// The API version.
    pub version: String,
    /// The kind, as a manifest spells it.
    pub kind: String,
    /// The plural name, as a URL spells it.
    pub resource: String,
    /// Whether apps of this kind have a login and a Secret with credentials.
    pub credentials: bool,
    /// How the Secret of an app of this kind is named.
    pub secret_name: SecretName,
    /// The other Secrets that its apps get copies of.
    pub secrets: Vec<Delivery>,
    /// The gate that hostmark puts in front of its apps.
    pub login: Option<Login>,
    /// For each label of a cluster, the field in which an app says which values it may have.
    pub placement: BTreeMap<String, FieldPath>,
    /// The field that the `scale` subresource writes, if that is reviewed.
    pub scale: Option<FieldPath>,
    pub(crate) exposure: Exposure,
    /// The template for this kind's hosts, if it is not that of the `hosts` section.
    pub(crate) host_template: Option<Template>,
    /// The paths that an update may not change.
    pub(crate) immutable: Vec<FieldPath>,
    pub(crate) rules: Rules,
    /// Whether the config has the key `secrets`, even with an empty list.
    lists_secrets: bool,
    root: FieldPath,
    /// The path of each [`Field`], at the index of its variant.
    paths: [FieldPath; Field::COUNT],
    /// The paths as trees, without and with the fields that need `credentials`. Both are kept
    /// because `credentials` is public and can change after the kind was compiled.
    layouts: [Node; 2],
}

impl Kind {
    /// The kind's full name, in the form `Kind.group`.
    pub fn qualified(&self) -> String {
        [&*self.kind, ".", &self.group].concat()
    }

    /// Whether the kind has `exposure: optIn`, so that an app is exposed only if its
    /// [`Exposed`](Field::Exposed) field is true.
    pub fn needs_opt_in(&self) -> bool {
        self.exposure == Exposure::OptIn
    }

    /// Whether the bridge serves apps of this kind. An empty `secrets` counts, so that the bridge
    /// can take back what the last delivery left.
    pub fn is_bridged(&self) -> bool {
        self.credentials || self.lists_secrets
    }

    /// The fields in which an app names its Secrets and its clusters.
    pub fn delivery_inputs(&self) -> impl Iterator<Item = &FieldPath> {
        let sources = self.secrets.iter().filter_map(|delivery| delivery.from.name_field());
        sources.chain(self.placement.values())
    }

    /// The fields into which the names of the copies of `secrets` are stamped.
    pub fn delivery_stamps(&self) -> impl Iterator<Item = &FieldPath> {
        self.secrets.iter().filter_map(|delivery| delivery.stamp.as_ref())
    }

    /// The templates of the names of an app's copies, each with the key that holds it.
    fn copy_names(&self) -> impl Iterator<Item = (String, &SecretName)> {
        let own = self.credentials.then(|| ("secretName".to_owned(), &self.secret_name));
        let listed = self.secrets.iter().map(|it| (format!("secrets[{}].to", it.name), &it.to));
        let login = self.login.iter().map(|it| ("login".to_owned(), &it.secret_name));
        own.into_iter().chain(login).chain(listed)
    }

    /// Whether hostmark reads or stamps `field` in apps of this kind.
    pub fn has(&self, field: Field) -> bool {
        has(field, self.exposure, self.credentials)
    }

    /// The keys of the kind's `root`: the object, at or below `spec`, that holds its [`Field`]s by
    /// default.
    pub fn root_keys(&self) -> impl Iterator<Item = &str> {
        self.root.keys()
    }

    /// The path at which apps of this kind have `field`.
    pub fn path(&self, field: Field) -> &FieldPath {
        &self.paths[field as usize]
    }

    /// The fields in use that the config's `fields` has moved from their default paths.
    pub fn moved_fields(&self) -> impl Iterator<Item = Field> {
        let moved =
            FIELDS.iter().filter(|row| *self.path(row.field) != self.root.join(row.below_root));
        moved.map(|row| row.field).filter(|field| self.has(*field))
    }

    /// The paths that hostmark reads, stamps or keeps from changing in apps of this kind.
    pub fn paths_in_use(&self) -> impl Iterator<Item = &FieldPath> {
        let rows = FIELDS.iter().filter(|row| self.has(row.field));
        let fields = rows.map(|row| self.path(row.field)).chain(&self.immutable).chain(&self.scale);
        fields.chain(self.delivery_inputs()).chain(self.delivery_stamps())
    }

    /// Checks that no two of the kind's fields are the same, or lie inside each other.
    fn check_fields_are_apart(&self) -> Result<(), String> {
        let rows = FIELDS.iter().filter(|row| self.has(row.field));
        let named = rows.map(|row| (format!("fields.{}", row.key), self.path(row.field)));
        let scale = self.scale.iter().map(|path| ("scale".to_owned(), path));
        let stamps = self.secrets.iter().filter_map(|delivery| {
            Some((format!("secrets[{}].stamp", delivery.name), delivery.stamp.as_ref()?))
        });
        let all: Vec<_> = named.chain(scale).chain(stamps).collect();
        for (index, (key, path)) in all.iter().enumerate() {
            if *path == &FieldPath::spec() {
                return Err(format!("{key} is all of spec: name a field inside it"));
            }
            let overlaps =
                |(_, other): &&(_, &FieldPath)| path.contains(other) || other.contains(path);
            if let Some((other_key, other)) = all[..index].iter().find(overlaps) {
                return Err(format!(
                    "{other_key} is {other} and {key} is {path}, which overlap: give each a field \
                     of its own"
                ));
            }
        }
        Ok(())
    }

    fn check_deliveries(&self) -> Result<(), String> {
        for delivery in &self.secrets {
            delivery.check().map_err(|cause| format!("secrets[{:?}]: {cause}", delivery.name))?;
        }
        if let Some(name) = first_repeat(self.secrets.iter().map(|delivery| &delivery.name)) {
            return Err(format!("two entries of secrets are named {name}; rename one"));
        }
        let templates: Vec<_> = self.copy_names().map(|(_, name)| name.to_string()).collect();
        if let Some(template) = first_repeat(&templates) {
            return Err(format!("two copies are named \"{template}\"; change one of them"));
        }
        for input in self.delivery_inputs() {
            let overlaps = |stamp: &FieldPath| stamp.contains(input) || input.contains(stamp);
            if *input == FieldPath::spec() || self.delivery_stamps().any(overlaps) {
                return Err(format!(
                    "{input} is the app's to set, so it must be a field inside spec that no stamp \
                     overlaps"
                ));
            }
        }
        if self.login.is_some() && !(self.credentials && self.has(Field::Host)) {
            return Err("login needs a client secret and a host; set credentials: true, and an \
                        exposure other than never"
                .to_owned());
        }
        if !self.placement.is_empty() && !self.is_bridged() {
            return Err("placement has nothing to place; add credentials or secrets".to_owned());
        }
        self.placement.keys().try_for_each(|key| selector::check_label_key(key))
    }

    /// The tree of the fields that apps of this kind have. Its top node is `spec`.
    pub(crate) fn layout(&self) -> &Node {
        &self.layouts[usize::from(self.credentials)]
    }
}

/// Whether a kind with these settings uses `field`.
fn has(field: Field, exposure: Exposure, credentials: bool) -> bool {
    match field {
        Field::Exposed => exposure == Exposure::OptIn,
        _ if FIELDS[field as usize].needs_credentials => credentials,
        _ => exposure != Exposure::Never,
    }
}

impl TryFrom<config::Kind> for Kind {
    type Error = String;

    fn try_from(mut config: config::Kind) -> Result<Self, String> {
        let (rules, variables) = (mem::take(&mut config.rules), mem::take(&mut config.variables));
        let kind = Self::compile(config);
        let checked = kind.check_fields_are_apart().and_then(|()| kind.check_deliveries());
        let rules = checked.and_then(|()| Rules::new(&kind.kind, rules, variables));
        Ok(Self { rules: rules.map_err(|cause| format!("in {}, {cause}", kind.kind))?, ..kind })
    }
}

impl Kind {
    /// Compiles all but the rules, which can fail.
    fn compile(config: config::Kind) -> Self {
        let paths = FIELDS.map(|row| {
            config
                .fields
                .get(&row.field)
                .cloned()
                .unwrap_or_else(|| config.root.join(row.below_root))
        });
        // In the default layout, the switch must be a boolean even where it has no effect.
        let reads_switch = config.fields.is_empty() && config.exposure == Exposure::Always;
        let layouts = [false, true].map(|credentials| {
            Node::tree(&paths, |field| {
                has(field, config.exposure, credentials) || field == Field::Exposed && reads_switch
            })
        });
        Self {
            group: config.group,
            version: config.version,
            kind: config.kind,
            resource: config.resource,
            credentials: config.credentials,
            secret_name: config.secret_name,
            lists_secrets: config.secrets.is_some(),
            secrets: config.secrets.unwrap_or_default(),
            login: config.login,
            placement: config.placement,
            scale: config.scale,
            exposure: config.exposure,
            host_template: config.host_template,
            immutable: config.immutable,
            rules: Rules::default(),
            root: config.root,
            paths,
            layouts,
        }
    }
}

impl Kinds {
    /// What the rules of any kind read of `namespaceObject`.
    pub fn namespace_fields(&self) -> NamespaceFields {
        self.iter().map(|kind| kind.rules.namespace_fields()).collect()
    }
}

impl Deref for Kinds {
    type Target = [Kind];

    fn deref(&self) -> &[Kind] {
        &self.0
    }
}

impl Default for Kinds {
    fn default() -> Self {
        Self(config::defaults().map(Kind::compile).into())
    }
}

impl TryFrom<Vec<Kind>> for Kinds {
    type Error = String;

    fn try_from(kinds: Vec<Kind>) -> Result<Self, String> {
        if kinds.is_empty() {
            return Err("kinds is empty: list at least one, or leave it out for the default".into());
        }
        for (index, kind) in kinds.iter().enumerate() {
            if kinds[..index].iter().any(|earlier| is_same_kind(kind, earlier)) {
                return Err(format!(
                    "{}.{} is listed twice: list one version, and the API server converts the others",
                    kind.resource, kind.group
                ));
            }
        }
        check_copy_names_are_apart(&kinds)?;
        Ok(Self(kinds))
    }
}

/// Checks that no template of a copy's name, of any kind, gives only names that another gives too.
fn check_copy_names_are_apart(kinds: &[Kind]) -> Result<(), String> {
    let mut earlier = Vec::<(&str, String, &SecretName)>::new();
    for kind in kinds {
        for (key, template) in kind.copy_names() {
            for (other_kind, other_key, other) in &earlier {
                let key = if key == *other_key { String::new() } else { format!("{key} of ") };
                template.check_apart_from(other).map_err(|cause| {
                    format!("{other_key} of {other_kind} and {key}{}: {cause}", kind.kind)
                })?;
            }
            earlier.push((&kind.kind, key, template));
        }
    }
    Ok(())
}

/// Whether two entries name the same kind, in any version.
fn is_same_kind(a: &Kind, b: &Kind) -> bool {
    a.group == b.group && (a.kind == b.kind || a.resource == b.resource)
}

/// Deserializes null as the default value. In YAML, a key whose entries are all commented out is
/// null, and that should mean the same as leaving the key out.
///
/// # Errors
/// When the value is neither null nor a `T`.
pub fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}
