"""Tells from a librdkafka consumer's own statistics that it is stuck through a fault of its own.

One that merely gets nothing shows neither sign, so a stall that a broker causes still fails."""

import json

# It can deadlock when a broker leaves the metadata while it validates an offset
# (github.com/confluentinc/librdkafka/issues/5476). Its statistics then stop.
DEADLOCKED = "deadlocked"

# When a partition is sent back to the broker that it is just leaving, it may leave all the same. It
# then stays with a broker that it knows not to lead, whatever that one or the metadata says.
ASTRAY = "astray"

# A call waits for ever for a coordinator. Statistics do not show it; see coordinators.py.
NO_COORDINATOR = "without a coordinator"


class Vitals:
    def __init__(self, now, patience, nearby_broker=None):
        self._patience = patience
        self._nearby_broker = nearby_broker
        self._heard_at = now
        self._astray_since = {}

    def hear(self, statistics, now):
        self._heard_at = now
        astray = (
            (name, index, each["broker"], each["leader"])
            for name, topic in json.loads(statistics)["topics"].items()
            for index, each in topic["partitions"].items()
            if each["fetch_state"] == "active"
            and min(each["broker"], each["leader"]) >= 0
            and each["broker"] not in (each["leader"], self._nearby_broker)
        )
        self._astray_since = {key: self._astray_since.get(key, now) for key in astray}

    def ailment(self, now):
        """None while it is sound."""
        if now - self._heard_at > self._patience:
            return DEADLOCKED
        if self._heard_at - min(self._astray_since.values(), default=now) > self._patience:
            return ASTRAY
        return None
