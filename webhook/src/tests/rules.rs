//! Tests of CEL rules: what they see, and how they fail.

use super::*;
use crate::review::{audit::Flaw, observe::Mode};

pub fn with_rule(rule: &str) -> Admission {
    policy(json!({"rules": [{"rule": rule}]}))
}

fn detailed_app() -> Value {
    let spec = json!({"replicas": 3, "ratio": 0.5, "ports": [{"n": 80}, {"n": 443}], "env": {"A": "b", "C": null}});
    with(&app(), json!({"metadata": {"labels": {"team": "a"}}, "spec": spec}))
}

#[test]
fn rules_see_all_that_they_name() {
    for rule in [
        "object.spec.replicas + 1 == 4 && object.spec.ratio < 1.0",
        "object.spec.expose.fqdn.startsWith('shop-')",
        "tenant == 'default' && request.operation == 'CREATE' && request.userInfo.username == 'tenant'",
        "oldObject == null && object != null && object.spec != null",
        "!has(request.object) && 'uid' in request && !('object' in request)",
        "has(object.spec.env) && !has(object.spec.other) && size(object.spec) == 7",
        "object.spec.?other.orValue(1) == 1 && object.?spec.?env[?'A'].hasValue()",
        "object['metadata'].labels['te' + 'am'] == 'a'",
        "object.spec.ports[1].n == 443 && object.spec.ports.all(p, p.n > 0)",
        "object.spec.ports.map(p, p.n) == [80, 443] && object.spec.ports.exists_one(p, p.n == 80)",
        "object.spec.ports.filter(object, object.n > 80).size() == 1",
        "object.spec.env.exists(key, key == 'A') && [object.spec][0].replicas == 3",
        "type(object.spec.name) == string && object.spec.name.upperAscii().matches('^SH')",
        "math.greatest(1, object.spec.replicas) == 3 && optional.of(1).hasValue() && base64.encode(b'a') == 'YQ=='",
        r"object.spec.name.matches(r'^[\w.-]{1,253}$') && !matches('é', r'\w') && tenant.matches('^' + tenant + '$')",
        "object.spec.env == object['spec'].env && object.spec.env != object.spec.ports && object.spec.?a == object.spec.?b",
        "object.spec.?env != object.spec.env && has(object.spec.env) == has(object.spec.ports)",
        "duration('1h') > duration('1m') && [2, 1].sort() == [1, 2]",
        "lists.range(2) == [0, 1] && lists.range(-1) == [] && [[1], [2]].flatten().reverse().slice(0, 1) == [2]",
        "object.spec.ports.sortBy(p, -p.n)[0].n == 443 && quantity('-1m').sign() == -1",
        "'%d %.1f'.format([object.spec.ratio, object.spec.replicas]) == '0.5 3.0'",
    ] {
        let answer = create(&detailed_app()).admit(&with_rule(rule));
        assert_eq!(answer.reply.refusal(), None, "{rule}");
        create(&detailed_app())
            .admit(&with_rule(&format!("!({rule})")))
            .refused("the object must satisfy");
    }
}

#[test]
fn a_transition_rule_sees_the_old_object() {
    let policy = with_rule("oldObject == null || object.spec.replicas >= oldObject.spec.replicas");
    let stored = create(&detailed_app()).admit(&policy).stored().clone();
    let scaled = |replicas| with(&stored, json!({"spec": {"replicas": replicas}}));
    update(&stored, &scaled(4)).admit(&policy).silent();
    update(&stored, &scaled(2)).admit(&policy).refused("rule 1 of App");
}

