"""What the clients saw during a run, and what the cluster held at its end.

A place is a partition, as "topic-0". A value is "producer:number", and each producer counts up."""

import dataclasses
import json
import threading
import time
from dataclasses import dataclass

COMMITTED, ABORTED, UNKNOWN = "committed", "aborted", "unknown"


@dataclass(slots=True)
class Sent:
    place: str
    value: str
    transaction: str | None = None


@dataclass(slots=True)
class Acknowledged:
    """There is no offset if the producer only inferred it, from a later batch's success."""

    place: str
    offset: int | None
    value: str


@dataclass(slots=True)
class Ended:
    """UNKNOWN if a commit was asked for and not confirmed. ABORTED if none was asked for."""

    transaction: str
    outcome: str


@dataclass(slots=True)
class Assigned:
    """The consumer may go on from any offset."""

    consumer: str
    place: str


@dataclass(slots=True)
class Read:
    consumer: str
    place: str
    offset: int
    value: str
    wants_committed: bool = True
    group: str | None = None


@dataclass(slots=True)
class OffsetCommitted:
    group: str
    place: str
    offset: int


@dataclass(slots=True)
class OffsetSent:
    """As part of a transaction."""

    group: str
    place: str
    offset: int
    transaction: str


@dataclass(slots=True)
class OffsetFetched:
    """since is the length of the history when the request began."""

    group: str
    place: str
    offset: int
    since: int


@dataclass(slots=True)
class MetadataChanged:
    name: str


@dataclass(slots=True)
class FinalMetadata:
    node: int
    names: list


@dataclass(slots=True)
class FinalLog:
    """The (offset, value) pairs that a new consumer gets, under each isolation level."""

    place: str
    stored: list
    visible: list


@dataclass(slots=True)
class Renumbered:
    """The record was sent under a later epoch of its producer, which starts its sequence again."""

    place: str
    offset: int
    epoch: int


@dataclass(slots=True)
class FinalReplica:
    """entries has (offset, digest) for each record in the node's files. A replica that is not
    whole may lack some, through compaction or retention."""

    place: str
    node: int
    entries: list
    is_whole: bool = True


@dataclass(slots=True)
class Failure:
    """An anomaly that the run met by itself, such as a crash."""

    kind: str
    text: str


@dataclass(slots=True)
class Stuck:
    """A client's library stopped for good, and another client took its place."""

    consumer: str
    ailment: str


@dataclass(slots=True)
class Note:
    text: str


class History:
    """Events in the order in which they happened. Any thread may add to it."""

    def __init__(self):
        self.events = []
        self._times = []
        self._lock = threading.Lock()

    def __len__(self):
        return len(self.events)

    def add(self, event):
        with self._lock:
            self._times.append(time.time())
            self.events.append(event)

    def note(self, text):
        self.add(Note(text))

    def save(self, path):
        """As JSON lines, with times that match those of the nodes' logs."""
        with path.open("w") as file:
            for at, event in zip(self._times, self.events, strict=False):
                clock = time.strftime("%H:%M:%S", time.gmtime(at)) + f"{at % 1:.3f}"[1:]
                line = {"at": clock, "event": type(event).__name__, **dataclasses.asdict(event)}
                print(json.dumps(line), file=file)
