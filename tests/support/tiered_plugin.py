"""The settings of Aiven's tiered storage plug-in on its file back end, for Kafka and for Klamm."""

from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from support.paths import ROOT
from support.processes import kafka_tool, run

PACKAGE = "io.aiven.kafka.tieredstorage"


def plugin_config(directory):
    """Installs the plug-in if needed, and returns settings whose store is directory/store."""
    store, classes = directory / "store", directory / "classes"
    store.mkdir(parents=True)
    jars = kafka_tool("classpath", "tiered-storage", timeout=900).stdout.strip().split(":")
    run(["javac", "-d", classes, ROOT / "tests" / "support" / "ByteBufferInputStream.java"])
    # The plug-in must log through Kafka's own copy of the logging libraries.
    own_jars = [jar for jar in jars if not Path(jar).name.startswith(("log4j", "slf4j"))]
    return {
        "remote.log.storage.system.enable": True,
        "remote.log.storage.manager.class.name": f"{PACKAGE}.RemoteStorageManager",
        "remote.log.storage.manager.class.path": ":".join([str(classes), *own_jars]),
        # Otherwise a fetch is answered without records if the plug-in takes half a second.
        "remote.fetch.max.wait.ms": 50_000,
        "remote.log.metadata.manager.listener.name": "PLAINTEXT",
        "rlmm.config.remote.log.metadata.topic.replication.factor": 1,
        "rlmm.config.remote.log.metadata.topic.min.isr": 1,
        "rsm.config.storage.backend.class": f"{PACKAGE}.storage.filesystem.FileSystemStorage",
        "rsm.config.storage.root": store,
        "rsm.config.chunk.size": 4 << 20,
    }


def encryption_config(directory, pair="Pair-1"):
    """Writes a new RSA key pair, and returns the settings that encrypt for it."""
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    pem = serialization.Encoding.PEM
    texts = {
        "public": key.public_key().public_bytes(
            pem, serialization.PublicFormat.SubjectPublicKeyInfo
        ),
        "private": key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ),
    }
    config = {
        "rsm.config.encryption.enabled": True,
        "rsm.config.encryption.key.pair.id": pair,
        "rsm.config.encryption.key.pairs": pair,
    }
    for kind, text in texts.items():
        path = directory / f"{pair}-{kind}.pem"
        path.write_bytes(text)
        config[f"rsm.config.encryption.key.pairs.{pair}.{kind}.key.file"] = path
    return config
