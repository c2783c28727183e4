# For both releases, which must have the same name: the one that runs the pods and, with
# --set providerOnly=true, the one in the provider's workspace.
config:
  baseDomain: apps.example.com
  tenancy: kcp
  bridge:
    enabled: true

webhook:
  # Where kcp's shards call. Route it to the Service, passing TLS through.
  url: https://hostmark.example.com
  # Secrets beside the pods. The entry `kubeconfig` of each reaches the provider's workspace.
  kcpKubeconfigSecret: hostmark-webhook-kcp
controller:
  kcpKubeconfigSecret: hostmark-controller-kcp
