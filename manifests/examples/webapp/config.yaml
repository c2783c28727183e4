# A config for the kind in crd.yaml. Give it to --config, or to the chart as the value `config`.
apiVersion: hostmark.dev/v1alpha1

baseDomain: apps.example.com

# Only the apps of these Namespaces are reviewed.
namespaceSelector:
  matchLabels: {example.com/platform: "on"}

hosts:
  # Each team has a domain, which is named by a label of the app's Namespace.
  template: "{prefix}.{team}.{baseDomain}"
  variables:
    team: {namespaceLabel: example.com/team}
  # A preview with a long branch name gets a shorter host, and is not refused.
  tooLong: shorten
  grants:
    - {tenants: [shop], hosts: [shop.example.com, "*.shop.example.com"]}

# Two Namespaces of one team can ask for the same host, so the second must be refused.
hostConflicts: deny

kinds:
  - group: platform.example.com
    version: v1
    kind: WebApp
    resource: webapps
    credentials: true
    # An app gets a host once its field `exposed` is true.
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
    # `kubectl scale` and autoscalers meet the same rules as an edit of this field.
    scale: spec.replicas
    immutable: [spec.region]
    rules:
      - rule: object.spec.?replicas.orValue(1) <= 10
        message: spec.replicas may be at most 10
      - name: pinned-image
        rule: "!variables.image.endsWith(':latest')"
        messageExpression: "'pin %s to a version'.format([variables.image])"
    variables:
      - {name: image, expression: "object.spec.?image.orValue('')"}

bridge:
  finalizer: platform.example.com/credentials
  labels:
    platform.example.com/tenant: "{tenantHash}"
