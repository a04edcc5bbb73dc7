import sys

from confluent_kafka import Consumer, KafkaException, Producer
from confluent_kafka.admin import AdminClient, ConfigResource, NewPartitions, NewTopic
from serve import numbered_record, print_record, serve


def result(futures):
    [future] = futures.values()
    return future.result()


class Driver:
    def __init__(self, bootstrap):
        self.config = {"bootstrap.servers": bootstrap}
        self.admin = AdminClient(self.config)

    def create(self, topic, partitions, key, value):
        result(self.admin.create_topics([NewTopic(topic, int(partitions), config={key: value})]))

    def grow(self, topic, partitions):
        result(self.admin.create_partitions([NewPartitions(topic, int(partitions))]))

    def setting(self, topic, key):
        print(result(self.admin.describe_configs([ConfigResource("topic", topic)]))[key].value)

    def topics(self):
        print(*self.admin.list_topics().topics, sep="\n")

    def delete(self, topic):
        result(self.admin.delete_topics([topic]))

    def produce(self, topic, codec, count):
        producer = Producer(self.config | {"compression.type": codec, "enable.idempotence": True})
        producer.list_topics(topic)  # Or it learns of the topic at its next one-second scan.
        outcomes = []
        for i in range(int(count)):
            producer.produce(topic, **numbered_record(i), callback=lambda e, _: outcomes.append(e))
        producer.flush()
        if outcomes != [None] * int(count):
            raise RuntimeError(set(map(str, outcomes)))

    def consume(self, topic, group, count):
        own = {"group.id": group, "auto.offset.reset": "earliest", "enable.auto.commit": False}
        consumer = Consumer(self.config | own | {"check.crcs": True, "fetch.wait.max.ms": 50})
        consumer.subscribe([topic])
        for _ in range(int(count)):
            got = consumer.poll()
            if got.error():
                raise KafkaException(got.error())
            print_record(got.partition(), got.offset(), got.key(), got.value(), got.headers())
        consumer.commit(asynchronous=False)
        consumer.close()

    def groups(self):
        listed = self.admin.list_consumer_groups().result().valid
        print(*(group.group_id for group in listed), sep="\n")


serve(Driver(sys.argv[1]))
