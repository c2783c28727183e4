//! Tests of `hostmark schema`, against the loader and against the chart.

use std::{collections::BTreeSet, env, fs};

use serde_json::{Value, json};

use crate::harness::{Output, Run, Scratch, hostmark, repo, tool, with, yaml_documents};

pub fn schema() -> Value {
    hostmark().arg("schema").run().json()
}

pub fn load(config: &str) -> Output {
    hostmark().args(["review", "--config", "-", "/dev/null"]).feed(config)
}

/// Lists a schema and all below it, by paths such as `.kinds.[].fields`. `NAME` is any key of a map.
pub fn parts<'a>(path: &str, schema: &'a Value) -> Vec<(String, &'a Value)> {
    let keys = schema["properties"].as_object().into_iter().flatten();
    let entries = [("[]", &schema["items"]), ("NAME", &schema["additionalProperties"])];
    let below = keys.map(|(key, part)| (key.as_str(), part)).chain(entries);
    let below = below.filter(|(_, part)| part.is_object());
    let mut all = vec![(path.to_owned(), schema)];
    all.extend(below.flat_map(|(key, part)| parts(&format!("{path}.{key}"), part)));
    all
}

pub fn is_key(path: &str) -> bool {
    !(path.is_empty() || path.ends_with("[]") || path.ends_with("NAME"))
}

/// Builds a config that has only `value`, at `path`.
fn config_with(path: &str, value: Value) -> Value {
    let steps = path.rsplit('.').filter(|step| !step.is_empty());
    steps
        .fold(value, |value, step| if step == "[]" { json!([value]) } else { json!({step: value}) })
}

/// Whether the loader takes `value` at `path`. It misses a key only after it has read the others.
fn loader_takes(path: &str, value: &Value) -> bool {
    let output = load(&config_with(path, value.clone()).to_string());
    output.code == Some(0) || output.stderr.contains("missing field")
}

#[test]
fn the_schema_has_the_loaders_keys_at_every_depth() {
    let schema = schema();
    for (path, part) in parts("", &schema) {
        if is_key(&path) {
            let description = part["description"].as_str().unwrap_or_default();
            assert!(description.ends_with('.'), "{path} needs a comment");
            let types = part["type"].as_array().or(part["enum"].as_array());
            let takes_null =
                types.is_some_and(|all| all.iter().any(|it| it.is_null() || it == "null"));
            assert!(takes_null || !loader_takes(&path, &Value::Null), "{path} may be null");
        }
        if let Some(default) = part.get("default").filter(|it| it.is_string() || it.is_number()) {
            assert!(loader_takes(&path, default), "{path} cannot be its default, {default}");
        }
        let Some(keys) = part["properties"].as_object() else { continue };
        assert_eq!(part["additionalProperties"], false, "{path}");
        let error = load(&config_with(&path, json!({"zz": 1})).to_string()).stderr;
        let (_, listed) = error.lines().next().unwrap().split_once("`zz`, expected").expect(&error);
        let words = listed.split(|c: char| !c.is_alphanumeric());
        let listed: BTreeSet<_> =
            words.filter(|it| !["", "one", "of", "or"].contains(it)).collect();
        assert_eq!(listed, keys.keys().map(String::as_str).collect(), "{path}");
    }
}

/// A release on a runtime cluster or a garden needs only some keys of an entry.
fn drop_required(schema: &mut Value) {
    if let Some(members) = schema.as_object_mut() {
        members.retain(|key, value| !(key == "required" && value.is_array()));
        members.values_mut().for_each(drop_required);
    }
}

