{{/* These helpers say what the bridge delivers, and where. Each gives "true" or an empty string. */}}

{{- define "hostmark.bridge.hasFleet" -}}
{{ if or (.Values.config.bridge).clusters (.Values.config.bridge).clusterSecrets }}true{{ end }}
{{- end }}

{{/* Whether the bridge serves the kind that this is called with. An empty `secrets` counts. */}}
{{- define "hostmark.bridge.serves" -}}
{{ if or .credentials (kindIs "slice" .secrets) }}true{{ end }}
{{- end }}

{{/* Whether any delivery has `serviceAccounts`. An empty list counts, so that entries can be taken off. */}}
{{- define "hostmark.bridge.editsAccounts" -}}
{{- $any := false }}
{{- range .Values.config.kinds }}
  {{- range .secrets }}
    {{- $any = or $any (kindIs "slice" .serviceAccounts) }}
  {{- end }}
{{- end }}
{{- if $any }}true{{ end }}
{{- end }}

{{/* The rule for reading the sources of the delivery that this is called with. */}}
{{- define "hostmark.bridge.sourceRule" -}}
{{- $name := (.from).name | default "{name}" -}}
- apiGroups: [""]
  resources: [secrets]
  {{- /* RBAC cannot select by label or by pattern, so only a fixed name narrows the rule. */}}
  {{- if not (contains "{" $name) }}
  resourceNames: [{{ quote $name }}]
  {{- end }}
  verbs: [get, list, watch]
{{- end }}

{{/* Whether any kind has `login`. */}}
{{- define "hostmark.bridge.hasLogin" -}}
{{- $any := false }}
{{- range .Values.config.kinds }}
  {{- $any = or $any .login }}
{{- end }}
{{- if $any }}true{{ end }}
{{- end }}
