//! The ways in which a reconcile can end, and what the app's condition says for each.

mod deliveries;

use std::sync::LazyLock;

use hostmark_webhook::{Field, Kind, Kinds, Tenancy};

use super::{
    BridgeController,
    app::{App, SOURCE_KEY},
    copy::SecretCopy,
    delivery::DeliveryId,
    fleet::Unplaced,
    gate::{Answer, GateOutcome},
};
use crate::{
    cluster::{Error, FailureClass},
    reconcile::{Condition, Key, Undone},
};

pub const ASK: &str = "ask an administrator to";
/// The words by which a stored message is known to hold the warning of [`shared_key`].
const SAME_SECRET: &str = "so both get the same client secret";
/// The note that one installation appends to a message, to see whether another removes it.
pub const ASKING: &str = " (hostmark is checking whether another installation serves this app)";
/// The reason of an app whose client could not be read or written.
pub const PROVIDER_UNREACHABLE: &str = "ProviderUnreachable";
/// The same, if the provider has said why.
pub const PROVIDER_REFUSED: &str = "ProviderRefused";

/// How a reconcile ended. [`Outcome::condition`] has the meaning and the cure of each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The app is gone, or is terminating and has been cleaned up. It gets no condition.
    Released,
    /// The app is outside `namespaceSelector`, and has nothing of the bridge's. It gets no condition.
    Ignored,
    /// The delivery belongs on other clusters than this one. It adds nothing to the condition.
    Elsewhere,
    /// The first steps were taken, and the next reconcile has the outcome.
    Pending,
    NoCluster(Unplaced),
    /// The app names no source, or the delivery is optional and has none.
    NotWanted,
    SourceNameInvalid,
    SourceNotAllowed,
    SourceLacksKey(String),
    /// The ServiceAccount of this name does not exist.
    AccountMissing(String),
    NotSelected,
    GateDisabled,
    NotExposed,
    SecretBridged,
    PlatformUnsupported,
    UnknownMode,
    HostNotValid,
    ProviderUnreachable,
    /// The provider has refused a call, with this cause and cure.
    ProviderRefused(String),
    /// A client that hostmark did not make has this id, which is the app's.
    ClientIdTaken(String),
    SourceMissing,
    SourceForbidden,
    ClaimNotAccepted,
    SourceKeyNotAllowed,
    SourceKeyMissing,
    SourceKeyEmpty,
    NameConflict {
        /// The kind of the app that owns the other Secret, if that app is the same tenant's.
        owner_kind: Option<String>,
    },
    CopyImmutable,
    NamespaceNotAllowed,
    RuntimeUnreachable(FailureClass),
    RuntimeRefused {
        /// The call that was refused, in words that complete the condition's message.
        doing: &'static str,
        code: u16,
    },
    FinalizerRefused {
        code: u16,
        class: FailureClass,
    },
    Undone(Undone),
    Gate(GateOutcome),
    /// An outcome that is about a copy with the name that an earlier config gave it.
    OfEarlier {
        name: String,
        outcome: Box<Self>,
    },
}

/// What an outcome is about.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub key: &'a Key,
    pub app: &'a App,
    pub kind: &'a Kind,
    pub controller: &'a BridgeController,
    pub delivery: DeliveryId,
    /// The words for the cluster or clusters, such as `the runtime cluster`.
    pub cluster: &'a str,
}

impl Outcome {
    /// Classifies a failed call to the runtime cluster. The server's message is left out, because
    /// it differs from one try to the next and is not meant for tenants.
    pub fn of_runtime_error(doing: &'static str, error: &Error) -> Self {
        match error.code() {
            Some(code @ (400 | 402..=428)) => Self::RuntimeRefused { doing, code },
            _ => Self::RuntimeUnreachable(error.class()),
        }
    }

    pub fn of_earlier(self, copy: &SecretCopy) -> Self {
        Self::OfEarlier { name: copy.name.clone(), outcome: Box::new(self) }
    }

