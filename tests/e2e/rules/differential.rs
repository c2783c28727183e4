//! Runs expressions as policies on a real API server and as rules here, and compares the answers.

use std::{collections::BTreeMap, fs, sync::Arc};

use hostmark_webhook::{Admission, Kinds, Labels, Phase};
use serde_json::{Value, json};

use super::generator::Generator;
use crate::harness::{Api, Cluster, eventually, repo};

const REGISTRATION: &str = "/apis/admissionregistration.k8s.io/v1";
/// How many expressions share a policy. A request evaluates the messages of all of them.
const BATCH: usize = 40;
/// The message of a policy whose expression fails.
const ERROR: &str = "error";

/// Expressions that the API server accepts and hostmark does not, with what the error names.
const STOP_START_UP: [(&str, &str); 7] = [
    ("authorizer.path('/healthz').check('get').allowed()", "`authorizer`"),
    ("has(variables.ports)", "`variables`"),
    ("variables.?ports.hasValue()", "`variables`"),
    ("google.protobuf.Duration{seconds: 1}", "`google.protobuf.Duration`"),
    ("'a'.matches('(?P<n>a)|(?P<n>b)')", "duplicate capture group name"),
    (".object.spec.replicas", "`.object`"),
    ("size({1.5: 'a'})", "a double as a key"),
];

/// Expressions that fail in the API server, and that the manual says have a value in hostmark.
const FAIL_ONLY_THERE: [&str; 6] = [
    "'%f'.format([object.spec.replicas])",
    "'%d'.format([object.spec.ratio])",
    "quantity('2') == quantity('1').add(1)",
    "dyn(quantity('1')) == 1",
    "object.spec.ports[?object.spec.cpu].hasValue()",
    "'aa'.matches('a*' + '*')",
];

#[tokio::test]
async fn written_expressions_have_the_api_servers_answers() {
    let written = lines_of(include_str!("expressions.cel"));
    assert!(written.len() >= 300);
    Probe::new("written").await.compare(&written).await;
}

#[tokio::test]
async fn the_newest_functions_have_the_api_servers_answers() {
    let written = lines_of(include_str!("stored.cel"));
    let probe = Probe { is_stored: true, ..Probe::new("stored").await };
    let values = probe.compare(&written).await;
    assert!(values > written.len() / 2, "only {values} of the expressions have a value");
}

