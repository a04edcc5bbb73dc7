# Gives each pod its stable name.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "klamm.name" . }}-nodes
  labels: {{- include "klamm.labels" . | nindent 4 }}
    app.kubernetes.io/component: nodes
spec:
  clusterIP: None
  # A node must reach its peers to become ready, and one that is not ready may still lead partitions.
  publishNotReadyAddresses: true
  selector: {{- include "klamm.selector" . | nindent 4 }}
  ports:
    - {name: internal, port: 9091}
    - {name: client, port: 9092}
    - {name: controller, port: 9093}
    - {name: http, port: 9404}
---
# The bootstrap address for clients.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "klamm.name" . }}
  labels: {{- include "klamm.labels" . | nindent 4 }}
spec:
  # With full disks no pod is ready, yet clients must still get in to read and to delete. A client
  # that reaches a node that is starting connects again.
  publishNotReadyAddresses: true
  selector: {{- include "klamm.selector" . | nindent 4 }}
  ports:
    - {name: client, port: 9092}
