//! Tests of `hostmark test`.

mod benchmarks;

use crate::harness::{Output, Run, Scratch, hostmark, repo};

const CONFIG: &str = r#"
baseDomain: example.com
namespaceSelector: {matchExpressions: [{key: team, operator: Exists}]}
hosts: {template: "{prefix}.{team}.{baseDomain}", variables: {team: {namespaceLabel: team}}}
hostConflicts: deny
kinds:
  - group: example.com
    version: v1
    kind: App
    resource: apps
    immutable: [spec.size]
    rules:
      - {rule: object.spec.size <= 10, message: at most 10}
      - {rule: "!('guests' in request.userInfo.groups)", message: no guests}
      - {rule: "request.userInfo.username != 'robot'", message: robots are watched, action: warn}
      - {name: no-interns, rule: "request.userInfo.username != 'intern'"}
      - rule: >-
          request.requestKind == request.kind && request.requestResource == request.resource
          && request.options.kind == (oldObject == null ? 'CreateOptions' : 'UpdateOptions')
          && namespaceObject.metadata.labels['kubernetes.io/metadata.name'] == tenant
      - {rule: "request.userInfo.username != 'clerk'", messageExpression: "'size ' + object.spec.size"}
"#;

/// An app, and the Namespace that it is in.
const SHOP: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: blue}}}
---
apiVersion: example.com/v1
kind: App
metadata: {name: web, labels: {example.com/tier: gold}}
spec: {size: 1, ports: [{number: 80}]}
";

const BIG: &str =
    "{apiVersion: example.com/v1, kind: App, metadata: {name: web}, spec: {size: 11}}";
const RED: &str = "{metadata: {name: a, labels: {team: red}}}";
const HEAD: &str = "apiVersion: hostmark.dev/v1alpha1\nkind: Test\ncases:\n";

/// Runs a test file whose first case is on line 4, from another directory than its own.
fn run(cases: &str) -> Output {
    run_with(cases, &[])
}

fn run_with(cases: &str, flags: &[&str]) -> Output {
    let dir = Scratch::new();
    dir.write("shop.yaml", SHOP);
    dir.write("two.yaml", format!("{SHOP}---\n{BIG}"));
    let cases = cases.replace("BIG", BIG).replace("RED", RED);
    let file = dir.write("t.yaml", format!("{HEAD}{cases}"));
    let config = dir.write("config.yaml", CONFIG);
    hostmark().args(["test", "--config", &config, &file]).args(flags).run()
}

#[test]
fn the_examples_pass_their_tests() {
    for (directory, count) in [("manifests/examples", 4), ("manifests/examples/webapp", 6)] {
        let mut test = hostmark();
        test.current_dir(repo(directory)).args(["test", "--config=config.yaml", "tests.yaml"]);
        test.run().exits(0).lists(&[&format!("cases: {count} passed, 0 failed")]);
    }
}

