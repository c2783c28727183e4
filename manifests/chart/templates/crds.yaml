{{- /* A template, since Helm neither upgrades what lies in crds/ nor lets a value leave it out. */ -}}
{{- range $file, $enabled := dict
  "files/oauthclients.json" (include "hostmark.oauth.enabled" .)
  "files/shootauthentications.json" (include "hostmark.shootAuth.enabled" .)
}}
{{- if and $enabled ($.Values.crds).install }}
{{- $crd := $.Files.Get $file | required (printf "the chart lacks %s" $file) | mustFromJson }}
{{- /* Deleting a CRD would delete every object of its kind, and set off the clean-up of each. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" }}
{{- $metadata := dict "annotations" $keep "labels" (include "hostmark.labels" $ | fromYaml) }}
---
{{ merge $crd (dict "metadata" $metadata) | toYaml }}
{{- end }}
{{- end }}
