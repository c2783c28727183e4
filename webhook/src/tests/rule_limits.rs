//! Tests of the limits on the time and memory of CEL rules.

use std::time::Duration;

use super::{
    rules::{with_rule, with_variables},
    *,
};
use crate::kinds::rules::Allowance;

const BRIEF: Allowance = Allowance { time: Duration::from_millis(20), ..Allowance::FULL };
const SMALL: Allowance = Allowance { time: Duration::from_mins(1), bytes: 1 << 20 };

/// Validates the creation of an app with these fields in its `spec`, and returns the refusal.
fn refusal(allowance: Allowance, rule: &str, spec: &Value) -> Option<String> {
    let body = create(&with(&stamped(), json!({"spec": spec}))).0.to_string();
    with_rule(rule).review_offline(allowance, Phase::Validate, body.as_bytes()).refusal()
}

#[test]
fn every_kind_of_loop_stops_when_time_is_up() {
    let object = with(&stamped(), json!({"spec": {"n": (0..300).collect::<Vec<_>>()}}));
    let body = create(&object).0.to_string();
    for shape in [
        "N.all(V, X)",
        "N.exists(V, X && false)",
        "N.exists_one(V, X)",
        "N.map(V, X) != []",
        "N.filter(V, X) != []",
        "N.all(i, V, X)",
        "N.transformMap(i, V, X) != {}",
    ] {
        // Five nested loops over 300 items would take days.
        let nest = |inner: String, name| shape.replace('V', name).replace('X', &inner);
        let rule = ["a", "b", "c", "d", "e"].into_iter().fold("true".to_owned(), nest);
        let policy = with_rule(&rule.replace('N', "object.spec.n"));

        let reply = policy.review_offline(BRIEF, Phase::Validate, body.as_bytes());
        assert!(reply.refusal().unwrap().contains("ran out of time"), "{shape}");
    }
}

#[test]
fn a_single_call_stops_when_time_is_up() {
    let mut rng = fastrand::Rng::with_seed(1);
    let text: String = (0..1 << 20).map(|_| if rng.bool() { 'a' } else { 'b' }).collect();
    let lists: Vec<_> = (0..30_000).map(|n| [n]).collect();
    for (rule, x) in [
        ("object.spec.x.matches('a[ab]{900}c')", json!(text)),
        ("object.spec.x.findAll('.*c|a') != []", json!(text)),
        ("object.spec.x.distinct() != []", json!(lists)),
        ("sets.equivalent(object.spec.x, object.spec.x)", json!(lists)),
    ] {
        let refusal = refusal(BRIEF, rule, &json!({"x": x})).unwrap();
        assert!(refusal.contains("ran out of time"), "{refusal}");
    }
}

#[test]
fn whatever_multiplies_its_input_stops_at_the_memory_limit() {
    let spec = json!({"text": ",".repeat(20_000), "n": vec!["a"; 1000], "many": vec![json!({"a": 0}); 5000]});
    for rule in [
        "size(S.many) > 0",
        "size(S.text.split(',')) > 0",
        "size(S.text.split('')) > 0",
        "S.text.replace(',', S.text) != ''",
        "S.n.join(S.text) != ''",
        "size(S.n.map(a, S.text)) > 0",
        "size(S.n.map(a, {a: S.n})) > 0",
        "size(S.n.map(a, S.n.filter(b, true))) > 0",
        "size(lists.range(size(S.text))) > 0",
        "'a'.matches(S.text) || true",
        "size(S.text.findAll('')) > 0",
        "S.text.replace(',', '%.255f', 5000).format(lists.range(5000)) != ''",
        "size(S.n.map(a, url('/' + S.text))) > 0",
        "size(url('/?' + S.text.replace(',', 'a&')).getQuery()) > 0",
        "size(S.n.transformMap(i, a, S.text)) > 0",
        &format!("size({}S.text) > 0", "(S.text + S.text) + ".repeat(30)),
        &format!("size({}S.n) > 0", "S.n + ".repeat(20)),
    ] {
        let refusal = refusal(SMALL, &rule.replace('S', "object.spec"), &spec).unwrap();
        assert!(refusal.contains("the rules need more than 1 MiB"), "{refusal}");
    }
}

#[test]
fn memory_that_a_loop_or_a_rule_is_done_with_is_free_again() {
    let spec = json!({"text": "a".repeat(20_000), "n": vec![0; 100]});
    for rule in [
        "S.n.all(a, [S.text] != [])",
        "S.n.filter(a, S.text.split('b') == []) == []",
        "size(S.n.map(a, size([S.text]))) == 100",
    ] {
        assert_eq!(refusal(SMALL, &rule.replace('S', "object.spec"), &spec), None, "{rule}");
    }
    let rules = vec![json!({"rule": "[object.spec.text] != []"}); 100];
    let body = create(&with(&stamped(), json!({"spec": spec}))).0.to_string();
    let policy = policy(json!({"rules": rules}));
    assert_eq!(policy.review_offline(SMALL, Phase::Validate, body.as_bytes()).refusal(), None);
}

#[test]
fn a_pattern_that_is_slow_to_compile_is_not_compiled_at_run_time() {
    let matching = |pattern: String| {
        refusal(Allowance::FULL, "'a'.matches(object.spec.p)", &json!({"p": pattern}))
    };
    assert_eq!(matching(r"(?i)^[A-Z]\pL*$".to_owned()), None);
    assert!(
        matching(format!("(?i){}", r"\p{Any}".repeat(30)))
            .unwrap()
            .contains("need more than 24 MiB")
    );
}

