{{- /* What the authPolicy controller may do. It works on the home cluster, under kcp too. */ -}}
{{- if include "hostmark.authPolicy.enabled" . -}}
{{- $name := printf "%s-auth-policy" (include "hostmark.fullname" .) -}}
{{- $account := include "hostmark.controller.name" . -}}
{{- $namespace := .Values.config.authPolicy.policyNamespace | default "models-as-a-service" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "hostmark.controller.labels" . | nindent 4 }}
rules:
  # patch is for the finalizer.
  - apiGroups: [maas.opendatahub.io]
    resources: [maasauthpolicies]
    verbs: [get, list, watch, patch]
  - apiGroups: [maas.opendatahub.io]
    resources: [maasauthpolicies/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "hostmark.controller.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "hostmark.controller.labels" . | nindent 4 }}
rules:
  - apiGroups: [maas.opendatahub.io]
    resources: [maasmodelrefs]
    verbs: [get, list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes]
    verbs: [list, watch]
  - apiGroups: [kuadrant.io]
    resources: [authpolicies]
    verbs: [get, list, watch, create, patch, delete]
  # On OpenShift, this names the audience of the cluster's tokens.
  - apiGroups: [config.openshift.io]
    resources: [authentications]
    resourceNames: [cluster]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "hostmark.controller.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
