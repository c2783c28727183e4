# A rule calls four of Kubernetes' CEL libraries.
baseDomain: apps.example.com
hosts: {template: "{prefix}.{tenant}.{baseDomain}"}
kinds:
  - group: platform.example.com
    version: v1
    kind: WebApp
    resource: webapps
    credentials: true
    exposure: optIn
    fields:
      host: spec.ingress.host
      hostPrefix: spec.ingress.subdomain
      exposed: spec.ingress.enabled
      secretName: spec.envSecret
      loginMode: spec.auth.mode
      issuer: spec.auth.issuer
      clientID: spec.auth.clientId
    secretName: "{name}-oidc"
    rules:
      - rule: >-
          url(object.spec.auth.issuer).getHostname().endsWith('.example.com') &&
          semver(object.spec.image.split(':')[1]).major() >= 1 &&
          quantity(object.metadata.annotations['example.com/memory']).isLessThan(quantity('1Gi'))