#[test]
fn a_bad_rule_stops_start_up() {
    let deep = format!("{}true{}", "(".repeat(200), ")".repeat(200));
    for (rule, cause) in [
        ("object.spec.", "does not compile"),
        ("", "does not compile"),
        ("self.spec.replicas < 3", "unknown variable `self`"),
        ("true || [1].all(x, x > 0) && x > 0", "unknown variable `x`"),
        ("objekt.size() > 0", "unknown variable `objekt`"),
        ("{'a': old}.a == null", "unknown variable `old`"),
        ("isUrl(object.spec.name)", "unknown function `isUrl`"),
        ("object.spec.name.isURL()", "unknown function `isURL`"),
        ("authorizer.path('/').check('get').allowed()", "hostmark has no `authorizer`"),
        ("params.most > 1", "hostmark has no `params`"),
        ("variables.most > 1", "rule 1 reads variables.most, which is not defined"),
        ("has(variables.most)", "only as variables.NAME"),
        ("[1].all(a, a, true)", "both variables are named a"),
        ("object.spec.name.find('(') == ''", "the pattern is not valid: unclosed group"),
        ("object.spec.name.matches('(')", "the pattern is not valid: unclosed group"),
        (&deep, "does not compile"),
        (&"true || ".repeat(600), "longer than 4096 bytes"),
    ] {
        let error = kinds(&json!({"rules": [{"rule": rule}]})).unwrap_err();
        assert!(error.contains(cause), "{rule}: {error}");
    }
}

#[test]
fn a_rule_without_a_boolean_result_fails_closed() {
    for (rule, cause) in [
        ("object.spec.missing > 1", "No such key: missing"),
        ("object.spec.replicas / 0 == 1", "Division by zero"),
        ("oldObject.spec.name == 'a'", "on CREATE, oldObject is null"),
        ("object.spec.replicas", "it gave int, not a boolean"),
    ] {
        create(&detailed_app())
            .admit(&with_rule(rule))
            .refused(&format!("rule 1 of App: `{rule}`"))
            .refused(cause);
    }
}

#[test]
fn warn_rules_only_warn() {
    let policy = policy(json!({"rules": [
        {"rule": "false", "message": "add a team label", "action": "warn"},
        {"rule": "object.missing", "action": "warn"},
    ]}));
    create(&app()).admit(&policy).warned("rule 1 of App: add a team label").warned("rule 2 of App");
    assert_eq!(update(&app(), &app()).admit(&policy).host(), HOST);
}

#[test]
fn a_rule_already_broken_warns_while_spec_is_unchanged() {
    let policy = policy(json!({"rules": [
        {"rule": "object.spec.replicas <= 2", "message": "too many"},
        {"rule": "has(object.metadata.labels.team)", "message": "no team"},
    ]}));
    let stored = with(&detailed_app(), stamped());
    let edit = |changes| update(&stored, &with(&stored, changes)).admit(&policy);

    edit(json!({"metadata": {"labels": {"more": "x"}}})).untouched().warned("too many");
    edit(json!({"spec": {"ratio": 1}})).refused("too many");
    edit(json!({"spec": {"replicas": 2}})).silent();
    let unlabelled = json!({"metadata": {"labels": {"team": null}}});
    assert_eq!(edit(unlabelled.clone()).reply.refusal().unwrap(), "rule 2 of App: no team");
    update(&terminating(&stored), &with(&stored, unlabelled)).admit(&policy).untouched();
}

#[test]
fn a_rule_on_a_stamp_does_not_keep_an_older_object_unstamped() {
    assert_eq!(
        update(&app(), &app()).admit(&with_rule("object.spec.expose.fqdn != ''")).host(),
        HOST
    );
}

#[test]
fn a_name_stands_for_the_position_in_refusals_warnings_annotations_and_audits() {
    let mut policy = policy(json!({"rules": [
        {"name": "few", "rule": "object.spec.replicas < 3", "message": "too many"},
        {"rule": "false", "message": "never"},
        {"name": "broken", "rule": "object.missing"},
        {"name": "advice", "rule": "false", "message": "think again", "action": "warn"},
    ]}));
    let annotations = |answer: &Answer| {
        let mut json: Value = serde_json::from_slice(&answer.reply.to_json()).unwrap();
        json["response"]["auditAnnotations"].take()
    };
    let answer = create(&detailed_app()).send(&policy, Phase::Admit);
    answer.refused("rule few of App: too many. rule 2 of App: never. rule broken of App: ");
    assert_eq!(answer.reply.warnings().last().unwrap(), "rule advice of App: think again");
    assert_eq!(
        annotations(&answer),
        json!({"rules-refused": "few,broken", "rules-warned": "advice"})
    );

    let stored = with(&detailed_app(), stamped());
    let tolerated = update(&stored, &stored).send(&policy, Phase::Admit);
    assert_eq!(annotations(&tolerated), json!({"rules-warned": "advice,few,broken"}));
    let flaws = policy.audit(&policy.kinds[0], "default", &stored.to_string()).flaws;
    assert!(flaws.contains(&(Flaw::Invalid, "rule few of App: too many".into())), "{flaws:?}");

    policy.mode = Mode::Observe;
    let observed = create(&detailed_app()).send(&policy, Phase::Admit);
    let expected = json!({"rules-would-refuse": "few,broken", "rules-warned": "advice"});
    assert_eq!(annotations(&observed), expected);
}

