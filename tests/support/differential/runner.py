"""Sends each generated request to Kafka and then to Klamm, and compares the responses."""

import contextlib
from dataclasses import dataclass

from support import codec
from support.differential import (
    access_requests,
    admin_requests,
    consumer_requests,
    data_requests,
    group_requests,
    streams_requests,
    txn_requests,
)
from support.differential.broker_client import CLOSED, BrokerClient
from support.differential.known_differences import reconcile
from support.differential.model import Model, generators_in
from support.differential.model_updates import MODEL_UPDATES
from support.differential.replies import brief, differences, filter_by_prefix, normalise, substitute
from support.errors import Error
from support.util import unique

# These settings stop timers and background tasks from changing one broker's state between a request
# to Kafka and the same request to Klamm.
BROKER_CONFIG = {
    "auto.create.topics.enable": False,
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
    "group.consumer.assignment.interval.ms": 0,
    "group.consumer.assignor.offload.enable": False,
    "group.consumer.max.session.timeout.ms": 600_000,
    "group.consumer.session.timeout.ms": 600_000,
    "group.streams.assignment.interval.ms": 0,
    "group.streams.assignor.offload.enable": False,
    "group.streams.initial.rebalance.delay.ms": 0,
    "group.streams.max.session.timeout.ms": 600_000,
    "group.streams.session.timeout.ms": 600_000,
    "log.cleaner.backoff.ms": 86_400_000,
    "log.retention.check.interval.ms": 86_400_000,
    "transaction.state.log.num.partitions": 4,
}

_TOPIC_CHANGES = [admin_requests.create_topics, admin_requests.create_partitions]
MIXES = {
    "core": generators_in(admin_requests, data_requests, group_requests),
    "access": generators_in(access_requests),
    "consumers": generators_in(consumer_requests) + _TOPIC_CHANGES,
    "streams": generators_in(streams_requests) + _TOPIC_CHANGES,
    "transactions": generators_in(txn_requests),
}


@dataclass
class Exchange:
    version: int
    request: dict
    kafka: dict
    klamm: dict


class DifferentialRun:
    def __init__(self, kafka, klamm, seed):
        self.kafka, self.klamm = BrokerClient(kafka), BrokerClient(klamm)
        self.model = Model(seed, unique("s") + "-")
        self.to_klamm = {}  # Maps Kafka's ids to Klamm's; see replies.substitute.
        self.history = []

    def close(self):
        for broker_client in (self.kafka, self.klamm):
            with contextlib.closing(broker_client.client):
                broker_client.clean_up(self.model.prefix)

    def run(self, mix, steps):
        """Yields a report for each request whose replies differ."""
        topics = [{"name": self.model.prefix + "a", "num_partitions": 2, "replication_factor": 1}]
        yield from self._step("create_topics", 7, {"topics": topics})
        generators = MIXES[mix]
        for make in self.model.random.choices(generators, [m.weight for m in generators], k=steps):
            api = codec.APIS[make.__name__]
            served = [broker_client.versions[api.key] for broker_client in (self.kafka, self.klamm)]
            versions = [v for v in api.request.versions if all(v in each for each in served)]
            version = self.model.one_of(*versions, *versions[-1:] * 3)
            yield from self._step(api.name, version, make(self.model, version))

    def _step(self, api, version, request):
        kafka = self.kafka.call(api, version, request)
        klamm = self.klamm.call(api, version, substitute(request, self.to_klamm))
        sent = f"{api} v{version} {brief(request)!r:.1500}"
        self.history.append(f"{sent}\n    -> {brief(kafka)!r:.700}")
        if CLOSED not in (kafka, klamm):
            if api in MODEL_UPDATES:
                MODEL_UPDATES[api](self, Exchange(version, request, kafka, klamm))
            klamm = substitute(klamm, self._to_kafka())
            filter_by_prefix(api, kafka, self.model.prefix)
            filter_by_prefix(api, klamm, self.model.prefix)
            reconcile(api, request, kafka, klamm)
        if found := list(differences(normalise(kafka), normalise(klamm))):
            yield "\n".join([self.history[-1], *(f"  {api}{line}" for line in found)])
        if kafka != CLOSED and kafka.get("error_code") == Error.MEMBER_ID_REQUIRED:
            # Rejoin with the new member id: a pending member would delay the next rebalance.
            yield from self._step(api, version, request | {"member_id": kafka.member_id})

    def _to_kafka(self):
        return dict(
            ((key[0], value), key[1]) if isinstance(key, tuple) else (value, key)
            for key, value in self.to_klamm.items()
        )
