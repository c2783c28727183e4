//! Identity providers: the `identityProviders` section of the config, and the one interface through
//! which the controllers manage OAuth clients.
//!
//! To add a type, write a file in `idp/` that implements [`IdentityProvider`], with a `Config` that
//! implements [`ProviderConfig`]. Declare its module below, and add it to `provider_types!`.

mod client;
mod dex;
mod gitlab;
mod http;
mod keycloak;
mod locks;

use std::{sync::Arc, time::Duration};

use anyhow::bail;
use async_trait::async_trait;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

pub use self::{
    client::{
        Client, Credentials, Fingerprint, Overlap, RENEW, Registration, SecretState, random_secret,
    },
    locks::Locks,
};
use crate::input::Name;

/// What a type of provider can do. The controllers decide from this, and never from the type.
#[derive(Debug, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Abilities {
    /// The product's name, for messages.
    pub product: &'static str,
    /// Whether a client can be changed in place.
    pub updates: bool,
    /// Whether a renewal can leave the old secret valid for a while. [`Overlap`] says if it did.
    pub overlaps: bool,
    /// Whether hostmark chooses a client's id, and can read the client and its secret back by it.
    pub reads_back: bool,
    /// Whether a client has a place for a [`Registration::record`].
    pub keeps_records: bool,
    /// Whether a client can be limited to some scopes.
    pub limits_scopes: bool,
    /// The scopes that every client has, whether or not it is registered with them.
    pub implicit_scopes: &'static [&'static str],
    /// Tells an administrator how to delete clients by hand. Their ids follow it.
    pub manual_deletion: &'static str,
}

/// The OAuth clients of one provider.
#[async_trait]
pub trait IdentityProvider: Send + Sync {
    fn abilities(&self) -> &'static Abilities;

    /// Makes harmless calls, for `hostmark doctor`. The error names the settings to check.
    async fn check_connection(&self) -> anyhow::Result<()>;

    /// Lists every client, without any secret. It fails with [`Error::Unsupported`] if this server
    /// cannot.
    async fn list(&self) -> Result<Vec<Client>, Error>;

    /// Reads one client and its secret, which is empty for a foreign client. It needs
    /// [`Abilities::reads_back`].
    async fn get(&self, _client_id: &str) -> Result<Option<Credentials>, Error> {
        Err(Error::Unsupported(self.abilities().product, "read a secret back"))
    }

    /// Creates a client. A provider with [`Abilities::reads_back`] gives it `secret`, and any other
    /// draws its own.
    async fn create(
        &self,
        wanted: &Registration,
        secret: &SecretString,
    ) -> Result<Credentials, Error>;

    /// Makes a client as it is `wanted`, and keeps its secret. It needs [`Abilities::updates`].
    async fn update(&self, _client: &Client, _wanted: &Registration) -> Result<(), Error> {
        Err(Error::Unsupported(self.abilities().product, "update a client"))
    }

    /// Replaces the secret of a client, which must have just been read.
    async fn renew(&self, client: &Client, wanted: &Registration) -> Result<Credentials, Error>;

    /// Deletes a client, which must have just been read.
    async fn delete(&self, client: &Client) -> Result<(), Error>;

    /// Returns how much is left of the wait that the provider last asked for.
    fn wait_left(&self) -> Duration {
        Duration::ZERO
    }
}

