"""KLAMM_SLOWDOWN multiplies every timeout, pause and fault duration.

Use it with a slow build or a busy machine: a cluster that gets too little CPU to meet its own
timeouts never becomes stable."""

import os

SLOWDOWN = float(os.environ.get("KLAMM_SLOWDOWN", "1"))


def slowed(seconds):
    return seconds * SLOWDOWN


def slowed_config(config):
    return {
        key: round(value * SLOWDOWN) if key.endswith((".ms", ".seconds")) else value
        for key, value in config.items()
    }
