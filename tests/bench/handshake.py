"""Measures what a secure connection costs the broker, on Klamm and on Kafka.

The targets: connecting, a full TLS 1.3 handshake, a SCRAM-SHA-256 login and a first Produce take a
third of Kafka's CPU or less, and an idle TLS connection holds under 32 KB.

Much of the cost depends on the key exchange, so the client offers only X25519, which the Java
client and OpenSSL both prefer by default. The certificate has a P-256 key."""

import base64
import functools
import hashlib
import hmac
import secrets
import sys

from bench.measure import alternate, cpu_during, default_options, new_node_manager, resident_bytes
from bench.report import Comparison, new_parser
from support.errors import Error
from support.logins import jaas
from support.pki import new_authority
from support.records import build_batch

LISTENERS = {"OPEN": "PLAINTEXT", "SECURE": "SASL_SSL"}
MECHANISM, USER, PASSWORD = "SCRAM-SHA-256", "bench", "bench-secret"
CREDENTIAL = f"{MECHANISM}=[name={USER},password={PASSWORD}]"
BATCH = build_batch([b"x" * 100])
MIN_CPU_RATIO = 3
MAX_IDLE_KB = 32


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


def cpu_per_connection(node, context, count):
    def work():
        for _ in range(count):
            connect_and_produce(node, context).close()

    return (cpu_during(work, node)[0] / count,)


def bytes_per_idle_connection(node, context, count):
    connect_and_produce(node, context).close()
    before = resident_bytes(node)
    clients = [connect_and_produce(node, context) for _ in range(count)]
    size = (resident_bytes(node) - before) / count
    for client in clients:
        client.close()
    return size


def start(manager, kind, identity):
    config = identity.broker_config() | {
        "sasl.enabled.mechanisms": MECHANISM,
        f"listener.name.secure.{MECHANISM.lower()}.sasl.jaas.config": jaas(MECHANISM),
    }
    options = {}
    if kind == "kafka":
        options["format_arguments"] = ["--add-scram", CREDENTIAL]
    else:
        config["klamm.scram.initial.credentials"] = CREDENTIAL
    node = manager.broker(listeners=LISTENERS, **default_options(kind, config), **options)
    node.connect().create_topic("bench")
    return node


def main():
    parser = new_parser(__doc__, rows=["memory", "cpu"], warms=True)
    parser.add_argument("--connections", type=int, default=1000, help="in each round")
    parser.add_argument("--group", default="X25519", help="the key exchange, such as secp384r1")
    options = parser.parse_args()

    table = Comparison()
    with new_node_manager() as (manager, directory):
        identity = new_authority(directory).issue()
        context = identity.client_context()
        context.set_ecdh_curve(options.group)
        nodes = {kind: start(manager, kind, identity) for kind in options.kinds}
        # Only Klamm is measured: the JVM reserves its heap up front, so Kafka's resident memory
        # does not reflect its connections.
        if "memory" in options.rows and "klamm" in nodes:
            size = bytes_per_idle_connection(nodes["klamm"], context, options.connections)
            title = "Memory per idle TLS connection, KB"
            table.compare(title, {"klamm": [size]}, 1e-3, below=MAX_IDLE_KB)
        if "cpu" in options.rows:
            contenders = {
                kind: functools.partial(cpu_per_connection, node, context, options.connections)
                for kind, node in nodes.items()
            }
            (figures,) = alternate(contenders, options.rounds, options.patience)
            title = f"CPU per connect, TLS 1.3 with {options.group}, SCRAM and first produce, µs"
            table.compare(title, figures, 1e6, ratio=MIN_CPU_RATIO)
    return table.exit_status


if __name__ == "__main__":
    sys.exit(main())
