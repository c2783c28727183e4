{{- /* What the oauth controller may do. It works on the home cluster, under kcp too. */ -}}
{{- if include "hostmark.oauth.enabled" . -}}
{{- $name := printf "%s-oauth" (include "hostmark.fullname" .) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "hostmark.controller.labels" . | nindent 4 }}
rules:
  # patch is for the finalizer.
  - apiGroups: [hostmark.dev]
    resources: [oauthclients]
    verbs: [get, list, watch, patch]
  - apiGroups: [hostmark.dev]
    resources: [oauthclients/status]
    verbs: [patch]
  # Tenants name their Secrets, and RBAC cannot select by label.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if (.Values.config.bridge).restartConsumers }}
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "hostmark.controller.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "hostmark.controller.name" . }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
