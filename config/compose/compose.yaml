# Three nodes on one machine, for development. Nothing is encrypted or needs a login, so the ports
# are published on loopback only.
#
#   docker build -f config/Dockerfile -t klamm .
#   docker compose -f config/compose/compose.yaml up --wait
#
# Clients on the host use localhost:19092, and other containers use klamm-1:9092.
name: klamm

x-node: &node
  image: ${KLAMM_IMAGE:-klamm}
  # Do not fetch an unrelated image of that name from a registry.
  pull_policy: never
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Stopping hands leadership over and syncs the logs.
  stop_grace_period: 2m
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9404/readyz"]
    interval: 2s
    start_period: 1m

x-settings: &settings
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@klamm-1:9093,2@klamm-2:9093,3@klamm-3:9093
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
  KAFKA_LISTENERS: INTERNAL://:9092,CONTROLLER://:9093,HOST://:9094
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT

services:
  klamm-1:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://klamm-1:9092,HOST://localhost:19092
    ports: ["127.0.0.1:19092:9094", "127.0.0.1:19404:9404"]
    volumes: ["data-1:/var/lib/kafka/data"]

  klamm-2:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://klamm-2:9092,HOST://localhost:29092
    ports: ["127.0.0.1:29092:9094", "127.0.0.1:29404:9404"]
    volumes: ["data-2:/var/lib/kafka/data"]

  klamm-3:
    <<: *node
    environment:
      <<: *settings
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://klamm-3:9092,HOST://localhost:39092
    ports: ["127.0.0.1:39092:9094", "127.0.0.1:39404:9404"]
    volumes: ["data-3:/var/lib/kafka/data"]

volumes:
  data-1:
  data-2:
  data-3:
