{{/* Not empty if the bridge reads labels of Namespaces. Those that decide on hosts matter only to platform sign-on and `login`. */}}
{{- define "hostmark.bridge.readsNamespaces" -}}
{{- $config := .Values.config }}
{{- $selectors := list $config.namespaceSelector }}
{{- range append (($config.bridge).clusters | default list) ($config.bridge).clusterSecrets | compact }}
  {{- $selectors = append $selectors .namespaceSelector }}
{{- end }}
{{- if or ($config.bridge).platform (include "hostmark.bridge.hasLogin" .) }}
  {{- if ($config.hosts).variables }}true{{ end }}
  {{- range ($config.hosts).grants }}
    {{- $selectors = append $selectors .namespaceSelector }}
  {{- end }}
{{- end }}
{{- range compact $selectors }}
  {{- if or .matchLabels .matchExpressions }}true{{ end }}
{{- end }}
{{- end }}