/// A failed call, with the product's name first. The messages go into conditions, so one fault must
/// read the same every time.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0} limits our rate; hostmark waits as long as it asks")]
    RateLimited(&'static str),
    #[error("{product} answered {code}: {message}")]
    Refused { product: &'static str, code: u16, message: String },
    /// The provider answers, but the request or hostmark's own access must change first.
    #[error("{0} {1}")]
    Unfit(&'static str, String),
    #[error("no usable answer from {0}: {1}")]
    NoUsableAnswer(&'static str, String),
    #[error("{0} cannot {1}")]
    Unsupported(&'static str, &'static str),
}

impl Error {
    /// Whether the provider may carry out the request, or may have, although the call failed.
    pub fn leaves_outcome_open(&self) -> bool {
        matches!(self, Self::NoUsableAnswer(..) | Self::Refused { code: 408 | 500.., .. })
    }

    /// Whether the same call may succeed although nobody changes anything.
    pub fn may_pass(&self) -> bool {
        self.leaves_outcome_open() || matches!(self, Self::RateLimited(_))
    }
}

/// One type's section of an entry of `identityProviders`.
trait ProviderConfig {
    /// Makes no call, but fails if a file that the calls need cannot be used.
    fn open(&self) -> anyhow::Result<Arc<dyn IdentityProvider>>;

    /// The issuer that is stamped on apps under platform sign-on.
    fn issuer_url(&self) -> Option<String> {
        None
    }
}

/// Defines an entry of `identityProviders` from the modules of the types. A module's name is also
/// the key under which an entry holds that module's `Config`.
macro_rules! provider_types {
    ($($module:ident),+) => {
        const TYPES: &[(&str, &Abilities)] = &[$((stringify!($module), &$module::ABILITIES)),+];

        /// An entry of `identityProviders`.
        #[derive(Clone, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct Provider {
            /// A unique name, by which other keys refer to the provider.
            name: Name,
            $($module: Option<$module::Config>,)+
        }

        impl Provider {
            /// Returns the entry's config for each of [`TYPES`]. A valid entry has exactly one.
            fn configs(&self) -> [Option<&dyn ProviderConfig>; TYPES.len()] {
                [$(self.$module.as_ref().map(|config| config as &dyn ProviderConfig)),+]
            }
        }
    };
}

// This is the one list of types. `hostmark doctor` checks providers in its order.
provider_types!(gitlab, dex, keycloak);

impl Provider {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Makes no call, but fails if a file that the calls need cannot be used.
    pub fn open(&self) -> anyhow::Result<Arc<dyn IdentityProvider>> {
        let Some(config) = self.configs().into_iter().flatten().next() else {
            bail!("the provider {} has no type", self.name());
        };
        config.open()
    }

    pub fn issuer_url(&self) -> Option<String> {
        self.configs().into_iter().flatten().find_map(ProviderConfig::issuer_url)
    }
}

/// What a provider is used for.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// A grant must hold an `OAuthClient` to its scopes.
    OAuthClients,
    /// The webhook stamps a client's id before the client exists, and every copy needs its secret.
    PlatformSignOn,
}

impl Purpose {
    fn is_served_with(self, abilities: &Abilities) -> bool {
        match self {
            Self::OAuthClients => abilities.limits_scopes,
            Self::PlatformSignOn => abilities.reads_back && abilities.updates,
        }
    }
}

/// The configured identity providers. Each has a name of its own and exactly one type.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<Provider>")]
#[schemars(with = "Vec<Provider>")]
pub struct Providers(Vec<Provider>);

impl TryFrom<Vec<Provider>> for Providers {
    type Error = String;

    fn try_from(providers: Vec<Provider>) -> Result<Self, String> {
        for (index, provider) in providers.iter().enumerate() {
            let name = provider.name();
            if provider.configs().iter().flatten().count() != 1 {
                let types: Vec<_> = TYPES.iter().map(|(key, _)| *key).collect();
                let types = types.join(" and ");
                return Err(format!("the provider {name} needs exactly one of {types}"));
            }
            if providers[..index].iter().any(|earlier| earlier.name == provider.name) {
                return Err(format!("two providers are named {name}"));
            }
        }
        Ok(Self(providers))
    }
}

impl Providers {
    /// Returns every provider, one type after the other.
    pub fn iter(&self) -> impl Iterator<Item = &Provider> {
        (0..TYPES.len()).flat_map(|index| self.of_type(index))
    }

    pub fn serving(&self, purpose: Purpose) -> impl Iterator<Item = &Provider> {
        types_serving(purpose).flat_map(|index| self.of_type(index))
    }

    /// Returns the provider of this name, if its type can serve `purpose`.
    pub fn named(&self, name: &str, purpose: Purpose) -> anyhow::Result<&Provider> {
        if let Some(provider) = self.serving(purpose).find(|provider| provider.name() == name) {
            return Ok(provider);
        }
        let missing = |index: usize| format!("no {} provider named {name}", TYPES[index].0);
        let missing: Vec<_> = types_serving(purpose).map(missing).collect();
        bail!("identityProviders has {}", missing.join(", and "))
    }

    fn of_type(&self, index: usize) -> impl Iterator<Item = &Provider> {
        self.0.iter().filter(move |provider| provider.configs()[index].is_some())
    }
}

fn types_serving(purpose: Purpose) -> impl Iterator<Item = usize> {
    (0..TYPES.len()).filter(move |index| purpose.is_served_with(TYPES[*index].1))
}

#[cfg(test)]
pub use self::{gitlab::ABILITIES as GITLAB, keycloak::ABILITIES as KEYCLOAK};

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn gitlab() -> Value {
        json!({"url": "https://gitlab.example.com", "tokenFile": "token"})
    }

    fn dex() -> Value {
        json!({
            "address": "dex.example.com:5557", "issuerURL": "https://dex.example.com",
            "caFile": "ca.crt", "certFile": "tls.crt", "keyFile": "tls.key",
        })
    }

    #[test]
    fn providers_are_listed_by_type_and_then_as_configured() {
        let config = json!([
            {"name": "a", "dex": dex()},
            {"name": "c", "gitlab": gitlab()},
            {"name": "b", "gitlab": gitlab()},
        ]);
        let providers = Providers::deserialize(config).unwrap();
        let names: Vec<_> = providers.iter().map(Provider::name).collect();
        assert_eq!(names, ["c", "b", "a"]);
    }

    #[test]
    fn a_provider_needs_one_type_and_a_name_of_its_own() {
        let one_type = "the provider a needs exactly one of gitlab and dex and keycloak";
        for (config, message) in [
            (json!([{"name": "a"}]), one_type),
            (json!([{"name": "a", "gitlab": gitlab(), "dex": dex()}]), one_type),
            (
                json!([{"name": "a", "gitlab": gitlab()}, {"name": "a", "dex": dex()}]),
                "two providers are named a",
            ),
            (
                json!([{"name": "a", "okta": {}}]),
                "unknown field `okta`, expected one of `name`, `gitlab`, `dex`, `keycloak`",
            ),
        ] {
            assert_eq!(Providers::deserialize(config).err().unwrap().to_string(), message);
        }
    }
}
