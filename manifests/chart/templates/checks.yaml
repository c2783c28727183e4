{{- /* Renders nothing. Refuses values that cannot work together, whatever the release is for. */ -}}
{{- $webhook := .Values.webhook }}
{{- if gt (list .Values.gardenOnly .Values.providerOnly .Values.runtimeOnly | compact | len) 1 }}
  {{- fail "gardenOnly, providerOnly and runtimeOnly are for different releases: set at most one" }}
{{- end }}

{{- $accountOnly := or .Values.runtimeOnly .Values.gardenOnly }}
{{- if not (or $webhook.enabled $accountOnly) }}
  {{- if or .Values.providerOnly (.Values.config.bridge).enabled }}
    {{- fail "webhook.enabled is false, but config.bridge.enabled and providerOnly need the webhook" }}
  {{- else if not (or (.Values.config.authPolicy).enabled (.Values.config.oauth).enabled (.Values.config.shootAuth).enabled) }}
    {{- fail "webhook.enabled is false, so nothing would run: set config.authPolicy.enabled=true, config.oauth.enabled=true or config.shootAuth.enabled=true" }}
  {{- end }}
{{- else if not $accountOnly }}
  {{- include "hostmark.tls.check" . }}
  {{- if and $webhook.url (not (hasPrefix "https://" $webhook.url)) }}
    {{- fail (printf "webhook.url is %q, but the API server calls only https:// URLs" $webhook.url) }}
  {{- end }}

  {{- if and (include "hostmark.bridge.hasLogin" .) (not (.Values.config.bridge).enabled) }}
    {{- fail "a kind in config.kinds has login, which needs the bridge: set config.bridge.enabled=true" }}
  {{- end }}
  {{- if and $webhook.singleCall (include "hostmark.reservesHosts" .) }}
    {{- fail "config.hostConflicts is reserve, which needs the validating webhook, because a later mutating webhook could change a reserved host: set webhook.singleCall=false" }}
  {{- end }}
  {{- if and (.Values.config.routes).kinds (not (has .Values.config.hostConflicts (list "deny" "reserve"))) }}
    {{- fail "config.routes lets any tenant name a host: set config.hostConflicts to reserve or deny" }}
  {{- end }}

  {{- if not (include "hostmark.kcp" .) }}
    {{- range $key, $value := dict
      "providerOnly" .Values.providerOnly
      "kcp.exportName" (.Values.kcp).exportName
      "webhook.kcpKubeconfigSecret" $webhook.kcpKubeconfigSecret
      "controller.kcpKubeconfigSecret" .Values.controller.kcpKubeconfigSecret
    }}
      {{- if $value }}
        {{- fail (printf "%s needs config.tenancy=kcp" $key) }}
      {{- end }}
    {{- end }}
  {{- else if include "hostmark.readsNamespaces" . }}
    {{- fail "config.tenancy is kcp, where a tenant is a workspace and has no Namespace to read: remove config.namespaceSelector, config.hosts.variables, grants by namespaceSelector and rules on namespaceObject" }}
  {{- else if (.Values.config.routes).kinds }}
    {{- fail "config.tenancy is kcp, where routes are on other clusters: remove config.routes" }}
  {{- else if include "hostmark.reviewsScale" . }}
    {{- fail "config.tenancy is kcp, where a write of scale does not say whose app it is: remove scale from config.kinds" }}
  {{- else if not $webhook.url }}
    {{- fail "config.tenancy is kcp, so webhook.url is required: it is where kcp's shards call the webhook, as in --set webhook.url=https://hostmark.example.com" }}
  {{- else if and (include "hostmark.home" .) (not (.Values.config.kcp).kubeconfig) }}
    {{- if and (eq $webhook.tls.source "self") (not $webhook.kcpKubeconfigSecret) }}
      {{- fail "webhook.kcpKubeconfigSecret is required, to maintain caBundle under kcp: name a Secret whose entry `kubeconfig` reaches the provider's workspace" }}
    {{- end }}
    {{- if and (include "hostmark.indexesHosts" .) (not $webhook.kcpKubeconfigSecret) }}
      {{- fail "webhook.kcpKubeconfigSecret is required, to find host conflicts under kcp: name a Secret whose entry `kubeconfig` reaches the provider's workspace, or set config.hostConflicts=ignore" }}
    {{- end }}
    {{- if and (include "hostmark.bridge.enabled" .) (not .Values.controller.kcpKubeconfigSecret) }}
      {{- fail "controller.kcpKubeconfigSecret is required, to run the bridge under kcp: name a Secret whose entry `kubeconfig` reaches the provider's workspace" }}
    {{- end }}
  {{- end }}
{{- end }}
