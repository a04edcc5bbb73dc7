"""Sends one seeded sequence of requests to Klamm and to Kafka, and compares the replies."""
