"""The members of the share group. They use raw requests, because the checker needs to know when
each fetch was sent and which broker answered it, and no client library tells."""

import contextlib
import time

from faults.chaos import history as h
from faults.chaos.deployment import (
    PARTITIONS,
    PLAIN,
    SHARE_GROUP,
    SHARE_LOCK_MS,
    TRANSACTIONAL,
)
from faults.chaos.slowdown import slowed
from faults.chaos.workload import Worker
from support.client import LATEST, Client
from support.errors import Error
from support.records import parse_records
from support.share_fetching import Ack, batch, deliveries

TOPICS = (PLAIN, TRANSACTIONAL)
_ACK_WEIGHTS = {Ack.ACCEPT: 16, Ack.RELEASE: 3, Ack.REJECT: 1}


class _Session:
    """A share session on one broker, for every partition. The broker returns errors for those that
    it does not lead, so a deposed leader is asked for records as long as it answers."""

    def __init__(self, member, broker_id):
        self.member_id, self.history = member.name, member.history
        self.broker_id = broker_id
        self.topic_ids = member.deployment.topic_ids
        self.topic_names = {topic_id: name for name, topic_id in self.topic_ids.items()}
        self.client = Client(*member.deployment.addresses[broker_id], timeout=slowed(1.5))
        self.epoch = 0

    def _call(self, api, **fields):
        """Returns {topic_partition: its part of the response}."""
        identity = {"group_id": SHARE_GROUP, "member_id": self.member_id}
        reply = self.client.call(api, 2, identity, share_session_epoch=self.epoch, **fields)
        if reply.error_code != Error.NONE:
            raise ConnectionError(f"the share session ended with {reply.error_code}")
        self.epoch += 1
        return {
            f"{self.topic_names[topic.topic_id]}-{result.partition_index}": result
            for topic in reply.responses
            for result in topic.partitions
        }

    def leader_epochs(self):
        """Returns {topic_partition: leader epoch} for the partitions that this broker leads."""
        topics = [
            {
                "name": name,
                "partitions": [
                    {"partition_index": index, "timestamp": LATEST}
                    for index in range(PARTITIONS[name])
                ],
            }
            for name in TOPICS
        ]
        return {
            f"{topic.name}-{result.partition_index}": result.leader_epoch
            for topic in self.client.call("list_offsets", 7, replica_id=-1, topics=topics).topics
            for result in topic.partitions
            if result.error_code == Error.NONE
        }

    def fetch(self, max_records, mode):
        """Returns {topic_partition: the acquired offsets}."""
        topics = [
            {
                "topic_id": self.topic_ids[name],
                "partitions": [{"partition_index": index} for index in range(PARTITIONS[name])],
            }
            for name in TOPICS
        ]
        limits = {"max_records": max_records, "batch_size": max_records, "max_wait_ms": 20}
        since = len(self.history)
        results = self._call("share_fetch", topics=topics, share_acquire_mode=mode, **limits)
        acquired = {}
        for topic_partition, result in results.items():
            values = {record.offset: record.value for record in parse_records(result.records)}
            for offset in deliveries(result):
                value = values[offset].decode()
                where = (self.member_id, topic_partition, offset)
                self.history.add(h.Acquired(*where, value, self.broker_id, since))
                acquired.setdefault(topic_partition, []).append(offset)
        return acquired

    def acknowledge(self, types):
        """types is {topic_partition: {offset: Ack}}."""
        events = [
            (self.member_id, topic_partition, offset, ack.name)
            for topic_partition, acks in types.items()
            for offset, ack in acks.items()
        ]
        for event in events:
            self.history.add(h.DeliveryAcknowledged(*event, is_confirmed=False))
        topics = [
            {
                "topic_id": self.topic_ids[topic_partition.rpartition("-")[0]],
                "partitions": [
                    {
                        "partition_index": int(topic_partition.rpartition("-")[2]),
                        "acknowledgement_batches": [batch(o, o, ack) for o, ack in acks.items()],
                    }
                ],
            }
            for topic_partition, acks in types.items()
        ]
        results = self._call("share_acknowledge", topics=topics)
        for event in events:
            if results[event[1]].error_code == Error.NONE:
                self.history.add(h.DeliveryAcknowledged(*event, is_confirmed=True))


