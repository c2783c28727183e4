# The contenders of `hack/bench apiserver`, each for the namespace of its name. The script fills in
# the words in capitals.
# A Service, because the API server then speaks HTTP/1.1, as in a cluster. To a loopback URL it speaks h2.
apiVersion: v1
kind: Service
metadata: {name: loopback, namespace: default}
spec: {type: ExternalName, externalName: localhost}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: bench}
webhooks:
  - name: opa.hostmark.dev
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: opa}}
    clientConfig:
      service: {name: loopback, namespace: default, port: OPA_PORT, path: /}
      caBundle: CA_BUNDLE
    admissionReviewVersions: [v1]
    sideEffects: None
    rules: &rules
      - {operations: [CREATE], apiGroups: [infrastructure.kedge.faros.sh], apiVersions: [v1alpha1], resources: [applications]}
  - name: floor.hostmark.dev
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: floor}}
    clientConfig:
      service: {name: loopback, namespace: default, port: FLOOR_PORT, path: /stamp}
      caBundle: CA_BUNDLE
    admissionReviewVersions: [v1]
    sideEffects: None
    rules: *rules
  - name: admit.hostmark.dev
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: one-call}}
    clientConfig:
      service: {name: loopback, namespace: default, port: HOSTMARK_PORT, path: /admit}
      caBundle: CA_BUNDLE
    admissionReviewVersions: [v1]
    sideEffects: None
    rules: *rules
  - name: mutate.hostmark.dev
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: two-calls}}
    clientConfig:
      service: {name: loopback, namespace: default, port: HOSTMARK_PORT, path: /mutate}
      caBundle: CA_BUNDLE
    admissionReviewVersions: [v1]
    sideEffects: None
    rules: *rules
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: bench}
webhooks:
  - name: validate.hostmark.dev
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: two-calls}}
    clientConfig:
      service: {name: loopback, namespace: default, port: HOSTMARK_PORT, path: /validate}
      caBundle: CA_BUNDLE
    admissionReviewVersions: [v1]
    sideEffects: None
    rules:
      - {operations: [CREATE], apiGroups: [infrastructure.kedge.faros.sh], apiVersions: [v1alpha1], resources: [applications]}
---
# CEL has no hash function, so the host holds the namespace itself. Nothing is checked.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: bench}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: native}}
    resourceRules:
      - {operations: [CREATE], apiGroups: [infrastructure.kedge.faros.sh], apiVersions: [v1alpha1], resources: [applications]}
  reinvocationPolicy: Never
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [
            JSONPatch{op: "add", path: "/spec/expose/fqdn", value:
              object.spec.expose.?hostnamePrefix.orValue(object.metadata.name) + "-" + request.namespace + ".apps.example.com"},
            JSONPatch{op: "add", path: "/spec/credentialsSecretName", value: "cloud-credentials-" + object.metadata.name}
          ]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: bench}
spec: {policyName: bench}
