apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "klamm.name" . }}
  labels: {{- include "klamm.labels" . | nindent 4 }}
data:
  voter.properties: |
    process.roles=broker,controller
    listeners=CLIENT://:9092,INTERNAL://:9091,CONTROLLER://:9093
    {{- include "klamm.settings" . | trim | nindent 4 }}
  broker.properties: |
    process.roles=broker
    listeners=CLIENT://:9092,INTERNAL://:9091
    {{- include "klamm.settings" . | trim | nindent 4 }}
  hosts: |
    {{- range until (int .Values.replicas) }}
    {{ include "klamm.name" $ }}-{{ . }}.{{ include "klamm.domain" $ }}
    {{- end }}
  {{- (.Files.Glob "scripts/*").AsConfig | nindent 2 }}