#[test]
fn a_message_expression_falls_back_unless_it_gives_one_short_line() {
    let spec = json!({"spec": {"long": "a".repeat(5121), "half": "b".repeat(3100)}});
    let refusal = |expression: &str, count| {
        let rule = json!({"rule": "false", "message": "fixed", "messageExpression": expression});
        let policy = policy(json!({"rules": vec![rule; count]}));
        create(&with(&app(), spec.clone())).admit(&policy).reply.refusal().unwrap()
    };
    assert_eq!(refusal("' not ' + object.spec.name", 1), "rule 1 of App: not shop");
    for expression in ["object.missing", "1", "' '", r"'a\nb'", "object.spec.long"] {
        assert_eq!(refusal(expression, 1), "rule 1 of App: fixed", "{expression}");
    }
    assert!(refusal("object.spec.half", 2).ends_with("bbb. rule 2 of App: fixed"));
}

/// Returns the changes to a kind that give it these variables and one rule.
pub fn with_variables(variables: &[(&str, &str)], rule: &str) -> Value {
    let variables = variables.iter().map(|(name, text)| json!({"name": name, "expression": text}));
    json!({"variables": variables.collect::<Vec<_>>(), "rules": [{"rule": rule}]})
}

#[test]
fn variables_are_evaluated_only_when_read_and_see_no_loop_variable() {
    let variables = [
        ("bad", "object.missing"),
        ("worse", "variables.bad + 1"),
        ("spec", "object.spec"),
        ("ports", "variables.spec.ports.map(p, p.n)"),
        (
            "all",
            "[b'a', 1u, 0.5, null, int, {1: optional.of('a')}, duration('1s'), quantity('1'), true, timestamp(0)]",
        ),
    ];
    let admit =
        |rule: &str| create(&detailed_app()).admit(&policy(with_variables(&variables, rule)));
    admit("variables.spec.replicas == 3 || variables.bad").stored();
    admit("[1].all(object, variables.ports[object] == 443) && has(variables.spec.env)").stored();
    admit("[{'bad': true}].all(variables, variables.bad)").stored();
    admit(&format!("variables.all == {}", variables[4].1)).stored();
    admit("variables.worse == 1").refused("'variables.bad': No such key: missing");
}

#[test]
fn bad_names_and_chains_of_variables_stop_start_up() {
    let chain = |length: usize| {
        let link =
            |n| json!({"name": format!("v{n}"), "expression": format!("variables.v{}", n - 1)});
        let all =
            [json!({"name": "v0", "expression": "true"})].into_iter().chain((1..=length).map(link));
        json!({"variables": all.collect::<Vec<_>>(), "rules": [{"rule": format!("variables.v{length}")}]})
    };
    // The longest chain must fit the stack that the binary gives its threads, even unoptimised.
    let (longest, thread) = (policy(chain(48)), std::thread::Builder::new().stack_size(8 << 20));
    thread.spawn(move || create(&app()).admit(&longest)).unwrap().join().unwrap().stored();
    let named = |name| json!({"name": name, "rule": "true"});
    for (changes, cause) in [
        (chain(49), "more than 100 levels of nesting"),
        (
            with_variables(&[("a", "variables.a")], "true"),
            "the variable a reads variables.a, which",
        ),
        (with_variables(&[("a", "variables.b"), ("b", "1")], "true"), "before any variable"),
        (with_variables(&[("a", "1"), ("a", "2")], "true"), "two variables are named a"),
        (with_variables(&[("a-b", "1")], "true"), "cannot name a variable"),
        (json!({"rules": [named("a"), named("a")]}), "in App, two rules are named a"),
        (json!({"rules": [named("2")]}), "cannot name a rule"),
        (json!({"rules": [named("a,b")]}), "cannot name a rule"),
        (json!({"rules": [{"rule": "true", "messageExpression": "self"}]}), "unknown variable"),
    ] {
        let error = kinds(&changes).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
