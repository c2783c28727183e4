//! The key by which caches, queues and owner records know a tenant's object.

use std::{
    fmt,
    ops::Deref,
    sync::{Arc, LazyLock},
};

use hostmark_webhook::{Kind, Tenancy};
use serde::{Deserialize, Serialize};

use super::{Interned, Interner};
use crate::cluster::Metadata;

/// Identifies a tenant's object. It is one pointer, and an object's key is stored only once,
/// however many caches and queues hold it.
#[derive(Clone, Debug, Default, Deserialize, Hash, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(from = "KeyFields")]
pub struct Key(Arc<KeyFields>);

/// The order of the fields makes a tenant's objects sort together, and within those, the objects
/// that share a name.
#[derive(Debug, Default, Deserialize, Hash, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct KeyFields {
    pub tenant: Interned,
    pub name: Box<str>,
    pub namespace: Interned,
    /// The kind and its group, as in `OAuthClient.hostmark.dev`.
    pub kind: Interned,
}

impl Key {
    /// Returns the key of an app, or `None` if the app belongs to no tenant.
    pub fn of_app(object: &impl Metadata, kind: &Kind, tenancy: Tenancy) -> Option<Self> {
        Some(Self::from(KeyFields {
            tenant: object.tenant(tenancy)?.into(),
            name: object.name().into(),
            namespace: object.namespace().into(),
            kind: kind.qualified().into(),
        }))
    }

    /// Returns the key of an object whose tenant is its namespace, whatever the tenancy.
    pub fn of_namespaced(kind: &str, object: &impl Metadata) -> Self {
        Self::namespaced(kind, object.namespace(), object.name())
    }

    /// Like [`of_namespaced`](Self::of_namespaced), for an object that is not at hand.
    pub fn namespaced(kind: &str, namespace: &str, name: &str) -> Self {
        let namespace = Interned::from(namespace);
        KeyFields { tenant: namespace.clone(), name: name.into(), namespace, kind: kind.into() }
            .into()
    }

    /// Whether the object is of one of hostmark's own kinds, and so is not an app.
    pub fn is_of_own_kind(&self) -> bool {
        self.kind.ends_with(".hostmark.dev")
    }

    /// Returns the lowest key with this tenant and name, to start a range of keys with. An empty
    /// name starts the range of all the tenant's objects.
    pub fn prefix(tenant: &str, name: &str) -> Self {
        Self(KeyFields { tenant: tenant.into(), name: name.into(), ..KeyFields::default() }.into())
    }
}

impl From<KeyFields> for Key {
    fn from(fields: KeyFields) -> Self {
        static KEYS: LazyLock<Interner<KeyFields>> = LazyLock::new(Interner::default);
        Self(KEYS.intern(fields))
    }
}

impl Deref for Key {
    type Target = KeyFields;

    fn deref(&self) -> &KeyFields {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} of tenant {:?}", self.kind.escape_debug(), self.name, self.tenant)
    }
}
