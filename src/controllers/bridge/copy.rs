//! The copy: the Secret that one delivery of one app has on a runtime cluster.

mod cached;

use std::hash::{DefaultHasher, Hash, Hasher};

use hostmark_webhook::{
    Delivery,
    names::{credentials_secret_name, is_dns_name},
};
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};

pub use self::cached::CachedCopy;
use super::{
    BridgeController, accounts, config::SECRET_KEY, content::cached_type, delivery::DeliveryId,
    source::Digest,
};
use crate::{
    cluster::{Cluster, Error, Metadata},
    reconcile::{
        Interned, Key, Owner, Ownership, PlannedWrite, Verb, abridged, consumers::RESTART_PENDING,
    },
};

/// The annotation on a copy that kedge created. The bridge removes no data key from such a copy.
pub const ADOPTED: &str = "hostmark.dev/adopted";
/// The annotation that names the namespace in which the bridge wrote a copy. It tells the copy
/// from a clone that somebody has made in another namespace.
pub const PLACED_IN: &str = "hostmark.dev/placed-in";
/// The annotation that holds the name under which the bridge wrote a copy, unless that is the
/// default name. It tells the copy from a clone that somebody has made under another name.
pub const PLACED_AS: &str = "hostmark.dev/placed-as";
/// The annotation on a copy whose value is the secret of a client, and not a tenant's own.
pub const ISSUED: &str = "hostmark.dev/issued";
/// The annotation that names a copy's delivery. A copy of the built-in one has none.
pub const DELIVERY: &str = "hostmark.dev/delivery";
/// The annotation that names each ServiceAccount that may list a copy. It is written before any
/// does, so the entries can be found whatever the config says by then.
pub const SERVICE_ACCOUNTS: &str = "hostmark.dev/service-accounts";

/// Identifies a copy. An app can have several for a while, after `bridge.namespace` or its kind's
/// `secretName` has changed.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct CopyKey {
    pub owner: Key,
    pub namespace: Interned,
    pub name: String,
}

/// What the bridge knows of a copy, or of somebody else's Secret that has the copy's name.
#[derive(Clone, Debug, Default, Hash, PartialEq, Eq)]
pub struct SecretCopy {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub ownership: CopyOwnership,
    pub delivery: DeliveryId,
    /// The digest of all its data, or for the client secret, of the value under its one key.
    pub digest: Option<Digest>,
    /// The data keys that somebody else has added, and that are to be removed.
    pub extra_keys: Vec<String>,
    /// The data keys that go when its value is set, unless that has them too.
    pub replaced_keys: Vec<String>,
    /// A hash of the names of all its data keys, which a cache can afford to keep.
    pub hash_of_keys: u64,
    /// `None` stands for `Opaque`.
    pub secret_type: Option<Box<str>>,
    /// The names in the annotation [`SERVICE_ACCOUNTS`].
    pub service_accounts: Vec<String>,
    /// Whether it has the annotation [`ISSUED`].
    pub issued: bool,
    pub immutable: bool,
    pub terminating: bool,
    /// The token of a restart of its consumers that has not finished yet.
    pub restart_token: Option<String>,
}

/// Whether a Secret with the name of an app's copy belongs to that app.
#[derive(Clone, Debug, Default, Hash, PartialEq, Eq)]
pub enum CopyOwnership {
    #[default]
    Ours,
    /// It belongs to the app, but an edit has removed or changed a label or an annotation.
    MetadataDrifted,
    /// It names no owner, but has the labels that kedge put on the Secrets that it created.
    Adoptable,
    /// It belongs to somebody else. The owner's kind is given only if its tenant and name are
    /// the same.
    Foreign { owner_kind: Option<String> },
}

/// Returns the name that the copy of an app's client secret should have.
pub fn name(app: &Key, controller: &BridgeController) -> String {
    match controller.kind_of(app) {
        Some(kind) => kind.secret_name.of(&app.name),
        None => credentials_secret_name(&app.name),
    }
}

/// Whether a Secret is a copy, of any installation.
pub fn is_copy(secret: &Secret) -> bool {
    secret.annotation(PLACED_IN).is_some()
        || Owner::recorded_on(secret).is_some_and(|owner| !owner.key.is_of_own_kind())
}

/// Takes a copy off each ServiceAccount, and deletes it unless it has changed since it was read.
/// `uses_accounts` says whether the config names any ServiceAccount.
pub async fn delete(
    runtime: &Cluster,
    copy: &SecretCopy,
    uses_accounts: bool,
) -> Result<(), Error> {
    for name in &copy.service_accounts {
        let api = runtime.namespaced(&copy.namespace);
        accounts::remove_entry(&api, name, &copy.name, uses_accounts).await?;
    }
    let secrets = runtime.namespaced::<Secret>(&copy.namespace);
    secrets.delete(&copy.name, &copy.uid, &copy.resource_version).await
}

/// Describes the writes of [`delete`].
pub fn describe_deletion(runtime: &Cluster, copy: &SecretCopy) -> Vec<PlannedWrite> {
    let accounts = runtime.namespaced::<ServiceAccount>(&copy.namespace);
    let entries = copy.service_accounts.iter().map(|name| {
        Verb::Change.at(&runtime.name, format!("{}: remove {}", accounts.describe(name), copy.name))
    });
    let secret = describe(runtime, &copy.namespace, &copy.name);
    entries.chain([Verb::Delete.at(&runtime.name, secret)]).collect()
}

/// Returns the value of [`PLACED_AS`] for the copy of `app` that has this name.
pub fn placed_as<'a>(name: &'a str, app: &Key) -> Option<&'a str> {
    (name != credentials_secret_name(&app.name)).then_some(name)
}

