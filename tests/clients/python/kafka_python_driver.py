"""Runs on the current kafka-python and on 2.0."""

import sys

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.admin import ConfigResource, NewPartitions, NewTopic
from serve import numbered_record, print_record, serve


class Driver:
    def __init__(self, bootstrap):
        self.config = {"bootstrap_servers": bootstrap}
        self.admin = KafkaAdminClient(**self.config)

    def create(self, topic, partitions, key, value):
        self.admin.create_topics([NewTopic(topic, int(partitions), 1, topic_configs={key: value})])

    def grow(self, topic, partitions):
        self.admin.create_partitions({topic: NewPartitions(int(partitions))})

    def setting(self, topic, key):
        described = self.admin.describe_configs([ConfigResource("topic", topic, {key: None})])
        if isinstance(described, dict):
            print(described["topic"][topic][key]["value"])
        else:
            print(described[0].to_object()["resources"][0]["config_entries"][0]["config_value"])

    def topics(self):
        print(*self.admin.list_topics(), sep="\n")

    def delete(self, topic):
        self.admin.delete_topics([topic])

    def produce(self, topic, codec, count):
        compression = None if codec == "none" else codec
        producer = KafkaProducer(**self.config, compression_type=compression, acks="all")
        for future in [producer.send(topic, **numbered_record(i)) for i in range(int(count))]:
            future.get()
        producer.close()

    def consume(self, topic, group, count):
        own = {"group_id": group, "auto_offset_reset": "earliest", "enable_auto_commit": False}
        consumer = KafkaConsumer(topic, **self.config, **own, fetch_max_wait_ms=50)
        for _, got in zip(range(int(count)), consumer, strict=False):
            print_record(got.partition, got.offset, got.key, got.value, got.headers)
        consumer.commit()
        consumer.close()

    def groups(self):
        if hasattr(self.admin, "list_groups"):
            print(*(group["group_id"] for group in self.admin.list_groups()), sep="\n")
        else:
            print(*(name for name, _ in self.admin.list_consumer_groups()), sep="\n")


serve(Driver(sys.argv[1]))
