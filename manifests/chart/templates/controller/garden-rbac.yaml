{{- /* What the controller may do on a garden cluster. Rendered only in a release on that cluster. */ -}}
{{- if .Values.gardenOnly -}}
{{- $name := printf "%s-garden" (include "hostmark.fullname" .) -}}
{{- $gardens := dict -}}
{{- range (.Values.config.shootAuth).gardens -}}
  {{- $_ := set $gardens (toString .name) . -}}
{{- end -}}
{{- if not (hasKey $gardens .Values.gardenOnly) -}}
  {{- fail (printf "gardenOnly is %q, but config.shootAuth.gardens names %v: give this release the values of the one that runs the controller" .Values.gardenOnly (keys $gardens | sortAlpha)) -}}
{{- end -}}
{{- $namespaces := list -}}
{{- range (get $gardens .Values.gardenOnly).grants -}}
  {{- $namespaces = concat $namespaces (.gardenNamespaces | default list) -}}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "hostmark.controller.labels" . | nindent 4 }}
{{- range $namespaces | default list | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote . }}
  labels:
    {{- include "hostmark.controller.labels" $ | nindent 4 }}
rules:
  - apiGroups: [core.gardener.cloud]
    resources: [shoots]
    verbs: [list, watch, patch]
  # Each copy is named after its ShootAuthentication, and RBAC cannot select by label.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote . }}
  labels:
    {{- include "hostmark.controller.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
