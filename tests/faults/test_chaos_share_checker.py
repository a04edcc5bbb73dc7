"""Each anomaly of a share group is found in a small history that has it, and none in one that is
sound."""

import pytest

from faults.chaos import checker, share_checker
from faults.chaos import history as h

P = "t-0"
LOG = [h.Sent(P, "a:0"), h.FinalLog(P, [(0, "a:0")], [(0, "a:0")])]
ABORTED_LOG = [h.Sent(P, "a:0", "a#0"), h.Ended("a#0", h.ABORTED), h.FinalLog(P, [(0, "a:0")], [])]


def acquired(member, since, broker=1, value="a:0"):
    return h.Acquired(member, P, 0, value, broker, since)


def acknowledged(member, ack_type, *, is_confirmed=True):
    return h.DeliveryAcknowledged(member, P, 0, ack_type, is_confirmed)


def held(member, since, until):
    return h.Held(member, P, [0], 1, since, until)


def drained(*dead_letters):
    return [*LOG, h.FinalShareGroup(list(dead_letters))]


SOUND = {
    "accepted": [acquired("ann", 0), acknowledged("ann", "ACCEPT"), *drained()],
    "an accept in doubt, and no further delivery": [
        acquired("ann", 0),
        acknowledged("ann", "ACCEPT", is_confirmed=False),
        *drained(),
    ],
    "an accept in doubt, and another delivery": [
        acquired("ann", 0),
        acknowledged("ann", "ACCEPT", is_confirmed=False),
        acquired("bob", 2),
    ],
    "rejected": [acquired("ann", 0), acknowledged("ann", "REJECT"), *drained((P, 0, "a:0"))],
    "released": [acquired("ann", 0), acknowledged("ann", "RELEASE"), acquired("bob", 2)],
    "a fetch that was sent before the accept": [
        acquired("ann", 0),
        acknowledged("ann", "ACCEPT"),
        acquired("bob", 1, broker=2),
    ],
    "a new leader during the lock": [acquired("ann", 0), acquired("bob", 1, 2), held("ann", 1, 2)],
    "a delivery after the lock": [acquired("ann", 0), acquired("bob", 1), held("ann", 1, 1)],
    "a late response from before the lock": [
        acquired("ann", 0),
        acquired("bob", 0),
        held("ann", 1, 2),
    ],
    "a group that was not drained": LOG,
}

FAULTY = {
    "never delivered": (share_checker.NEVER_FINISHED, drained()),
    "only released": (
        share_checker.NEVER_FINISHED,
        [acquired("ann", 0), acknowledged("ann", "RELEASE"), *drained()],
    ),
    "rejected without a dead letter": (
        share_checker.NEVER_FINISHED,
        [acquired("ann", 0), acknowledged("ann", "REJECT"), *drained()],
    ),
    "a dead letter without the value": (share_checker.NEVER_FINISHED, drained((P, 0, None))),
    "delivered after an accept": (
        share_checker.REDELIVERED,
        [acquired("ann", 0), acknowledged("ann", "ACCEPT"), acquired("bob", 2, broker=2)],
    ),
    "delivered after a reject": (
        share_checker.REDELIVERED,
        [acquired("ann", 0), acknowledged("ann", "REJECT"), acquired("ann", 2)],
    ),
    "delivered during a lock": (
        share_checker.HELD_TWICE,
        [acquired("ann", 0), acquired("bob", 1), held("ann", 1, 2)],
    ),
    "another value": (share_checker.WRONG_RECORD, [acquired("ann", 0, value="b:0"), *LOG]),
    "aborted": (share_checker.WRONG_RECORD, [acquired("ann", 0), *ABORTED_LOG]),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_history_has_no_anomaly(name):
    assert checker.check(SOUND[name]) == []


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_history_has_only_its_anomaly(name):
    kind, events = FAULTY[name]
    assert [anomaly.kind for anomaly in checker.check(events)] == [kind]
