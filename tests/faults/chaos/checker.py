"""Finds the anomalies in a recorded history, without access to the cluster."""

import itertools
from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import NamedTuple

from faults.chaos import history as h
from faults.chaos import share_checker

LOST = "lost"
DUPLICATED = "duplicated"
REORDERED = "reordered"
NEVER_SENT = "never sent"
SKIPPED = "skipped"
ABORTED_READ = "aborted read"
TORN_TRANSACTION = "torn transaction"
TWO_VALUES = "two values at one offset"
OFFSET_WENT_BACK = "committed offset went back"
LOST_METADATA = "lost metadata"
DIVERGED = "diverged replicas"

# The run records these anomalies itself, as Failure events.
NOT_RECOVERED = "not recovered"
NODE_FAILED = "node failed"
CLIENT_FAILED = "client failed"


class Anomaly(NamedTuple):
    kind: str
    text: str


class IndexedHistory:
    """The events of a history, with the lookup tables that the rules share."""

    def __init__(self, events):
        self.events = events
        self.of = defaultdict(list)
        for event in events:
            self.of[type(event)].append(event)
        self.sent = {event.value: event for event in self.of[h.Sent]}
        self.logs = {log.topic_partition: log for log in self.of[h.FinalLog]}
        self.stored = {
            (log.topic_partition, at, value)
            for log in self.logs.values()
            for offset, value in log.stored
            for at in (offset, None)
        }
        self.visible = {value for log in self.logs.values() for _, value in log.visible}
        self._outcomes = {event.transaction: event.outcome for event in self.of[h.Ended]}

    def outcome(self, transaction):
        return self._outcomes.get(transaction, h.UNKNOWN) if transaction else h.COMMITTED

    def transaction_of(self, value):
        return self.sent[value].transaction if value in self.sent else None

    def observations(self):
        """Yields (topic_partition, offset, value, observer) each time a record was seen at an
        offset."""
        for event in self.of[h.Acknowledged]:
            if event.offset is not None:
                yield event.topic_partition, event.offset, event.value, "the producer"
        for event in self.of[h.Read]:
            yield event.topic_partition, event.offset, event.value, event.consumer
        for log in self.logs.values():
            for offset, value in itertools.chain(log.stored, log.visible):
                yield log.topic_partition, offset, value, "the final log"


def lost(history):
    """Every acknowledged or consumed record must be in the final log. It must also be visible to
    read_committed if it was committed, or if a read_committed consumer received it."""
    for event in history.of[h.Acknowledged] + history.of[h.Read]:
        if event.topic_partition not in history.logs:
            continue
        was_read = isinstance(event, h.Read)
        where = (
            f"{event.value}, {'read' if was_read else 'acknowledged'} at {event.topic_partition}"
        )
        outcome = history.outcome(history.transaction_of(event.value))
        was_shown = was_read and event.wants_committed and outcome != h.ABORTED
        if (event.topic_partition, event.offset, event.value) not in history.stored:
            yield Anomaly(LOST, f"{where}@{event.offset}, is not there at the end")
        elif (outcome == h.COMMITTED or was_shown) and event.value not in history.visible:
            yield Anomaly(LOST, f"{where}@{event.offset}, is hidden from read_committed")


def duplicated(history):
    """A value must be stored only once per producer epoch. A broker cannot deduplicate a record
    that its producer resends under a new epoch."""
    epochs = {
        (event.topic_partition, event.offset): event.epoch for event in history.of[h.EpochBumped]
    }
    for log in history.logs.values():
        offsets = {}
        for offset, value in log.stored:
            first = offsets.setdefault((value, epochs.get((log.topic_partition, offset))), offset)
            if first != offset:
                yield Anomaly(
                    DUPLICATED, f"{value} is in {log.topic_partition} at {first} and {offset}"
                )


def reordered_in_log(history):
    for log in history.logs.values():
        latest, seen = {}, set()
        for offset, value in log.stored:
            if value in seen or value not in history.sent:
                continue
            seen.add(value)
            producer, _, number = value.rpartition(":")
            if int(number) < latest.get(producer, -1):
                previous = f"{producer}:{latest[producer]}"
                text = f"{value} at {log.topic_partition}@{offset} follows {previous}"
                yield Anomaly(REORDERED, text)
            latest[producer] = int(number)


def never_sent(history):
    for topic_partition, offset, value, observer in history.observations():
        if value not in history.sent or history.sent[value].topic_partition != topic_partition:
            yield Anomaly(NEVER_SENT, f"{observer} has {value} at {topic_partition}@{offset}")


def two_values(history):
    first = {}
    for topic_partition, offset, value, observer in history.observations():
        other, other_observer = first.setdefault((topic_partition, offset), (value, observer))
        if other != value:
            where = f"{topic_partition}@{offset}"
            text = f"{where} is {other} for {other_observer} and {value} for {observer}"
            yield Anomaly(TWO_VALUES, text)


def consumer_order(history):
    """Within one assignment, a consumer must receive every record that its isolation level allows,
    once and in order."""
    due = {
        (log.topic_partition, wants_committed): [offset for offset, _ in records]
        for log in history.logs.values()
        for wants_committed, records in ((True, log.visible), (False, log.stored))
    }
    positions = {}
    for event in history.events:
        if isinstance(event, h.Assigned):
            positions.pop((event.consumer, event.topic_partition), None)
        elif isinstance(event, h.Read):
            last = positions.get((event.consumer, event.topic_partition))
            positions[event.consumer, event.topic_partition] = event.offset
            if last is None:
                continue
            offsets = due.get((event.topic_partition, event.wants_committed), ())
            text = f"{event.consumer} read {event.topic_partition}@{event.offset} after @{last}"
            if event.offset <= last:
                yield Anomaly(REORDERED, text)
            elif bisect_right(offsets, last) < bisect_left(offsets, event.offset):
                yield Anomaly(SKIPPED, text)


