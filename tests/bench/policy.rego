# OPA's side of hack/bench: the stamps and the rule of config.yaml, for a create with a name.
# It leaves out hostmark's other checks, so OPA has the smaller job.
package system

# OPA answers `POST /` with this document, and takes the body as its input.
main := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": response,
}

response := {
	"uid": input.request.uid,
	"allowed": true,
	"patchType": "JSONPatch",
	"patch": base64.encode(json.marshal([host_stamp, secret_stamp])),
	"auditAnnotations": {"fqdn": host, "credentials-secret-name": secret_stamp.value},
} if {
	startswith(input.request.object.spec.image, "example/")
} else := {
	"uid": input.request.uid,
	"allowed": false,
	"status": {
		"status": "Failure",
		"code": 403,
		"reason": "Forbidden",
		"message": "rule 1 of Application: spec.image must come from example/",
	},
}

prefix := input.request.object.spec.expose.hostnamePrefix if {
	input.request.object.spec.expose.hostnamePrefix != ""
} else := input.request.object.metadata.name

tenant_hash := substring(crypto.sha256(input.request.namespace), 0, 12)

host := concat("", [prefix, "-", tenant_hash, ".apps.example.com"])

host_stamp := {"op": "add", "path": "/spec/expose/fqdn", "value": host} if {
	input.request.object.spec.expose
} else := {"op": "add", "path": "/spec/expose", "value": {"fqdn": host}}

secret_stamp := {
	"op": "add",
	"path": "/spec/credentialsSecretName",
	"value": concat("", ["cloud-credentials-", input.request.object.metadata.name]),
}
