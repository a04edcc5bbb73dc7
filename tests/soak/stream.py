"""Produces and consumes records for the whole run, and verifies them in constant memory."""

import os
import threading
import time

from confluent_kafka import Consumer, Producer

from support.util import wait_until

_NUMBER_BYTES = 8


class Stream:
    """An idempotent producer numbers each partition's records, and a consumer must see every
    number once and in order."""

    def __init__(self, bootstrap, topic, partitions):
        self.topic = topic
        self.sent = [0] * partitions
        self.consumed = [0] * partitions
        self.faults = []
        self._config = {"bootstrap.servers": bootstrap, "log_level": 2}
        self._is_producing = self._is_consuming = True
        self._producer = threading.Thread(target=self._produce, daemon=True)
        self._consumer = threading.Thread(target=self._consume, daemon=True)
        self._producer.start()
        self._consumer.start()

    def finish(self):
        """Stops both clients, and returns the first ten problems found."""
        self._is_producing = False
        self._producer.join()
        try:
            wait_until(lambda: self.faults or self.consumed == self.sent, "the last records")
        except TimeoutError:
            self.faults.append(f"sent {self.sent} records, but consumed {self.consumed}")
        self._is_consuming = False
        self._consumer.join()
        return self.faults[:10]

    def _on_delivery(self, error, _):
        if error:
            self.faults.append(f"a record was not acknowledged: {error}")

    def _produce(self):
        own = {"enable.idempotence": True, "compression.type": "zstd", "linger.ms": 20}
        producer = Producer(self._config | own | {"delivery.report.only.error": True})
        while self._is_producing:
            time.sleep(0.1)
            for partition, first in enumerate(self.sent):
                for number in range(first, first + 10):
                    value = number.to_bytes(_NUMBER_BYTES) + os.urandom(number % 400) * 2
                    producer.produce(self.topic, value, None, partition, self._on_delivery)
                self.sent[partition] += 10
            producer.poll(0)
        producer.flush()

    def _consume(self):
        own = {"group.id": self.topic, "auto.offset.reset": "earliest"}
        consumer = Consumer(self._config | own)
        consumer.subscribe([self.topic])
        while self._is_consuming:
            for message in consumer.consume(1000, 0.2):
                if not message.error():
                    self._check(message.partition(), message.value())
        consumer.close()

    def _check(self, partition, value):
        number, expected = int.from_bytes(value[:_NUMBER_BYTES]), self.consumed[partition]
        if number != expected:
            self.faults.append(f"partition {partition} gave record {number}, not {expected}")
        self.consumed[partition] = number + 1
