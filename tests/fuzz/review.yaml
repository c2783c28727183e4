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
      # Each library reads the image, which the fuzzer can make any text.
      - {action: warn, rule: "quantity(variables.text).add(1).isInteger()"}
      - {action: warn, rule: "size(url(variables.text).getQuery()) < url(variables.text).getEscapedPath().size()"}
      - {action: warn, rule: "ip(variables.text).isLoopback() || cidr(variables.text).masked().prefixLength() > 8"}
      - {action: warn, rule: "semver(variables.text, true).isLessThan(semver('1.0.0'))"}
      - {action: warn, rule: "duration(variables.text).getHours() > 1 || timestamp(variables.text).getDayOfWeek('Europe/Oslo') > 1"}
      - {action: warn, rule: "'shop'.findAll(variables.text).isSorted()"}
      - {action: warn, rule: "variables.text.format([object.spec]).substring(1, 3).indexOf('a', 1) > 0"}
      - {action: warn, rule: "format.datetime().validate(variables.text).hasValue() && format.uri().validate(variables.text).hasValue()"}
    variables: [{name: text, expression: object.spec.image}]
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
