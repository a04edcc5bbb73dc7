"""Checks that the clients have completed given operations since some point in the history."""

from faults.chaos import history as h
from faults.chaos.deployment import PLAIN, partitions_of
from faults.chaos.workload import DATA_PARTITIONS, TRANSACTIONAL_WRITERS, WRITERS

# The sets of operations that a run can wait for. Each set includes the previous one.
METADATA = frozenset({"a change of metadata"})
PLAIN_RECORDS = METADATA.union(
    (
        f"{writer} to write {topic_partition}"
        for writer in WRITERS
        for topic_partition in partitions_of(PLAIN)
    ),
    (
        f"the uncommitted reader to read {topic_partition}"
        for topic_partition in partitions_of(PLAIN)
    ),
)
EVERYTHING = PLAIN_RECORDS.union(
    {"an offset commit", "a heartbeat of the share group"},
    (f"the share group to finish a record of {name}" for name in DATA_PARTITIONS),
    (
        f"the {reader} to read {topic_partition}"
        for reader in ("group", "uncommitted reader")
        for topic_partition in DATA_PARTITIONS
    ),
    (f"{name} to commit" for name in TRANSACTIONAL_WRITERS),
)


class Progress:
    """Only records and transactions that are sent after this object is created count."""

    def __init__(self, history, awaited):
        self._history = history
        self._position = len(history)
        self._fresh = set()  # The values and transactions sent since the start.
        self._awaited = set(awaited)

    def awaited(self):
        """Describes the operations that have not happened yet, or returns None."""
        new_events = self._history.events[self._position :]
        self._position += len(new_events)
        for event in new_events:
            self._awaited.discard(self._operation_of(event))
        return f"waiting for {', '.join(sorted(self._awaited))}" if self._awaited else None

    def _operation_of(self, event):
        match event:
            case h.Sent():
                self._fresh |= {event.value, event.transaction}
            case h.Acknowledged() if event.value in self._fresh:
                return f"{event.value.partition(':')[0]} to write {event.topic_partition}"
            case h.Read() if event.value in self._fresh:
                reader = "group" if event.group else "uncommitted reader"
                return f"the {reader} to read {event.topic_partition}"
            case h.Ended(outcome=h.COMMITTED) if event.transaction in self._fresh:
                return f"{event.transaction.partition('#')[0]} to commit"
            case h.OffsetCommitted():
                return "an offset commit"
            case h.DeliveryAcknowledged(is_confirmed=True):
                return f"the share group to finish a record of {event.topic_partition}"
            case h.ShareHeartbeat():
                return "a heartbeat of the share group"
            case h.MetadataChanged():
                return "a change of metadata"
        return None
