# hostmark's config file, key for key. The webhooks' rules follow from `kinds`.
config:
  apiVersion: hostmark.dev/v1alpha1
  # Required. A host is <prefix>-<tenant hash>.<baseDomain>.
  baseDomain: ""
  # A list of your own replaces this one.
  kinds:
    - group: infrastructure.kedge.faros.sh
      version: v1alpha1
      kind: Application
      resource: applications
      credentials: true
      immutable: [spec.name, spec.database.version]
    - group: infrastructure.kedge.faros.sh
      version: v1alpha1
      kind: SimpleWebApp
      resource: simplewebapps
      immutable: [spec.name]

image:
  repository: hostmark
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

webhook:
  replicas: 2
  # Register /admit alone, in place of /mutate and /validate. That saves a call on each write, but
  # another mutating webhook can then have the last word.
  singleCall: false
  # Ignore lets writes through, unstamped and unchecked, while the webhook is down.
  failurePolicy: Fail
  # From 1 to 30.
  timeoutSeconds: 5
  # Empty: the API server calls the Service. Otherwise an https base URL, to which the path is
  # appended, for an API server that cannot reach the Service.
  url: ""
  # The Service's port.
  port: 443
  tls:
    # A kubernetes.io/tls Secret in the release's namespace, for <service>.<namespace>.svc or the
    # host of `url`. Empty: <service>-tls, which is hostmark-webhook-tls for a release named hostmark.
    secretName: ""
    # The CA that signed it, as PEM text: --set-file webhook.tls.caBundle=ca.crt
    # Empty: the field is left out, so that a CA injector can own it.
    caBundle: ""
