//! Table tests of the planner. Each row changes a client that is in sync, and gives the plan for it.

use std::{sync::Arc, time::Duration};

use super::{Write::*, *};
use crate::{
    api::oauth_client::DeletionPolicy,
    idp::{Error, Fingerprint, GITLAB, KEYCLOAK, SecretState},
};

const DAY: Duration = Duration::from_hours(24);

/// A case's name, its change to the state, and the writes and outcome that must be planned.
type Row = (&'static str, fn(&mut State), Vec<Write>, Outcome);

/// The owned counterpart of a [`Snapshot`].
struct State {
    client: Client,
    secret: Option<ClientSecret>,
    applications: Option<Result<Vec<Application>, Error>>,
    allowance: Allowance,
    restart_consumers: bool,
    abilities: &'static Abilities,
}

impl State {
    /// Returns a client whose Secret holds day-old credentials of application 2.
    fn in_sync() -> Self {
        let spec = Spec {
            display_name: "Shop".into(),
            redirect_uris: vec!["https://a.example.com".into(), "https://b.example.com".into()],
            scopes: vec!["openid".into()],
            confidential: true,
            ..Spec::default()
        };
        let secret = ClientSecret {
            is_ours: true,
            has_ownership_metadata: true,
            client_id: Some("id-2".into()),
            issued_at: Some(Timestamp::UNIX_EPOCH),
            ..ClientSecret::default()
        };
        Self {
            client: Client { spec, has_finalizer: true, ..Client::default() },
            secret: Some(secret),
            applications: Some(Ok(vec![ours(2)])),
            allowance: Ok(1),
            restart_consumers: false,
            abilities: &GITLAB,
        }
    }

    fn secret(&mut self) -> &mut ClientSecret {
        self.secret.as_mut().unwrap()
    }

    fn provider_has(&mut self, applications: impl Into<Vec<Application>>) {
        self.applications = Some(Ok(applications.into()));
    }

    fn plan(&self) -> Plan {
        let listing = self.applications.clone().map(|all| all.map(Listing::new).map(Arc::new));
        plan(&Snapshot {
            client: &self.client,
            marker: Marker { namespace_hash: "team-b".into(), owner_id: "shop".into() },
            secret: self.secret.as_ref(),
            provider: listing.as_ref().map(|listing| (self.abilities, listing)),
            allowance: self.allowance.clone(),
            is_stored_in_namespace: &|client_id| client_id == "id-7",
            restart_consumers: self.restart_consumers,
            now: Timestamp::UNIX_EPOCH + DAY,
        })
    }
}

/// Returns an application that matches the client's `spec` and has its marker.
fn ours(id: u64) -> Application {
    named(id, "Shop [hostmark:team-b:shop]")
}

fn named(id: u64, name: &str) -> Application {
    Application {
        id: id.to_string(),
        client_id: format!("id-{id}"),
        name: name.into(),
        redirect_uris: vec!["https://b.example.com".into(), "https://a.example.com".into()],
        confidential: Some(true),
        scopes: Some(vec!["openid".into()]),
        ..Application::default()
    }
}

/// Returns a public application with the scope `mcp`, as anonymous registration makes them.
fn public(id: u64, name: &str) -> Application {
    Application { confidential: Some(false), scopes: Some(vec!["mcp".into()]), ..named(id, name) }
}

/// Checks each row against the state that `prepare` and then the row's own change leave.
fn check(prepare: fn(&mut State), rows: Vec<Row>) {
    for (name, change, writes, outcome) in rows {
        let mut state = State::in_sync();
        prepare(&mut state);
        change(&mut state);
        let plan = state.plan();
        assert_eq!((plan.writes, plan.outcome), (writes, outcome), "{name}");
    }
}

#[test]
fn a_new_client_gets_an_application_unless_something_forbids_it() {
    let new_client = |s: &mut State| {
        s.client.has_finalizer = false;
        s.secret = None;
        s.provider_has([]);
    };
    let create = || vec![AddFinalizer, CreateApplication];
    #[rustfmt::skip]
    let rows: Vec<Row> = vec![
        ("nothing forbids it", |_| {}, create(), Outcome::InSync),
        ("no grant", |s| s.allowance = Err("the scope".into()), vec![], Outcome::NotGranted("the scope".into())),
        ("no such provider", |s| s.applications = None, vec![], Outcome::UnknownProvider),
        ("the listing failed", |s| s.applications = Some(Err(Error::RateLimited("GitLab"))), vec![], Outcome::ProviderFailed(Error::RateLimited("GitLab"))),
        ("another's Secret", |s| s.secret = Some(ClientSecret::default()), vec![], Outcome::SecretConflict),
        ("the namespace is full", |s| s.provider_has([named(1, "[hostmark:team-b:blog]")]), vec![], Outcome::TooManyClients(1)),
        ("other namespaces do not count", |s| s.provider_has([named(1, "[hostmark:team-a:x]"), named(3, "[hostmark:team-c:x]")]), create(), Outcome::InSync),
        ("our marker inside another's name", |s| s.provider_has([named(1, "[hostmark:team-b:shop] [hostmark:team-c:x]")]), create(), Outcome::InSync),
        ("a retained application", |s| s.provider_has([ours(1)]), vec![AddFinalizer, RenewSecret(ours(1))], Outcome::InSync),
    ];
    check(new_client, rows);
}

const UNVERIFIED: &str = "[Unverified Dynamic Application] Shop [hostmark:team-b:shop]";

#[test]
fn an_application_that_anybody_could_have_registered_is_left_alone() {
    let create = || vec![CreateApplication];
    #[rustfmt::skip]
    let rows: Vec<Row> = vec![
        ("as GitLab makes it", |s| s.provider_has([public(1, UNVERIFIED)]), create(), Outcome::InSync),
        ("no scopes are listed", |s| s.provider_has([Application { scopes: None, ..public(1, UNVERIFIED) }]), create(), Outcome::InSync),
        ("another label", |s| s.provider_has([public(1, "(ungeprüft) Shop [hostmark:team-b:shop]")]), create(), Outcome::InSync),
        ("another scope", |s| s.provider_has([Application { confidential: Some(false), ..named(1, UNVERIFIED) }]), create(), Outcome::InSync),
        ("our label after GitLab's", |s| s.provider_has([public(1, "[Unverified Dynamic Application] [hostmark] Shop [hostmark:team-b:shop]")]), create(), Outcome::InSync),
        ("its ID is in the Secret", |s| { s.provider_has([public(7, UNVERIFIED)]); s.secret().client_id = Some("id-7".into()); }, create(), Outcome::InSync),
        ("it is no duplicate", |s| s.provider_has([public(1, UNVERIFIED), ours(2)]), vec![], Outcome::InSync),
        ("it does not count", |s| s.provider_has([public(1, "[Unverified Dynamic Application] [hostmark:team-b:blog]")]), create(), Outcome::InSync),
        ("it outlives the client", |s| { s.provider_has([public(1, UNVERIFIED)]); s.client.is_terminating = true; }, vec![DeleteSecret, RemoveFinalizer], Outcome::Finalized),
    ];
    check(|_| {}, rows);
}

#[test]
fn a_client_that_looks_anonymous_keeps_its_own_application() {
    const PLAIN: &str = "Shop [hostmark:team-b:shop]";
    const LABELLED: &str = "[hostmark] Shop [hostmark:team-b:shop]";
    fn imitate(s: &mut State) {
        s.client.spec.display_name = "[Unverified Dynamic Application] Shop".into();
    }
    let public_client = |s: &mut State| {
        s.client.spec.confidential = false;
        s.client.spec.scopes = vec!["mcp".into()];
    };
    #[rustfmt::skip]
    let rows: Vec<Row> = vec![
        ("our label", |s| s.provider_has([public(2, LABELLED)]), vec![], Outcome::InSync),
        ("our label, and no Secret", |s| { s.provider_has([public(2, LABELLED)]); s.secret = None; }, vec![RenewSecret(public(2, LABELLED))], Outcome::InSync),
        ("no label", |s| s.provider_has([public(2, PLAIN)]), vec![], Outcome::InSync),
        ("no label, and no Secret", |s| { s.provider_has([public(2, PLAIN)]); s.secret = None; }, vec![RenewSecret(public(2, PLAIN))], Outcome::InSync),
        ("GitLab's label, and a stranger's twin", |s| { imitate(s); s.provider_has([public(1, UNVERIFIED), public(2, UNVERIFIED)]); }, vec![], Outcome::InSync),
        ("only a stranger's twin", |s| { imitate(s); s.provider_has([public(1, UNVERIFIED)]); }, vec![CreateApplication], Outcome::InSync),
        ("a neighbour with our label counts", |s| s.provider_has([public(1, "[hostmark] [hostmark:team-b:blog]")]), vec![], Outcome::TooManyClients(1)),
        ("a neighbour with a Secret counts", |s| s.provider_has([public(7, "[hostmark:team-b:blog]")]), vec![], Outcome::TooManyClients(1)),
    ];
    check(public_client, rows);
}

#[test]
fn a_secret_is_renewed_when_it_is_lost_requested_or_due() {
    let renew = || vec![RenewSecret(ours(2))];
    #[rustfmt::skip]
    let rows: Vec<Row> = vec![
        ("nothing has changed", |_| {}, vec![], Outcome::InSync),
        ("the Secret is gone", |s| s.secret = None, renew(), Outcome::InSync),
        ("the Secret was emptied", |s| s.secret().client_id = None, renew(), Outcome::InSync),
        ("the Secret has another ID", |s| s.secret().client_id = Some("id-9".into()), renew(), Outcome::InSync),
        ("a renewal was interrupted", |s| s.secret().is_renewing = true, renew(), Outcome::InSync),
        ("a new request", |s| s.client.renewal_request = Some("1".into()), renew(), Outcome::InSync),
        ("a fulfilled request", |s| { s.client.renewal_request = Some("1".into()); s.secret().renewal_request = Some("1".into()); }, vec![], Outcome::InSync),
        ("a removed request", |s| s.secret().renewal_request = Some("1".into()), vec![], Outcome::InSync),
        ("the period has just ended", |s| s.client.spec.renewal_period_days = Some(1), renew(), Outcome::InSync),
        ("the period has not ended", |s| s.client.spec.renewal_period_days = Some(2), vec![], Outcome::InSync),
        ("unknown age, with a period", |s| { s.secret().issued_at = None; s.client.spec.renewal_period_days = Some(2); }, renew(), Outcome::InSync),
        ("unknown age, with no period", |s| s.secret().issued_at = None, vec![], Outcome::InSync),
    ];
    check(|_| {}, rows);
}

#[test]
fn an_immutable_secret_gets_no_new_credentials() {
    #[rustfmt::skip]
    let rows: Vec<Row> = vec![
        ("none are due", |_| {}, vec![], Outcome::InSync),
        ("a renewal is due", |s| s.secret().is_renewing = true, vec![], Outcome::SecretImmutable),
        ("the application is gone", |s| s.provider_has([]), vec![], Outcome::SecretImmutable),
        ("the finalizer is still added", |s| { s.provider_has([]); s.client.has_finalizer = false; }, vec![AddFinalizer], Outcome::SecretImmutable),
    ];
    check(|s| s.secret().is_immutable = true, rows);
}

#[test]
fn edits_by_others_are_repaired_or_reported() {
    let drifted = |difference: &str| Outcome::Drifted(vec![difference.into()]);
    #[rustfmt::skip]
    let rows: Vec<Row> = vec![
        ("an ownership label is gone", |s| s.secret().has_ownership_metadata = false, vec![RestoreOwnership], Outcome::InSync),
        ("the application is gone", |s| s.provider_has([]), vec![CreateApplication], Outcome::InSync),
        ("no marker, known from the Secret", |s| s.provider_has([named(2, "Shop")]), vec![], Outcome::MarkerRemoved),
        ("no marker, known from the status", |s| { s.provider_has([named(2, "Shop")]); s.secret = None; s.client.status.client_id = Some("id-2".into()); }, vec![], Outcome::MarkerRemoved),
        ("duplicates: the one in use stays", |s| s.provider_has([ours(1), ours(2)]), vec![DeleteApplication(ours(1))], Outcome::InSync),
        ("duplicates: else the oldest stays", |s| s.provider_has([ours(4), ours(3)]), vec![RenewSecret(ours(3)), DeleteApplication(ours(4))], Outcome::InSync),
        ("another name", |s| s.provider_has([named(2, "X [hostmark:team-b:shop]")]), vec![],
            drifted(r#"displayName is "Shop [hostmark:team-b:shop]" here and "X [hostmark:team-b:shop]" in GitLab"#)),
        ("other redirect URIs", |s| s.provider_has([Application { redirect_uris: vec!["x".into()], ..ours(2) }]), vec![],
            drifted(r#"redirectURIs is {"https://a.example.com", "https://b.example.com"} here and {"x"} in GitLab"#)),
        ("other scopes", |s| s.provider_has([Application { scopes: Some(vec!["api".into()]), ..ours(2) }]), vec![],
            drifted(r#"scopes is {"openid"} here and {"api"} in GitLab"#)),
        ("not confidential", |s| s.provider_has([Application { confidential: Some(false), ..ours(2) }]), vec![],
            drifted("confidential is true here and false in GitLab")),
        ("fields that GitLab leaves out", |s| s.provider_has([Application { scopes: None, confidential: None, ..ours(2) }]), vec![], Outcome::InSync),
    ];
    check(|_| {}, rows);
}

#[test]
fn consumers_restart_after_new_credentials() {
    #[rustfmt::skip]
    let rows: Vec<Row> = vec![
        ("nothing has changed", |_| {}, vec![], Outcome::InSync),
        ("a restart was interrupted", |s| s.secret().restart_token = Some("1".into()), vec![RestartConsumers], Outcome::InSync),
        ("restarts were turned off since", |s| { s.secret().restart_token = Some("1".into()); s.restart_consumers = false; }, vec![], Outcome::InSync),
        ("a new application", |s| s.provider_has([]), vec![CreateApplication, RestartConsumers], Outcome::InSync),
        ("before duplicates are deleted", |s| s.provider_has([ours(3), ours(4)]), vec![RenewSecret(ours(3)), RestartConsumers, DeleteApplication(ours(4))], Outcome::InSync),
    ];
    check(|s| s.restart_consumers = true, rows);
}

#[test]
fn a_deleted_client_takes_only_what_is_its_own_with_it() {
    let delete_all = || vec![DeleteApplication(ours(2)), DeleteSecret, RemoveFinalizer];
    #[rustfmt::skip]
    let rows: Vec<Row> = vec![
        ("the default policy", |_| {}, delete_all(), Outcome::Finalized),
        ("no grant", |s| s.allowance = Err("the scope".into()), delete_all(), Outcome::Finalized),
        ("another's Secret", |s| s.secret().is_ours = false, vec![DeleteApplication(ours(2)), RemoveFinalizer], Outcome::Finalized),
        ("an application with no marker", |s| s.provider_has([named(2, "Shop")]), vec![DeleteSecret, RemoveFinalizer], Outcome::Finalized),
        ("no such provider", |s| s.applications = None, vec![], Outcome::UnknownProvider),
        ("the listing failed", |s| s.applications = Some(Err(Error::RateLimited("GitLab"))), vec![], Outcome::ProviderFailed(Error::RateLimited("GitLab"))),
        ("Retain needs no provider", |s| { s.client.spec.deletion_policy = DeletionPolicy::Retain; s.applications = None; }, vec![RemoveFinalizer], Outcome::Finalized),
        ("no finalizer", |s| s.client.has_finalizer = false, vec![], Outcome::Finalized),
    ];
    check(|s| s.client.is_terminating = true, rows);
}

#[test]
fn only_writes_that_depend_on_gitlab_need_a_fresh_listing() {
    type Row = (&'static str, fn(&mut State), bool);
    #[rustfmt::skip]
    let rows: Vec<Row> = vec![
        ("a write to the cluster", |s| s.client.has_finalizer = false, false),
        ("a create", |s| s.provider_has([]), true),
        ("a renewal", |s| s.secret = None, true),
        ("a duplicate", |s| s.provider_has([ours(1), ours(2)]), true),
        ("a deletion that found no application", |s| { s.client.is_terminating = true; s.provider_has([]); }, true),
        ("a deletion that is done", |s| { s.client.is_terminating = true; s.client.has_finalizer = false; }, false),
        ("a deletion that retains", |s| { s.client.is_terminating = true; s.client.spec.deletion_policy = DeletionPolicy::Retain; }, false),
    ];
    for (name, change, expected) in rows {
        let mut state = State::in_sync();
        change(&mut state);
        assert_eq!(state.plan().needs_fresh_listing(&state.client), expected, "{name}");
    }
}

#[test]
fn a_provider_that_reads_back_and_updates_gets_repairs_in_place_of_renewals() {
    fn recorded(secret: &str) -> Application {
        let secret =
            SecretState { fingerprint: Some(Fingerprint::of(secret)), ..SecretState::default() };
        let record = Some("[hostmark:team-b:shop]".into());
        Application { record, secret, scopes: Some(vec!["basic".into()]), ..named(2, "Shop") }
    }
    fn expiring() -> Application {
        let mut application = recorded("one");
        application.secret.expires_at = Some(Timestamp::UNIX_EPOCH + DAY + DAY / 4);
        application
    }
    fn altered() -> Application {
        Application { is_altered: true, ..recorded("one") }
    }
    fn foreign() -> Application {
        Application {
            client_id: "hostmark-oauth-shop".into(),
            is_foreign: true,
            ..Application::default()
        }
    }
    let on_keycloak = |s: &mut State| {
        s.abilities = &KEYCLOAK;
        s.secret().fingerprint = Some(Fingerprint::of("one"));
        s.provider_has([recorded("one")]);
    };
    let settings = vec!["its flows or other fixed settings were changed in Keycloak".into()];
    #[rustfmt::skip]
    let rows: Vec<Row> = vec![
        ("nothing has changed", |_| {}, vec![], Outcome::InSync),
        ("the Secret is gone", |s| s.secret = None, vec![RestoreSecret], Outcome::InSync),
        ("the provider has another secret", |s| s.provider_has([recorded("two")]), vec![RestoreSecret], Outcome::InSync),
        ("killed before the renewal", |s| s.secret().is_renewing = true, vec![RenewSecret(recorded("one"))], Outcome::InSync),
        ("killed after the renewal", |s| { s.secret().is_renewing = true; s.provider_has([recorded("two")]); }, vec![RestoreSecret], Outcome::InSync),
        ("it expires soon", |s| s.provider_has([expiring()]), vec![RenewSecret(expiring())], Outcome::InSync),
        ("drift", |s| s.provider_has([altered()]), vec![UpdateApplication(altered(), settings)], Outcome::InSync),
        ("the ID is another's", |s| s.provider_has([foreign()]), vec![], Outcome::ClientIdTaken("hostmark-oauth-shop".into())),
        ("which outlives the client", |s| { s.provider_has([foreign()]); s.client.is_terminating = true; }, vec![DeleteSecret, RemoveFinalizer], Outcome::Finalized),
    ];
    check(on_keycloak, rows);
}