/// Names a copy for messages, as in `secrets/team-a/name`.
pub fn describe(runtime: &Cluster, namespace: &str, name: &str) -> String {
    runtime.namespaced::<Secret>(namespace).describe(name)
}

/// Whether a Secret that names `app` as its owner is the one that the bridge wrote, and not a
/// clone of it under another name or in another namespace.
pub fn is_original(secret: &Secret, app: &Key) -> bool {
    secret.annotation(PLACED_AS) == placed_as(secret.name(), app)
        && secret.annotation(PLACED_IN).is_none_or(|namespace| namespace == secret.namespace())
}

/// Returns the owner of `secret`, if it is a copy that this installation wrote.
pub fn owner_of(secret: &Secret, controller: &BridgeController) -> Option<Key> {
    let Owner { installation, key } = Owner::recorded_on(secret)?;
    (installation == controller.installation && is_original(secret, &key)).then_some(key)
}

/// Returns the client secret that a copy holds.
pub fn value_of(secret: &Secret) -> Option<&[u8]> {
    Some(&secret.data.as_ref()?.get(SECRET_KEY)?.0)
}

/// Hashes the names of data keys, which must be in order.
pub fn hash_keys<'a>(keys: impl Iterator<Item = &'a String>) -> u64 {
    let mut hasher = DefaultHasher::new();
    keys.for_each(|key| key.hash(&mut hasher));
    hasher.finish()
}

impl SecretCopy {
    /// Reads a Secret that has the name of one of `app`'s copies.
    pub fn read(secret: &Secret, app: &Key, controller: &BridgeController) -> Self {
        let kind = controller.kind_of(app);
        let delivery = kind.map(|kind| DeliveryId::of(secret, &app.name, kind)).unwrap_or_default();
        let annotation = kind.and_then(|kind| delivery.annotation(kind));
        let ownership = CopyOwnership::of(secret, app, annotation, controller);

        let data = || secret.data.iter().flatten();
        let keys = data().map(|(key, _)| key.clone());
        let (mut extra_keys, mut replaced_keys) = (Vec::new(), Vec::new());
        let digest = if delivery.has_client_secret() {
            let own_key = kind.map_or(SECRET_KEY, |kind| delivery.client_secret_key(kind));
            let made_by_kedge =
                ownership == CopyOwnership::Adoptable || secret.annotation(ADOPTED).is_some();
            extra_keys.extend(keys.filter(|key| key != own_key && !made_by_kedge));
            data().find(|(key, _)| *key == own_key).map(|(_, value)| Digest::of(&value.0))
        } else {
            replaced_keys.extend(keys);
            Some(Digest::of_data(data().map(|(key, value)| (key.as_str(), value.0.as_slice()))))
        };
        let accounts = secret.annotation(SERVICE_ACCOUNTS).unwrap_or_default().split(',');
        let accounts = accounts.filter(|name| is_dns_name(name)).take(Delivery::MAX_ACCOUNTS);
        Self {
            namespace: secret.namespace().to_owned(),
            name: secret.name().to_owned(),
            uid: secret.uid().to_owned(),
            resource_version: secret.resource_version().to_owned(),
            ownership,
            delivery,
            digest,
            extra_keys,
            replaced_keys,
            hash_of_keys: hash_keys(data().map(|(key, _)| key)),
            secret_type: cached_type(secret.type_.as_deref()),
            service_accounts: accounts.map(str::to_owned).collect(),
            issued: secret.annotation(ISSUED).is_some(),
            immutable: secret.immutable.unwrap_or(false),
            terminating: secret.is_terminating(),
            restart_token: secret.annotation(RESTART_PENDING).map(abridged),
        }
    }

    /// Keeps only one of the extra keys. That shows that a patch is due, and a patch that removes
    /// keys is made from a live read.
    pub fn trimmed(mut self) -> Self {
        self.extra_keys.truncate(1);
        self.extra_keys.shrink_to_fit();
        self.replaced_keys = Vec::new();
        self
    }

    /// Whether it shows that its app may have a client at the identity provider.
    pub fn records_client(&self) -> bool {
        self.issued && self.delivery == DeliveryId::ClientSecret
    }

    pub fn is_ours(&self) -> bool {
        matches!(self.ownership, CopyOwnership::Ours | CopyOwnership::MetadataDrifted)
    }
}

impl CopyOwnership {
    fn of(
        secret: &Secret,
        app: &Key,
        delivery: Option<&str>,
        controller: &BridgeController,
    ) -> Self {
        let owner = controller.installation.owner(app);
        let labels = controller.config.labels(&app.tenant);
        let has_tenant_labels = labels.iter().all(|(key, value)| secret.label(key) == Some(value));
        match owner.ownership_of(secret) {
            Ownership::Ours => {
                let is_intact = has_tenant_labels
                    && owner.is_fully_recorded_on(secret)
                    && secret.annotation(PLACED_IN) == Some(secret.namespace())
                    && secret.annotation(DELIVERY) == delivery
                    && is_original(secret, app);
                if is_intact { Self::Ours } else { Self::MetadataDrifted }
            }
            Ownership::Unowned if has_tenant_labels && delivery.is_none() => Self::Adoptable,
            Ownership::Other(Some(other))
                if other.installation == owner.installation
                    && other.key.tenant == app.tenant
                    && other.key.name == app.name =>
            {
                Self::Foreign { owner_kind: Some(other.key.kind.to_string()) }
            }
            Ownership::Other(_) | Ownership::Unowned => Self::Foreign { owner_kind: None },
        }
    }
}
