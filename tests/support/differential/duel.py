"""Runs a sequence on both brokers in step."""

import contextlib

from support import codec
from support.differential import admin_requests, data_requests, group_requests
from support.differential.deliberate import reconcile
from support.differential.replies import brief, differences, normalise, substitute
from support.differential.world import MAKERS, Member, Session, World
from support.errors import Error
from support.records import parse_batches
from support.util import unique
from support.wire import ClosedError

REQUEST_MODULES = (admin_requests, data_requests, group_requests)  # Importing them fills MAKERS.
CLOSED = "the connection closed"
CHANGE_METADATA = {
    "alter_configs",
    "alter_partition_reassignments",
    "create_partitions",
    "create_topics",
    "delete_topics",
    "incremental_alter_configs",
}
OFFSETS_PARTITIONS = 4


class Side:
    def __init__(self, broker):
        self.broker = broker
        self.client = broker.connect()

    def call(self, api, version, request):
        try:
            return self.client.call(api, version, request)
        except ClosedError:
            self.client.close()
            self.client = self.broker.connect()
            return CLOSED
        except TimeoutError:
            self.client.close()
            self.client = self.broker.connect()
            raise AssertionError(f"{self.broker} ignored {api} v{version} {request}") from None

    def warm_up(self):
        """Gets past the errors that mean no more than "not yet"."""
        self.client.new_producer_id()
        for index in range(OFFSETS_PARTITIONS):
            self.client.wait_for_group_coordinator(str(index))

    def settle(self):
        """Metadata applies in order, so once a later change shows, all before it has applied."""
        marker = unique("marker")
        self.client.create_topic(marker)
        self.client.delete_topic(marker)

    def topics(self, prefix):
        return {t.name: t for t in self.client.metadata().topics if t.name.startswith(prefix)}


class Duel:
    def __init__(self, kafka, klamm, seed):
        self.kafka, self.klamm = Side(kafka), Side(klamm)
        self.world = World(seed, unique("s") + "-")
        self.to_klamm = {}  # Klamm's id for each of Kafka's.
        self.history = []
        served = [side.client.api_versions() for side in (self.kafka, self.klamm)]
        self.versions = {
            name: [v for v in api.request.versions if all(v in s.get(api.key, ()) for s in served)]
            for name, api in codec.APIS.items()
        }
        for side in (self.kafka, self.klamm):
            side.warm_up()

    def close(self):
        for side in (self.kafka, self.klamm):
            with contextlib.closing(side.client):
                names = list(side.topics(self.world.prefix))
                side.call("delete_topics", 5, {"topic_names": names, "timeout_ms": 60000})

    def run(self, steps):
        """Yields a report for each request whose replies differ."""
        topics = [{"name": self.world.prefix + "a", "num_partitions": 2, "replication_factor": 1}]
        yield from self.step("create_topics", 7, {"topics": topics})
        apis = [api for api in MAKERS if self.versions[api]]
        weights = [MAKERS[api][0] for api in apis]
        for api in self.world.random.choices(apis, weights, k=steps):
            version = self.world.one_of(*self.versions[api], *self.versions[api][-1:] * 3)
            yield from self.step(api, version, MAKERS[api][1](self.world, version))

    def step(self, api, version, request):
        expected = self.kafka.call(api, version, request)
        actual = self.klamm.call(api, version, substitute(request, self.to_klamm))
        self.history.append(
            f"{api} v{version} {brief(request)!r:.1500}\n    -> {brief(expected)!r:.700}"
        )
        if CLOSED not in (expected, actual):
            self._learn(api, version, request, expected, actual)
            actual = substitute(actual, {theirs: ours for ours, theirs in self.to_klamm.items()})
            self._drop_strangers(api, expected)
            self._drop_strangers(api, actual)
            reconcile(api, expected, actual)
        found = list(differences(normalise(expected), normalise(actual)))
        if found:
            yield "\n".join([self.history[-1], *(f"  {api}{line}" for line in found)])
        if expected != CLOSED and expected.get("error_code") == Error.MEMBER_ID_REQUIRED:
            # An id that was handed out and not used would hold up the next rebalance.
            yield from self.step(api, version, request | {"member_id": expected.member_id})

    def _drop_strangers(self, api, reply):
        """Takes out of a listing what other sequences left behind."""
        prefix = self.world.prefix
        if api == "list_groups":
            reply["groups"] = [g for g in reply.groups if g.group_id.startswith(prefix)]
        if api == "metadata":
            reply["topics"] = [t for t in reply.topics if t.error_code or t.name.startswith(prefix)]

    def _learn(self, api, version, request, expected, actual):
        world = self.world
        if api == "create_topics":
            # Even a topic that was only validated is given an id.
            ids = {topic.name: topic.topic_id for topic in actual.topics}
            for topic in expected.topics:
                if codec.ZERO_UUID not in (topic.topic_id, ids.get(topic.name, codec.ZERO_UUID)):
                    self.to_klamm[topic.topic_id] = ids[topic.name]
        if api in CHANGE_METADATA:
            self.kafka.settle()
            self.klamm.settle()
            topics = self.kafka.topics(world.prefix)
            if world.topic_ids.keys() - topics.keys():
                world.session = None  # The brokers report a session's deleted topic differently.
            world.topic_ids = {name: topic.topic_id for name, topic in topics.items()}
            world.partition_counts = {name: len(t.partitions) for name, t in topics.items()}
            for name, topic in self.klamm.topics(world.prefix).items():
                self.to_klamm[world.topic_ids.get(name)] = topic.topic_id
        elif api == "produce":
            self._learn_offsets(request, expected)
        elif api == "fetch" and expected.session_id:
            self.to_klamm[expected.session_id] = actual.session_id or -1
            world.session = Session(expected.session_id, request["session_epoch"] + 1, version)
        elif api == "join_group" and expected.member_id not in ("", request["member_id"]):
            self.to_klamm[expected.member_id] = actual.member_id or "no member id"
        if api in ("join_group", "leave_group"):
            self._learn_member(request["group_id"], expected.get("generation_id", -1))

    def _learn_offsets(self, request, reply):
        for topic in request["topic_data"]:
            results = {
                partition.index: partition
                for answered in reply.responses
                if topic["name"] == answered.name or topic["topic_id"] == answered.topic_id
                for partition in answered.partition_responses
            }
            for sent in topic["partition_data"]:
                result = results.get(sent["index"])
                if result and result.error_code == Error.NONE:
                    batch = parse_batches(sent["records"])[0]
                    key = (topic["name"], sent["index"])
                    self.world.end_offsets[key] = result.base_offset + batch.count
                    self.world.sequences[*key, batch.producer_id] = (
                        batch.base_sequence + batch.count
                    )

    def _learn_member(self, group, generation):
        members = self.kafka.call("describe_groups", 5, {"groups": [group]}).groups[0].members
        old = self.world.members.pop(group, None)
        for member in members:
            known = generation if generation >= 0 or not old else old.generation
            self.world.members[group] = Member(member.member_id, member.group_instance_id, known)
