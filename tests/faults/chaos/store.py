"""The S3 server of a run with tiered topics, its faults, and the final check of its objects."""

import base64
import contextlib

from faults.chaos.slowdown import slowed_config
from support.s3 import FaultProxy, S3Server
from support.s3.proxy import FAULTS
from support.tiering import METADATA_TOPIC, SUFFIXES, State, metadata_records, segment_states

METADATA_PARTITIONS = 2

# Records move to the store within seconds, so any client or replica that falls behind needs it.
TOPIC_CONFIG = {"remote.storage.enable": True} | slowed_config(
    {"klamm.tiered.max.lag.ms": 1000, "local.retention.ms": 2000}
)
_BROKER_CONFIG = {
    "log.retention.check.interval.ms": 300,
    "remote.log.manager.task.interval.ms": 300,
    "remote.log.manager.task.retry.backoff.ms": 100,
    "remote.log.manager.task.retry.backoff.max.ms": 500,
    "rlmm.config.remote.log.metadata.topic.num.partitions": METADATA_PARTITIONS,
}


class Store:
    """Its server and proxy run until `stack` is closed."""

    def __init__(self, directory, stack):
        server = stack.enter_context(S3Server(directory))
        self.proxy = stack.enter_context(FaultProxy(server))
        self.bucket = server.bucket()
        self.broker_config = slowed_config(_BROKER_CONFIG) | self.bucket.settings(self.proxy)

    def problem(self, cluster, topics):
        """Returns None once each topic has finished copies, all of which have their objects, and
        every other copy has been deleted."""

        def leader_of(partition):
            return cluster.leader(METADATA_TOPIC, partition)

        for topic in topics:
            try:
                states = segment_states(metadata_records(leader_of, topic))
            except AssertionError as error:  # Preferred leaders are still being elected.
                return f"{METADATA_TOPIC} cannot be read: {error}"
            keys = self.bucket.keys()
            latest = {_text_of(segment): max(recorded) for segment, recorded in states.items()}
            if State.COPY_FINISHED not in latest.values():
                return f"nothing of {topic} has been copied"
            for segment, state in latest.items():
                count = sum(key.endswith(segment + end) for key in keys for end in SUFFIXES)
                is_whole = state == State.COPY_FINISHED and count == len(SUFFIXES)
                if not is_whole and state != State.DELETE_FINISHED:
                    return f"segment {segment} of {topic} is {state.name}, with {count} objects"
        return None


def _text_of(uuid):
    return base64.urlsafe_b64encode(uuid).decode().rstrip("=")


@contextlib.contextmanager
def fail_store(deployment, _, rng):
    """Makes all or some of the requests to the store fail, in one way."""
    proxy = deployment.store.proxy
    proxy.inject(rng.choice(FAULTS), every=rng.choice([1, 1, 2, 3]))
    yield
    proxy.heal()