#[test]
fn a_limit_fails_only_the_rule_that_reaches_it_and_excuses_no_edit_of_labels() {
    let review = |action, old: &Value, new: &Value| {
        let policy = policy(json!({"rules": [
            {"rule": "object.metadata.labels.tier == oldObject.metadata.labels.tier", "message": "keep the tier"},
            {"rule": "size(object.spec.many) > 0", "action": action},
        ]}));
        let reply = policy.review_offline(
            SMALL,
            Phase::Validate,
            update(old, new).0.to_string().as_bytes(),
        );
        Answer { reply, object: Value::Null }
    };
    let large = json!({"metadata": {"labels": {"tier": "a"}}, "spec": {"many": vec![json!({"a": 0}); 5000]}});
    let stored = with(&stamped(), large);
    let edited = |changes| with(&stored, changes);

    review("warn", &stored, &edited(json!({"spec": {"image": "a"}}))).warned("rule 2 of App");
    review("warn", &stored, &edited(json!({"metadata": {"labels": {"tier": "b"}}})))
        .refused("keep the tier");
    review("deny", &stored, &edited(json!({"metadata": {"labels": {"more": "b"}}})))
        .refused("more than 1 MiB");
    review("deny", &stored, &edited(json!({"metadata": {"finalizers": ["a/b"]}})))
        .warned("more than 1 MiB");
}

#[test]
fn comparing_a_field_with_its_old_value_takes_no_memory() {
    let policy = with_rule("!has(oldObject.spec.x) || object.spec.x == oldObject.spec.x");
    let app = |length| with(&stamped(), json!({"spec": {"x": vec![json!({"a": 0}); length]}}));
    let [same, longer] = [20_000, 20_001].map(|length| {
        let body = update(&app(20_000), &app(length)).0.to_string();
        policy.review_offline(SMALL, Phase::Validate, body.as_bytes()).refusal()
    });
    assert_eq!(same, None);
    assert!(longer.unwrap().contains("the object must satisfy"));
}

#[test]
fn the_replaced_functions_answer_as_the_interpreter_does() {
    let mut env = cel::Env::stdlib();
    env.add_extension(cel::extensions::strings).unwrap();
    env.add_extension(cel::extensions::lists).unwrap();
    let env = Arc::new(env);
    let mut calls = vec![
        "[1, 1.0, 1u, -1, 0, -0.0, 'a', 'a', [1], [1.0], {}].distinct().map(it, '%s'.format([type(it)]))"
            .to_owned(),
        "lists.range(3)".to_owned(),
        "['a', 'é'].join() + ['a', 'é'].join(', ') + [].join('a')".to_owned(),
        "['a', 1].join()".to_owned(),
        "'a'.split(1)".to_owned(),
    ];
    for text in ["''", "'é'", "'aéaéa'"] {
        for part in ["''", "'a'", "'éa'", "'x'"] {
            calls.push(format!("[{text}.indexOf({part}), {text}.lastIndexOf({part})]"));
            for number in ["", ", -1", ", 0", ", 1", ", 2", ", 5"] {
                calls.push(format!("{text}.replace({part}, '<>'{number})"));
                calls.push(format!("{text}.split({part}{number})"));
            }
        }
    }
    for call in calls {
        // `format` prints a list in another way here, but not its items.
        let shown = format!("[{call}].flatten().map(it, '<%s>'.format([it])).join()");
        let theirs = env.compile(&shown).unwrap().execute(&cel::Context::with_env(env.clone()));
        let ours = |spec| refusal(SMALL, &format!("{shown} == object.spec.x"), &spec);
        match theirs {
            Ok(cel::Value::String(text)) => assert_eq!(ours(json!({"x": text})), None, "{text}"),
            _ => assert!(
                ours(json!({"x": ""})).unwrap().contains("could not be evaluated"),
                "{call}"
            ),
        }
    }
}

#[test]
fn a_variable_is_evaluated_once_and_its_memory_counts_until_the_last_rule() {
    let refusal = |variables: &[(&str, &str)], rule: &str| {
        let object = with(&stamped(), json!({"spec": {"text": "a".repeat(200_000)}}));
        let (policy, body) =
            (policy(with_variables(variables, rule)), create(&object).0.to_string());
        policy.review_offline(SMALL, Phase::Validate, body.as_bytes()).refusal()
    };
    // If each read evaluated the variable, the last of these would take 10^9 steps.
    let texts: Vec<_> = (0..9).map(|n| vec![format!("variables.v{n}"); 10].join(" && ")).collect();
    let names: Vec<_> = (1..10).map(|n| format!("v{n}")).collect();
    let mut tower = vec![("v0", "true")];
    tower.extend(names.iter().map(String::as_str).zip(texts.iter().map(String::as_str)));
    assert_eq!(refusal(&tower, "variables.v9"), None);

    let copies = ["a", "b", "c", "d", "e"].map(|name| (name, "object.spec.text"));
    assert_eq!(refusal(&copies, "[1, 2, 3, 4, 5, 6].all(n, variables.a == variables.b)"), None);
    let all = copies.map(|(name, _)| format!("[1].all(n, variables.{name} != '')")).join(" && ");
    assert!(refusal(&copies, &all).unwrap().contains("the rules need more than 1 MiB"));
}

#[test]
fn a_quantity_too_large_to_compute_with_fails_the_rule() {
    for text in ["1e999999999".to_owned(), "1e-999999999".to_owned(), "9".repeat(100_000)] {
        let rule = "quantity(object.spec.x).isLessThan(quantity('1'))";
        let refusal = refusal(Allowance::FULL, rule, &json!({"x": text})).unwrap();
        assert!(refusal.contains("has more than 1000 digits"), "{refusal}");
    }
}
