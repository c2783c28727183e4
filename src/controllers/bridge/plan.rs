//! Decides which writes are due for one delivery of one app on one cluster. It does no I/O.

mod copy_writes;

use self::copy_writes::{CopyWrites, writes_to_target};
pub use self::copy_writes::{accounts_to_record, is_delivered};
use super::{
    accounts::AccountState,
    app::{App, LoginMode},
    copy::{CopyOwnership, SecretCopy},
    delivery::DeliveryId,
    fleet::Placement,
    source::Digest,
    status::Outcome,
};

/// The observed state of one app, and of what one of its deliveries has on one cluster.
pub struct Snapshot {
    pub app: App,
    pub delivery: DeliveryId,
    pub placement: Placement,
    /// The name that the copy should have.
    pub copy_name: String,
    /// The type that the copy should have. `None` stands for `Opaque`.
    pub secret_type: Option<Box<str>>,
    /// The digest of the value that the copy should hold, or the reason why there is no value.
    pub source: Result<Digest, Outcome>,
    /// The state of the runtime cluster, or the reason why it could not be read.
    pub runtime: Result<RuntimeState, Outcome>,
    pub client: ClientState,
    /// Whether another app's copy may have the same name and namespace as this app's.
    pub name_is_contested: bool,
    pub restart_consumers: bool,
}

/// What the runtime cluster holds for one app.
#[derive(Default)]
pub struct RuntimeState {
    pub namespace: NamespaceState,
    /// The Secret that is where the copy belongs, whoever owns it.
    pub target: Option<SecretCopy>,
    /// The app's copies beside the target, which have the names that an earlier config gave them.
    pub earlier: Vec<SecretCopy>,
    /// The app's copies in other namespaces, which an earlier config put there. No value is ever
    /// written to one, because whoever can write a Secret anywhere can make it look like a copy.
    pub misplaced: Vec<SecretCopy>,
    /// Each ServiceAccount that should list the copy, by its name.
    pub accounts: Vec<(String, AccountState)>,
}

/// The state of the namespace in which the copy belongs.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum NamespaceState {
    #[default]
    Usable,
    Missing,
    /// Its name is invalid or reserved, or it is not known to be this tenant's to use.
    NotAllowed,
}

/// The state of the app's client. Each `redirect` is the URI that the client should have.
pub enum ClientState {
    /// The client is as it should be, or the app is not to get one.
    UpToDate,
    Missing {
        redirect: String,
        /// Whether it gets the secret that a copy holds, and not a new one.
        is_restored: bool,
    },
    RenewalDue {
        redirect: String,
    },
    /// Somebody has changed its redirect URIs or another setting, or the app has moved.
    Drifted {
        redirect: String,
    },
    /// The client exists, but may not redirect to the app's host, for this reason.
    RedirectRefused(Outcome),
    /// The app has left platform sign-on, and has a client that no copy records.
    Unwanted,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Plan {
    /// The writes, which are made in order until one fails. Wherever they stop, the next plan
    /// leads to the same end.
    pub steps: Vec<Step>,
    /// The outcome if every step succeeds.
    pub outcome: Outcome,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    AddFinalizer,
    CreateNamespace,
    CreateCopy,
    UpdateCopy(CopyUpdate),
    /// Deletes a copy and makes it again, because a Secret's type cannot change.
    ReplaceCopy(CopyUpdate),
    /// Adds the copy to the `imagePullSecrets` of the ServiceAccount of this name.
    AddToAccount(String),
    RemoveFromAccount(String),
    /// Restarts the workloads that read the copy of this name, if it has a restart token.
    RestartConsumers(String),
    Client(ClientWrite),
    DeleteCopy(SecretCopy),
    /// The finalizer is removed only if every delivery, on every cluster, comes to this step.
    RemoveFinalizer,
}

/// A patch of a copy. It always restores the labels and annotations, and removes extra data keys.
#[derive(Debug, PartialEq, Eq)]
pub struct CopyUpdate {
    pub copy: SecretCopy,
    pub set_value: bool,
    pub set_restart_token: bool,
}

/// A write to the app's client.
#[derive(Debug, PartialEq, Eq)]
pub enum ClientWrite {
    Create { redirect: String, is_restored: bool },
    Renew { redirect: String },
    Repair { redirect: String },
    Delete,
}

impl RuntimeState {
    pub fn own_copies(&self) -> impl Iterator<Item = &SecretCopy> {
        self.in_namespace().chain(&self.misplaced)
    }

    /// Returns the app's copies in its runtime namespace, starting with the target.
    fn in_namespace(&self) -> impl Iterator<Item = &SecretCopy> {
        self.target.iter().filter(|copy| copy.is_ours()).chain(&self.earlier)
    }

