"""A share consumer on librdkafka: share_worker.py BOOTSTRAP GROUP TOPIC

It rejects values that start with "reject", releases those that start with "release" on their first
delivery, and accepts the rest. It prints "delivered VALUE COUNT" for each record, and "stored VALUE
TYPE" once the broker has confirmed the acknowledgement. Any input makes it leave the group."""

import os
import select
import sys

from confluent_kafka import AcknowledgeType, ShareConsumer


def type_of(message):
    if message.value().startswith(b"reject"):
        return AcknowledgeType.REJECT
    is_released = message.value().startswith(b"release") and message.delivery_count() == 1
    return AcknowledgeType.RELEASE if is_released else AcknowledgeType.ACCEPT


def report(event, message, detail):
    """Writes the line in one call, because several workers share one file."""
    os.write(sys.stdout.fileno(), f"{event} {message.value().decode()} {detail}\n".encode())


def main(bootstrap, group, topic):
    mode = {"share.acknowledgement.mode": "explicit"}
    with ShareConsumer({"bootstrap.servers": bootstrap, "group.id": group, **mode}) as consumer:
        consumer.subscribe([topic])
        while not select.select([sys.stdin], [], [], 0)[0]:
            messages = list(consumer.poll(0.2))
            for message in messages:
                report("delivered", message, message.delivery_count())
                consumer.acknowledge(message, type_of(message))
            results = consumer.commit_sync(5) if messages else {}
            stored = {where.partition for where, error in results.items() if error is None}
            for message in messages:
                if message.partition() in stored:
                    report("stored", message, type_of(message).name)


if __name__ == "__main__":
    main(*sys.argv[1:])
