{{- /* Refuses values that would lose data or expose passwords, or that could never start. */ -}}
{{- if lt (int .Values.replicas) (int .Values.voters) -}}
{{- fail "replicas must be at least voters; for a single node, set both to 1" -}}
{{- end -}}
{{- if and .Values.sasl.secretName (not .Values.tls.secretName) -}}
{{- fail "sasl.secretName needs tls.secretName, because PLAIN sends the password itself" -}}
{{- end -}}
{{- if and (ne .Values.tls.clientAuth "none") (not .Values.tls.secretName) -}}
{{- fail "tls.clientAuth needs tls.secretName" -}}
{{- end -}}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace (include "klamm.name" .) -}}
{{- $voters := dig "metadata" "annotations" "klamm/voters" "" . -}}
{{- if ne $voters (toString $.Values.voters) -}}
{{- fail (printf "voters cannot change: the cluster was formed with %s" $voters) -}}
{{- end -}}
{{- if and (lt (int $.Values.replicas) (int .spec.replicas)) (not $.Values.allowScaleDown) -}}
{{- fail "fewer replicas would take partitions offline: move them off the last pods, then set allowScaleDown" -}}
{{- end -}}
{{- end -}}
