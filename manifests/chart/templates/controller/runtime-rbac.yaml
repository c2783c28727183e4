{{- /* What the controller may do on the runtime cluster. Rendered only in a release on that cluster. */ -}}
{{- $oneCluster := and (include "hostmark.bridge.enabled" .) (not .Values.controller.runtime.kubeconfigSecret) (not (include "hostmark.bridge.hasFleet" .)) -}}
{{- if or .Values.runtimeOnly $oneCluster -}}
{{- $name := printf "%s-runtime" (include "hostmark.fullname" .) -}}
{{- $account := .Values.runtimeOnly | ternary $name (include "hostmark.controller.name" .) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "hostmark.controller.labels" . | nindent 4 }}
rules:
  # Each copy is named after its app, and RBAC cannot select by prefix or by label.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, create]
  {{- if include "hostmark.bridge.editsAccounts" . }}
  # No names narrow this, because an entry must also come off a ServiceAccount that has left the config.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch, patch]
  {{- end }}
  {{- if include "hostmark.bridge.hasLogin" . }}
  - apiGroups: [gateway.envoyproxy.io]
    resources: [securitypolicies]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes]
    verbs: [get, list, watch]
  {{- end }}
  {{- if (.Values.config.bridge).restartAllConsumers }}
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [list, patch]
  {{- else if (.Values.config.bridge).restartConsumers }}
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
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace | quote }}}
{{- if .Values.runtimeOnly }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "hostmark.controller.labels" . | nindent 4 }}
{{- end }}
{{- end }}
