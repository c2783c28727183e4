//! The fields of an app's `spec` that hostmark reads or stamps. Their names are spelled only here.
//!
//! To add a field, add a variant to [`Field`] and a row to [`FIELDS`], at the same position. To
//! stamp it too, add a row to `decision/stamps/table.rs`.

use std::collections::HashMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Map, json};

use super::FieldPath;
use crate::wire::json::Type;

/// A field of an app that hostmark reads or stamps. [`Kind::path`](super::Kind::path) says where a
/// kind has it.
#[derive(Clone, Copy, Debug, Deserialize, Hash, JsonSchema, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Field {
    /// The start of the host, for an app that does not want its name there.
    HostPrefix,
    /// The app's public hostname.
    Host,
    /// Whether the app asks for a host. It counts only under `exposure: optIn`.
    Exposed,
    /// The name of the Secret that holds the app's credentials.
    SecretName,
    /// How the app's users sign in: `none`, `byo` or `platform`.
    LoginMode,
    /// The URL of the app's OIDC issuer.
    Issuer,
    /// The app's client id at its issuer.
    #[serde(rename = "clientID")]
    ClientId,
}

/// The `fields` of a kind in the config: the paths that are not the default ones.
pub type OwnPaths = HashMap<Field, FieldPath>;

/// The schema of [`OwnPaths`], in which each key has its [`Field`]'s description and default place.
pub fn own_paths_schema(generator: &mut SchemaGenerator) -> Schema {
    let variants = Field::json_schema(generator).to_value();
    let property = |row: &Row| {
        let about = variants["oneOf"][row.field as usize]["description"].as_str();
        let (about, place) = (about.unwrap_or_default(), row.below_root);
        let description = format!("{about} Its path is `{place}` under `root` by default.");
        (row.key.to_owned(), json!({"description": description, "type": "string"}))
    };
    let properties: Map<_, _> = FIELDS.iter().map(property).collect();
    json_schema!({"type": "object", "properties": properties, "additionalProperties": false})
}

impl Field {
    /// The number of fields.
    pub(crate) const COUNT: usize = FIELDS.len();
}

/// Where an app has one [`Field`], and what the field may hold. Any field may be null or absent.
pub struct Row {
    pub field: Field,
    /// The field's key under `fields` in the config.
    pub key: &'static str,
    /// The field's default path, starting below the kind's `root`.
    pub below_root: &'static str,
    pub json_type: Type,
    /// Whether only kinds with `credentials` have the field. The other fields are about the host.
    pub needs_credentials: bool,
    /// Whether the object that holds the field may be null. Otherwise a null there is refused.
    pub parent_may_be_null: bool,
}

/// Every field, in the order in which their types are checked.
pub const FIELDS: [Row; 7] = [
    Row {
        field: Field::HostPrefix,
        key: "hostPrefix",
        below_root: "expose.hostnamePrefix",
        json_type: Type::String,
        needs_credentials: false,
        parent_may_be_null: false,
    },
    Row {
        field: Field::Host,
        key: "host",
        below_root: "expose.fqdn",
        json_type: Type::String,
        needs_credentials: false,
        parent_may_be_null: false,
    },
    Row {
        field: Field::Exposed,
        key: "exposed",
        below_root: "expose.enabled",
        json_type: Type::Boolean,
        needs_credentials: false,
        parent_may_be_null: false,
    },
    Row {
        field: Field::SecretName,
        key: "secretName",
        below_root: "credentialsSecretName",
        json_type: Type::String,
        needs_credentials: true,
        parent_may_be_null: false,
    },
    Row {
        field: Field::LoginMode,
        key: "loginMode",
        below_root: "oidc.mode",
        json_type: Type::String,
        needs_credentials: true,
        parent_may_be_null: true,
    },
    Row {
        field: Field::Issuer,
        key: "issuer",
        below_root: "oidc.issuerURL",
        json_type: Type::String,
        needs_credentials: true,
        parent_may_be_null: true,
    },
    Row {
        field: Field::ClientId,
        key: "clientID",
        below_root: "oidc.clientID",
        json_type: Type::String,
        needs_credentials: true,
        parent_may_be_null: true,
    },
];

// Arrays that are built from the table are indexed by variant, so the two orders must agree.
const _: () = {
    let mut index = 0;
    while index < FIELDS.len() {
        assert!(FIELDS[index].field as usize == index, "FIELDS must be in the order of Field");
        index += 1;
    }
};
