{{- /* The account exists at home and, under kcp, in the provider's workspace too. */ -}}
{{- if or (include "hostmark.webhook.enabled" .) .Values.providerOnly -}}
{{- $selfManaged := eq .Values.webhook.tls.source "self" -}}
{{- $name := include "hostmark.webhook.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "hostmark.webhook.labels" . | nindent 4 }}
{{- $reserves := include "hostmark.reservesHosts" . }}
{{- if and (or $selfManaged $reserves) (include "hostmark.webhook.enabled" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "hostmark.webhook.labels" . | nindent 4 }}
rules:
  {{- if $selfManaged }}
  # resourceNames narrows all five verbs: hostmark creates by server-side apply, which has the name
  # in its path, and it lists and watches with a field selector on the name.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "hostmark.tls.secretName" . }}]
    verbs: [get, list, watch, create, patch]
  {{- end }}
  {{- if $reserves }}
  # For hostConflicts: reserve. Each Lease is named after a host, so resourceNames cannot list them.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, patch, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "hostmark.webhook.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- $indexes := include "hostmark.indexesHosts" . }}
{{- if and (or $selfManaged (include "hostmark.webhook.reads" .)) (include "hostmark.registers" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "hostmark.webhook.labels" . | nindent 4 }}
rules:
  {{- if $selfManaged }}
  # This is to maintain caBundle. Even under singleCall, hostmark watches for both kinds to appear.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ include "hostmark.fullname" . }}]
    verbs: [get, list, watch, patch]
  {{- end }}
  {{- if and $indexes (include "hostmark.kcp" .) }}
  # For hostConflicts. Each verb covers all that the export serves, claimed Secrets included.
  - apiGroups: [apis.kcp.io]
    resources: [apiexports/content]
    resourceNames: [{{ include "hostmark.kcp.exportName" . | quote }}]
    verbs: [get, list, watch]
  - apiGroups: [apis.kcp.io]
    resources: [apiexportendpointslices]
    resourceNames: [{{ include "hostmark.kcp.endpointSlice" . | quote }}]
    verbs: [get, list, watch]
  {{- else if $indexes }}
  # For hostConflicts.
  {{- range .Values.config.kinds }}
  - apiGroups: [{{ quote .group }}]
    resources: [{{ quote .resource }}]
    verbs: [get, list, watch]
  {{- end }}
  {{- if (.Values.config.routes).kinds }}
  {{- range include "hostmark.routeResources" . | fromYamlArray }}
  - apiGroups: [{{ .group }}]
    resources: [{{ .resource }}]
    verbs: [get, list, watch]
  {{- end }}
  {{- end }}
  {{- else }}
  {{- range .Values.config.kinds }}
  {{- if .scale }}
  # The review of a write of scale does not carry the app.
  - apiGroups: [{{ quote .group }}]
    resources: [{{ quote .resource }}]
    verbs: [get]
  {{- end }}
  {{- end }}
  {{- end }}
  {{- if include "hostmark.readsNamespaces" . }}
  # For namespaceSelector, the variables and grants of hosts, and rules on namespaceObject.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "hostmark.webhook.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- end }}
