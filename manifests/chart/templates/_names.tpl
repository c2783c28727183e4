{{/* Short enough that a component's suffix still fits a Service's 63 characters. */}}
{{- define "hostmark.fullname" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{ $name | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "hostmark.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "hostmark.labels" -}}
{{ include "hostmark.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "hostmark.image" -}}
{{- if .Values.image.digest -}}
{{ .Values.image.repository }}@{{ .Values.image.digest }}
{{- else -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}
{{- end }}

{{/* The Service that Prometheus scrapes, and so the `job` of every series. */}}
{{- define "hostmark.metrics.name" -}}
{{ include "hostmark.fullname" . }}-metrics
{{- end }}

{{- define "hostmark.webhook.name" -}}
{{ include "hostmark.fullname" . }}-webhook
{{- end }}

{{- define "hostmark.webhook.labels" -}}
{{ include "hostmark.labels" . }}
app.kubernetes.io/component: webhook
{{- end }}

{{- define "hostmark.webhook.selector" -}}
{{ include "hostmark.selector" . }}
app.kubernetes.io/component: webhook
{{- end }}

{{- define "hostmark.controller.name" -}}
{{ include "hostmark.fullname" . }}-controller
{{- end }}

{{- define "hostmark.controller.labels" -}}
{{ include "hostmark.labels" . }}
app.kubernetes.io/component: controller
{{- end }}

{{- define "hostmark.controller.selector" -}}
{{ include "hostmark.selector" . }}
app.kubernetes.io/component: controller
{{- end }}

{{- define "hostmark.kcp.endpointSlice" -}}
{{ (.Values.config.kcp).endpointSlice | default "infrastructure.providers.kedge.faros.sh" }}
{{- end }}

{{- define "hostmark.kcp.exportName" -}}
{{ (.Values.kcp).exportName | default (include "hostmark.kcp.endpointSlice" .) }}
{{- end }}
