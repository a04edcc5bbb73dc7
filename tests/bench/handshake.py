"""Measures what a secure connection costs the broker, beside Apache Kafka.

The targets: connecting, a full TLS 1.3 handshake, a SCRAM-SHA-256 login and a first Produce take
3x less of the broker's CPU than of Kafka's, and an idle TLS connection holds under 32 KB.

The key exchange is the one that the host's OpenSSL configuration prefers, and decides much of the
cost: P-384 is slow in OpenSSL 3.0. `openssl s_client -brief` shows which is in use.
"""

import argparse
import base64
import functools
import hashlib
import hmac
import secrets
import statistics
import sys

from bench.measure import as_shipped, cpu_seconds, new_lab, resident_bytes, spread, verdict, warmed
from support.errors import Error
from support.logins import jaas
from support.pki import new_authority
from support.records import build_batch

LISTENERS = {"OPEN": "PLAINTEXT", "SECURE": "SASL_SSL"}
MECHANISM, USER, PASSWORD = "SCRAM-SHA-256", "bench", "bench-secret"
CREDENTIAL = f"{MECHANISM}=[name={USER},password={PASSWORD}]"
BATCH = build_batch([b"x" * 100])
MIN_CPU_RATIO = 3
MAX_IDLE_BYTES = 32_000


@functools.cache
def client_key(salt, iterations):
    salted = hashlib.pbkdf2_hmac("sha256", PASSWORD.encode(), base64.b64decode(salt), iterations)
    return hmac.digest(salted, b"Client Key", "sha256")


def log_in(client):
    def exchange(message):
        reply = client.call("sasl_authenticate", 2, auth_bytes=message.encode())
        assert reply.error_code == Error.NONE, reply
        return reply.auth_bytes.decode()

    client.call("sasl_handshake", 1, mechanism=MECHANISM)
    first = f"n={USER},r={secrets.token_hex(12)}"
    challenge = exchange(f"n,,{first}")
    fields = dict(field.split("=", 1) for field in challenge.split(","))
    final = f"c=biws,r={fields['r']}"
    key = client_key(fields["s"], int(fields["i"]))
    signed = f"{first},{challenge},{final}".encode()
    signature = hmac.digest(hashlib.sha256(key).digest(), signed, "sha256")
    proof = bytes(a ^ b for a, b in zip(key, signature, strict=True))
    exchange(f"{final},p={base64.b64encode(proof).decode()}")


def connect_and_produce(node, context):
    client = node.connect("SECURE", tls=context)
    client.call("api_versions", 0)
    log_in(client)
    assert client.produce("bench", BATCH, acks=1).error_code == Error.NONE
    return client


def cpu_per_connection(node, context, options):
    def one_round():
        before = cpu_seconds(node)
        for _ in range(options.connections):
            connect_and_produce(node, context).close()
        return (cpu_seconds(node) - before) / options.connections

    figures = warmed(one_round, options.rounds)
    print(f"{node.kind}: {spread(figures, 1e6)} us of CPU for each connection")
    return statistics.median(figures)


def bytes_per_idle_connection(node, context, count):
    before = resident_bytes(node)
    clients = [connect_and_produce(node, context) for _ in range(count)]
    size = (resident_bytes(node) - before) / count
    for client in clients:
        client.close()
    print(f"{node.kind}: {size / 1000:.1f} KB resident for each of {count} idle connections")
    return size


def start(lab, kind, identity):
    config = identity.broker_config() | {
        "sasl.enabled.mechanisms": MECHANISM,
        f"listener.name.secure.{MECHANISM.lower()}.sasl.jaas.config": jaas(MECHANISM),
    }
    options = {}
    if kind == "kafka":
        options["format_arguments"] = ["--add-scram", CREDENTIAL]
    else:
        config["klamm.scram.initial.credentials"] = CREDENTIAL
    node = lab.broker(listeners=LISTENERS, **as_shipped(kind, config), **options)
    node.connect().create_topic("bench")
    return node


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--connections", type=int, default=3000, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--without-kafka", action="store_true")
    options = parser.parse_args()

    with new_lab() as (lab, directory):
        identity = new_authority(directory).issue()
        context = identity.client_context()
        klamm = start(lab, "klamm", identity)
        connect_and_produce(klamm, context).close()
        is_met = bytes_per_idle_connection(klamm, context, options.connections) < MAX_IDLE_BYTES
        ours = cpu_per_connection(klamm, context, options)
        if not options.without_kafka:
            ratio = cpu_per_connection(start(lab, "kafka", identity), context, options) / ours
            print(f"Klamm takes {ratio:.1f}x less CPU")
            is_met = is_met and ratio >= MIN_CPU_RATIO
    return verdict(is_met)


if __name__ == "__main__":
    sys.exit(main())
