# The config of review.rs, which adds `tenancy` and `mode`.
baseDomain: apps.example.com
acceptedBaseDomains: [old.example.com]
kinds:
  - group: infrastructure.kedge.faros.sh
    version: v1alpha1
    kind: Application
    resource: applications
    credentials: true
    immutable: [spec.name, spec.database.version]
    rules:
      - rule: object.spec.?replicas.orValue(1) <= 10
      - rule: object.metadata.?labels.orValue({}).all(key, key != tenant)
      - rule: oldObject == null || object.spec.?image == oldObject.spec.?image
        message: the image is immutable
      - rule: request.userInfo.username != 'guest'
        action: warn
  - group: infrastructure.kedge.faros.sh
    version: v1alpha1
    kind: SimpleWebApp
    resource: simplewebapps
    root: spec.values
    exposure: optIn
bridge:
  enabled: true
  platform: {provider: dex}
identityProviders:
  - name: dex
    dex:
      address: dex.example.com:5557
      issuerURL: https://dex.example.com
      caFile: ca.crt
      certFile: tls.crt
      keyFile: tls.key
