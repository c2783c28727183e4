# hostmark's config file. docs/reference/config.md lists every key.
config:
  apiVersion: hostmark.dev/v1alpha1
  # Required for the webhook. A host is <prefix>-<tenant hash>.<baseDomain>, unless you set
  # `hosts.template`.
  baseDomain: ""
  # enforce or observe. In observe mode the webhook never patches or refuses. It only reports what
  # it would do, in warnings and metrics, and is registered with failurePolicy Ignore.
  mode: enforce
  # What to do when two apps would get the same host: reserve, deny, warn or ignore. Except with
  # ignore, the webhook gets permission to list and watch every object of `kinds`. Only reserve is
  # exact across replicas. It takes a Lease in the release's namespace for each new host.
  hostConflicts: deny
  # Set `routes: {kinds: [Ingress, HTTPRoute, GRPCRoute]}` to guard the hosts of routes too, in every
  # namespace but kube-* and the release's own. That needs reserve or deny.
  # Set `namespaceSelector` to review only some Namespaces. The webhooks are registered with it.
  # `installation` is the release's full name unless you set it.
  # Set `bridge.enabled`, `authPolicy.enabled`, `oauth.enabled` or `shootAuth.enabled` to add the controller.

  # The kinds whose objects are apps. The chart derives the webhooks' rules and the RBAC from this
  # list. Your own list replaces it.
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

# Set this in a release on a separate runtime cluster. It installs only the ServiceAccount that the
# controller uses there, and its permissions. All other values are ignored, except
# config.bridge.restartConsumers, config.bridge.restartAllConsumers and each `login` and
# `serviceAccounts` in config.kinds.
runtimeOnly: false

# Set this in a release in the provider's kcp workspace. It installs only the webhook configurations,
# and the ServiceAccounts that the pods use there. Use the same release name and values as on the
# home cluster.
providerOnly: false

# Set this in a release on a Gardener garden cluster, to that garden's name in
# config.shootAuth.gardens. It installs only the ServiceAccount that the controller uses there, and
# its permissions in each granted namespace.
gardenOnly: ""

kcp:
  # The APIExport's name. If empty, it is the same as config.kcp.endpointSlice.
  exportName: ""

crds:
  # Whether to install the CRDs of the enabled controllers: OAuthClient for config.oauth, and
  # ShootAuthentication for config.shootAuth. An uninstall leaves them in place.
  install: true

image:
  # No image is published yet, so name one that you built.
  repository: hostmark
  # If empty, the tag is the chart's appVersion.
  tag: ""
  # A digest such as sha256:..., which is used instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
# The same format as in a pod: [{name: my-registry}]
imagePullSecrets: []

log:
  # text or json
  format: json
  # error, warn, info, debug or trace
  level: info

