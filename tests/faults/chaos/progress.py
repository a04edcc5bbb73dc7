"""Whether the clients have got on since some moment."""

from faults.chaos import history as h
from faults.chaos.deployment import PLAIN, places
from faults.chaos.workload import PLACES, TRANSACTORS, WRITERS

# What may be awaited. Each includes the one before.
METADATA = frozenset({"a change of metadata"})
PLAIN_RECORDS = METADATA.union(
    (f"{writer} to write {place}" for writer in WRITERS for place in places(PLAIN)),
    (f"the tailer to read {place}" for place in places(PLAIN)),
)
EVERYTHING = PLAIN_RECORDS.union(
    {"an offset commit"},
    (f"the {reader} to read {place}" for reader in ("group", "tailer") for place in PLACES),
    (f"{transactor} to commit" for transactor in TRANSACTORS),
)


class Progress:
    """Only what is sent after this was made counts."""

    def __init__(self, history, awaited):
        self._history = history
        self._position = len(history)
        self._fresh = set()  # Values and transactions.
        self._awaited = set(awaited)

    def awaited(self):
        """What has yet to happen, or None."""
        news = self._history.events[self._position :]
        self._position += len(news)
        for event in news:
            self._awaited.discard(self._meaning(event))
        return f"waiting for {', '.join(sorted(self._awaited))}" if self._awaited else None

    def _meaning(self, event):
        match event:
            case h.Sent():
                self._fresh |= {event.value, event.transaction}
            case h.Acknowledged() if event.value in self._fresh:
                return f"{event.value.partition(':')[0]} to write {event.place}"
            case h.Read() if event.value in self._fresh:
                return f"the {'group' if event.group else 'tailer'} to read {event.place}"
            case h.Ended(outcome=h.COMMITTED) if event.transaction in self._fresh:
                return f"{event.transaction.partition('#')[0]} to commit"
            case h.OffsetCommitted():
                return "an offset commit"
            case h.MetadataChanged():
                return "a change of metadata"
        return None
