# hostmark's side of hack/bench. policy.rego makes the same decisions.
baseDomain: apps.example.com
kinds:
  - group: infrastructure.kedge.faros.sh
    version: v1alpha1
    kind: Application
    resource: applications
    credentials: true
    immutable: [spec.name, spec.database.version]
    rules:
      - rule: object.spec.image.startsWith('example/')
        message: spec.image must come from example/
