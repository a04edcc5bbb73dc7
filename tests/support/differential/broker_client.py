"""The connection to one of the two brokers that a differential run compares."""

from support.errors import Error
from support.util import unique, wait_until
from support.wire import ClosedError

CLOSED = "the connection closed"

# As group or transactional ids, these hash to the four partitions of an internal topic.
ONE_ID_PER_PARTITION = ("0", "1", "2", "3")
TRANSACTION_KEY = 1
ANY_ACL = {
    **dict.fromkeys(("resource_type_filter", "pattern_type_filter", "operation"), 1),
    **dict.fromkeys(("resource_name_filter", "principal_filter", "host_filter")),
    "permission_type": 1,
}


class BrokerClient:
    def __init__(self, broker):
        self.broker = broker
        self.client = broker.connect()
        self.versions = self.client.api_versions()
        # Waits for a producer id block and for every coordinator to load, so that no later request
        # gets a transient error.
        self.client.new_producer_id()
        for name in ONE_ID_PER_PARTITION:
            self.client.wait_for_group_coordinator(name)
            self.client.find_coordinator(name, TRANSACTION_KEY)
            self.settle_transaction(name)

    def call(self, api, version, request):
        try:
            reply = self.client.call(api, version, request)
            if api == "init_producer_id" and reply.error_code == Error.CONCURRENT_TRANSACTIONS:
                # Kafka has begun to abort, and wants a retry. Klamm waits for the abort itself.
                self.settle_transaction(request["transactional_id"])
                reply = self.client.call(api, version, request)
            return reply
        except (ClosedError, TimeoutError) as error:
            self.client.close()
            self.client = self.broker.connect()
            if isinstance(error, TimeoutError):
                raise AssertionError(f"{self.broker.kind} ignored {api} {request}") from None
            return CLOSED

    def settle_metadata(self):
        """Waits until the broker has applied all earlier metadata changes. Metadata is applied in
        order, so it is enough to create and delete a marker topic."""
        marker = unique("marker")
        self.client.create_topic(marker)
        self.client.delete_topic(marker)

    def settle_transaction(self, name):
        """Waits until no markers are being written, and describes the transaction."""

        def settled():
            reply = self.client.call("describe_transactions", 0, transactional_ids=[name])
            state = reply.transaction_states[0]
            is_known = state.error_code in (Error.NONE, Error.TRANSACTIONAL_ID_NOT_FOUND)
            return is_known and not state.transaction_state.startswith("Prepare") and state

        return wait_until(settled, f"transaction {name} to settle")

    def topics(self, prefix):
        return {t.name: t for t in self.client.metadata().topics if t.name.startswith(prefix)}

    def clean_up(self, prefix):
        self.call("delete_acls", 3, {"filters": [ANY_ACL]})
        names = list(self.topics(prefix))
        self.call("delete_topics", 5, {"topic_names": names, "timeout_ms": 60000})
