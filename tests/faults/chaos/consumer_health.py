"""Detects from a librdkafka consumer's statistics that it is stuck on a librdkafka bug.

A consumer that simply receives no records matches neither symptom, so a stall that a broker causes
still fails the run."""

import json

# librdkafka can deadlock when a broker leaves the metadata during offset validation
# (github.com/confluentinc/librdkafka/issues/5476). It then stops emitting statistics.
DEADLOCKED = "deadlocked"

# If librdkafka reassigns a partition to a broker while it is still moving the partition away from
# that broker, the move may complete anyway. It then keeps fetching from a broker that it knows is
# not the leader, whatever that broker or the metadata says.
WRONG_BROKER = "on the wrong broker"

# A call waits forever for a coordinator. The statistics do not show this; see coordinators.py.
NO_COORDINATOR = "without a coordinator"


class ConsumerHealth:
    def __init__(self, now, timeout, same_rack_broker=None):
        self._timeout = timeout
        self._same_rack_broker = same_rack_broker
        self._updated_at = now
        self._on_wrong_broker_since = {}

    def update(self, statistics, now):
        self._updated_at = now
        on_wrong_broker = (
            (name, index, each["broker"], each["leader"])
            for name, topic in json.loads(statistics)["topics"].items()
            for index, each in topic["partitions"].items()
            if each["fetch_state"] == "active"
            and min(each["broker"], each["leader"]) >= 0
            and each["broker"] not in (each["leader"], self._same_rack_broker)
        )
        self._on_wrong_broker_since = {
            key: self._on_wrong_broker_since.get(key, now) for key in on_wrong_broker
        }

    def symptom(self, now):
        """Returns DEADLOCKED or WRONG_BROKER, or None if the consumer is healthy."""
        if now - self._updated_at > self._timeout:
            return DEADLOCKED
        if (
            self._updated_at - min(self._on_wrong_broker_since.values(), default=now)
            > self._timeout
        ):
            return WRONG_BROKER
        return None
