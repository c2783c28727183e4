# Each new host takes a Lease.
baseDomain: apps.example.com
hosts: {template: "{prefix}.{tenant}.{baseDomain}"}
hostConflicts: reserve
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
