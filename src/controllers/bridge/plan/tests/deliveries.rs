//! Plans for a kind's `secrets`, and for the clusters of a fleet.

use super::{
    AccountState::{Lacks, Lists, Missing},
    *,
};
use crate::controllers::bridge::app::Request;

/// Returns the state of an app without sign-in that names the source of its one delivery.
fn listed() -> Snapshot {
    let request = Request { source: Some("own".into()), names_its_copy: true, other_secret: None };
    let state = Snapshot { delivery: DeliveryId::Listed(0), ..app(LoginMode::None) };
    state.with(|state| state.app.requests = [request].into())
}

impl Snapshot {
    fn account(self, state: AccountState) -> Self {
        self.with(|it| it.runtime.as_mut().unwrap().accounts.push(("default".into(), state)))
    }

    fn placed(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }
}

fn listed_by(account: &str) -> SecretCopy {
    SecretCopy { service_accounts: vec![account.into()], ..current() }
}

#[test]
fn a_listed_delivery() {
    let tls = || SecretCopy { secret_type: Some("kubernetes.io/tls".into()), ..current() };
    let replace = CopyUpdate { copy: tls(), set_value: true, set_restart_token: true };
    let unnamed = || listed().with(|state| state.app.requests[0].source = None);
    let of = |delivery| Snapshot { delivery, ..listed() };
    let optional = Snapshot { source: Err(NotWanted), ..listed() };
    check([
        ("new", listed().no_finalizer(), vec![AddFinalizer, CreateCopy], SecretBridged),
        (
            "another type",
            listed().restarting().target(tls()),
            vec![ReplaceCopy(replace), restart()],
            SecretBridged,
        ),
        (
            "another type, but immutable",
            listed().target(SecretCopy { immutable: true, ..tls() }),
            vec![],
            CopyImmutable,
        ),
        ("no source changes no type", listed().no_source().target(tls()), vec![], SourceMissing),
        ("optional", optional.namespace(NamespaceState::NotAllowed), vec![], NotWanted),
        (
            "an empty field takes the copy back",
            unnamed().target(current()),
            vec![DeleteCopy(current()), RemoveFinalizer],
            NotWanted,
        ),
        (
            "and leaves the finalizer to the client secret",
            unnamed().with(|state| state.app.login_mode = Platform).target(current()),
            vec![DeleteCopy(current())],
            NotWanted,
        ),
        ("which leaves it to the others", of(DeliveryId::ClientSecret), vec![], GateDisabled),
        (
            "dropped from the config",
            of(DeliveryId::Dropped).misplaced(elsewhere()),
            vec![DeleteCopy(elsewhere())],
            NotWanted,
        ),
    ]);
}

#[test]
fn service_accounts() {
    let (add, remove) =
        (|| AddToAccount("default".into()), |name: &str| RemoveFromAccount(name.into()));
    check([
        ("the copy comes first", listed().account(Lacks), vec![CreateCopy, add()], SecretBridged),
        ("at rest", listed().account(Lists).target(listed_by("default")), vec![], SecretBridged),
        ("missing", listed().account(Missing), vec![CreateCopy], AccountMissing("default".into())),
        ("no copy, no entry", listed().account(Lacks).no_source(), vec![], SourceMissing),
        (
            "the record changes between the two entries",
            listed().account(Lacks).target(listed_by("old")),
            vec![remove("old"), repair(listed_by("old")), add()],
            SecretBridged,
        ),
        (
            "the copy was deleted before the app",
            listed().account(Lists).terminating(),
            vec![remove("default"), RemoveFinalizer],
            Released,
        ),
        (
            "an entry in somebody else's namespace stays",
            listed().account(Lists).terminating().namespace(NamespaceState::NotAllowed),
            vec![RemoveFinalizer],
            Released,
        ),
    ]);
}

#[test]
fn moving_between_clusters() {
    use Placement::{Here, Leaving, Left, Nowhere};
    let platform = |placement| app(Platform).placed(placement);
    let delete_client = || Client(ClientWrite::Delete);
    check([
        ("the client comes first", platform(Here).no_client(), vec![create_client()], Pending),
        ("and then the copy", platform(Here), vec![CreateCopy], SecretBridged),
        ("nothing new where it leaves", listed().placed(Leaving), vec![], Elsewhere),
        (
            "the old copy stays current",
            listed().placed(Leaving).target(outdated()),
            vec![set_value(outdated())],
            Elsewhere,
        ),
        (
            "but not in another's namespace",
            listed().placed(Leaving).target(outdated()).namespace(NamespaceState::NotAllowed),
            vec![],
            Elsewhere,
        ),
        (
            "nor with a secret that Dex lacks",
            platform(Leaving).no_client().target(outdated()),
            vec![],
            Elsewhere,
        ),
        (
            "the client outlives a move",
            platform(Left).target(issued()),
            vec![DeleteCopy(issued())],
            Elsewhere,
        ),
        (
            "but not the last cluster",
            platform(Nowhere).target(issued()),
            vec![delete_client(), DeleteCopy(issued())],
            Elsewhere,
        ),
        (
            "nor a change to byo",
            app(Byo).placed(Left).target(issued()),
            vec![delete_client(), DeleteCopy(issued())],
            Elsewhere,
        ),
    ]);
}

#[test]
fn a_renewal_waits_until_the_copy_can_outlive_it() {
    let redirect = || "https://shop".to_owned();
    let due =
        || Snapshot { client: ClientState::RenewalDue { redirect: redirect() }, ..app(Platform) };
    let renew = Step::Client(ClientWrite::Renew { redirect: redirect() });
    for (name, snapshot, steps, outcome) in [
        ("the copy is current", due().target(issued()), vec![renew], Pending),
        ("there is none", due(), vec![CreateCopy], SecretBridged),
        (
            "it is immutable",
            due().target(SecretCopy { immutable: true, ..issued() }),
            vec![],
            Outcome::CopyImmutable,
        ),
    ] {
        assert_eq!(plan(&snapshot), Plan { steps, outcome }, "{name}");
    }
    let behind = due().target(SecretCopy { issued: true, ..outdated() });
    assert!(matches!(plan(&behind).steps[..], [Step::UpdateCopy(_)]));
}
