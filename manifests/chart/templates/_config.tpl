{{/* The config file. Only what the chart relies on is checked here; hostmark checks the rest at start. */}}
{{- define "hostmark.config" -}}
{{- $config := deepCopy .Values.config }}
{{- if not $config.baseDomain }}
  {{- $_ := unset $config "baseDomain" }}
{{- end }}
{{- if and .Values.webhook.enabled (not $config.baseDomain) }}
  {{- fail "config.baseDomain is required: it is the domain under which apps get their hosts, as in --set config.baseDomain=apps.example.com" }}
{{- end }}
{{- if not $config.kinds }}
  {{- fail "config.kinds is empty: list at least one kind, or leave the key out for the default kinds" }}
{{- end }}
{{- $defaults := dict "installation" (include "hostmark.fullname" .) }}
{{- if include "hostmark.kcp" . }}
  {{- $_ := set $defaults "kcp" (dict "kubeconfig" "/etc/hostmark/kcp/kubeconfig") }}
{{- end }}
{{- merge $config $defaults | toYaml }}
{{- end }}