webhook:
  # Set this to false for a release that runs only config.authPolicy, config.oauth
  # or config.shootAuth.
  enabled: true
  replicas: 2
  # Whether to register only /admit, instead of /mutate and /validate. That saves a call on each
  # write, but a later mutating webhook can then change a stamp unnoticed. The chart refuses it
  # together with config.hostConflicts=reserve.
  singleCall: false
  # Fail or Ignore. Ignore lets writes through, unstamped and unchecked, while the webhook is down.
  # In observe mode, the chart always uses Ignore.
  failurePolicy: Fail
  # The same for config.routes. With Fail, an outage blocks new routes and changes of a route's spec,
  # while traffic, deletions and edits of metadata go on. With Ignore, a route that is written during
  # an outage can take any host, and keeps it afterwards.
  routesFailurePolicy: Fail
  # From 1 to 30.
  timeoutSeconds: 5
  # The https URL at which to call the webhook, for an API server that cannot reach the Service. The
  # chart appends the route. If empty, the API server calls the Service. Required under kcp.
  url: ""
  # The Service's port.
  port: 443
  # Whether the pods use their nodes' network. Set this if the API server cannot reach pods'
  # addresses, as on EKS with an overlay network. Each replica then needs a node of its own,
  # and the namespace needs the Pod Security level privileged.
  hostNetwork: false
  # The ports on which the pods listen, from 1024. With hostNetwork, they must be free on the nodes.
  containerPorts:
    https: 9443
    # For probes and metrics.
    admin: 8080
  # A Secret in the release's namespace, whose key `kubeconfig` is for the provider's kcp workspace.
  # Its other keys are mounted in the same directory. Under kcp, this is required if tls.source is
  # self, or if config.hostConflicts is not ignore.
  kcpKubeconfigSecret: ""

  tls:
    # self:        hostmark keeps its own CA, renews its certificates and maintains caBundle.
    # certManager: cert-manager issues the certificate and injects caBundle.
    # secret:      you supply the certificate and caBundle.
    source: self
    # For self and certManager. Each is a whole number followed by s, m, h or d. cert-manager
    # needs at least 1h.
    caLifetime: 1825d
    certLifetime: 90d
    # For certManager: the {name, kind, group} of an issuer that fills in ca.crt. An external
    # issuer needs its group. If empty, the chart creates a self-signed CA.
    issuerRef: {}
    # For secret: a kubernetes.io/tls Secret in the release's namespace, valid for
    # <service>.<namespace>.svc or the host of `url`.
    secretName: ""
    # For secret: the certificate's CA, as PEM text. Use --set-file webhook.tls.caBundle=ca.crt
    # If empty, the chart leaves the field out, so that a CA injector can own it. Under kcp, set
    # this for certManager too, because cert-manager's injector cannot reach the workspace.
    caBundle: ""

  # Requires callers to present a client certificate. Configure the API server to present one
  # first, or every write of an app will fail.
  clientAuth:
    # A ConfigMap whose key ca.crt holds the CA of callers' certificates. If empty, anyone may call.
    configMapName: ""
    # The common names to accept. If empty, any certificate from that CA is accepted.
    names: []

  # A NetworkPolicy that limits ingress only. Each list holds NetworkPolicy peers, and an empty list
  # allows every source. The chart refuses it together with hostNetwork.
  networkPolicy:
    enabled: false
    # API servers are seldom pods, so this usually takes an ipBlock.
    reviewsFrom: []
    metricsFrom: []

  # More flags for `hostmark webhook`, such as --max-connections=2000.
  extraArgs: []
  # Environment variables, as a container lists them, such as HTTPS_PROXY and NO_PROXY.
  extraEnv: []
  # This must cover --shutdown-grace (5s), plus up to 30s to finish the requests in progress.
  terminationGracePeriodSeconds: 40
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
    # This leaves room for 64 MiB of requests and the rules that run on them. There is no CPU limit,
    # because throttling would delay every write of an app.
    limits:
      memory: 256Mi

  podAnnotations: {}
  podLabels: {}
  # If the cluster assigns user ids, as OpenShift does, set runAsUser and runAsGroup to null.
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
  # If empty, the replicas prefer different nodes and zones.
  topologySpreadConstraints: []

# The controller runs if any of config.bridge, config.authPolicy, config.oauth and config.shootAuth is enabled.
controller:
  # One replica is the leader, and the others stand by.
  replicas: 2
  # Like webhook.kcpKubeconfigSecret, but with the token of the controller's ServiceAccount.
  # Required for the bridge under kcp.
  kcpKubeconfigSecret: ""
  runtime:
    # A Secret in the release's namespace, whose key `kubeconfig` is for the runtime cluster. Its
    # other keys are mounted in the same directory. If empty, apps run on this cluster.
    kubeconfigSecret: ""
  # Secrets in the release's namespace with the files that config.identityProviders names. Each is
  # mounted at /etc/hostmark/providers/<name>, in the controller's pods only.
  providerSecrets: []
  # Secrets in the release's namespace with the kubeconfigs that config.shootAuth.gardens names. Each
  # is mounted at /etc/hostmark/gardens/<name>.
  gardenSecrets: []
  # Secrets in the release's namespace with the kubeconfigs that config.bridge.clusters names. Each
  # is mounted at /etc/hostmark/clusters/<name>.
  fleetSecrets: []
  # More flags for `hostmark controller`.
  extraArgs: []
  # Environment variables, as a container lists them, such as HTTPS_PROXY and NO_PROXY.
  extraEnv: []
  terminationGracePeriodSeconds: 30
  resources:
    # This covers a bridge with 100,000 apps.
    requests:
      cpu: 20m
      memory: 128Mi
    limits:
      memory: 256Mi

  # These have the same meaning as under `webhook`.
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

# Both objects need the Prometheus operator. Give them the labels that your Prometheus selects on.
metrics:
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
  prometheusRule:
    enabled: false
    labels: {}
    # Keep this below a third of the certificates' lifetime, or the alert fires before a renewal is due.
    expiryWarningDays: 7
  # A Grafana dashboard, in a ConfigMap with the labels that Grafana's sidecar looks for.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
