{{/* What this release is for. Each gives "true" or nothing. */}}

{{- define "hostmark.kcp" -}}
{{ if eq (.Values.config.tenancy | toString) "kcp" }}true{{ end }}
{{- end }}

{{/* It runs the pods. */}}
{{- define "hostmark.home" -}}
{{ if not (or .Values.runtimeOnly .Values.providerOnly) }}true{{ end }}
{{- end }}

{{- define "hostmark.controller.enabled" -}}
{{ if and (include "hostmark.home" .) (.Values.config.bridge).enabled }}true{{ end }}
{{- end }}

{{/* It holds the webhook configurations. kcp reads them only from the provider's workspace. */}}
{{- define "hostmark.registers" -}}
{{ if or .Values.providerOnly (and (include "hostmark.home" .) (not (include "hostmark.kcp" .))) }}true{{ end }}
{{- end }}
