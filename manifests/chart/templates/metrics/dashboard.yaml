{{- $dashboard := .Values.metrics.dashboard | default dict -}}
{{- if and $dashboard.enabled (include "hostmark.home" .) -}}
{{- if not .Values.metrics.serviceMonitor.enabled }}
  {{- fail "metrics.dashboard needs metrics.serviceMonitor.enabled: the queries select the series that it scrapes" }}
{{- end -}}
{{- $name := include "hostmark.fullname" . -}}
{{- $release := printf "%s/%s" .Release.Namespace $name -}}
{{- $model := .Files.Get "files/dashboard.json" | mustFromJson -}}
{{- /* Grafana refuses two dashboards with one uid or title, so each release has its own. */ -}}
{{- $_ := set $model "uid" (printf "hostmark-%s" (sha256sum $release | trunc 12)) -}}
{{- $_ := set $model "title" (printf "hostmark (%s)" $release) -}}
{{- $own := dict "namespace" .Release.Namespace "job" (include "hostmark.metrics.name" .) -}}
{{- range $variable := $model.templating.list -}}
  {{- with get $own $variable.name }}{{ $_ := set $variable "current" (dict "text" . "value" .) }}{{ end -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "hostmark.labels" . | fromYaml) ($dashboard.labels | default dict) | toYaml | nindent 4 }}
data:
  {{ .Release.Namespace }}-{{ $name }}.json: {{ toJson $model | quote }}
{{- end }}
