//! A kind's `secrets`: their stamps, their finalizer, and the configs that are refused.

use super::*;

fn database() -> Value {
    json!({
        "name": "database", "from": {"nameField": "spec.db.secretRef"},
        "to": "{name}-db", "stamp": "spec.db.secretName",
    })
}

fn delivering() -> Admission {
    Admission { finalizer: Some(FINALIZER.into()), ..policy(json!({"secrets": [database()]})) }
}

fn with_db(object: &Value, db: Value) -> Value {
    let mut object = with(object, json!({"spec": {"db": null}}));
    object["spec"]["db"] = db;
    object
}

#[test]
fn the_name_of_a_copy_is_stamped_with_the_finalizer_and_then_held() {
    let policy = delivering();
    let created = create(&with_db(&app(), json!({"secretRef": "own"}))).admit(&policy);
    let stored = created.stored();
    assert_eq!(stored["spec"]["db"]["secretName"], "shop-db");
    assert_eq!(stored["metadata"]["finalizers"], json!([FINALIZER]));
    update(stored, stored).admit(&policy).untouched();

    let left_out = with_db(stored, json!({"secretRef": "own"}));
    assert_eq!(update(stored, &left_out).admit(&policy).stored(), stored);
    for db in
        [json!({"secretRef": "own", "secretName": "bank-db"}), json!({"secretName": "bank-db"})]
    {
        update(stored, &with_db(stored, db.clone()))
            .admit(&policy)
            .refused("spec.db.secretName: cannot be set to \"bank-db\"");
        create(&with_db(&app(), db)).admit(&policy).warned("replaced \"bank-db\" with \"shop-db\"");
    }
    update(stored, &left_out).send(&policy, Phase::Validate).refused("must be \"shop-db\"");
}

#[test]
fn an_app_that_names_no_secret_gets_no_stamp_and_no_finalizer() {
    let policy = delivering();
    for app in [stamped(), with_db(&stamped(), json!({"secretRef": ""}))] {
        create(&app).admit(&policy).untouched();
    }
    create(&with_db(&app(), json!("text"))).admit(&policy).refused("spec.db: is a string");
}

#[test]
fn several_stamps_share_one_audit_annotation() {
    let pull =
        json!({"name": "pull", "from": {"name": "a"}, "to": "{name}-pull", "stamp": "spec.pull"});
    let policy = policy(json!({"secrets": [database(), pull]}));
    let answer = create(&with_db(&stamped(), json!({"secretRef": "own"}))).admit(&policy);
    let expected = [("delivered-secret-names", "shop-db,shop-pull".to_owned())];
    assert_eq!(answer.reply.audit_annotations, expected);
}

#[test]
fn a_delivery_that_cannot_work_stops_start_up() {
    let other = json!({"name": "other", "from": {"name": "a"}, "to": "{name}-other"});
    let named_by_app = json!({"name": null, "nameField": "spec.a"});
    for (changes, words) in [
        (json!({"name": "database"}), "two entries of secrets are named database"),
        (json!({"to": "{name}-db"}), "two copies are named \"{name}-db\""),
        (json!({"to": "cloud-credentials-{name}"}), "two copies are named"),
        (json!({"to": "{name}-ro-db"}), "secrets[database].to of App and secrets[other].to of App"),
        (json!({"to": "fixed"}), "write {name} once"),
        (json!({"stamp": "spec.db"}), "which overlap"),
        (json!({"stamp": "spec.db.secretRef"}), "spec.db.secretRef is the app's to set"),
        (json!({"from": {"nameField": "spec.a"}}), "either a name or a nameField"),
        (json!({"from": with(&named_by_app, json!({"namespace": "b"}))}), "its own namespace"),
        (json!({"from": with(&named_by_app, json!({"requireLabel": false}))}), "a labelled Secret"),
        (json!({"keys": {"a": "c", "b": "c"}}), "two values the key \"c\""),
        (json!({"keys": {"a": "b/c"}}), "is not a Secret's key"),
        (json!({"type": "kubernetes.io/service-account-token"}), "cannot have the type"),
        (json!({"serviceAccounts": ["a", "a"]}), "different names"),
    ] {
        let error = kinds(&json!({"secrets": [database(), with(&other, changes)]})).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
    let unbridged = json!({"credentials": false, "placement": {"name": "spec.cluster"}});
    assert!(kinds(&unbridged).unwrap_err().contains("nothing to place"));

    let kedges =
        with(&other, json!({"from": {"name": "{name}-registry"}, "to": "{name}-registry"}));
    assert!(kinds(&json!({"secrets": [kedges]})).unwrap()[0].secrets[0].from.requires_label);
}

#[test]
fn a_name_too_long_for_the_gates_copy_is_refused_only_in_a_new_app() {
    let kind = json!({"credentials": true, "secretName": "{name}-a"});
    let long = json!({"metadata": {"name": "a".repeat(241)}, "spec": {"expose": {"hostnamePrefix": "shop"}}});
    let (app, before) = (with(&app(), long), policy(kind.clone()));
    let after = policy(with(&kind, json!({"login": {"gate": "envoyGateway"}})));
    create(&app).admit(&after).refused("use at most 240 characters");
    let created = create(&app).admit(&before);
    let edited = with(created.stored(), json!({"spec": {"image": "another"}}));
    update(created.stored(), &edited).admit(&after).untouched();
}
