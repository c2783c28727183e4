# For the provider's workspace, once it has the release hostmark in the namespace hostmark-system.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bind-infrastructure
rules:
  - apiGroups: [apis.kcp.io]
    resources: [apiexports]
    resourceNames: [infrastructure.providers.kedge.faros.sh]
    verbs: [bind]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bind-infrastructure
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bind-infrastructure}
subjects:
  # Whoever can sign in to kcp may become a tenant. Name a group of your own to narrow that.
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
# kcp fills in these two with tokens that do not expire. Deleting a Secret revokes its token.
apiVersion: v1
kind: Secret
metadata:
  name: hostmark-webhook-token
  namespace: hostmark-system
  annotations:
    kubernetes.io/service-account.name: hostmark-webhook
type: kubernetes.io/service-account-token
---
apiVersion: v1
kind: Secret
metadata:
  name: hostmark-controller-token
  namespace: hostmark-system
  annotations:
    kubernetes.io/service-account.name: hostmark-controller
type: kubernetes.io/service-account-token