def skipped_by_group(history):
    """Every visible record below a group's highest consumed offset must have been consumed by some
    member."""
    read = defaultdict(set)
    for event in history.of[h.Read]:
        if event.group and event.topic_partition in history.logs:
            read[event.group, event.topic_partition].add(event.offset)
    for (group, topic_partition), offsets in read.items():
        reached = max(offsets)
        for offset, value in history.logs[topic_partition].visible:
            if offset < reached and offset not in offsets:
                yield Anomaly(
                    SKIPPED, f"no member of {group} read {value} at {topic_partition}@{offset}"
                )


def aborted_reads(history):
    shown = [(e.consumer, e.value) for e in history.of[h.Read] if e.wants_committed]
    for observer, value in shown + [
        ("the final reader", value) for value in sorted(history.visible)
    ]:
        transaction = history.transaction_of(value)
        if history.outcome(transaction) == h.ABORTED:
            yield Anomaly(ABORTED_READ, f"{observer} read {value} of the aborted {transaction}")

    senders = {
        (e.group, e.topic_partition, e.offset): e.transaction for e in history.of[h.OffsetSent]
    }
    for event in history.of[h.OffsetFetched]:
        transaction = senders.get((event.group, event.topic_partition, event.offset))
        if history.outcome(transaction) == h.ABORTED:
            text = f"{event.group} has offset {event.offset} of the aborted {transaction}"
            yield Anomaly(ABORTED_READ, text)


def torn_transactions(history):
    """A transaction must be visible completely or not at all, even if its producer never learned
    the outcome."""
    values = defaultdict(set)
    for event in history.of[h.Sent]:
        if event.transaction and event.topic_partition in history.logs:
            values[event.transaction].add(event.value)
    fetched = {(e.group, e.topic_partition, e.offset) for e in history.of[h.OffsetFetched]}
    with_offset = {
        e.transaction
        for e in history.of[h.OffsetSent]
        if (e.group, e.topic_partition, e.offset) in fetched
    }
    for transaction, sent in values.items():
        hidden = sent - history.visible
        if hidden and (hidden != sent or transaction in with_offset):
            yield Anomaly(TORN_TRANSACTION, f"{transaction} took effect without {sorted(hidden)}")


def offsets_going_back(history):
    """The clients commit only increasing offsets. So OffsetFetch must return at least the highest
    offset that was committed or fetched before the request began."""
    # Each list holds (index in the history, highest offset up to that index).
    known = defaultdict(lambda: [(-1, -1)])
    pending = defaultdict(list)
    for index, event in enumerate(history.events):
        settled = []
        if isinstance(event, h.OffsetSent):
            pending[event.transaction].append(event)
        elif isinstance(event, h.Ended) and event.outcome == h.COMMITTED:
            settled = pending.pop(event.transaction, [])
        elif isinstance(event, h.OffsetCommitted):
            settled = [event]
        elif isinstance(event, h.OffsetFetched):
            settled = [event]
            marks = known[event.group, event.topic_partition]
            _, floor = marks[bisect_left(marks, (event.since, -1)) - 1]
            if event.offset < floor:
                text = f"{event.group} got {event.offset} for {event.topic_partition} after {floor}"
                yield Anomaly(OFFSET_WENT_BACK, text)
        for each in settled:
            marks = known[each.group, each.topic_partition]
            marks.append((index, max(each.offset, marks[-1][1])))


def lost_metadata(history):
    changed = {event.name for event in history.of[h.MetadataChanged]}
    for final in history.of[h.FinalMetadata]:
        if missing := changed.difference(final.names):
            yield Anomaly(LOST_METADATA, f"node {final.node} lacks {sorted(missing)[:5]}")


def diverged_replicas(history):
    replicas = defaultdict(list)
    for replica in history.of[h.FinalReplica]:
        replicas[replica.topic_partition].append(replica)
    for topic_partition, copies in replicas.items():
        for a, b in itertools.combinations(copies, 2):
            ours, theirs = dict(a.entries), dict(b.entries)
            is_whole = a.is_whole and b.is_whole
            offsets = ours.keys() | theirs.keys() if is_whole else ours.keys() & theirs.keys()
            if differing := [o for o in offsets if ours.get(o) != theirs.get(o)]:
                text = f"nodes {a.node} and {b.node} differ at {topic_partition}@{min(differing)}"
                yield Anomaly(DIVERGED, text)


def share_group(history):
    return (Anomaly(*found) for rule in share_checker.RULES for found in rule(history))


def failures(history):
    return (Anomaly(event.kind, event.text) for event in history.of[h.Failure])


RULES = (
    failures,
    lost,
    duplicated,
    reordered_in_log,
    never_sent,
    two_values,
    consumer_order,
    skipped_by_group,
    aborted_reads,
    torn_transactions,
    offsets_going_back,
    lost_metadata,
    diverged_replicas,
    share_group,
)


def check(events):
    """Returns the anomalies that the rules find, without duplicates."""
    history = IndexedHistory(events)
    return list(dict.fromkeys(anomaly for rule in RULES for anomaly in rule(history)))
