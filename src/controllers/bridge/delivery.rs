//! Tells an app's deliveries apart, and says which of them a copy belongs to.

use hostmark_webhook::{Delivery, Kind};
use k8s_openapi::api::core::v1::Secret;

use super::{CONDITION, DELIVERED, ENFORCED, config::SECRET_KEY, copy::DELIVERY, gate};
use crate::cluster::Metadata;

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeliveryId {
    /// The built-in delivery.
    #[default]
    ClientSecret,
    /// The second copy of the client secret, which the gate of the kind's `login` reads.
    Login,
    /// The entry at this position in the kind's `secrets`.
    Listed(usize),
    /// Stands for every delivery that has left the config. No app wants it, so its copies go.
    Dropped,
}

impl DeliveryId {
    pub fn all(kind: &Kind) -> impl Iterator<Item = Self> + use<> {
        let built_in = kind.credentials.then_some(Self::ClientSecret);
        let login = kind.login.is_some().then_some(Self::Login);
        built_in
            .into_iter()
            .chain(login)
            .chain((0..kind.secrets.len()).map(Self::Listed))
            .chain([Self::Dropped])
    }

    /// Returns the delivery of a Secret that belongs to the app named `app`. The Secret's name
    /// counts before its annotation, so that neither an edit nor a renamed delivery loses a copy.
    pub fn of(secret: &Secret, app: &str, kind: &Kind) -> Self {
        if let Some(id) = Self::with_copy_named(secret.name(), app, kind) {
            return id;
        }
        match secret.annotation(DELIVERY) {
            Some(name) => Self::all(kind)
                .find(|id| id.annotation(kind) == Some(name))
                .unwrap_or(Self::Dropped),
            None if kind.is_bridged() && !kind.credentials => Self::Dropped,
            None => Self::ClientSecret,
        }
    }

    /// Returns the first delivery that gives the app named `app` a copy of this name.
    pub fn with_copy_named(name: &str, app: &str, kind: &Kind) -> Option<Self> {
        Self::all(kind).find(|id| id.copy_name(app, kind).is_some_and(|own| own == name))
    }

    /// Returns the name that an app's copy should have. It never comes from the app's stamp, which
    /// a tenant can write while the webhook is not called.
    pub fn copy_name(self, app: &str, kind: &Kind) -> Option<String> {
        match self {
            Self::ClientSecret => Some(kind.secret_name.of(app)),
            Self::Login => Some(kind.login.as_ref()?.secret_name.of(app)),
            Self::Listed(position) => Some(kind.secrets[position].to.of(app)),
            Self::Dropped => None,
        }
    }

    pub fn config(self, kind: &Kind) -> Option<&Delivery> {
        if let Self::Listed(position) = self { kind.secrets.get(position) } else { None }
    }

    /// Whether its copy holds the app's client secret.
    pub fn has_client_secret(self) -> bool {
        matches!(self, Self::ClientSecret | Self::Login)
    }

    /// Returns the type of the condition that reports on it.
    pub fn condition(self) -> &'static str {
        match self {
            Self::ClientSecret => CONDITION,
            Self::Login => ENFORCED,
            Self::Listed(_) | Self::Dropped => DELIVERED,
        }
    }

    /// Returns the one data key of a copy that holds the client secret.
    pub fn client_secret_key(self, kind: &Kind) -> &'static str {
        gate::of(kind).filter(|_| self == Self::Login).map_or(SECRET_KEY, |gate| gate.secret_key())
    }

    /// Returns the value of the annotation [`DELIVERY`] on its copies.
    pub fn annotation(self, kind: &Kind) -> Option<&str> {
        matches!(self, Self::Login | Self::Listed(_)).then(|| self.name(kind))
    }

    /// Names it in messages, logs and metrics. No entry of `secrets` can have the other names.
    pub fn name(self, kind: &Kind) -> &str {
        match self {
            Self::ClientSecret => "clientSecret",
            Self::Login => "loginGate",
            Self::Listed(position) => &kind.secrets[position].name,
            Self::Dropped => "droppedDelivery",
        }
    }
}
