//! Generates the chart's CRDs from the types that read them, so that the two cannot differ.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

pub struct Definition {
    pub kind: &'static str,
    /// Each must be required or defaulted, so that none can be added or removed either.
    pub fixed: &'static [&'static str],
    pub why_fixed: &'static str,
    pub columns: Vec<Value>,
}

pub fn column(name: &str, path: &str, priority: u8) -> Value {
    json!({"name": name, "type": "string", "jsonPath": path, "priority": priority})
}

pub fn condition(name: &str, field: &str) -> String {
    format!(".status.conditions[?(@.type==\"{name}\")].{field}")
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    schema.as_object_mut().unwrap().remove("title");
    schema
}

impl Definition {
    pub fn assert_in_chart<Spec: JsonSchema, Status: JsonSchema>(self) {
        let crd = self.crd(schema::<Spec>(), schema::<Status>());
        let plural = crd["spec"]["names"]["plural"].as_str().unwrap();
        let path = format!("{}/manifests/chart/files/{plural}.json", env!("CARGO_MANIFEST_DIR"));
        let generated = format!("{crd:#}\n");
        if std::env::var_os("HOSTMARK_TEST_RECORD").is_some() {
            std::fs::write(&path, &generated).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == generated, "run hack/record");
    }

    fn crd(self, mut spec: Value, mut status: Value) -> Value {
        let Self { kind, fixed, why_fixed, mut columns } = self;
        // The API server answers 422 all the same, on which a forced apply deletes and recreates.
        let rule = |field| {
            let message = format!("{field} is fixed, as {why_fixed}; create another {kind}");
            json!({"rule": format!("self.{field} == oldSelf.{field}"), "message": message, "reason": "FieldValueForbidden"})
        };
        spec["x-kubernetes-validations"] = fixed.iter().map(rule).collect();
        status["properties"]["conditions"] = json!({"type": "array", "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        columns.push(
            json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}),
        );
        let version = json!({
            "name": "v1alpha1",
            "served": true,
            "storage": true,
            "subresources": {"status": {}},
            "additionalPrinterColumns": columns,
            "schema": {"openAPIV3Schema": {"type": "object", "required": ["spec"], "properties": {"spec": spec, "status": status}}},
        });
        let singular = kind.to_lowercase();
        let names = json!({"kind": kind, "plural": format!("{singular}s"), "singular": singular});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{singular}s.hostmark.dev")},
            "spec": {"group": "hostmark.dev", "scope": "Namespaced", "names": names, "versions": [version]},
        })
    }
}
