"""The checker's rules for the share group. Each yields (kind of anomaly, text)."""

from collections import defaultdict

from faults.chaos import history as h

NEVER_FINISHED = "share record lost"
REDELIVERED = "delivered after its acknowledgement"
HELD_TWICE = "held by two members"
WRONG_RECORD = "wrong share record"


def _numbered(history, kind):
    return ((at, event) for at, event in enumerate(history.events) if isinstance(event, kind))


def never_finished(history):
    """Once the group has reached the end of the log, every committed record must have been accepted
    by a member or be in the dead-letter topic. An accept that was not confirmed counts, since it
    may have been stored."""
    acknowledgements = history.of[h.DeliveryAcknowledged]
    finished = {(e.topic_partition, e.offset) for e in acknowledgements if e.type == "ACCEPT"}
    for final in history.of[h.FinalShareGroup]:
        letters = {tuple(letter) for letter in final.dead_letters}
        for topic_partition, log in history.logs.items():
            for offset, value in log.visible:
                record = (topic_partition, offset)
                if record not in finished and (*record, value) not in letters:
                    text = "was neither accepted nor copied to the dead-letter topic"
                    yield NEVER_FINISHED, f"{value} at {topic_partition}@{offset} {text}"


def redelivered(history):
    """A fetch that is sent after an accept or a reject succeeded must not return that record."""
    settled = {}
    for at, event in _numbered(history, h.DeliveryAcknowledged):
        if event.is_confirmed and event.type in ("ACCEPT", "REJECT"):
            settled.setdefault((event.topic_partition, event.offset), (at, event))
    for event in history.of[h.Acquired]:
        at, acknowledged = settled.get((event.topic_partition, event.offset), (event.since, None))
        if at < event.since:
            yield (
                REDELIVERED,
                f"broker {event.broker} gave {event.topic_partition}@{event.offset} to "
                f"{event.member} after {acknowledged.member}'s {acknowledged.type}",
            )


def held_twice(history):
    """While a member's lock lasts, its broker must not give the record to another member. Another
    broker may, because a new leader does not know the locks."""
    deliveries = defaultdict(list)
    for at, event in _numbered(history, h.Acquired):
        deliveries[event.topic_partition, event.offset, event.broker].append((at, event))
    for held in history.of[h.Held]:
        for offset in held.offsets:
            for at, other in deliveries[held.topic_partition, offset, held.broker]:
                if other.member != held.member and held.since <= other.since and at < held.until:
                    where = f"{held.topic_partition}@{offset}"
                    yield HELD_TWICE, f"{other.member} got {where} while {held.member} held it"


def wrong_records(history):
    """The group reads committed records only, so each must be visible in the final log."""
    visible = {name: dict(log.visible) for name, log in history.logs.items()}
    for event in history.of[h.Acquired]:
        log = visible.get(event.topic_partition)
        if log is not None and log.get(event.offset) != event.value:
            where = f"{event.topic_partition}@{event.offset}"
            yield WRONG_RECORD, f"{event.member} got {event.value} at {where}, which is not visible"


RULES = (never_finished, redelivered, held_twice, wrong_records)
