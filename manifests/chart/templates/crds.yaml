{{- /* A template, since Helm neither upgrades what lies in crds/ nor lets a value leave it out. */ -}}
{{- if and (include "hostmark.oauth.enabled" .) (.Values.crds).install -}}
{{- $crd := .Files.Get "files/oauthclients.json" | required "the chart lacks files/oauthclients.json" | mustFromJson -}}
{{- /* Deleting the CRD would delete every OAuthClient, and with each its application. */ -}}
{{- $keep := dict "helm.sh/resource-policy" "keep" -}}
{{- $metadata := dict "annotations" $keep "labels" (include "hostmark.labels" . | fromYaml) -}}
{{ merge $crd (dict "metadata" $metadata) | toYaml }}
{{- end }}
