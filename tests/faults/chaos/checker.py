"""Finds the anomalies in a history. It looks at nothing else."""

import itertools
from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import NamedTuple

from faults.chaos import history as h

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

# These come as Failure events.
NOT_RECOVERED = "not recovered"
NODE_FAILED = "node failed"
CLIENT_FAILED = "client failed"


class Anomaly(NamedTuple):
    kind: str
    text: str


class Facts:
    """A history, indexed."""

    def __init__(self, events):
        self.events = events
        self.of = defaultdict(list)
        for event in events:
            self.of[type(event)].append(event)
        self.sent = {event.value: event for event in self.of[h.Sent]}
        self.logs = {log.place: log for log in self.of[h.FinalLog]}
        self.stored = {
            (log.place, at, value)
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

    def sightings(self):
        """(place, offset, value, witness) for every time that a record was seen at an offset."""
        for event in self.of[h.Acknowledged]:
            if event.offset is not None:
                yield event.place, event.offset, event.value, "the producer"
        for event in self.of[h.Read]:
            yield event.place, event.offset, event.value, event.consumer
        for log in self.logs.values():
            for offset, value in itertools.chain(log.stored, log.visible):
                yield log.place, offset, value, "the final log"


def lost(facts):
    """Whatever was acknowledged or read is there at the end, and visible unless it was aborted."""
    for event in facts.of[h.Acknowledged] + facts.of[h.Read]:
        if event.place not in facts.logs:
            continue
        was_read = isinstance(event, h.Read)
        where = f"{event.value}, {'read' if was_read else 'acknowledged'} at {event.place}"
        outcome = facts.outcome(facts.transaction_of(event.value))
        was_shown = was_read and event.wants_committed and outcome != h.ABORTED
        if (event.place, event.offset, event.value) not in facts.stored:
            yield Anomaly(LOST, f"{where}@{event.offset}, is not there at the end")
        elif (outcome == h.COMMITTED or was_shown) and event.value not in facts.visible:
            yield Anomaly(LOST, f"{where}@{event.offset}, is hidden from read_committed")


def duplicated(facts):
    """No broker can recognise a record that its producer sends again under a new epoch."""
    epochs = {(event.place, event.offset): event.epoch for event in facts.of[h.Renumbered]}
    for log in facts.logs.values():
        offsets = {}
        for offset, value in log.stored:
            first = offsets.setdefault((value, epochs.get((log.place, offset))), offset)
            if first != offset:
                yield Anomaly(DUPLICATED, f"{value} is in {log.place} at {first} and {offset}")


def reordered_in_log(facts):
    for log in facts.logs.values():
        latest, seen = {}, set()
        for offset, value in log.stored:
            if value in seen or value not in facts.sent:
                continue
            seen.add(value)
            producer, _, number = value.rpartition(":")
            if int(number) < latest.get(producer, -1):
                text = f"{value} at {log.place}@{offset} follows {producer}:{latest[producer]}"
                yield Anomaly(REORDERED, text)
            latest[producer] = int(number)


def never_sent(facts):
    for place, offset, value, witness in facts.sightings():
        if value not in facts.sent or facts.sent[value].place != place:
            yield Anomaly(NEVER_SENT, f"{witness} has {value} at {place}@{offset}")


def two_values(facts):
    first = {}
    for place, offset, value, witness in facts.sightings():
        other, other_witness = first.setdefault((place, offset), (value, witness))
        if other != value:
            text = f"{place}@{offset} is {other} for {other_witness} and {value} for {witness}"
            yield Anomaly(TWO_VALUES, text)


def consumers_out_of_step(facts):
    """Within one assignment, a consumer gets every record that is for it, once and in order."""
    due = {
        (log.place, wants_committed): [offset for offset, _ in records]
        for log in facts.logs.values()
        for wants_committed, records in ((True, log.visible), (False, log.stored))
    }
    positions = {}
    for event in facts.events:
        if isinstance(event, h.Assigned):
            positions.pop((event.consumer, event.place), None)
        elif isinstance(event, h.Read):
            last = positions.get((event.consumer, event.place))
            positions[event.consumer, event.place] = event.offset
            if last is None:
                continue
            offsets = due.get((event.place, event.wants_committed), ())
            text = f"{event.consumer} read {event.place}@{event.offset} after @{last}"
            if event.offset <= last:
                yield Anomaly(REORDERED, text)
            elif bisect_right(offsets, last) < bisect_left(offsets, event.offset):
                yield Anomaly(SKIPPED, text)


def skipped_by_group(facts):
    """Nothing falls between two members of a group."""
    read = defaultdict(set)
    for event in facts.of[h.Read]:
        if event.group and event.place in facts.logs:
            read[event.group, event.place].add(event.offset)
    for (group, place), offsets in read.items():
        reached = max(offsets)
        for offset, value in facts.logs[place].visible:
            if offset < reached and offset not in offsets:
                yield Anomaly(SKIPPED, f"no member of {group} read {value} at {place}@{offset}")


def aborted_reads(facts):
    shown = [(e.consumer, e.value) for e in facts.of[h.Read] if e.wants_committed]
    for witness, value in shown + [("the final reader", value) for value in sorted(facts.visible)]:
        transaction = facts.transaction_of(value)
        if facts.outcome(transaction) == h.ABORTED:
            yield Anomaly(ABORTED_READ, f"{witness} read {value} of the aborted {transaction}")

    senders = {(e.group, e.place, e.offset): e.transaction for e in facts.of[h.OffsetSent]}
    for event in facts.of[h.OffsetFetched]:
        transaction = senders.get((event.group, event.place, event.offset))
        if facts.outcome(transaction) == h.ABORTED:
            text = f"{event.group} has offset {event.offset} of the aborted {transaction}"
            yield Anomaly(ABORTED_READ, text)


def torn_transactions(facts):
    """Even one whose producer never learnt the outcome is visible whole or not at all."""
    values = defaultdict(set)
    for event in facts.of[h.Sent]:
        if event.transaction and event.place in facts.logs:
            values[event.transaction].add(event.value)
    fetched = {(e.group, e.place, e.offset) for e in facts.of[h.OffsetFetched]}
    with_offset = {
        e.transaction for e in facts.of[h.OffsetSent] if (e.group, e.place, e.offset) in fetched
    }
    for transaction, sent in values.items():
        hidden = sent - facts.visible
        if hidden and (hidden != sent or transaction in with_offset):
            yield Anomaly(TORN_TRANSACTION, f"{transaction} took effect without {sorted(hidden)}")


def offsets_going_back(facts):
    """The clients only ever commit forwards. So an offset is at least any that was committed, or
    fetched, before it was asked for."""
    known = defaultdict(lambda: [(-1, -1)])  # Of (index in the history, highest offset by then).
    pending = defaultdict(list)
    for index, event in enumerate(facts.events):
        settled = []
        if isinstance(event, h.OffsetSent):
            pending[event.transaction].append(event)
        elif isinstance(event, h.Ended) and event.outcome == h.COMMITTED:
            settled = pending.pop(event.transaction, [])
        elif isinstance(event, h.OffsetCommitted):
            settled = [event]
        elif isinstance(event, h.OffsetFetched):
            settled = [event]
            marks = known[event.group, event.place]
            _, floor = marks[bisect_left(marks, (event.since, -1)) - 1]
            if event.offset < floor:
                text = f"{event.group} got {event.offset} for {event.place} after {floor}"
                yield Anomaly(OFFSET_WENT_BACK, text)
        for each in settled:
            marks = known[each.group, each.place]
            marks.append((index, max(each.offset, marks[-1][1])))


def lost_metadata(facts):
    changed = {event.name for event in facts.of[h.MetadataChanged]}
    for final in facts.of[h.FinalMetadata]:
        if missing := changed.difference(final.names):
            yield Anomaly(LOST_METADATA, f"node {final.node} lacks {sorted(missing)[:5]}")


def diverged_replicas(facts):
    replicas = defaultdict(list)
    for replica in facts.of[h.FinalReplica]:
        replicas[replica.place].append(replica)
    for place, copies in replicas.items():
        for a, b in itertools.combinations(copies, 2):
            ours, theirs = dict(a.entries), dict(b.entries)
            is_whole = a.is_whole and b.is_whole
            offsets = ours.keys() | theirs.keys() if is_whole else ours.keys() & theirs.keys()
            if differing := [o for o in offsets if ours.get(o) != theirs.get(o)]:
                text = f"nodes {a.node} and {b.node} differ at {place}@{min(differing)}"
                yield Anomaly(DIVERGED, text)


def failures(facts):
    return (Anomaly(event.kind, event.text) for event in facts.of[h.Failure])


RULES = (
    failures,
    lost,
    duplicated,
    reordered_in_log,
    never_sent,
    two_values,
    consumers_out_of_step,
    skipped_by_group,
    aborted_reads,
    torn_transactions,
    offsets_going_back,
    lost_metadata,
    diverged_replicas,
)


def check(events):
    """Every anomaly, once."""
    facts = Facts(events)
    return list(dict.fromkeys(anomaly for rule in RULES for anomaly in rule(facts)))