class ShareMember(Worker):
    """Visits the brokers in turn. It holds the records that it gets for a while, and then
    acknowledges them, lets their locks expire, or disconnects."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._sessions = {}
        self._member_epoch = 0
        self._next_heartbeat = 0

    def work(self):
        try:
            while not self.stopping.is_set():
                self._send_heartbeat()
                self._visit_each_broker(self._consume)
        finally:
            self.disconnect()

    def accept_everything(self):
        self._visit_each_broker(self._accept_all)

    def disconnect(self):
        for broker_id in list(self._sessions):
            self._sessions.pop(broker_id).client.close()

    def _visit_each_broker(self, visit):
        broker_ids = list(self.deployment.addresses)
        for broker_id in self.rng.sample(broker_ids, len(broker_ids)):
            try:
                if broker_id not in self._sessions:
                    self._sessions[broker_id] = _Session(self, broker_id)
                visit(self._sessions[broker_id])
            except OSError:
                if session := self._sessions.pop(broker_id, None):
                    session.client.close()
                self.pause_unless_stopping(0.05)

    def _accept_all(self, session):
        while acquired := session.fetch(500, 0):
            session.acknowledge({p: dict.fromkeys(acquired[p], Ack.ACCEPT) for p in acquired})

    def _consume(self, session):
        epochs, began = session.leader_epochs(), time.monotonic()
        acquired = session.fetch(self.rng.choice((3, 20, 500)), self.rng.randrange(2))
        if not acquired:
            return
        since = len(self.history)
        self.pause_unless_stopping(0.25)
        until, held_seconds = len(self.history), time.monotonic() - began
        fate = self.rng.random()
        if fate < 0.1:
            raise ConnectionError("the member disconnects")
        if fate < 0.15:
            return
        kinds, weights = zip(*_ACK_WEIGHTS.items(), strict=True)
        session.acknowledge(
            {
                p: dict(zip(offsets, self.rng.choices(kinds, weights, k=len(offsets)), strict=True))
                for p, offsets in acquired.items()
            }
        )
        # The session has lasted, so only time or a new leader epoch could have ended the locks.
        later_epochs = session.leader_epochs()
        for p, offsets in acquired.items():
            is_same_epoch = p in epochs and epochs[p] == later_epochs.get(p)
            if is_same_epoch and held_seconds < 0.9 * slowed(SHARE_LOCK_MS / 1000):
                self.history.add(h.Held(self.name, p, offsets, session.broker_id, since, until))

    def _send_heartbeat(self):
        if time.monotonic() < self._next_heartbeat:
            return
        self._next_heartbeat = time.monotonic() + slowed(0.5)
        addresses, timeout = self.deployment.addresses, slowed(1)
        with contextlib.suppress(OSError):
            with Client(*self.rng.choice(list(addresses.values())), timeout=timeout) as client:
                found = client.call("find_coordinator", 3, key=SHARE_GROUP, key_type=0)
            if found.error_code == Error.NONE:
                with Client(*addresses[found.node_id], timeout=timeout) as client:
                    self._on_heartbeat(
                        client.call(
                            "share_group_heartbeat",
                            1,
                            group_id=SHARE_GROUP,
                            member_id=self.name,
                            member_epoch=self._member_epoch,
                            subscribed_topic_names=list(TOPICS),
                        )
                    )

    def _on_heartbeat(self, reply):
        if reply.error_code == Error.NONE:
            self._member_epoch = reply.member_epoch
            self.history.add(h.ShareHeartbeat(self.name))
        elif reply.error_code in (Error.UNKNOWN_MEMBER_ID, Error.FENCED_MEMBER_EPOCH):
            self._member_epoch = 0
