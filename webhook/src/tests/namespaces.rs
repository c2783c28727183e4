//! Tests of `namespaceSelector`, and of when a Namespace is read from the cluster.

use super::{templates::by_team, *};
use crate::{
    decision::{
        facts::{LiveReads, Read},
        tenancy::Tenancy,
    },
    kinds::{Labels, rules::Allowance},
};

/// Admits a write, in a cluster whose Namespace reads as `live`. Also says whether that was read.
fn admit_reading(policy: &Admission, write: &Write, live: Read<Labels>) -> (Answer, bool) {
    let body = write.0.to_string();
    let review = |live: &LiveReads| {
        policy.review_within(Allowance::FULL, Phase::Admit, body.as_bytes(), live).ok()
    };
    let first = review(&LiveReads::default());
    let has_read = first.is_none();
    let reply = first.or_else(|| review(&LiveReads { app: None, namespace: Some(live) })).unwrap();
    let reply = reply.finish_in_memory(policy);
    let mut object = write.0["request"]["object"].clone();
    json_patch::patch(&mut object, reply.patch().map_or(&[], |patch| &patch.0)).unwrap();
    (Answer { reply, object }, has_read)
}

fn selecting(selector: Value) -> Admission {
    Admission { namespace_selector: serde_json::from_value(selector).unwrap(), ..plain() }
}

#[test]
fn only_the_apps_of_selected_namespaces_are_reviewed() {
    let test = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    for (selector, is_selected) in [
        (json!({}), true),
        (json!({"matchLabels": {"platform": "on"}}), true),
        (json!({"matchLabels": {"platform": "on", "other": "a"}}), false),
        (test("platform", "In", &["a", "on"]), true),
        (test("platform", "NotIn", &["on"]), false),
        (test("other", "NotIn", &["on"]), true),
        (test("other", "Exists", &[]), false),
        (test("other", "DoesNotExist", &[]), true),
    ] {
        let policy = labelled(selecting(selector.clone()), &[("platform", "on")]);
        assert_eq!(create(&app()).admit(&policy).host() == HOST, is_selected, "{selector}");
        let audited =
            policy.audit(&policy.kinds[0], "default", &at_host(&app(), "A.io").to_string());
        assert_eq!(
            (audited.host.as_deref(), audited.flaws.is_empty()),
            (Some("a.io"), !is_selected)
        );
        let unknown = create(&app()).set("namespace", "unknown").admit(&policy);
        assert!(unknown.host().is_string(), "{selector}");
    }
}

#[test]
fn a_namespace_is_read_on_a_miss_and_before_a_refusal_or_a_skip() {
    let blue = || Ok(Some(Labels::from_iter([("example.com/team", "blue")])));
    let selector = json!({"matchLabels": {"example.com/team": "blue"}});
    for (policy, is_read) in [
        (with_hosts(by_team()), true),
        (labelled(with_hosts(by_team()), &[]), true),
        (labelled(with_hosts(by_team()), &[("example.com/team", "blue")]), false),
        (labelled(selecting(selector.clone()), &[]), true),
        (labelled(selecting(selector), &[("example.com/team", "blue")]), false),
        (plain(), false),
    ] {
        let (answer, has_read) = admit_reading(&policy, &create(&app()), blue());
        assert!(answer.host().is_string() && has_read == is_read, "{policy:?}");
    }
}

#[test]
fn an_unreadable_namespace_refuses_only_a_new_host() {
    let (policy, down) = (with_hosts(by_team()), || Err("it is down".to_owned()));
    admit_reading(&policy, &create(&app()), down())
        .0
        .refused("its labels decide on the host: it is down; try again");
    let stored = at_host(&stamped(), "shop.blue.apps.example.com");
    let edit = update(&stored, &with(&stored, json!({"spec": {"image": "new"}})));
    admit_reading(&policy, &edit, down()).0.untouched().silent();
}

/// Returns a policy with a rule on `namespaceObject`, whose cache has a Namespace of this tier.
fn by_tier(cached: Option<&str>) -> Admission {
    let mut policy = policy(json!({"rules": [
        {"rule": "namespaceObject.metadata.labels.?tier == optional.of('gold')", "message": "not gold"},
        {"rule": "!has(object.spec.bad)", "message": "bad"},
    ]}));
    let known = cached.map(|tier| ("default".to_owned(), of_tier(&policy, tier)));
    policy.namespaces = Some(Arc::new(BTreeMap::from_iter(known)));
    policy
}

fn of_tier(policy: &Admission, tier: &str) -> Labels {
    let namespace = json!({"metadata": {"name": "default", "labels": {"a": "b", "tier": tier}}});
    let picked = policy.kinds.namespace_fields().pick(&namespace.to_string());
    assert_eq!(picked, Some(json!({"metadata": {"labels": {"tier": tier}}}).to_string()));
    Labels::default().with_object(picked)
}

#[test]
fn a_rule_on_the_namespace_reads_it_on_a_miss_and_before_its_own_refusal() {
    for (cached, is_read) in [(None, true), (Some("tin"), true), (Some("gold"), false)] {
        let policy = by_tier(cached);
        let live = Ok(Some(of_tier(&policy, "gold")));
        let (answer, has_read) = admit_reading(&policy, &create(&app()), live);
        assert!(answer.host().is_string() && has_read == is_read, "{cached:?}");
    }
    let bad = create(&with(&app(), json!({"spec": {"bad": 1}})));
    let (answer, has_read) = admit_reading(&by_tier(Some("gold")), &bad, Ok(None));
    assert_eq!((answer.reply.refusal().unwrap().as_str(), has_read), ("rule 2 of App: bad", false));
    create(&app()).admit(&by_tier(None)).refused("rule 1 of App: not gold");

    let under_kcp = Admission { tenancy: Tenancy::Kcp, ..by_tier(None) };
    assert!(under_kcp.check().unwrap_err().contains("the rules of App read namespaceObject"));
}

#[test]
fn an_unreadable_namespace_fails_its_rules_and_excuses_no_edit_of_labels() {
    let admit = |write: Write| admit_reading(&by_tier(None), &write, Err("it is down".into())).0;
    let edit = |metadata| update(&stamped(), &with(&stamped(), json!({"metadata": metadata})));
    let words = "its Namespace cannot be read now, because it is down; try again";
    admit(create(&app())).refused(words);
    admit(edit(json!({"labels": {"a": "b"}}))).refused(words);
    admit(edit(json!({"finalizers": []}))).warned(words);
}
