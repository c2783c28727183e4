use super::{
    CopyOwnership::{Adoptable, Foreign, MetadataDrifted},
    LoginMode::{Byo, Platform},
    Outcome::*,
    Step::*,
    *,
};
use crate::cluster::FailureClass;

mod changed_config;
mod deliveries;

const RUNTIME_DOWN: Outcome = RuntimeUnreachable(FailureClass::NoAnswer);
const REDIRECT: &str = "https://shop.example.com/oauth2/callback";

/// A case's name, the observed state, the expected writes and the expected outcome.
type Row = (&'static str, Snapshot, Vec<Step>, Outcome);

fn check(rows: impl IntoIterator<Item = Row>) {
    for (name, snapshot, steps, outcome) in rows {
        assert_eq!(plan(&snapshot), Plan { steps, outcome }, "{name}");
    }
}

/// Returns the state of an app that has the finalizer, a source and a namespace, but no copy.
fn app(login_mode: LoginMode) -> Snapshot {
    Snapshot {
        app: App { login_mode, has_finalizer: true, ..App::default() },
        delivery: DeliveryId::ClientSecret,
        placement: Placement::Only,
        copy_name: String::new(),
        secret_type: None,
        source: Ok(Digest::of(b"new")),
        runtime: Ok(RuntimeState::default()),
        client: ClientState::UpToDate,
        name_is_contested: false,
        restart_consumers: false,
    }
}

impl Snapshot {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn target(self, copy: SecretCopy) -> Self {
        self.with(|state| state.runtime.as_mut().unwrap().target = Some(copy))
    }

    fn misplaced(self, copy: SecretCopy) -> Self {
        self.with(|state| state.runtime.as_mut().unwrap().misplaced.push(copy))
    }

    fn namespace(self, namespace: NamespaceState) -> Self {
        self.with(|state| state.runtime.as_mut().unwrap().namespace = namespace)
    }

    fn runtime_down(self) -> Self {
        Self { runtime: Err(RUNTIME_DOWN), ..self }
    }

    fn no_source(self) -> Self {
        Self { source: Err(SourceMissing), ..self }
    }

    fn no_client(self) -> Self {
        Self {
            client: ClientState::Missing { redirect: REDIRECT.into(), is_restored: false },
            ..self
        }
    }

    fn no_finalizer(self) -> Self {
        self.with(|state| state.app.has_finalizer = false)
    }

    fn terminating(self) -> Self {
        self.with(|state| state.app.terminating = true)
    }

    fn contested(self) -> Self {
        Self { name_is_contested: true, ..self }
    }

    fn restarting(self) -> Self {
        Self { restart_consumers: true, ..self }
    }
}

fn current() -> SecretCopy {
    SecretCopy { digest: Some(Digest::of(b"new")), ..SecretCopy::default() }
}

fn outdated() -> SecretCopy {
    SecretCopy { digest: Some(Digest::of(b"old")), ..current() }
}

fn elsewhere() -> SecretCopy {
    SecretCopy { namespace: "earlier".into(), ..current() }
}

fn issued() -> SecretCopy {
    SecretCopy { issued: true, ..current() }
}

fn owned(ownership: CopyOwnership) -> SecretCopy {
    SecretCopy { ownership, ..current() }
}

fn repair(copy: SecretCopy) -> Step {
    UpdateCopy(CopyUpdate { copy, set_value: false, set_restart_token: false })
}

fn set_value(copy: SecretCopy) -> Step {
    UpdateCopy(CopyUpdate { copy, set_value: true, set_restart_token: false })
}

fn set_value_and_token(copy: SecretCopy) -> Step {
    UpdateCopy(CopyUpdate { copy, set_value: true, set_restart_token: true })
}

fn restart() -> Step {
    RestartConsumers(current().name)
}

fn create_client() -> Step {
    Client(ClientWrite::Create { redirect: REDIRECT.into(), is_restored: false })
}

#[test]
fn creating_a_copy() {
    check([
        ("the namespace exists", app(Byo), vec![CreateCopy], SecretBridged),
        (
            "the finalizer is added first, and a misplaced copy is deleted last",
            app(Byo).no_finalizer().namespace(NamespaceState::Missing).misplaced(elsewhere()),
            vec![AddFinalizer, CreateNamespace, CreateCopy, DeleteCopy(elsewhere())],
            SecretBridged,
        ),
        (
            "without a source nothing is created or deleted",
            app(Byo).no_source().namespace(NamespaceState::Missing).misplaced(elsewhere()),
            vec![],
            SourceMissing,
        ),
        (
            "the namespace is not allowed",
            app(Byo).namespace(NamespaceState::NotAllowed).misplaced(elsewhere()),
            vec![],
            NamespaceNotAllowed,
        ),
        (
            "the finalizer is added even while the runtime cluster is down",
            app(Byo).no_finalizer().runtime_down(),
            vec![AddFinalizer],
            RUNTIME_DOWN,
        ),
        (
            "the fault that the tenant can cure is reported first",
            app(Byo).no_source().runtime_down(),
            vec![],
            SourceMissing,
        ),
    ]);
}

#[test]
fn updating_a_copy() {
    let extra_key = || SecretCopy { extra_keys: vec!["added".into()], ..current() };
    let immutable = |copy| SecretCopy { immutable: true, ..copy };
    let byo = |copy| app(Byo).target(copy);
    check([
        ("up to date", byo(current()), vec![], SecretBridged),
        ("a new value", byo(outdated()), vec![set_value(outdated())], SecretBridged),
        ("an extra key", byo(extra_key()), vec![repair(extra_key())], SecretBridged),
        (
            "a source that is gone revokes nothing",
            byo(outdated()).no_source().misplaced(elsewhere()),
            vec![],
            SourceMissing,
        ),
        (
            "metadata is repaired even without a source",
            byo(owned(MetadataDrifted)).no_source(),
            vec![repair(owned(MetadataDrifted))],
            SourceMissing,
        ),
        ("immutable, with an old value", byo(immutable(outdated())), vec![], CopyImmutable),
        ("immutable, with an extra key", byo(immutable(extra_key())), vec![], CopyImmutable),
        (
            "the metadata of an immutable copy can be repaired",
            byo(immutable(owned(MetadataDrifted))),
            vec![repair(immutable(owned(MetadataDrifted)))],
            SecretBridged,
        ),
    ]);
}

#[test]
fn a_secret_that_is_not_ours() {
    let foreign = |kind: &str| owned(Foreign { owner_kind: Some(kind.into()) });
    let kedges = |mode| app(mode).target(owned(Adoptable));
    let spared =
        |name, state: Snapshot| (name, state.terminating(), vec![RemoveFinalizer], Released);
    check([
        (
            "another app's is reported",
            app(Byo).target(foreign("Worker")),
            vec![],
            NameConflict { owner_kind: Some("Worker".into()) },
        ),
        ("kedge's is adopted", kedges(Byo), vec![repair(owned(Adoptable))], SecretBridged),
        (
            "kedge's is not adopted if another app may own it",
            kedges(Byo).contested(),
            vec![],
            NameConflict { owner_kind: None },
        ),
        (
            "kedge's is deleted with the app that would have adopted it",
            kedges(Byo).terminating(),
            vec![DeleteCopy(owned(Adoptable)), RemoveFinalizer],
            Released,
        ),
        (
            "kedge's outlives an app that has no finalizer",
            kedges(Byo).terminating().no_finalizer(),
            vec![],
            Released,
        ),
        spared("another app's outlives this app", app(Byo).target(foreign("Worker"))),
        spared("kedge's stays if another app may own it", kedges(Byo).contested()),
        spared("kedge's outlives an app without sign-in", kedges(LoginMode::None)),
        spared("kedge's outlives a platform app", kedges(LoginMode::PlatformUnsupported)),
        spared(
            "kedge's stays in a namespace that is not allowed",
            kedges(Byo).namespace(NamespaceState::NotAllowed),
        ),
    ]);
}

#[test]
fn restarting_consumers() {
    let pending = || SecretCopy { restart_token: Some("token".into()), ..current() };
    let byo = |copy| app(Byo).restarting().target(copy);
    check([
        (
            "a new value restarts them, after every other step",
            app(Platform).restarting().target(outdated()).no_client().misplaced(elsewhere()),
            vec![
                set_value_and_token(outdated()),
                create_client(),
                DeleteCopy(elsewhere()),
                restart(),
            ],
            SecretBridged,
        ),
        ("an interrupted restart resumes", byo(pending()), vec![restart()], SecretBridged),
        (
            "an interrupted restart needs no source",
            byo(pending()).no_source(),
            vec![restart()],
            SourceMissing,
        ),
        ("restarts are turned off", app(Byo).target(pending()), vec![], SecretBridged),
        ("a first copy restarts nothing", app(Byo).restarting(), vec![CreateCopy], SecretBridged),
        (
            "an adoption restarts nothing",
            byo(owned(Adoptable)),
            vec![repair(owned(Adoptable))],
            SecretBridged,
        ),
    ]);
}

#[test]
fn platform_sign_on() {
    let wrong_redirect = ClientState::Drifted { redirect: REDIRECT.into() };
    check([
        ("up to date", app(Platform).target(issued()), vec![], SecretBridged),
        (
            "the copy is written before the client",
            app(Platform).no_client(),
            vec![CreateCopy, create_client()],
            SecretBridged,
        ),
        (
            "the host has moved",
            Snapshot { client: wrong_redirect, ..app(Platform).target(issued()) },
            vec![Client(ClientWrite::Repair { redirect: REDIRECT.into() })],
            SecretBridged,
        ),
        (
            "the copy has lost the annotation that says it was issued",
            app(Platform).target(current()),
            vec![set_value(current())],
            SecretBridged,
        ),
        (
            "a change to byo deletes the client before the value is replaced",
            app(Byo).target(issued()),
            vec![Client(ClientWrite::Delete), set_value(issued())],
            SecretBridged,
        ),
        (
            "a change to byo without a source deletes only the issued copies",
            app(Byo).no_source().target(issued()).misplaced(elsewhere()),
            vec![Client(ClientWrite::Delete), DeleteCopy(issued())],
            SourceMissing,
        ),
        (
            "a change to none deletes the client before the copy",
            app(LoginMode::None).target(issued()),
            vec![Client(ClientWrite::Delete), DeleteCopy(issued()), RemoveFinalizer],
            GateDisabled,
        ),
        (
            "a deletion deletes the client even if no copy records it",
            app(Platform).terminating(),
            vec![Client(ClientWrite::Delete), RemoveFinalizer],
            Released,
        ),
    ]);
}

#[test]
fn a_client_that_no_copy_records() {
    let left_for = |mode| Snapshot { client: ClientState::Unwanted, ..app(mode) };
    let delete = || Client(ClientWrite::Delete);
    check([
        ("a change to byo", left_for(Byo), vec![delete(), CreateCopy], SecretBridged),
        ("without a source", left_for(Byo).no_source(), vec![delete()], SourceMissing),
        ("to none", left_for(LoginMode::None), vec![delete(), RemoveFinalizer], GateDisabled),
        ("deleted", left_for(Byo).terminating(), vec![delete(), RemoveFinalizer], Released),
    ]);
}

#[test]
fn an_app_that_is_not_exposed() {
    let unexposed = |mode| app(mode).with(|state| state.app.unexposed = true);
    check([
        ("it gets nothing", unexposed(Byo).no_finalizer(), vec![], NotExposed),
        ("nor a client", unexposed(Platform).no_client(), vec![], NotExposed),
        ("no fault counts", unexposed(Byo).no_source().runtime_down(), vec![], NotExposed),
        ("its copy stays as it is", unexposed(Byo).target(outdated()), vec![], NotExposed),
        (
            "a copy needs the finalizer",
            unexposed(Byo).no_finalizer().target(current()),
            vec![AddFinalizer],
            NotExposed,
        ),
        (
            "a change to byo ends platform sign-on",
            unexposed(Byo).target(issued()),
            vec![Client(ClientWrite::Delete), DeleteCopy(issued())],
            NotExposed,
        ),
        (
            "its copy is deleted with it",
            unexposed(Byo).terminating().target(current()),
            vec![DeleteCopy(current()), RemoveFinalizer],
            Released,
        ),
        ("without sign-in", unexposed(LoginMode::None), vec![RemoveFinalizer], GateDisabled),
    ]);
}

#[test]
fn cleaning_up() {
    check([
        (
            "every copy is deleted before the finalizer is removed",
            app(Byo).terminating().target(current()).misplaced(elsewhere()),
            vec![DeleteCopy(current()), DeleteCopy(elsewhere()), RemoveFinalizer],
            Released,
        ),
        (
            "a terminating copy is not deleted again",
            app(Byo).terminating().target(SecretCopy { terminating: true, ..current() }),
            vec![RemoveFinalizer],
            Released,
        ),
        (
            "the finalizer stays while the runtime cluster is down",
            app(LoginMode::None).runtime_down(),
            vec![],
            RUNTIME_DOWN,
        ),
        (
            "an app without the finalizer does not need the runtime cluster",
            app(LoginMode::None).no_finalizer().runtime_down(),
            vec![],
            GateDisabled,
        ),
        (
            "an unknown mode loses its copy",
            app(LoginMode::Unknown).target(current()),
            vec![DeleteCopy(current()), RemoveFinalizer],
            UnknownMode,
        ),
        (
            "unsupported platform sign-on loses its copy, but keeps the webhook's finalizer",
            app(LoginMode::PlatformUnsupported).target(current()),
            vec![DeleteCopy(current())],
            PlatformUnsupported,
        ),
    ]);
}
