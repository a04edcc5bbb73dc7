{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "klamm.name" . }}
  labels: {{- include "klamm.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  # Makes the job "klamm", which the alert rules expect.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "klamm.selector" . | nindent 6 }}
      app.kubernetes.io/component: nodes
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      {{- with .Values.serviceMonitor.endpoint }}{{ toYaml . | nindent 6 }}{{ end }}
{{- end }}
