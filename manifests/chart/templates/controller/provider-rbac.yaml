{{- /* What the controller may do in the provider's kcp workspace, and so in every tenant's. */ -}}
{{- if and .Values.providerOnly (.Values.config.bridge).enabled -}}
{{- $name := include "hostmark.controller.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "hostmark.controller.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "hostmark.controller.labels" . | nindent 4 }}
rules:
  # Each verb covers all that the export serves. On Secrets and Events, the claims narrow it.
  - apiGroups: [apis.kcp.io]
    resources: [apiexports/content]
    resourceNames: [{{ include "hostmark.kcp.exportName" . | quote }}]
    verbs: [get, list, watch, patch, create]
  - apiGroups: [apis.kcp.io]
    resources: [apiexportendpointslices]
    resourceNames: [{{ include "hostmark.kcp.endpointSlice" . | quote }}]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "hostmark.controller.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
