"""Runs Java applications, such as Streams and Connect, and writes and reads their topics."""

import contextlib
import subprocess

from confluent_kafka import Consumer, Producer, TopicPartition

from support.processes import spawn
from support.util import WAIT_SECONDS, wait_until

PARTITIONS = 3
JVM_WAIT_SECONDS = 5 * WAIT_SECONDS


@contextlib.contextmanager
def launcher(directory):
    """Gives a function that starts a program, and returns a wait_until that also fails if the
    program ends."""
    log_path = directory / "program.log"
    with contextlib.ExitStack() as stack:

        def start(*command):
            log = stack.enter_context(log_path.open("wb"))
            process = spawn(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=directory
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            stack.callback(lambda: print(log_path.read_text(errors="replace")[-8000:]))

            def wait(condition, what):
                def holds():
                    assert process.poll() is None, f"it exited with {process.returncode}"
                    return condition()

                return wait_until(holds, what, JVM_WAIT_SECONDS)

            return wait

        yield start


def send(bootstrap, topic, values):
    failures = []
    producer = Producer(
        {"bootstrap.servers": bootstrap, "enable.idempotence": True, "log_level": 0}
    )
    for i, value in enumerate(values):
        producer.produce(
            topic, value, partition=i % PARTITIONS, callback=lambda e, _: failures.append(e)
        )
    assert producer.flush(JVM_WAIT_SECONDS) == 0
    assert not any(failures)


class Reader(contextlib.AbstractContextManager):
    """Collects the committed records of a topic."""

    def __init__(self, cluster, topic):
        self._messages = []
        config = {"group.id": "reader", "enable.auto.commit": False, "log_level": 0}
        self._consumer = Consumer(config | {"bootstrap.servers": cluster.bootstrap})
        self._consumer.assign([TopicPartition(topic, index, 0) for index in range(PARTITIONS)])

    def __call__(self):
        self._messages += [m for m in self._consumer.consume(10_000, 0.1) if not m.error()]
        return self._messages

    def __exit__(self, *_):
        self._consumer.close()