#[test]
fn the_charts_schema_embeds_the_configs() {
    const START: &str = "\n    \"configFile\": ";
    let mut schema = schema();
    schema.as_object_mut().unwrap().shift_remove("$schema");
    drop_required(&mut schema);
    // The chart fills in this key if it is null, which the loader would refuse.
    schema["properties"]["installation"]["type"].as_array_mut().unwrap().push(json!("null"));

    // The definition ends the file, so that the part which people edit keeps its layout.
    let path = repo("manifests/chart/values.schema.json");
    let shipped = fs::read_to_string(&path).unwrap();
    let (edited, _) = shipped.split_once(START).unwrap();
    let definition = format!("{schema:#}").replace('\n', "\n    ");
    let generated = format!("{edited}{START}{definition}\n  }}\n}}\n");
    if shipped != generated {
        assert!(env::var_os("HOSTMARK_TEST_RECORD").is_some(), "run hack/record --schema");
        fs::write(&path, generated).unwrap();
    }
}

fn lint(config: Value) -> Output {
    let values = json!({"config": with(&json!({"baseDomain": "example.com"}), config)});
    lint_text(&values.to_string())
}

fn lint_text(values: &str) -> Output {
    let dir = Scratch::new();
    let values = dir.write("values.yaml", values);
    tool("helm").args(["lint", "--values", &values]).arg(repo("manifests/chart")).run()
}

#[test]
fn helm_lint_catches_a_misspelt_key_at_any_depth() {
    for path in [
        ".baseDomian",
        ".hosts.variables.team.namespaceLable",
        ".kinds.[].fields.hots",
        ".kinds.[].secrets.[].from.nameFeild",
        ".kinds.[].rules.[].mesage",
        ".bridge.clusters.[].namespaceSelector.matchExpressions.[].value",
        ".identityProviders.[].keycloak.clientId",
    ] {
        let key = path.rsplit('.').next().unwrap();
        lint(config_with(path, json!("a"))).exits(1).lists(&[key, "not allowed"]);
    }
    lint(json!({"bridge": {"enabled": "maybe"}})).exits(1).lists(&["enabled", "maybe"]);
    lint(json!({"mode": "audit"})).exits(1).lists(&["mode", "enforce", "observe"]);
}

#[test]
fn a_key_that_the_chart_fills_in_may_be_null() {
    const FOR_KCP: &str = "--set=webhook.url=https://example.com,webhook.kcpKubeconfigSecret=kcp";
    let (installation, kubeconfig) = ("installation: r-hostmark", "kubeconfig: /etc/hostmark/kcp/");
    for (keys, filled) in [
        ("installation: null, apiVersion: null, mode: null, hostConflicts: null", installation),
        ("installation: '', kcp: null", installation),
        ("tenancy: kcp, kcp: null", kubeconfig),
        ("tenancy: kcp, kcp: {kubeconfig: null}", kubeconfig),
        ("tenancy: kcp, kcp: {kubeconfig: ''}", kubeconfig),
    ] {
        let mut helm = tool("helm");
        helm.args(["template", "r", "--values=-"]).arg(repo("manifests/chart"));
        helm.args(keys.contains("tenancy").then_some(FOR_KCP));
        helm.feed(format!("config: {{baseDomain: example.com, {keys}}}")).exits(0).lists(&[filled]);
    }
}

#[test]
fn helm_lint_accepts_what_the_loader_does() {
    let reference = fs::read_to_string(repo("docs/reference/config.md")).unwrap();
    let examples = reference.split("```yaml\n").skip(1).map(|it| it.split("```").next().unwrap());
    let loose = "
baseDomain: example.com
acceptedBaseDomains:
hosts: {template: null, grants: null}
bridge: {platform: null, labels: {example.com/tenant: '{tenantHash}', example.com/tier: 1}}
authPolicy: {maasVersion: null, enabled: 'yes', authzCacheTTL: '5'}
kinds:
  - {group: a.com, version: v1, kind: A, resource: as, fields: null, rules: [{rule: true}]}
";
    let webapp = fs::read_to_string(repo("manifests/examples/webapp/config.yaml")).unwrap();
    for example in examples.chain([loose, &webapp]) {
        load(example).exits(0);
        let mut config = yaml_documents(example).remove(0);
        config["baseDomain"] = json!("example.com");
        lint_text(&json!({"config": config}).to_string()).exits(0);
    }
}
