{{- /* What the bridge reads in administrators' namespaces of the home cluster, under kcp too. */ -}}
{{- if include "hostmark.bridge.enabled" . }}
{{- $rules := dict }}
{{- range .Values.config.kinds }}
  {{- range .secrets }}
    {{- if (.from).namespace }}
      {{- $rule := include "hostmark.bridge.sourceRule" . | fromYamlArray }}
      {{- $_ := concat (get $rules .from.namespace | default list) $rule | uniq | set $rules .from.namespace }}
    {{- end }}
  {{- end }}
{{- end }}
{{- with .Values.config.bridge.clusterSecrets }}
  {{- $namespace := .namespace | required "config.bridge.clusterSecrets.namespace is required" }}
  {{- $verbs := list "list" "watch" }}
  {{- $own := list (dict "apiGroups" (list "") "resources" (list "secrets") "verbs" $verbs) }}
  {{- if eq (toString .format) "clusterAPI" }}
    {{- $own = append $own (dict "apiGroups" (list "cluster.x-k8s.io") "resources" (list "clusters") "verbs" $verbs) }}
  {{- end }}
  {{- $_ := concat (get $rules $namespace | default list) $own | set $rules $namespace }}
{{- end }}
{{- $name := printf "%s-sources" (include "hostmark.fullname" .) }}
{{- range $namespace, $own := $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "hostmark.controller.labels" $ | nindent 4 }}
rules:
  {{- toYaml $own | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "hostmark.controller.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "hostmark.controller.name" $ }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- if and (include "hostmark.bridge.hasFleet" .) .Values.config.bridge.platform }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "hostmark.controller.labels" . | nindent 4 }}
rules:
  # With a fleet, the apps' clients record the uid of this cluster's kube-system.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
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
  - {kind: ServiceAccount, name: {{ include "hostmark.controller.name" . }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- end }}
