apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "hostmark.webhook.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "hostmark.webhook.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  selector:
    matchLabels:
      {{- include "hostmark.webhook.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "hostmark.webhook.labels" . | nindent 8 }}
      annotations:
        # The config is read once, at start, so a change must roll the pods.
        checksum/config: {{ include "hostmark.config" . | sha256sum | quote }}
    spec:
      # A Service named hostmark-* would otherwise inject HOSTMARK_* variables, the prefix of our flags.
      enableServiceLinks: false
      containers:
        - name: webhook
          image: {{ include "hostmark.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - webhook
            - --config=/etc/hostmark/config/config.yaml
            - --listen=0.0.0.0:9443
            - --admin-listen=0.0.0.0:8080
            - --tls-cert-file=/etc/hostmark/tls/tls.crt
            - --tls-key-file=/etc/hostmark/tls/tls.key
          ports:
            - {name: https, containerPort: 9443}
            - {name: admin, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          volumeMounts:
            - {name: config, mountPath: /etc/hostmark/config, readOnly: true}
            - {name: tls, mountPath: /etc/hostmark/tls, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: {{ include "hostmark.fullname" . }}
        - name: tls
          secret:
            secretName: {{ include "hostmark.webhook.secretName" . }}
