image:
  # Required: where you pushed the image that config/Dockerfile builds.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Every pod is a broker. The first `voters` pods are controllers too, and that number cannot change.
replicas: 3
voters: 3
# Lowering `replicas` is refused without this. Move the partitions off the last pods first.
allowScaleDown: false

# Any further settings, under Kafka's names. A change restarts the pods one at a time.
config: {}
# Further environment variables, as in a pod's specification: for settings that come from a Secret.
env: []

# The pod label that gives broker.rack. Kubernetes 1.35 and later copy this one from the pod's node.
rackLabel: topology.kubernetes.io/zone
clusterDomain: cluster.local

storage:
  size: 20Gi
  # The cluster's default class, if empty.
  className: ""

tls:
  # A Secret with tls.crt, tls.key and ca.crt. It turns on TLS for every listener.
  secretName: ""
  # Whether clients show a certificate: none, requested or required. The nodes always do.
  clientAuth: none

sasl:
  # A Secret with jaas.conf. It turns on logins for every listener, and needs TLS.
  secretName: ""
  # What clients may use. The nodes use PLAIN.
  mechanisms: [PLAIN]

serviceMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  interval: 30s
  labels: {}
  # Further fields of the endpoint: scheme and tlsConfig for klamm.http.tls, and authorization for
  # klamm.http.token.
  endpoint: {}

# How long a pod that is told to stop waits for the other pods to be ready.
waitForPeersSeconds: 600
# How long it then has to hand leadership over and sync its logs.
shutdownSeconds: 300

resources:
  requests:
    cpu: 500m
    memory: 1Gi

# Whether two pods must not share a node. Turn it off only for a trial.
separateNodes: true
nodeSelector: {}
tolerations: []
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
