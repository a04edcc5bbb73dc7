"""The events that the clients observed during a run, and the cluster's state at its end.

A topic_partition is a string such as "topic-0". A value is "producer:number", where each producer's
numbers increase."""

import dataclasses
import json
import threading
import time
from dataclasses import dataclass

COMMITTED, ABORTED, UNKNOWN = "committed", "aborted", "unknown"


@dataclass(slots=True)
class Sent:
    topic_partition: str
    value: str
    transaction: str | None = None


@dataclass(slots=True)
class Acknowledged:
    """offset is None if the producer inferred this record's success from a later batch's."""

    topic_partition: str
    offset: int | None
    value: str


@dataclass(slots=True)
class Ended:
    """outcome is UNKNOWN if a commit was requested but not confirmed, and ABORTED if no commit was
    requested."""

    transaction: str
    outcome: str


@dataclass(slots=True)
class Assigned:
    """The consumer was assigned the partition, and may resume from any offset."""

    consumer: str
    topic_partition: str


@dataclass(slots=True)
class Read:
    consumer: str
    topic_partition: str
    offset: int
    value: str
    wants_committed: bool = True
    group: str | None = None


@dataclass(slots=True)
class OffsetCommitted:
    group: str
    topic_partition: str
    offset: int


@dataclass(slots=True)
class OffsetSent:
    """An offset was sent as part of a transaction."""

    group: str
    topic_partition: str
    offset: int
    transaction: str


@dataclass(slots=True)
class OffsetFetched:
    """since is the length of the history when the request began."""

    group: str
    topic_partition: str
    offset: int
    since: int


@dataclass(slots=True)
class Acquired:
    """A member of the share group got a record. since is the length of the history when its fetch
    was sent."""

    member: str
    topic_partition: str
    offset: int
    value: str
    broker: int
    since: int


@dataclass(slots=True)
class Held:
    """The member had the broker's locks on these offsets at least while the history grew from the
    length since to the length until."""

    member: str
    topic_partition: str
    offsets: list
    broker: int
    since: int
    until: int


@dataclass(slots=True)
class DeliveryAcknowledged:
    """Recorded when the member sends the acknowledgement, and again if the broker confirms it. type
    is ACCEPT, RELEASE or REJECT."""

    member: str
    topic_partition: str
    offset: int
    type: str
    is_confirmed: bool


@dataclass(slots=True)
class ShareHeartbeat:
    member: str


@dataclass(slots=True)
class FinalShareGroup:
    """The share group has reached the end of every log. dead_letters holds (topic_partition,
    offset, value) for each record in its dead-letter topic."""

    dead_letters: list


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

    topic_partition: str
    stored: list
    visible: list


@dataclass(slots=True)
class EpochBumped:
    """The record was stored under a bumped producer epoch, in which sequence numbers restart."""

    topic_partition: str
    offset: int
    epoch: int


@dataclass(slots=True)
class FinalReplica:
    """entries holds (offset, digest) for each record in the node's segment files. If is_whole is
    false, compaction or retention may have removed some records."""

    topic_partition: str
    node: int
    entries: list
    is_whole: bool = True


@dataclass(slots=True)
class Failure:
    """An anomaly that the run detected directly, such as a crash."""

    kind: str
    text: str


@dataclass(slots=True)
class Stuck:
    """A librdkafka client got permanently stuck, and was replaced with a new one."""

    consumer: str
    symptom: str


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
        """Writes the events as JSON lines, with times in the same zone as the nodes' logs."""
        with path.open("w") as file:
            for at, event in zip(self._times, self.events, strict=False):
                clock = time.strftime("%H:%M:%S", time.gmtime(at)) + f"{at % 1:.3f}"[1:]
                line = {"at": clock, "event": type(event).__name__, **dataclasses.asdict(event)}
                print(json.dumps(line), file=file)
