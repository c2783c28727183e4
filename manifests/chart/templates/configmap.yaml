{{- if include "hostmark.home" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "hostmark.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "hostmark.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- include "hostmark.config" . | nindent 4 }}
{{- end }}
