{{- if include "hostmark.registers" . -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "hostmark.admission.metadata" . | nindent 2 }}
webhooks:
  {{- if .Values.webhook.singleCall }}
  - {{ include "hostmark.admission.webhook" (dict "root" . "endpoint" "admit") | indent 4 | trim }}
    # With no validator, only a second call shows what a later mutator did to a stamp.
    reinvocationPolicy: IfNeeded
  {{- else }}
  - {{ include "hostmark.admission.webhook" (dict "root" . "endpoint" "mutate") | indent 4 | trim }}
    # The validator catches a later mutator that rewrites a stamp.
    reinvocationPolicy: Never
  {{- end }}
{{- end }}