    /// Returns the outcome, whichever copy it is about.
    fn inner(&self) -> &Self {
        if let Self::OfEarlier { outcome, .. } = self { outcome } else { self }
    }

    pub fn is_success(&self) -> bool {
        matches!(
            self.inner(),
            Self::Released
                | Self::Ignored
                | Self::Elsewhere
                | Self::NotWanted
                | Self::GateDisabled
                | Self::NotExposed
                | Self::SecretBridged
                | Self::Gate(GateOutcome::Answered(Answer::Accepted))
        )
    }

    /// Names an outcome that has no condition, for metrics.
    pub fn label(&self) -> &'static str {
        if *self == Self::Ignored { "NotSelected" } else { "Released" }
    }

    /// Whether the fault can be cured without any watch reporting a change.
    pub fn needs_retry(&self) -> bool {
        matches!(
            self.inner(),
            Self::Pending
                | Self::SourceForbidden
                | Self::NameConflict { .. }
                | Self::ProviderUnreachable
                | Self::ProviderRefused(_)
                | Self::CopyImmutable
                | Self::NamespaceNotAllowed
                | Self::RuntimeUnreachable(_)
                | Self::RuntimeRefused { .. }
                | Self::FinalizerRefused { .. }
                | Self::Undone(_)
        ) || matches!(self.inner(), Self::Gate(gate) if gate.needs_retry())
    }

    /// Returns the condition that an app with this outcome should have, if any.
    #[expect(clippy::too_many_lines, reason = "it is one table")]
    pub fn condition(&self, subject: Subject<'_>) -> Option<Condition> {
        let Subject { key, app, kind, controller, delivery, cluster } = subject;
        let BridgeController { config, tenancy, .. } = controller;
        let listed = delivery.config(kind);
        let source = listed.map_or_else(
            || {
                format!(
                    "Secret {}/{}",
                    config.source.namespace(key, *tenancy),
                    config.source.name()
                )
            },
            |listed| deliveries::source(listed, subject),
        );
        let namespace = config.runtime_namespace(key, *tenancy);
        let copy = match self {
            Self::OfEarlier { name, .. } => name.clone(),
            _ => delivery.copy_name(&key.name, kind).unwrap_or_default(),
        };
        let copy = format!("Secret {namespace}/{copy}");
        if let Some(listed) = listed
            && let Some((reason, message)) = deliveries::word(self.inner(), listed, subject, &copy)
        {
            return Some(Condition { is_true: self.is_success(), reason, message });
        }
        // The tenant chooses this text, so it is cut to the longest length of a data key.
        let wanted_key = format!("{:.253}", app.wanted_key(&config.source));
        let mode_field = field_name(kind, Field::LoginMode);

        let (reason, message) = match self.inner() {
            Self::Released | Self::Ignored | Self::Elsewhere | Self::Pending | Self::OfEarlier { .. }
            // Only an entry of `secrets` reports these, and they are worded above.
            | Self::NotWanted | Self::SourceNameInvalid | Self::SourceNotAllowed
            | Self::SourceLacksKey(_) | Self::AccountMissing(_) => return None,
            Self::Gate(outcome) => outcome.word(subject, &namespace)?,
            // A copy that is in place is not enough to say that a login is enforced.
            Self::SecretBridged if delivery == DeliveryId::Login => return None,
            Self::NoCluster(why) => ("NoCluster", deliveries::no_cluster(why, kind)),
            Self::NotSelected => (
                "NotSelected",
                format!(
                    "the namespace {:?} is outside hostmark's namespaceSelector, so the app gets \
                     no new Secret, client or redirect; {ASK} label the namespace",
                    key.namespace
                ),
            ),
            Self::Undone(undone) => return Some(undone.condition()),
            Self::GateDisabled => {
                ("GateDisabled", format!("{mode_field} is none, so the app has no sign-in gate"))
            }
            Self::NotExposed => (
                "NotExposed",
                format!(
                    "{} is not true, so the app needs no client secret yet",
                    field_name(kind, Field::Exposed)
                ),
            ),
            Self::SecretBridged => {
                ("SecretBridged", format!("the client secret is in {copy} on {cluster}"))
            }
            Self::PlatformUnsupported => (
                "PlatformSSOUnsupported",
                format!("this installation has no platform sign-on; set {mode_field} to byo"),
            ),
            Self::UnknownMode => (
                "UnknownMode",
                format!("{mode_field} is not understood; set it to none, byo or platform"),
            ),
            Self::HostNotValid if !kind.has(Field::Host) => (
                "HostNotValid",
                format!(
                    "platform sign-on needs a host, and this kind has none; set {mode_field} to byo"
                ),
            ),
            Self::HostNotValid => {
                let field = own_path(kind, Field::Host).map(|path| format!(" in {path}"));
                let message = format!(
                    "platform sign-on needs a host that hostmark gave this app{}; \
                     expose it, or move it with the annotation hostmark.dev/rehost",
                    field.unwrap_or_default()
                );
                ("HostNotValid", message)
            }
            Self::ProviderUnreachable => (
                PROVIDER_UNREACHABLE,
                format!(
                    "a call to the platform's identity provider failed; \
                     hostmark keeps trying, and if this lasts, {ASK} check its log"
                ),
            ),
            Self::ProviderRefused(why) => (PROVIDER_REFUSED, format!("{why}; hostmark keeps trying")),
            Self::ClientIdTaken(id) => (
                "ClientIDTaken",
                format!(
                    "the identity provider has a client {id} that hostmark did not make, and \
                     leaves alone; {ASK} delete it, or give the app another name"
                ),
            ),
            Self::SourceMissing => {
                let or_hidden = match tenancy {
                    Tenancy::Namespace => "",
                    // kcp hides a Secret that the permission claim does not select.
                    Tenancy::Kcp => ", or is outside the claim's selector",
                };
                let cure = format!("create it with the key {wanted_key:?}");
                ("SourceMissing", format!("{source} does not exist{or_hidden}; {cure}"))
            }
            Self::SourceForbidden => {
                let access = match tenancy {
                    Tenancy::Namespace => "its RBAC",
                    // kcp forbids reading a resource that no permission claim covers.
                    Tenancy::Kcp => "that the APIExport claims secrets",
                };
                ("SourceForbidden", format!("hostmark may not read {source}; {ASK} check {access}"))
            }
            Self::ClaimNotAccepted => (
                "ClaimNotAccepted",
                format!(
                    "hostmark may not read {source}; accept the permission claim for secrets \
                     (get, list, watch) in this workspace's APIBinding"
                ),
            ),
            Self::SourceKeyNotAllowed => (
                "SourceKeyNotAllowed",
                format!(
                    "the annotation {SOURCE_KEY} must name a key that starts with {:?}",
                    config.source.key()
                ),
            ),
            Self::SourceKeyMissing => {
                ("SourceKeyMissing", format!("{source} has no key {wanted_key:?}; add it"))
            }
            Self::SourceKeyEmpty => (
                "SourceKeyEmpty",
                format!("the key {wanted_key:?} of {source} is empty; put the client secret in it"),
            ),
            Self::NameConflict { owner_kind: Some(owner_kind) } => (
                "NameConflict",
                format!(
                    "{copy} on {cluster} belongs to the {owner_kind:.253} of the same \
                     name; give one of the two another name"
                ),
            ),
            Self::NameConflict { owner_kind: None } => (
                "NameConflict",
                format!(
                    "{copy} on {cluster} is not this app's; \
                     use another name, or {ASK} remove it"
                ),
            ),
            Self::CopyImmutable => (
                "CopyImmutable",
                format!(
                    "{copy} on {cluster} is out of date and was made immutable; \
                     {ASK} delete it, and then restart the app"
                ),
            ),
            Self::NamespaceNotAllowed if config.has_fleet() => (
                "NamespaceNotAllowed",
                format!(
                    "the namespace {namespace:?} on {cluster} is reserved, not a valid name, or \
                     not labelled as this tenant's; {ASK} check its labels and bridge.namespace"
                ),
            ),
            Self::NamespaceNotAllowed => (
                "NamespaceNotAllowed",
                format!(
                    "the runtime namespace {namespace:?} is reserved, another tenant's, or not a \
                     valid name; {ASK} check bridge.namespace"
                ),
            ),
            Self::RuntimeUnreachable(class) => (
                "RuntimeUnreachable",
                format!(
                    "{cluster} {}; hostmark keeps trying, and if this lasts, {ASK} {}",
                    class.summary(),
                    class.cure()
                ),
            ),
            Self::RuntimeRefused { doing, code } => (
                "RuntimeRefused",
                format!(
                    "{cluster} answered {code} to {doing}; \
                     {ASK} check RBAC, quotas and policies for namespace {namespace:?}"
                ),
            ),
            Self::FinalizerRefused {
                code,
                class: FailureClass::Forbidden | FailureClass::Refused,
            } => (
                "FinalizerRefused",
                format!(
                    "the API server answered {code} to a change of this object's finalizers; \
                     {ASK} check RBAC and admission webhooks"
                ),
            ),
            Self::FinalizerRefused { class, .. } => (
                "FinalizerRefused",
                format!(
                    "this object's finalizers cannot be changed, because the API server {}; \
                     hostmark keeps trying, and if this lasts, {ASK} {}",
                    class.summary(),
                    class.cure()
                ),
            ),
        };
        Some(Condition { is_true: self.is_success(), reason, message })
    }
}

