//! `hostConflicts`, on an index that the test plays.

use super::*;
use crate::{Holder, HostConflicts, Hosts};

fn checking(action: HostConflicts, stored: &'static [&str]) -> Admission {
    let holder = |name: &&str| Holder {
        tenant: "default".into(),
        namespace: "default".into(),
        kind: "App.example.com".into(),
        name: (*name).into(),
    };
    let mut admission = plain();
    let index =
        move |host: &str| Some(stored.iter().filter(|_| host == HOST).map(holder).collect());
    admission.hosts = Some(Hosts::new(action, index).into());
    admission
}

fn ask(admission: &Admission, write: &Write) -> Reply {
    admission.review(Phase::Admit, write.0.to_string().as_bytes())
}

#[test]
fn only_a_new_host_of_another_app_counts() {
    let deny = checking(HostConflicts::Deny, &["other"]);
    assert!(
        ask(&deny, &create(&app()))
            .refusal()
            .unwrap()
            .contains("belongs to App.example.com \"other\"")
    );
    let edited = with(&stamped(), json!({"spec": {"replicas": 2}}));
    assert_eq!(ask(&deny, &update(&stamped(), &edited)).refusal(), None);
    let earlier = with(&stamped(), json!({"spec": {"expose": {"fqdn": EARLIER_HOST}}}));
    let moving =
        with(&earlier, json!({"metadata": {"annotations": {"hostmark.dev/rehost": HOST}}}));
    assert!(ask(&deny, &update(&earlier, &moving)).refusal().unwrap().contains("belongs to"));

    assert_eq!(ask(&checking(HostConflicts::Deny, &["shop"]), &create(&app())).refusal(), None);
    let warned = ask(&checking(HostConflicts::Warn, &["other"]), &create(&app()));
    assert!(warned.patch().is_some() && warned.warnings().concat().contains("belongs to"));
}

#[test]
fn only_a_write_that_may_be_stored_holds_its_host() {
    let deny = checking(HostConflicts::Deny, &[]);
    let rival = with(
        &app(),
        json!({"metadata": {"name": "rival"}, "spec": {"expose": {"hostnamePrefix": "shop"}}}),
    );
    ask(&deny, &create(&rival).set("dryRun", true));
    assert!(
        ask(&deny, &create(&with(&rival, json!({"spec": {"oidc": {"mode": "?"}}}))))
            .refusal()
            .unwrap()
            .contains("not a mode")
    );
    assert_eq!(ask(&deny, &create(&app())).refusal(), None);
    assert!(ask(&deny, &create(&rival)).refusal().unwrap().contains("\"shop\""));
}
