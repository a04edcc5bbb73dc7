"""A seeded sequence of ShareFetch and ShareAcknowledge requests, valid and invalid, from several
members of one group. Each step depends on the responses so far, so the sequence runs on one broker
at a time, and the transcripts are compared.

It keeps clear of the differences that docs/reference/share-groups.md lists, and of what Kafka does
in the background: a release in the same request as a fetch, and lock expiry."""

import random

from support.errors import Error
from support.share_fetching import (
    FINAL_EPOCH,
    Ack,
    Queue,
    acquired_values,
    batch,
    deliveries,
)
from support.util import wait_until

MEMBERS = 3

# From half the delivery limit on, the two brokers choose different sizes for a response.
SETTINGS = {"share.delivery.count.limit": 10, "share.record.lock.duration.ms": 60000}
MAX_DELIVERY_COUNT = 4


class ShareSequence:
    def __init__(self, node, seed):
        self.rng = random.Random(seed)
        self.queue = Queue(node, SETTINGS)
        self.members = [self.queue.member(version=1 + n % 2) for n in range(MEMBERS)]
        self.held = {member: {} for member in self.members}  # {offset: delivery count}
        self.released = set()
        self.produced = self.first_undelivered = 0
        self.transcript = []
        for member in self.members:
            self._open(member)

    def run(self, steps):
        """Returns the transcript."""
        weights = {
            self._produce: 4,
            self._fetch: 8,
            self._acknowledge: 8,
            self._acknowledge_wrongly: 3,
            self._use_wrong_epoch: 1,
            self._reopen: 1,
            self._close: 1,
        }
        for step in self.rng.choices(list(weights), list(weights.values()), k=steps):
            index = self.rng.randrange(MEMBERS)
            self.transcript.append((step.__name__, index, step(self.members[index])))
        for member in self.members:
            member.client.close()
        return self.transcript

    def _open(self, member):
        member.epoch = 0
        return member.call_fetch(max_records=0).error_code

    def _produce(self, _):
        count = self.rng.randint(1, 6)
        self.queue.produce([b"%d" % (self.produced + n) for n in range(count)])
        self.produced += count
        return count

    def _fetch(self, member):
        is_limited = member.version >= 2 and self.rng.random() < 0.5
        # Without the record limit, the brokers round repeated deliveries up differently.
        is_exact = is_limited or not self.released
        fields = {"max_records": self.rng.choice((1, 3, 7)) if is_exact else 500}
        fields |= {"share_acquire_mode": 1} if is_limited else {}
        has_records = self.released or self.first_undelivered < self.produced
        result = member.poll(**fields) if has_records else member.fetch(**fields)
        acquired = deliveries(result)
        self.held[member] |= acquired
        self.released -= acquired.keys()
        self.first_undelivered = max([self.first_undelivered, *(o + 1 for o in acquired)])
        return fields, result.error_code, acquired, acquired_values(result)

    def _send(self, member, batches):
        """Acknowledges with either API, and returns the errors."""
        renews = any(Ack.RENEW in each["acknowledge_types"] for each in batches)
        fields = {"is_renew_ack": True} if renews and member.version >= 2 else {}
        if self.rng.random() < 0.5:
            reply = member.call_acknowledge({0: batches}, **fields)
            return reply.error_code, reply.responses[0].partitions[0].error_code
        nothing = {"max_records": 0, "max_bytes": 0, "min_bytes": 0}
        reply = member.call_fetch({0: batches}, **nothing, **fields)
        return reply.error_code, member.result_of(reply).acknowledge_error_code

    def _type_for(self, member, offset):
        types = [Ack.ACCEPT] * 4 + [Ack.REJECT, Ack.GAP] + [Ack.RENEW] * (member.version >= 2)
        return self.rng.choice(
            types + [Ack.RELEASE] * 3 * (self.held[member][offset] < MAX_DELIVERY_COUNT - 1)
        )

    def _acknowledge(self, member):
        held = self.held[member]
        types = {o: self._type_for(member, o) for o in sorted(held) if self.rng.random() < 0.7}
        if not types:
            return None
        batches = []
        for offset, ack in types.items():
            if batches and batches[-1]["last_offset"] == offset - 1 and self.rng.random() < 0.7:
                batches[-1]["last_offset"] = offset
                batches[-1]["acknowledge_types"].append(int(ack))
            else:
                batches.append(batch(offset, offset, ack))
        for each in batches:
            if len(set(each["acknowledge_types"])) == 1:
                del each["acknowledge_types"][1:]
        errors = self._send(member, batches)
        if errors == (Error.NONE, Error.NONE):
            self.released |= {offset for offset, ack in types.items() if ack == Ack.RELEASE}
            self.held[member] = {
                o: n for o, n in held.items() if types.get(o, Ack.RENEW) == Ack.RENEW
            }
        return batches, errors

    def _acknowledge_wrongly(self, member):
        others = [o for other in self.members if other is not member for o in self.held[other]]
        own = min(self.held[member], default=0)
        choices = [
            [batch(own + 1, own, Ack.ACCEPT)],
            [batch(own, own)],
            [batch(own, own, 7)],
            [batch(own, own + 2, Ack.ACCEPT, Ack.ACCEPT)],
            [batch(own + 5, own + 5, Ack.ACCEPT), batch(own, own, Ack.ACCEPT)],
            *([batch(offset, offset, Ack.ACCEPT)] for offset in others[:2]),
            *([batch(offset, offset, Ack.ACCEPT)] for offset in sorted(self.released)[:2]),
        ]
        if self.held[member]:
            choices.append([batch(own, own, Ack.ACCEPT), batch(9000, 9001, Ack.ACCEPT)])
        batches = self.rng.choice(choices)
        return batches, self._send(member, batches)

    def _use_wrong_epoch(self, member):
        epoch = self.rng.choice((member.epoch + 1, member.epoch + 100, -2))
        call = self.rng.choice((member.call_fetch, member.call_acknowledge))
        return epoch - member.epoch, call({}, share_session_epoch=epoch).error_code

    def _reopen(self, member):
        return self._open(member)

    def _close(self, member):
        """Accepts the member's records in the closing request."""
        acks = {0: [batch(offset, offset, Ack.ACCEPT) for offset in sorted(self.held[member])]}
        call = self.rng.choice((member.call_fetch, member.call_acknowledge))
        error = call(acks, share_session_epoch=FINAL_EPOCH).error_code
        self.held[member] = {}
        wait_until(
            lambda: member.call_acknowledge({}).error_code == Error.SHARE_SESSION_NOT_FOUND,
            "the session to end",
        )
        return error, self._open(member)
