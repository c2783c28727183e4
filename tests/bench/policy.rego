# OPA's side of hack/bench: the decisions that hostmark makes under config.yaml.
# It leaves out warnings, type checks and moving a host, so OPA has a slightly smaller job.
package system

import input.request
import input.request.object as app
import input.request.oldObject as stored

# OPA answers `POST /` with this document, and takes the body as its input.
main := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": response,
}

response := {"uid": request.uid, "allowed": true} if {
	exempt
} else := {
	"uid": request.uid,
	"allowed": false,
	"status": {"status": "Failure", "code": 403, "reason": "Forbidden", "message": concat("; ", faults)},
} if {
	faults != set()

	# A stored app that is already invalid may still have its metadata changed.
	not spec_unchanged
} else := {
	"uid": request.uid,
	"allowed": true,
	"patchType": "JSONPatch",
	"patch": base64.encode(json.marshal(patch)),
	"auditAnnotations": stamps,
} if {
	faults == set()
	stamps != {}
} else := {"uid": request.uid, "allowed": true}

exempt if request.kind != {"group": "infrastructure.kedge.faros.sh", "version": "v1alpha1", "kind": "Application"}

exempt if request.subResource

exempt if not request.operation in {"CREATE", "UPDATE"}

exempt if {
	stored.metadata.deletionTimestamp
	spec_unchanged
}

spec_unchanged if app.spec == stored.spec

# Names

name := app.metadata.name if {
	app.metadata.name != ""
} else := concat("", [substring(app.metadata.generateName, 0, 45), substring(uuid.rfc4122("name"), 0, 5)])

prefix := app.spec.expose.hostnamePrefix if {
	app.spec.expose.hostnamePrefix != ""
} else := name

stored_prefix := stored.spec.expose.hostnamePrefix if {
	stored.spec.expose.hostnamePrefix != ""
} else := name

stored_host := stored.spec.expose.fqdn if stored.spec.expose.fqdn != ""

host := stored_host if {
	stored_host
} else := concat("", [prefix, "-", substring(crypto.sha256(request.namespace), 0, 12), ".apps.example.com"])

secret_name := concat("", ["cloud-credentials-", name])

# Stamps: those that the app lacks, under their keys in the audit log.

stamps["name"] := name if not app.metadata.name

stamps["fqdn"] := host if not app.spec.expose.fqdn == host

stamps["credentials-secret-name"] := secret_name if not app.spec.credentialsSecretName == secret_name

patch contains {"op": "add", "path": "/metadata/name", "value": stamps.name}

patch contains {"op": "add", "path": "/spec/expose/fqdn", "value": stamps.fqdn} if app.spec.expose

patch contains {"op": "add", "path": "/spec/expose", "value": {"fqdn": stamps.fqdn}} if not app.spec.expose

patch contains {"op": "add", "path": "/spec/credentialsSecretName", "value": stamps["credentials-secret-name"]}

# Faults

faults contains sprintf("%q cannot start a host; use at most 50 lower-case letters, digits and inner hyphens", [prefix]) if {
	not stored_host
	not regex.match(`^[a-z0-9]([a-z0-9-]{0,48}[a-z0-9])?$`, prefix)
}

faults contains sprintf("spec.expose.fqdn: cannot change from %q to %q", [stored_host, app.spec.expose.fqdn]) if {
	request.operation == "UPDATE"
	app.spec.expose.fqdn != stored_host
	app.spec.expose.fqdn != ""
}

faults contains sprintf("spec.expose.hostnamePrefix: cannot change from %q to %q", [stored_prefix, prefix]) if {
	request.operation == "UPDATE"
	stored_host
	prefix != stored_prefix
}

faults contains sprintf("spec.credentialsSecretName: is always %q; leave it out", [secret_name]) if {
	request.operation == "UPDATE"
	sent := app.spec.credentialsSecretName
	sent != secret_name
	sent != ""
	not sent == stored.spec.credentialsSecretName
}

faults contains sprintf("spec.%s: cannot change from %v to %v", [concat(".", path), from, to]) if {
	request.operation == "UPDATE"
	some path in [["name"], ["database", "version"]]
	from := object.get(stored.spec, path, null)
	to := object.get(app.spec, path, null)
	from != to
}

faults contains sprintf("spec.oidc.mode: %q is not a mode; use none, byo or platform", [mode]) if {
	mode := app.spec.oidc.mode
	not mode in {"", "none", "byo", "platform"}
}

faults contains "spec.oidc.clientID: is empty; with mode byo, set it to the client's id at your provider" if {
	app.spec.oidc.mode == "byo"
	trim_space(object.get(app.spec.oidc, "clientID", "")) == ""
}

faults contains "spec.oidc.issuerURL: with mode byo, set it to an https URL with no user, query or fragment" if {
	app.spec.oidc.mode == "byo"
	not regex.match(`^https://[^/?#@\s]+(/[^?#\s]*)?$`, object.get(app.spec.oidc, "issuerURL", ""))
}

faults contains "rule 1 of Application: spec.image must come from example/" if not image_allowed

image_allowed if startswith(app.spec.image, "example/")
