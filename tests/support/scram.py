"""Logs in with SCRAM on a raw connection."""

import base64
import hashlib
import hmac

from support.errors import Error


def log_in(client, name, password, *, digest="sha256", extensions=""):
    """Runs a SCRAM exchange, and returns the last response. Checks the server's signature."""
    client.call("sasl_handshake", 1, mechanism=f"SCRAM-SHA-{digest[3:]}")
    first = f"n={name},r=nonce{extensions}"
    reply = client.call("sasl_authenticate", 2, auth_bytes=f"n,,{first}".encode())
    if reply.error_code != Error.NONE:
        return reply
    challenge = reply.auth_bytes.decode()
    fields = dict(field.split("=", 1) for field in challenge.split(","))
    salt, iterations = base64.b64decode(fields["s"]), int(fields["i"])
    salted = hashlib.pbkdf2_hmac(digest, password.encode(), salt, iterations)
    key = hmac.digest(salted, b"Client Key", digest)
    final = f"c=biws,r={fields['r']}"
    transcript = f"{first},{challenge},{final}".encode()
    signature = hmac.digest(hashlib.new(digest, key).digest(), transcript, digest)
    proof = base64.b64encode(bytes(a ^ b for a, b in zip(key, signature, strict=True)))
    reply = client.call("sasl_authenticate", 2, auth_bytes=f"{final},p=".encode() + proof)
    if reply.error_code == Error.NONE:
        expected = hmac.digest(hmac.digest(salted, b"Server Key", digest), transcript, digest)
        assert reply.auth_bytes == b"v=" + base64.b64encode(expected)
    return reply
