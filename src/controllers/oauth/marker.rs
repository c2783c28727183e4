//! The marker that says which client an application belongs to.
//!
//! It reads `[hostmark:<namespace hash>:<owner id>]`, and is the application's record if its provider
//! keeps one. Otherwise it ends the application's name. Only the end of a name counts, so a
//! tenant cannot claim another's application by writing a marker into a display name.

use hostmark_webhook::names::tenant_hash;

use crate::{
    idp::Client as Application,
    reconcile::{InstallationName, Owner},
};

/// Identifies a client in its provider. The order of the fields makes a namespace's markers sort together.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Marker {
    pub namespace_hash: String,
    pub owner_id: String,
}

impl Marker {
    pub fn of(owner: &Owner) -> Self {
        let namespace_hash = Self::hash_namespace(&owner.installation, &owner.key.namespace);
        Self { namespace_hash, owner_id: owner.id() }
    }

    pub fn hash_namespace(installation: &InstallationName, namespace: &str) -> String {
        tenant_hash(&format!("{}/{namespace}", installation.as_str()))
    }

    /// Reads an application's marker.
    pub fn parse(application: &Application) -> Option<Self> {
        let text = application.record.as_ref().unwrap_or(&application.name);
        let unclosed = text.trim_end().strip_suffix(']')?;
        let (_display_name, marker) = unclosed.rsplit_once("[hostmark:")?;
        let (namespace_hash, owner_id) = marker.split_once(':')?;
        Some(Self { namespace_hash: namespace_hash.to_owned(), owner_id: owner_id.to_owned() })
    }

    /// Ends a display name with the marker.
    pub fn application_name(&self, display_name: &str) -> String {
        format!("{} {}", display_name.trim(), self.record())
    }

    pub fn record(&self) -> String {
        format!("[hostmark:{}:{}]", self.namespace_hash, self.owner_id)
    }

    /// Returns the application's client ID in a provider that lets hostmark choose it.
    pub fn client_id(&self) -> String {
        format!("hostmark-oauth-{}", self.owner_id)
    }
}
