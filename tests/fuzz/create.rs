//! Reviews the creation of an object, for the targets that fuzz hosts.

use hostmark_webhook::{Admission, Phase};
use serde_json::{Value, json};

/// Returns the stamped object, or the refusal.
pub fn create(
    admission: &Admission,
    [group, kind, resource]: [&str; 3],
    [tenant, name]: [&str; 2],
    spec: Value,
) -> Result<Value, String> {
    let mut object = json!({"metadata": {"name": name, "namespace": tenant}, "spec": spec});
    let request = json!({
        "uid": "1", "operation": "CREATE", "name": name, "namespace": tenant, "object": object,
        "kind": {"group": group, "version": "v1", "kind": kind},
        "resource": {"group": group, "version": "v1", "resource": resource},
    });
    let review =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    let reply = admission.review(Phase::Admit, review.to_string().as_bytes());
    if let Some(patch) = reply.patch() {
        json_patch::patch(&mut object, patch).expect("the patch does not fit");
    }
    reply.refusal().map_or(Ok(object), Err)
}