/// Words the warning for an app that reads the same key as `older` without having asked for it.
pub fn shared_key(older: &str, key: &Key, controller: &BridgeController) -> Condition {
    let source = &controller.config.source;
    let (namespace, name) = (source.namespace(key, controller.tenancy), source.name());
    let default = source.key();
    let own = format!("{:.253}", format!("{default}_{}", key.name));
    let message = format!(
        "{older} also reads the key {default:?} of Secret {namespace}/{name}, {SAME_SECRET}. \
         To give this app its own, add the key {own:?} there and annotate the app with \
         {SOURCE_KEY}={own}. To share on purpose, annotate it with {SOURCE_KEY}={default}"
    );
    Condition { is_true: false, reason: "SourceKeyShared", message }
}

/// Whether the app's stored condition holds the warning of [`shared_key`].
pub fn warns_of_shared_key(app: &App) -> bool {
    app.condition.as_ref().is_some_and(|stored| stored.message.contains(SAME_SECRET))
}

/// Words the warning for a copy that was deleted and made again.
pub fn replaced(copy: &str, cluster: &str) -> Condition {
    let message = format!(
        "the copy {copy} on the cluster {cluster} needs another type, so it was deleted and made \
         again; if that was not meant, restore the source's type"
    );
    Condition { is_true: false, reason: "CopyReplaced", message }
}

/// Words the warning for an app that another installation serves too.
pub fn clash(controller: &BridgeController) -> Condition {
    let message = format!(
        "another installation serves this app too, so the installation {:?} leaves the condition \
         to it; {ASK} take this kind out of the config of one of them",
        controller.installation.as_str()
    );
    Condition { is_true: false, reason: "InstallationClash", message }
}

/// Names an app's field for a message: by its whole path if the config has chosen that, and
/// otherwise by its path below the kind's root.
pub fn field_name(kind: &Kind, field: Field) -> String {
    own_path(kind, field).unwrap_or_else(|| below_root(kind, field))
}

/// Returns the path of a field that is not in its default place.
fn own_path(kind: &Kind, field: Field) -> Option<String> {
    static DEFAULTS: LazyLock<Kinds> = LazyLock::new(Kinds::default);
    (below_root(kind, field) != below_root(&DEFAULTS[0], field))
        .then(|| kind.path(field).to_string())
}

fn below_root(kind: &Kind, field: Field) -> String {
    let path: Vec<_> = kind.path(field).keys().collect();
    let root: Vec<_> = kind.root_keys().collect();
    path.strip_prefix(root.as_slice()).unwrap_or(&path).join(".")
}
