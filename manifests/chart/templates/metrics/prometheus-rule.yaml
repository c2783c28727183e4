{{- $rule := .Values.metrics.prometheusRule -}}
{{- if and $rule.enabled (include "hostmark.home" .) -}}
{{- if not .Values.metrics.serviceMonitor.enabled }}
  {{- fail "metrics.prometheusRule needs metrics.serviceMonitor.enabled: the alerts select the series that it scrapes" }}
{{- end -}}
{{- $webhook := printf "namespace=%q, job=%q, container=%q" .Release.Namespace (include "hostmark.metrics.name" .) "webhook" -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "hostmark.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "hostmark.labels" . | fromYaml) $rule.labels | toYaml | nindent 4 }}
spec:
  groups:
    {{- if include "hostmark.webhook.enabled" . }}
    - name: hostmark-webhook
      rules:
        - alert: HostmarkWebhookDown
          expr: absent(up{ {{- $webhook -}} } == 1)
          for: 2m
          labels:
            severity: critical
            # absent() keeps no labels of a comparison.
            namespace: {{ .Release.Namespace | quote }}
            job: {{ include "hostmark.metrics.name" . }}
          annotations:
            summary: No replica of the webhook is up.
            description: >-
              {{- if eq (include "hostmark.admission.failurePolicy" .) "Fail" }}
              Nobody can create or change an app.
              {{- else }}
              Apps are being stored unstamped and unchecked.
              {{- end }}
              Look at the pods of the Deployment {{ include "hostmark.webhook.name" . }}.

        - alert: HostmarkReviewsFailing
          expr: sum by (namespace, job, cause) (rate(hostmark_review_failures_total{ {{- $webhook -}} }[5m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Calls to the webhook end without a review.
            description: >-
              The cause is {{ "{{ $labels.cause }}" }}. If it is overloaded, add replicas; otherwise
              read the webhook's log.

        - alert: HostmarkReviewsSlow
          expr: >-
            histogram_quantile(0.99, sum by (namespace, job, phase, le)
            (rate(hostmark_review_duration_seconds_bucket{ {{- $webhook -}} }[5m]))) > 0.5
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The webhook delays writes of apps.
            description: >-
              One {{ "{{ $labels.phase }}" }} review in a hundred takes over
              {{ "{{ $value | humanizeDuration }}" }}. Look for a costly rule, or a node short of CPU.

        - alert: HostmarkRuleFailing
          expr: sum by (namespace, job) (increase(hostmark_refusals_total{ {{- $webhook }}, reason="RuleFailed"}[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: A CEL rule ends in an error, so writes are refused that it may have meant to admit.
            description: Find the rule in the webhook's log, and correct it in config.kinds.

        - alert: HostmarkHostIndexNotReady
          expr: hostmark_host_index_ready{ {{- $webhook -}} } == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: New hosts are admitted without a check against the stored ones.
            description: >-
              The log of {{ "{{ $labels.pod }}" }} says which kind it cannot watch. Afterwards, run
              hostmark audit to find hosts that came to be shared.

        - alert: HostmarkCertificateUnhealthy
          expr: hostmark_certificate_healthy{ {{- $webhook -}} } == 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: A certificate reload, a renewal or a repair of caBundle keeps failing.
            description: The log of {{ "{{ $labels.pod }}" }} has the cause.

        - alert: HostmarkCertificateExpiring
          expr: >-
            min by (namespace, job, certificate) (hostmark_certificate_expiry_timestamp_seconds{ {{- $webhook -}} })
            - time() < {{ $rule.expiryWarningDays }} * 86400
          for: 15m
          labels: {severity: critical}
          annotations:
            summary: A certificate of the webhook has not been renewed.
            description: >-
              The {{ "{{ $labels.certificate }}" }} certificate expires in
              {{ "{{ $value | humanizeDuration }}" }}. The API server cannot call the webhook after that.
    {{- end }}
    {{- if include "hostmark.controller.enabled" . }}
    {{- $controller := printf "namespace=%q, job=%q, container=%q" .Release.Namespace (include "hostmark.metrics.name" .) "controller" }}

    - name: hostmark-controller
      rules:
        - alert: HostmarkControllerLeaderless
          expr: absent(hostmark_leader{ {{- $controller -}} } == 1)
          for: 5m
          labels:
            severity: critical
            namespace: {{ .Release.Namespace | quote }}
            job: {{ include "hostmark.metrics.name" . }}
          annotations:
            summary: No replica of the controller leads.
            description: >-
              Nothing is reconciled, and objects that hold a finalizer cannot finish deleting. Look at the
              pods of the Deployment {{ include "hostmark.controller.name" . }}, and at the Lease of that name.

        - alert: HostmarkClusterUnreachable
          # A replica that stands by does no work, so only the leader's view counts.
          expr: >-
            hostmark_cluster_up{ {{- $controller -}} } == 0
            and on (pod) hostmark_leader{ {{- $controller -}} } == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The controller cannot use one of its clusters.
            description: >-
              Calls to the {{ "{{ $labels.cluster }}" }} cluster fail. The log of
              {{ "{{ $labels.pod }}" }} has the cause.

        - alert: HostmarkReconcilesFailing
          expr: sum by (namespace, job, controller) (rate(hostmark_reconciles_total{ {{- $controller }}, outcome="Failed"}[10m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The controller keeps failing on some objects.
            description: The leader's log names each object of {{ "{{ $labels.controller }}" }}, and the cause.
        {{- if include "hostmark.bridge.enabled" . }}

        - alert: HostmarkAppsNotReady
          # A leader that is cut off may still be scraped beside its successor, so replicas are not added up.
          expr: max by (namespace, job, kind, condition, reason) (hostmark_apps{ {{- $controller }}, status="False"}) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: Apps lack their Secrets, or their login is not enforced.
            description: >-
              {{ "{{ $value }} of the kind {{ $labels.kind }} report {{ $labels.reason }} in {{ $labels.condition }}." }}
              Run hostmark explain on one of them, which names the cure.
        {{- end }}
    {{- end }}
{{- end }}
