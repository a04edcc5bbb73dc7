{{- $name := include "klamm.name" . }}
{{- $domain := include "klamm.domain" . }}
{{- $secrets := dict "tls" .Values.tls.secretName "sasl" .Values.sasl.secretName }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "klamm.labels" . | nindent 4 }}
  annotations:
    klamm/voters: {{ .Values.voters | quote }}
spec:
  replicas: {{ int .Values.replicas }}
  serviceName: {{ $name }}-nodes
  # No voter becomes ready before the others have started.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "klamm.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "klamm.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        klamm/settings-checksum: {{ include "klamm.settings" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      # A Service named kafka would otherwise add variables that look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.waitForPeersSeconds .Values.shutdownSeconds }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- if .Values.separateNodes }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "klamm.selector" . | nindent 18 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "klamm.selector" . | nindent 14 }}
      containers:
        - name: klamm
          image: "{{ required "set image.repository to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [bash, /etc/klamm/start]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: VOTERS
              value: {{ .Values.voters | quote }}
            - name: KAFKA_NODE_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            {{- with .Values.rackLabel }}
            - name: KAFKA_BROKER_RACK
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['{{ . }}']"}}
            {{- end }}
            - name: KAFKA_ADVERTISED_LISTENERS
              value: CLIENT://$(POD_NAME).{{ $domain }}:9092,INTERNAL://$(POD_NAME).{{ $domain }}:9091
            - name: KLAMM_BOOTSTRAP_SERVER
              value: $(POD_NAME).{{ $domain }}:9092
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: internal, containerPort: 9091}
            - {name: client, containerPort: 9092}
            - {name: controller, containerPort: 9093}
            - {name: http, containerPort: 9404}
          # Loading a large metadata log comes before the HTTP listener opens.
          startupProbe:
            httpGet: {port: http, path: /healthz}
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: {port: http, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {port: http, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            preStop:
              exec:
                command: [bash, /etc/klamm/wait-for-peers, {{ $domain }}, "{{ int .Values.waitForPeersSeconds }}"]
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/kafka/data}
            - {name: config, mountPath: /etc/klamm, readOnly: true}
            {{- range $volume, $secret := $secrets }}{{ if $secret }}
            - {name: {{ $volume }}, mountPath: /etc/kafka/secrets/{{ $volume }}, readOnly: true}
            {{- end }}{{ end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- range $volume, $secret := $secrets }}{{ if $secret }}
        - name: {{ $volume }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 0440}
        {{- end }}{{ end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size }}