    /// Returns the copy from which a client that the provider has lost can be restored.
    pub fn issued_in_namespace(&self) -> Option<&SecretCopy> {
        self.in_namespace().find(|copy| copy.issued)
    }

    /// Returns the app's copies that hold the secret of a client.
    fn issued_copies(&self) -> Vec<&SecretCopy> {
        self.own_copies().filter(|copy| copy.records_client()).collect()
    }
}

impl Snapshot {
    /// Whether the value to write is the secret of a client.
    pub fn is_issued(&self) -> bool {
        self.delivery.has_client_secret() && self.app.login_mode == LoginMode::Platform
    }

    fn is_client_secret(&self) -> bool {
        self.delivery == DeliveryId::ClientSecret
    }

    /// The name of each ServiceAccount that should list the copy.
    pub fn account_names(&self) -> impl Iterator<Item = &String> {
        self.runtime.iter().flat_map(|runtime| &runtime.accounts).map(|(name, _)| name)
    }
}

pub fn plan(snapshot: &Snapshot) -> Plan {
    let mut steps = Vec::new();
    let has_copy = snapshot.runtime.as_ref().is_ok_and(|it| it.own_copies().next().is_some());
    if snapshot.app.is_stranger() && !has_copy {
        return Plan { steps, outcome: Outcome::Ignored };
    }
    let result = if snapshot.app.wants(snapshot.delivery) {
        if needs_finalizer(&snapshot.app) {
            steps.push(Step::AddFinalizer);
        }
        if snapshot.delivery == DeliveryId::Login {
            keep_at_gate(snapshot, &mut steps)
        } else {
            place(snapshot, &mut steps)
        }
    } else if snapshot.is_client_secret() && snapshot.app.awaits_exposure() {
        Ok(leave_alone(snapshot, &mut steps))
    } else {
        clean_up(snapshot, &mut steps)
    };
    let (Ok(outcome) | Err(outcome)) = result;
    Plan { steps, outcome }
}

fn place(snapshot: &Snapshot, steps: &mut Vec<Step>) -> Result<Outcome, Outcome> {
    match snapshot.placement {
        Placement::Only | Placement::Here => deliver(snapshot, steps),
        Placement::Leaving | Placement::Left | Placement::Nowhere => leave(snapshot, steps),
    }
}

/// Plans for an app that wants a copy. The steps that are planned before a fault are still taken.
fn deliver(snapshot: &Snapshot, steps: &mut Vec<Step>) -> Result<Outcome, Outcome> {
    let runtime = match (&snapshot.runtime, &snapshot.source) {
        (Ok(runtime), _) => runtime,
        // Of two faults, the source's is reported, because the tenant can cure that one.
        (Err(_), Err(fault)) | (Err(fault), Ok(_)) => return Err(fault.clone()),
    };
    // Without its optional source, a delivery has no use for the namespace or the name.
    if snapshot.source == Err(Outcome::NotWanted) && runtime.own_copies().next().is_none() {
        return Ok(Outcome::NotWanted);
    }
    if runtime.namespace == NamespaceState::NotAllowed {
        return Err(Outcome::NamespaceNotAllowed);
    }
    end_platform_sign_on(snapshot, runtime, steps)?;

    let target = writes_to_target(snapshot, runtime);
    // Each cluster of a fleet would draw its own secret, so the provider must first settle on one.
    if snapshot.placement == Placement::Here && target.is_ok() && lacks_client(snapshot) {
        sync_client(&snapshot.client, steps);
        return Ok(Outcome::Pending);
    }
    if let Some(renewal) = renewal(snapshot, runtime)? {
        steps.push(Step::Client(renewal));
        return Ok(Outcome::Pending);
    }
    let is_replaced =
        target.is_ok() && snapshot.source.is_ok() && snapshot.app.names_copy_of(snapshot.delivery);
    let (kept, replaced): (&[_], &[_]) =
        if is_replaced { (&[], &runtime.earlier) } else { (&runtime.earlier, &[]) };

    // The app still reads an earlier copy, so no fault of the new one may hold that up.
    let mut writes = CopyWrites::default();
    let mut earlier_fault = None;
    for copy in kept {
        match CopyWrites::to_keep_current(copy, snapshot) {
            Ok(due) => writes.append(due),
            Err(fault) => earlier_fault = Some(fault.of_earlier(copy)),
        }
    }
    let target = target.map(|due| writes.append(due));
    steps.append(&mut writes.steps);
    if target.is_ok() {
        steps.extend(accounts_that(AccountState::Lacks, runtime).map(Step::AddToAccount));
    }

    // A source that is gone revokes nothing: the app keeps whichever copy it has.
    if snapshot.source.is_ok() {
        if target.is_ok() || (!kept.is_empty() && earlier_fault.is_none()) {
            sync_client(&snapshot.client, steps);
        }
        if target.is_ok() {
            delete_copies(replaced.iter().chain(&runtime.misplaced), steps);
        }
    }
    // The restarts are last, so that a workload which cannot be patched holds up no other step.
    steps.extend(writes.restarts.into_iter().map(Step::RestartConsumers));

    let delivered = match (target, kept.first()) {
        (Ok(()), _) => Outcome::SecretBridged,
        (Err(Outcome::NotSelected), Some(copy)) => Outcome::SecretBridged.of_earlier(copy),
        (Err(fault), _) => return Err(fault),
    };
    snapshot.source.clone()?;
    if let ClientState::RedirectRefused(fault) = &snapshot.client {
        return Err(fault.clone());
    }
    let missing = accounts_that(AccountState::Missing, runtime).next().map(Outcome::AccountMissing);
    earlier_fault.or(missing).map_or(Ok(delivered), Err)
}

/// Plans for the copy that a gate reads, with which a login outlasts a fault of its source.
fn keep_at_gate(snapshot: &Snapshot, steps: &mut Vec<Step>) -> Result<Outcome, Outcome> {
    let target = snapshot.runtime.as_ref().ok().and_then(|runtime| runtime.target.as_ref());
    let (Some(copy), Err(fault)) = (target.filter(|copy| copy.is_ours()), &snapshot.source) else {
        return place(snapshot, steps);
    };
    // The mode has changed, so the gate would send this secret to another issuer than its own.
    if copy.issued != snapshot.is_issued() {
        delete_copies([copy], steps);
        return Err(fault.clone());
    }
    match place(snapshot, steps) {
        Err(same) if same == *fault && copy.digest.is_some() => Ok(Outcome::SecretBridged),
        other => other,
    }
}

/// Plans for a cluster that the app does not match. No copy is made there.
fn leave(snapshot: &Snapshot, steps: &mut Vec<Step>) -> Result<Outcome, Outcome> {
    let runtime = snapshot.runtime.as_ref().map_err(Clone::clone)?;
    if snapshot.placement != Placement::Leaving {
        let needs_no_client = snapshot.placement == Placement::Nowhere || !snapshot.is_issued();
        if needs_no_client && has_client(snapshot, runtime) {
            steps.push(Step::Client(ClientWrite::Delete));
        }
        delete_copies(runtime.own_copies(), steps);
    } else if runtime.namespace != NamespaceState::NotAllowed && !lacks_client(snapshot) {
        // The app may still run here, until its new clusters have their copies.
        end_platform_sign_on(snapshot, runtime, steps)?;
        for copy in runtime.in_namespace() {
            let writes = CopyWrites::to_keep_current(copy, snapshot)?;
            steps.extend(writes.steps);
            steps.extend(writes.restarts.into_iter().map(Step::RestartConsumers));
        }
    }
    Ok(Outcome::Elsewhere)
}

/// Deletes the client of an app that has changed to `byo`, and fails if it has no source yet.
fn end_platform_sign_on(
    snapshot: &Snapshot,
    runtime: &RuntimeState,
    steps: &mut Vec<Step>,
) -> Result<(), Outcome> {
    if has_changed_to_byo(snapshot, runtime) {
        steps.push(Step::Client(ClientWrite::Delete));
        if let Err(fault) = &snapshot.source {
            // These copies hold the deleted client's secret, and there is no value to replace it.
            delete_copies(runtime.issued_copies(), steps);
            return Err(fault.clone());
        }
    }
    Ok(())
}

/// Returns the renewal to make now. It waits until the copies hold the present secret, because only
/// that one can outlive it.
fn renewal(snapshot: &Snapshot, runtime: &RuntimeState) -> Result<Option<ClientWrite>, Outcome> {
    let ClientState::RenewalDue { redirect } = &snapshot.client else { return Ok(None) };
    let copies: Vec<_> = runtime.in_namespace().collect();
    if copies.iter().any(|copy| copy.immutable) {
        return Err(Outcome::CopyImmutable);
    }
    let are_current = !copies.is_empty() && copies.iter().all(|copy| is_delivered(copy, snapshot));
    Ok(are_current.then(|| ClientWrite::Renew { redirect: redirect.clone() }))
}

pub fn lacks_client(snapshot: &Snapshot) -> bool {
    matches!(snapshot.client, ClientState::Missing { .. })
}

fn accounts_that(state: AccountState, runtime: &RuntimeState) -> impl Iterator<Item = String> {
    runtime.accounts.iter().filter(move |(_, own)| *own == state).map(|(name, _)| name.clone())
}

fn needs_finalizer(app: &App) -> bool {
    !app.has_finalizer && !app.unselected
}

/// Whether a `byo` app still has the client that it got under platform sign-on.
fn has_changed_to_byo(snapshot: &Snapshot, runtime: &RuntimeState) -> bool {
    snapshot.is_client_secret()
        && snapshot.app.login_mode == LoginMode::Byo
        && has_client(snapshot, runtime)
}

/// Whether the provider or a copy shows that an app which needs no client has one.
fn has_client(snapshot: &Snapshot, runtime: &RuntimeState) -> bool {
    matches!(snapshot.client, ClientState::Unwanted) || !runtime.issued_copies().is_empty()
}

/// Plans for an app that is not exposed. It gets no copy, and keeps one that it has.
fn leave_alone(snapshot: &Snapshot, steps: &mut Vec<Step>) -> Outcome {
    if let Ok(runtime) = &snapshot.runtime {
        if needs_finalizer(&snapshot.app) && runtime.own_copies().next().is_some() {
            steps.push(Step::AddFinalizer);
        }
        if has_changed_to_byo(snapshot, runtime) {
            steps.push(Step::Client(ClientWrite::Delete));
            delete_copies(runtime.issued_copies(), steps);
        }
    }
    Outcome::NotExposed
}

fn sync_client(client: &ClientState, steps: &mut Vec<Step>) {
    let write = match client {
        ClientState::UpToDate
        | ClientState::RenewalDue { .. }
        | ClientState::RedirectRefused(_)
        | ClientState::Unwanted => return,
        ClientState::Missing { redirect, is_restored } => {
            ClientWrite::Create { redirect: redirect.clone(), is_restored: *is_restored }
        }
        ClientState::Drifted { redirect } => ClientWrite::Repair { redirect: redirect.clone() },
    };
    steps.push(Step::Client(write));
}

/// Plans for an app that wants no copy, because it is terminating or because of its spec.
fn clean_up(snapshot: &Snapshot, steps: &mut Vec<Step>) -> Result<Outcome, Outcome> {
    let App { login_mode, terminating, .. } = snapshot.app;
    let remove_finalizer = snapshot.app.can_be_released();

    match &snapshot.runtime {
        Ok(runtime) => {
            let may_have_client =
                remove_finalizer && snapshot.is_client_secret() && snapshot.is_issued();
            if may_have_client || has_client(snapshot, runtime) {
                steps.push(Step::Client(ClientWrite::Delete));
            }
            // A copy that somebody has deleted no longer records where it is listed.
            let is_ours = runtime.namespace != NamespaceState::NotAllowed;
            if terminating && is_ours && runtime.target.is_none() {
                let listing = accounts_that(AccountState::Lists, runtime);
                steps.extend(listing.map(Step::RemoveFromAccount));
            }
            delete_copies(unadopted_copy(snapshot, runtime), steps);
            delete_copies(runtime.own_copies(), steps);
        }
        // The finalizer stays until the runtime cluster shows that no copy is left.
        Err(fault) if remove_finalizer => return Err(fault.clone()),
        Err(_) => {}
    }
    if remove_finalizer {
        steps.push(Step::RemoveFinalizer);
    }

    if terminating {
        return Ok(Outcome::Released);
    }
    Ok(match login_mode {
        _ if !snapshot.is_client_secret() => Outcome::NotWanted,
        LoginMode::PlatformUnsupported => Outcome::PlatformUnsupported,
        LoginMode::Unknown => Outcome::UnknownMode,
        LoginMode::None | LoginMode::Byo | LoginMode::Platform => Outcome::GateDisabled,
    })
}

/// Returns the Secret that the app would have adopted, had it not been deleted while hostmark was
/// taking over from kedge.
fn unadopted_copy<'a>(snapshot: &Snapshot, runtime: &'a RuntimeState) -> Option<&'a SecretCopy> {
    let would_adopt = snapshot.app.has_finalizer
        && snapshot.app.login_mode == LoginMode::Byo
        && !snapshot.name_is_contested
        && runtime.namespace != NamespaceState::NotAllowed;
    runtime.target.as_ref().filter(|copy| would_adopt && copy.ownership == CopyOwnership::Adoptable)
}

fn delete_copies<'a>(copies: impl IntoIterator<Item = &'a SecretCopy>, steps: &mut Vec<Step>) {
    for copy in copies {
        // A terminating copy only waits for somebody else's finalizer, which is out of our hands.
        if !copy.terminating {
            steps.push(Step::DeleteCopy(copy.clone()));
        }
    }
}

#[cfg(test)]
mod tests;