#[test]
fn every_key_reaches_the_review() {
    let output = run("\
- name: file
  file: shop.yaml
  expect:
    warnings: []
    fields:
      spec.expose.fqdn: web.blue.example.com
      spec.ports[0].number: 80
      spec.ports.0: {number: 80}
      metadata.labels.example.com/tier: gold
      spec.oidc: null
      metadata.finalizers: null
- {name: namespace, file: shop.yaml, namespace: RED, expect: {fields: {spec.expose.fqdn: web.red.example.com}}}
- {name: tenant, file: shop.yaml, tenant: b, namespace: {metadata: {labels: {team: c}}}, expect: {allowed: true}}
- {name: object, object: BIG, namespace: RED, expect: {rule: rule 1 of App, message: at most}}
- {name: old, file: shop.yaml, old: BIG, expect: {message: cannot change from 11 to 1}}
- {name: old file, object: BIG, namespace: RED, old: shop.yaml, expect: {message: from 1 to 11}}
- {name: groups, object: BIG, namespace: RED, user: {groups: [guests]}, expect: {rule: rule 2 of App}}
- {name: user, file: shop.yaml, user: robot, expect: {allowed: true, warnings: [are watched]}}
- {name: named rule, file: shop.yaml, user: intern, expect: {rule: no-interns}}
- {name: left alone, object: BIG, namespace: {metadata: {name: a}}, expect: {fields: {spec.expose.fqdn: null}}}
");
    output.exits(0).lists(&["cases: 10 passed, 0 failed"]);
}

#[test]
fn a_wrong_expectation_is_shown_beside_the_answer() {
    let output = run("\
- name: fields
  file: shop.yaml
  user: robot
  expect:
    warnings: []
    fields:
      spec.expose.fqdn: web.red.example.com
      spec.size: '1'
      spec.sise: 1
      spec.ports: null
- name: refusal
  object: BIG
  namespace: RED
  expect:
    rule: rule 2 of App
    message: at least
    warnings: [watched]
- {name: admitted, file: shop.yaml, expect: {allowed: false}}
- {name: refused, object: BIG, namespace: RED, expect: {warnings: []}}
- {name: no rule, file: shop.yaml, old: BIG, expect: {rule: spec.size}}
- {name: other kind, object: {apiVersion: example.com/v2, kind: App}, tenant: a, expect: {allowed: true}}
- {name: unselected, object: BIG, namespace: {metadata: {name: a}}, expect: {allowed: true}}
- {name: no stamp, object: BIG, namespace: {metadata: {name: a}}, expect: {fields: {spec.oidc: null}}}
- {name: other rule, object: BIG, namespace: RED, user: intern, expect: {rule: no-interns, message: at most}}
- {name: right, file: shop.yaml, expect: {allowed: true}}
");
    output.exits(1).lists(&["FAIL  fields"]).lists(&["cases: 1 passed, 9 failed"]);
    for (line, words) in [
        (8, r#"warnings: expected [], got ["rule 3 of App: robots are watched"]"#),
        (10, r#"expected "web.red.example.com", got "web.blue.example.com""#),
        (11, r#"spec.size: expected "1", got 1"#),
        (12, "spec.sise: expected 1, got null"),
        (13, r#"expected null, got [{"number":80}]"#),
        (18, r#"rule: expected "rule 2 of App", got the refusal: rule 1 of App: at most 10"#),
        (19, r#"message: expected "at least", got the refusal: rule 1 of App: at most 10"#),
        (20, r#"warnings: expected ["watched"], got []"#),
        (21, "allowed: expected false, got true"),
        (22, "allowed: expected true, got false: rule 1 of App: at most 10"),
        (23, r#"rule: expected "spec.size""#),
        (24, "is not reviewed: the config has only App of example.com/v1"),
        (25, "is outside namespaceSelector"),
        (26, "is outside namespaceSelector"),
        (27, r#"message: expected "at most", got the refusal: rule no-interns of App"#),
    ] {
        output.lists(&[&format!("t.yaml:{line}: "), words]);
    }
}

#[test]
fn the_debug_log_names_a_rule_whose_message_expression_fails() {
    let case = "- {name: a, file: shop.yaml, user: clerk, expect: {message: must satisfy}}";
    let output = run_with(case, &["--log-level=debug"]);
    output.exits(0).says("messageExpression gave no message").says("rule 6 of App");
}

#[test]
fn a_mistake_in_a_test_file_is_located() {
    let expecting = |expect| format!("- name: a\n  file: shop.yaml\n  expect: {expect}");
    let absent = |path| {
        format!("- name: a\n  file: shop.yaml\n  expect:\n    fields:\n      '{path}': null")
    };
    let allowed = |keys| format!("- {{name: a, {keys}, expect: {{allowed: true}}}}");
    for (cases, line, words) in [
        (expecting("\n    allowed: true\n    mesage: a"), 8, "unknown field `mesage`"),
        (expecting("{allowed: true}\n  tenat: a"), 7, "unknown field `tenat`"),
        (expecting("{allowed: true}\ncase: []"), 7, "unknown field `case`"),
        (expecting("{allowed: true, allowed: false}"), 6, "duplicate key"),
        (expecting("{allowed: false, message: null}"), 6, "expected a string"),
        (expecting(""), 6, "asserts nothing"),
        (expecting("{fields: {}}"), 6, "asserts nothing"),
        (expecting("{message: ''}"), 6, "asserts nothing"),
        (expecting("{allowed: true, message: a}"), 6, "are about a refusal"),
        (expecting("{allowed: false, fields: {spec.a: 1}}"), 6, "has no fields"),
        (expecting("{fields: {/spec/size: null}}"), 6, "is not a path"),
        (absent("spec.expose.fqdn."), 8, "stamps no such field"),
        (absent("spec..expose.fqdn"), 8, "stamps no such field"),
        (absent("spec/expose/fqdn"), 8, "stamps no such field"),
        (absent("spec.expose.fqdn "), 8, "stamps no such field"),
        (absent("spec.expos.fqdn"), 8, "stamps no such field"),
        (absent("spec.ports[1]"), 8, "stamps no such field"),
        ("- {name: a, file: shop.yaml}".to_owned(), 4, "asserts nothing"),
        (allowed("file: absent.yaml"), 4, "cannot read"),
        (allowed("file: two.yaml"), 4, "has 2 objects"),
        (allowed("file: shop.yaml, object: BIG"), 4, "either object or file"),
        (allowed("object: BIG"), 4, "set tenant"),
        (allowed("object: {spec: {}}"), 4, "needs apiVersion and kind"),
        (allowed("file: shop.yaml, old: {spec: {}}"), 4, "old must have"),
        (allowed("file: shop.yaml, tenant: other"), 4, "has another name"),
        (allowed("file: shop.yaml, namespace: shop"), 4, "a Namespace object"),
        (allowed("file: shop.yaml, namespace: {labels: {}}"), 4, "unknown field `labels`"),
        (allowed("file: shop.yaml, namespace: {metadata: {lables: {}}}"), 4, "field `lables`"),
        (allowed("file: shop.yaml, user: {group: [a]}"), 4, "unknown field `group`"),
        ("---\nkind: App".to_owned(), 5, "not a test"),
    ] {
        let output = run(&cases);
        output.exits(2).says(&format!("t.yaml:{line}: ")).says(words);
        assert_eq!(output.stdout, "");
    }
}

#[test]
fn a_run_without_a_case_or_a_file_fails() {
    run("").exits(1).lists(&["t.yaml: there is no case"]);
    let test = |file| hostmark().args(["test", "--base-domain=example.com", file]).run();
    test("-").exits(1).lists(&["stdin: there is no case"]);
    test("absent.yaml").exits(2).says("cannot read absent.yaml");
}

#[test]
fn under_kcp_the_tenant_is_a_workspace() {
    let dir = Scratch::new();
    let config = dir.write("config.yaml", "{baseDomain: example.com, tenancy: kcp}");
    let file = repo("manifests/examples/simplewebapp.yaml");
    let test = |keys| {
        let expect = "{fields: {spec.expose.fqdn: blog-96c2886c51d1.example.com}}";
        let case = format!("- {{name: a, file: '{}', {keys}, expect: {expect}}}", file.display());
        hostmark().args(["test", "--config", &config, "-"]).feed(format!("{HEAD}{case}"))
    };
    test("tenant: team-a").exits(0);
    test("namespace: {metadata: {name: team-a}}").exits(2).says("no Namespace is read");
}
