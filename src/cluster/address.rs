//! Where objects are.

use std::{borrow::Cow, fmt};

use hostmark_webhook::Kind;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Names come from tenants and from records in other clusters, so they are always escaped.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b':');

pub fn escaped(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, ESCAPED)
}

/// A type of object, as it appears in a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    api_version: Cow<'static, str>,
    plural: Cow<'static, str>,
}

impl Resource {
    pub const CONFIG_MAPS: Self = Self::new("v1", "configmaps");
    pub const DEPLOYMENTS: Self = Self::new("apps/v1", "deployments");
    pub const EVENTS: Self = Self::new("v1", "events");
    pub const LEASES: Self = Self::new("coordination.k8s.io/v1", "leases");
    pub const NAMESPACES: Self = Self::new("v1", "namespaces");
    pub const SECRETS: Self = Self::new("v1", "secrets");

    pub const fn new(api_version: &'static str, plural: &'static str) -> Self {
        Self { api_version: Cow::Borrowed(api_version), plural: Cow::Borrowed(plural) }
    }

    pub fn of(Kind { group, version, resource, .. }: &Kind) -> Self {
        Self { api_version: format!("{group}/{version}").into(), plural: resource.clone().into() }
    }

    /// Empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn plural(&self) -> &str {
        &self.plural
    }

    /// All objects of this type.
    pub fn all(&self) -> Address {
        Address { resource: self.clone(), namespace: String::new(), name: String::new() }
    }

    /// One object. The namespace of a cluster-scoped one is empty.
    pub fn at(&self, namespace: &str, name: &str) -> Address {
        Address { namespace: namespace.to_owned(), name: name.to_owned(), ..self.all() }
    }
}

/// An object, or with an empty name a collection.
#[derive(Clone, Debug)]
pub struct Address {
    pub resource: Resource,
    pub namespace: String,
    pub name: String,
}

impl Address {
    pub fn collection(&self) -> Self {
        Self { name: String::new(), ..self.clone() }
    }

    pub fn holds_secrets(&self) -> bool {
        self.resource == Resource::SECRETS
    }

    pub fn path(&self) -> String {
        let Resource { api_version, plural } = &self.resource;
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let segment = |prefix: &str, value: &str| match value {
            "" => String::new(),
            _ => format!("{prefix}/{}", escaped(value)),
        };
        let (namespace, name) = (segment("/namespaces", &self.namespace), segment("", &self.name));
        format!("/{root}/{api_version}{namespace}/{plural}{name}")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [&*self.resource.plural, &self.namespace, &self.name];
        f.write_str(
            &parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"),
        )
    }
}
