# hostmark's config file, key for key. The webhooks' rules follow from `kinds`.
config:
  apiVersion: hostmark.dev/v1alpha1
  # Required for the webhook. A host is <prefix>-<tenant hash>.<baseDomain>.
  baseDomain: ""
  # observe never patches or refuses: it warns and counts, and registers failurePolicy Ignore.
  mode: enforce
  # Two apps that would get one host: deny, warn or ignore. Unless ignore, the webhook may list
  # and watch every object of `kinds`.
  hostConflicts: deny
  # `installation` is the release's full name unless you set it.
  # `bridge.enabled`, `authPolicy.enabled`, `oauth.enabled` or `shootAuth.enabled` adds the controller.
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

# For a separate runtime cluster: install only the ServiceAccount that the controller uses there,
# and its permissions. Of the other values, only config.bridge.restartConsumers counts.
runtimeOnly: false

# For the provider's kcp workspace: install only the webhook configurations, and the ServiceAccounts
# that the pods use there. Give it the name and the values of the release that runs them.
providerOnly: false

# For a Gardener garden cluster, its name in config.shootAuth.gardens: install only the
# ServiceAccount that the controller uses there, and its permissions in each granted namespace.
gardenOnly: ""

kcp:
  # The APIExport's name. Empty: that of config.kcp.endpointSlice.
  exportName: ""

crds:
  # Install the CRD of OAuthClient with config.oauth.enabled, and that of ShootAuthentication with
  # config.shootAuth.enabled. An uninstall leaves them in place.
  install: true

image:
  # No image is published yet: name one that you built.
  repository: hostmark
  # Empty: the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
# As in a pod: [{name: my-registry}]
imagePullSecrets: []

log:
  # text or json
  format: json
  # error, warn, info, debug or trace
  level: info

webhook:
  # false leaves the webhook out, for a release that runs only config.authPolicy, config.oauth
  # or config.shootAuth.
  enabled: true
  replicas: 2
  # Register /admit alone, in place of /mutate and /validate. That saves a call on each write, but
  # another mutating webhook can then have the last word.
  singleCall: false
  # Ignore lets writes through, unstamped and unchecked, while the webhook is down.
  # With config.mode observe it is always Ignore.
  failurePolicy: Fail
  # From 1 to 30.
  timeoutSeconds: 5
  # Empty: the API server calls the Service. Otherwise an https base URL, to which the path is
  # appended, for an API server that cannot reach the Service. Required under kcp.
  url: ""
  # The Service's port.
  port: 443
  # Under kcp, for tls.source self and for config.hostConflicts: a Secret in the release's namespace,
  # whose entry `kubeconfig` reaches the provider's workspace. Its other entries appear beside that file.
  kcpKubeconfigSecret: ""

  tls:
    # self:        hostmark keeps its own CA, renews its certificates and maintains caBundle.
    # certManager: cert-manager issues the certificate and injects caBundle.
    # secret:      you do both.
    source: self
    # For self and certManager. A whole number and s, m, h or d.
    caLifetime: 1825d
    certLifetime: 90d
    # For certManager: {name, kind, group} of an issuer that fills in ca.crt. Empty: the chart
    # makes a self-signed CA.
    issuerRef: {}
    # For secret: a kubernetes.io/tls Secret in the release's namespace, valid for
    # <service>.<namespace>.svc or the host of `url`.
    secretName: ""
    # For secret: the CA that signed it, as PEM text: --set-file webhook.tls.caBundle=ca.crt
    # Empty: the field is left out, so that a CA injector can own it. Under kcp, which
    # cert-manager's injector does not reach, this serves certManager too.
    caBundle: ""

  # Set the API server up to present a certificate first, or every write of an app will fail.
  clientAuth:
    # A ConfigMap whose ca.crt signs callers' certificates. Empty: anyone may call.
    configMapName: ""
    # The common names to accept. Empty: any that the CA signed.
    names: []

  # Limits ingress only. Each list holds NetworkPolicy peers; an empty one admits every source.
  networkPolicy:
    enabled: false
    # API servers are seldom pods, so this usually takes an ipBlock.
    reviewsFrom: []
    metricsFrom: []

  # More flags for `hostmark webhook`, such as --max-connections=2000.
  extraArgs: []
  # Must cover --shutdown-grace (5s) and the drain that follows it (at most 30s).
  terminationGracePeriodSeconds: 40
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
    # Room for 64 MiB of requests in flight and the rules that run on them. There is no CPU limit,
    # as throttling would delay every write of an app.
    limits:
      memory: 256Mi

  podAnnotations: {}
  podLabels: {}
  # Where the platform assigns ids, as OpenShift does, set runAsUser and runAsGroup to null.
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile:
      type: RuntimeDefault
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # Empty: prefer different nodes and zones.
  topologySpreadConstraints: []

# Runs when any of config.bridge, config.authPolicy, config.oauth and config.shootAuth is enabled.
controller:
  # One leads, and the others stand by.
  replicas: 2
  # Required for the bridge under kcp. As for the webhook, but with the controller's account.
  kcpKubeconfigSecret: ""
  runtime:
    # A Secret in the release's namespace, whose entry `kubeconfig` reaches the runtime cluster.
    # Its other entries appear beside that file. Empty: apps run on this cluster.
    kubeconfigSecret: ""
  # Secrets in the release's namespace with the files that config.identityProviders names. Each
  # appears whole at /etc/hostmark/providers/<name>. The webhook needs none of them.
  providerSecrets: []
  # Likewise for the kubeconfigs that config.shootAuth.gardens names, at /etc/hostmark/gardens/<name>.
  gardenSecrets: []
  # More flags for `hostmark controller`.
  extraArgs: []
  terminationGracePeriodSeconds: 30
  resources:
    requests:
      cpu: 20m
      memory: 64Mi
    limits:
      memory: 256Mi

  # These are as for the webhook.
  podAnnotations: {}
  podLabels: {}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile:
      type: RuntimeDefault
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []

# Both need the Prometheus operator. Give them the labels that your Prometheus selects on.
metrics:
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
  prometheusRule:
    enabled: false
    labels: {}
    # Keep this below a third of the certificates' lifetime, or it fires before a renewal is due.
    expiryWarningDays: 7
