"""KLAMM_SLOWDOWN stretches every timeout, pause and fault, for a slow build or a busy machine.

A cluster that gets too little of the CPU to meet its own timeouts never settles."""

import os

SLOWDOWN = float(os.environ.get("KLAMM_SLOWDOWN", "1"))


def slowed(seconds):
    return seconds * SLOWDOWN


def slowed_config(config):
    return {
        key: round(value * SLOWDOWN) if key.endswith((".ms", ".seconds")) else value
        for key, value in config.items()
    }
