apiVersion: v2
name: klamm
description: A cluster of Klamm, the Kafka-compatible broker
type: application
version: 0.1.0
appVersion: 0.1.0
# A pod's ordinal is a label from this version on.
kubeVersion: ">=1.28.0-0"
