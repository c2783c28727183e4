{{/* These helpers say what this release contains. Each gives "true" or an empty string. */}}

{{- define "hostmark.kcp" -}}
{{ if eq (.Values.config.tenancy | toString) "kcp" }}true{{ end }}
{{- end }}

{{/* Whether this is the home release, which runs the pods. */}}
{{- define "hostmark.home" -}}
{{ if not (or .Values.runtimeOnly .Values.providerOnly .Values.gardenOnly) }}true{{ end }}
{{- end }}

{{- define "hostmark.webhook.enabled" -}}
{{ if and (include "hostmark.home" .) .Values.webhook.enabled }}true{{ end }}
{{- end }}

{{- define "hostmark.bridge.enabled" -}}
{{ if and (include "hostmark.home" .) (.Values.config.bridge).enabled }}true{{ end }}
{{- end }}

{{- define "hostmark.authPolicy.enabled" -}}
{{ if and (include "hostmark.home" .) (.Values.config.authPolicy).enabled }}true{{ end }}
{{- end }}

{{- define "hostmark.oauth.enabled" -}}
{{ if and (include "hostmark.home" .) (.Values.config.oauth).enabled }}true{{ end }}
{{- end }}

{{- define "hostmark.shootAuth.enabled" -}}
{{ if and (include "hostmark.home" .) (.Values.config.shootAuth).enabled }}true{{ end }}
{{- end }}

{{- define "hostmark.controller.enabled" -}}
{{ or (include "hostmark.bridge.enabled" .) (include "hostmark.authPolicy.enabled" .) (include "hostmark.oauth.enabled" .) (include "hostmark.shootAuth.enabled" .) }}
{{- end }}

{{/* Whether this release holds the webhook configurations. kcp reads them only from the provider's workspace. */}}
{{- define "hostmark.registers" -}}
{{ if or .Values.providerOnly (and (include "hostmark.webhook.enabled" .) (not (include "hostmark.kcp" .))) }}true{{ end }}
{{- end }}

{{/* Whether the webhook watches the stored apps, to know which hosts are taken. */}}
{{- define "hostmark.indexesHosts" -}}
{{ if ne (.Values.config.hostConflicts | default "ignore") "ignore" }}true{{ end }}
{{- end }}

{{/* Whether the webhook takes a Lease for each new host. */}}
{{- define "hostmark.reservesHosts" -}}
{{ if eq (.Values.config.hostConflicts | toString) "reserve" }}true{{ end }}
{{- end }}

{{/* Whether the label selector that this is called with tests any label. */}}
{{- define "hostmark.testsLabels" -}}
{{ if and . (or .matchLabels .matchExpressions) }}true{{ end }}
{{- end }}

{{/* Whether any CEL expression of the config names `namespaceObject`. */}}
{{- define "hostmark.rulesReadNamespaces" -}}
{{- range .Values.config.kinds }}
  {{- range concat (.rules | default list) (.variables | default list) }}
    {{- if regexMatch `\bnamespaceObject\b` (cat .rule .messageExpression .expression) }}true{{ end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Whether the config reads Namespaces, for its selector, a host's variable, a grant or a rule. */}}
{{- define "hostmark.readsNamespaces" -}}
{{- $reads := or (include "hostmark.testsLabels" .Values.config.namespaceSelector) (.Values.config.hosts).variables (include "hostmark.rulesReadNamespaces" .) }}
{{- range (.Values.config.hosts).grants }}
  {{- $reads = or $reads (include "hostmark.testsLabels" .namespaceSelector) }}
{{- end }}
{{- if $reads }}true{{ end }}
{{- end }}

{{/* Whether the scale subresource of any kind is reviewed. */}}
{{- define "hostmark.reviewsScale" -}}
{{- $any := false }}
{{- range .Values.config.kinds }}
  {{- $any = or $any .scale }}
{{- end }}
{{- if $any }}true{{ end }}
{{- end }}

{{/* Whether the webhook reads apps or Namespaces for its reviews. */}}
{{- define "hostmark.webhook.reads" -}}
{{ or (include "hostmark.indexesHosts" .) (include "hostmark.readsNamespaces" .) (include "hostmark.reviewsScale" .) }}
{{- end }}