#[tokio::test]
async fn generated_expressions_have_the_api_servers_answers() {
    let seed = std::env::var("HOSTMARK_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut generator = Generator::new(seed);
    let generated: Vec<_> = (0..600).map(|_| generator.any()).collect();
    let generated: Vec<_> = generated.iter().map(String::as_str).collect();
    let values = Probe::new("generated").await.compare(&generated).await;
    assert!((300..590).contains(&values), "{values} of the expressions have a value");
}

#[tokio::test]
async fn what_differs_from_the_api_server_is_in_the_manual() {
    let manual = fs::read_to_string(repo("docs/reference/rules.md")).unwrap();
    let probe = Probe::new("different").await;
    let validations =
        STOP_START_UP.map(|(it, _)| json!({"expression": format!("dyn({it}) != null")}));
    let policies = format!("{REGISTRATION}/validatingadmissionpolicies?dryRun=All");
    probe.api.create(&policies, &probe.policy(0, &validations)).await;
    for (expression, missing) in STOP_START_UP {
        let error = probe.refusal(&json!({"rule": expression})).unwrap_err();
        assert!(error.contains(missing) && manual.contains(missing), "{error}");
    }
    let answers = probe.ask_api_server(&FAIL_ONLY_THERE).await;
    for (expression, answer) in FAIL_ONLY_THERE.into_iter().zip(answers) {
        assert_eq!(answer, ERROR, "{expression}");
        assert_eq!(
            probe.refusal(&json!({"rule": format!("{} != ''", shown(expression))})),
            Ok(None)
        );
        assert!(manual.contains(expression), "{expression}");
    }
}

fn lines_of(file: &str) -> Vec<&str> {
    file.lines().filter(|line| !line.is_empty() && !line.starts_with("//")).collect()
}

/// An expression that prints the type and the value of `expression`.
fn shown(expression: &str) -> String {
    format!("[dyn({expression})].map(it, '%s %s'.format([type(it), it]))[0]")
}

/// A check that prints what `expression` gives, as a CEL string, in its message.
fn showing(expression: &str) -> Value {
    json!({"message": ERROR, "messageExpression": format!("strings.quote({})", shown(expression))})
}

fn variables() -> Value {
    json!([
        {"name": "ports", "expression": "object.spec.ports.map(p, p.port)"},
        {"name": "highest", "expression": "variables.ports.max()"},
        {"name": "broken", "expression": "object.spec.missing"},
        {"name": "shares", "expression": "object.spec.empty.map(n, double(n))"},
        {"name": "maybe", "expression": "object.spec.?nothing"},
        {"name": "env", "expression": "object.spec.?env"},
        {"name": "long", "expression": format!("'{}'", "a".repeat(64))},
    ])
}

/// A kind without a schema, in a group of its own, on which expressions are evaluated.
struct Probe {
    api: Api,
    group: String,
    namespace: String,
    /// Whether policies are put into etcd, as if a later API server had accepted them.
    is_stored: bool,
}

impl Probe {
    async fn new(name: &str) -> Self {
        let (api, group) = (Cluster::home().await.api().await, format!("{name}.rules.example.com"));
        api.ensure_crd(&group, "v1", "Probe", "Namespaced").await;
        let is_there = |namespace: &Value| !namespace.is_null();
        let namespace = eventually(async || api.get("/api/v1/namespaces/default").await, is_there);
        let namespace = namespace.await.to_string();
        Self { api, group, namespace, is_stored: false }
    }

    /// The object that asks for the answer to the expression at `index`.
    fn object(&self, index: usize) -> Value {
        json!({
            "apiVersion": format!("{}/v1", self.group), "kind": "Probe", "index": index,
            "metadata": {"name": "shop", "labels": {"batch": (index / BATCH).to_string()}},
            "spec": {
                "replicas": 3, "ratio": 0.5, "cpu": "250m", "nothing": null, "empty": [], "mixed": [1, 2.5],
                "image": "example/shop:1.2.3", "url": "https://shop.example.com/cart",
                "ports": [{"port": 80, "name": "http"}, {"port": 443}], "env": {"A": "x", "B": "y"},
            },
        })
    }

    /// Asserts that each expression has one answer on both sides. Returns how many have a value.
    async fn compare(&self, expressions: &[&str]) -> usize {
        let answers = self.ask_api_server(expressions).await;
        let mut faults = Vec::new();
        for (expression, theirs) in expressions.iter().zip(&answers) {
            let expected = if theirs == ERROR { "''" } else { theirs };
            let refusal =
                self.refusal(&json!({"rule": format!("{} == {expected}", shown(expression))}));
            let agrees = match &refusal {
                Ok(None) => true,
                Ok(Some(why)) => theirs == ERROR && why.contains("could not be evaluated"),
                Err(_) => false,
            };
            if !agrees {
                let mut rule = showing(expression);
                rule["rule"] = "false".into();
                let ours =
                    self.refusal(&rule).map_or_else(|error| error, Option::unwrap_or_default);
                faults.push(format!(
                    "{expression}\n  there: {theirs}\n  here: {ours}\n  {refusal:?}"
                ));
            }
        }
        assert!(faults.is_empty(), "{} answers differ:\n{}", faults.len(), faults.join("\n"));
        answers.iter().filter(|answer| *answer != ERROR).count()
    }

    fn policy(&self, batch: usize, validations: &[Value]) -> Value {
        let group = &self.group;
        let metadata = json!({"name": format!("{batch}.{group}"), "uid": format!("{batch}.{group}"), "generation": 1});
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy", "metadata": metadata, "spec": {
            "matchConstraints": {
                "objectSelector": {"matchLabels": {"batch": batch.to_string()}},
                "resourceRules": [{"apiGroups": [group], "apiVersions": ["v1"], "resources": ["probes"], "operations": ["CREATE"]}],
            },
            "variables": variables(),
            "validations": validations,
        }})
    }

    /// Returns what each expression gives in a policy, as a CEL string, or else [`ERROR`].
    async fn ask_api_server(&self, expressions: &[&str]) -> Vec<String> {
        let Self { api, group, .. } = self;
        for (batch, expressions) in expressions.chunks(BATCH).enumerate() {
            let validations = (batch * BATCH..).zip(expressions).map(|(index, expression)| {
                let mut validation = showing(expression);
                validation["expression"] = format!("object.index != {index}").into();
                validation
            });
            let name = format!("{batch}.{group}");
            let policy = self.policy(batch, &validations.collect::<Vec<_>>());
            if self.is_stored {
                Cluster::home()
                    .await
                    .store(&format!("validatingadmissionpolicies/{name}"), &policy);
            } else {
                api.create(&format!("{REGISTRATION}/validatingadmissionpolicies"), &policy).await;
            }
            let binding = json!({"metadata": {"name": name}, "spec": {"policyName": name, "validationActions": ["Deny"]}});
            api.create(&format!("{REGISTRATION}/validatingadmissionpolicybindings"), &binding)
                .await;
        }

        let probes = format!("/apis/{group}/v1/namespaces/default/probes?dryRun=All");
        let mut answers = Vec::new();
        for index in 0..expressions.len() {
            let ask = async || match api.try_create(&probes, &self.object(index)).await {
                Err(kube::Error::Api(status)) => status.message,
                other => format!("{other:?}"),
            };
            let message = eventually(ask, |message| message.contains("denied request: ")).await;
            answers.push(message.split_once("denied request: ").unwrap().1.to_owned());
        }
        for name in (0..expressions.len().div_ceil(BATCH)).map(|batch| format!("{batch}.{group}")) {
            api.delete(&format!("{REGISTRATION}/validatingadmissionpolicybindings/{name}")).await;
            api.delete(&format!("{REGISTRATION}/validatingadmissionpolicies/{name}")).await;
        }
        answers
    }

    /// Reviews the object under one rule. It fails if the rule stops start-up.
    fn refusal(&self, rule: &Value) -> Result<Option<String>, String> {
        let group = &self.group;
        let variables =
            if rule.to_string().contains("variables") { variables() } else { json!([]) };
        let kinds = json!([{
            "group": group, "version": "v1", "kind": "Probe", "resource": "probes",
            "exposure": "never", "variables": variables, "rules": [rule],
        }]);
        let kinds: Kinds = serde_json::from_value(kinds).map_err(|error| error.to_string())?;
        let namespace =
            Labels::default().with_object(kinds.namespace_fields().pick(&self.namespace));
        let mut admission = Admission::new("example.com".parse().unwrap());
        admission.namespaces = Some(Arc::new(BTreeMap::from([("default".to_owned(), namespace)])));
        admission.kinds = Arc::new(kinds);

        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
            "uid": "1", "kind": {"group": group, "version": "v1", "kind": "Probe"}, "namespace": "default",
            "operation": "CREATE", "userInfo": {"username": "admin"}, "dryRun": true, "object": self.object(0),
        }});
        Ok(admission.review(Phase::Validate, review.to_string().as_bytes()).refusal())
    }
}
