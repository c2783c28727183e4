{{- if not .Values.webhook.singleCall -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "hostmark.fullname" . }}
  labels:
    {{- include "hostmark.webhook.labels" . | nindent 4 }}
webhooks:
  - {{ include "hostmark.admission.webhook" (dict "root" . "endpoint" "validate") | indent 4 | trim }}
{{- end }}
