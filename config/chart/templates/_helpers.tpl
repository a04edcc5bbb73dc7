{{/* The name of the StatefulSet, and the prefix of the others. It leaves room for their suffixes. */}}
{{- define "klamm.name" -}}
{{- $name := contains "klamm" .Release.Name | ternary .Release.Name (printf "%s-klamm" .Release.Name) -}}
{{- if gt (len $name) 52 -}}
{{- fail (printf "the name %s is longer than the 52 characters that a StatefulSet allows" $name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* The domain of the pods' stable names. */}}
{{- define "klamm.domain" -}}
{{ include "klamm.name" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end -}}

{{- define "klamm.selector" -}}
app.kubernetes.io/name: klamm
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "klamm.labels" -}}
{{ include "klamm.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* A value in a properties file. Helm reads every number as a float, and prints 1e+06. */}}
{{- define "klamm.value" -}}
{{- if kindIs "string" . -}}
{{- . | replace "\\" "\\\\" | replace "\n" "\\n" | replace "\r" "\\r" -}}
{{- else -}}
{{- toJson . -}}
{{- end -}}
{{- end -}}

{{/* The settings that every node has. The pod adds its id, rack and advertised names. */}}
{{- define "klamm.settings" -}}
{{- $protocol := "PLAINTEXT" -}}
{{- $voters := list -}}
{{- range until (int .Values.voters) -}}
{{- $voters = append $voters (printf "%d@%s-%d.%s:9093" . (include "klamm.name" $) . (include "klamm.domain" $)) -}}
{{- end -}}
{{- $own := dict
  "controller.quorum.voters" (join "," $voters)
  "controller.listener.names" "CONTROLLER"
  "inter.broker.listener.name" "INTERNAL"
  "log.dirs" "/var/lib/kafka/data/log"
  "klamm.http.listener" ":9404" -}}
{{- if .Values.tls.secretName -}}
{{- $protocol = "SSL" -}}
{{- $own = merge $own (dict
  "ssl.keystore.type" "PEM"
  "ssl.keystore.location" "/etc/kafka/secrets/tls/tls.crt"
  "klamm.ssl.key.location" "/etc/kafka/secrets/tls/tls.key"
  "ssl.truststore.type" "PEM"
  "ssl.truststore.location" "/etc/kafka/secrets/tls/ca.crt"
  "listener.name.client.ssl.client.auth" .Values.tls.clientAuth
  "listener.name.internal.ssl.client.auth" "required"
  "listener.name.controller.ssl.client.auth" "required") -}}
{{- end -}}
{{- if .Values.sasl.secretName -}}
{{- $protocol = "SASL_SSL" -}}
{{- $own = merge $own (dict
  "klamm.jaas.file" "/etc/kafka/secrets/sasl/jaas.conf"
  "sasl.enabled.mechanisms" "PLAIN"
  "listener.name.client.sasl.enabled.mechanisms" (join "," .Values.sasl.mechanisms)
  "sasl.mechanism.inter.broker.protocol" "PLAIN"
  "sasl.mechanism.controller.protocol" "PLAIN") -}}
{{- end -}}
{{- $_ := set $own "listener.security.protocol.map" (printf "CLIENT:%[1]s,INTERNAL:%[1]s,CONTROLLER:%[1]s" $protocol) -}}
{{- range $key, $_ := .Values.config -}}
{{- if or (hasKey $own $key) (has $key (list "node.id" "broker.id" "broker.rack" "process.roles" "listeners" "advertised.listeners")) -}}
{{- fail (printf "config cannot have %s, which the chart sets" $key) -}}
{{- end -}}
{{- end -}}
{{- $defaults := dict "klamm.credentials.poll.interval.ms" 5000 -}}
{{- range $key, $value := mergeOverwrite $defaults .Values.config $own }}
{{ $key }}={{ include "klamm.value" $value }}
{{- end }}
{{- end -}}
