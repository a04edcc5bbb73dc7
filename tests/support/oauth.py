"""An identity provider on loopback: it signs tokens, and serves its keys and a token endpoint."""

import base64
import http.server
import json
import socket
import ssl
import threading
import time

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils

ISSUER = "https://issuer.test"
AUDIENCE = "kafka"


def encode(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _encode_number(number, size=None):
    return encode(number.to_bytes(size or (number.bit_length() + 7) // 8, "big"))


class SigningKey:
    def __init__(self, key_id, algorithm="ES256"):
        self.id = key_id
        self.algorithm = algorithm
        self._bytes = {"ES256": 32, "ES384": 48, "ES512": 66}.get(algorithm)
        curve = {32: ec.SECP256R1, 48: ec.SECP384R1, 66: ec.SECP521R1}.get(self._bytes)
        self._key = (
            ec.generate_private_key(curve()) if curve else rsa.generate_private_key(65537, 2048)
        )

    def jwk(self):
        numbers = self._key.public_key().public_numbers()
        if not self._bytes:
            parts = {"kty": "RSA", "n": _encode_number(numbers.n), "e": _encode_number(numbers.e)}
        else:
            parts = {
                "kty": "EC",
                "crv": f"P-{self._key.curve.key_size}",
                "x": _encode_number(numbers.x, self._bytes),
                "y": _encode_number(numbers.y, self._bytes),
            }
        return {"kid": self.id, "use": "sig", **parts}

    def _sign(self, text):
        digest = getattr(hashes, f"SHA{self.algorithm[2:]}")()
        if self._bytes:
            pair = utils.decode_dss_signature(self._key.sign(text, ec.ECDSA(digest)))
            return b"".join(number.to_bytes(self._bytes, "big") for number in pair)
        pss = padding.PSS(padding.MGF1(digest), digest.digest_size)
        return self._key.sign(text, pss if self.algorithm[0] == "P" else padding.PKCS1v15(), digest)

    def token(self, subject="ann", header=None, **claims):
        """A claim of None is left out."""
        now = int(time.time())
        usual = {"sub": subject, "iss": ISSUER, "aud": AUDIENCE, "iat": now, "exp": now + 3600}
        parts = (
            {"alg": self.algorithm, "kid": self.id, **(header or {})},
            {name: value for name, value in (usual | claims).items() if value is not None},
        )
        text = ".".join(encode(json.dumps(part).encode()) for part in parts)
        return f"{text}.{encode(self._sign(text.encode()))}"


class _Ipv6Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6


class Provider:
    """Serves /keys, and at /token a token for any client whose secret is "secret"."""

    def __init__(self, keys, identity=None, host="127.0.0.1"):
        self.keys = list(keys)
        self.is_broken = False
        self.refuses_tokens = False
        self.token_lifetime = 3600  # In seconds.
        self.granted_count = 0
        self.asked = []  # The Host header and the path of each request.
        is_ipv6 = ":" in host
        server = _Ipv6Server if is_ipv6 else http.server.ThreadingHTTPServer
        self._server = server((host, 0), _Handler)
        self._server.provider = self
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity.pem_path)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.authority = f"{f'[{host}]' if is_ipv6 else host}:{self._server.server_port}"
        self.url = f"http{'s' if identity else ''}://{self.authority}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def jwks(self):
        return {"keys": [key.jwk() for key in self.keys]}

    def broker_config(self):
        return {
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            "sasl.oauthbearer.jwks.endpoint.url": f"{self.url}/keys",
            "sasl.oauthbearer.expected.issuer": ISSUER,
            "sasl.oauthbearer.expected.audience": f"other,{AUDIENCE}",
        }


class _Handler(http.server.BaseHTTPRequestHandler):
    def _answer(self, document):
        self.server.provider.asked.append((self.headers["Host"], self.path))
        body = json.dumps(document).encode()
        self.send_response(500 if self.server.provider.is_broken or not document else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self._answer(self.server.provider.jwks())

    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"]))
        client, secret = base64.b64decode(self.headers["Authorization"][6:]).decode().split(":")
        provider = self.server.provider
        is_known = secret == "secret" and form.startswith(b"grant_type=client_credentials")
        if not is_known or provider.refuses_tokens:
            self._answer({})
            return
        provider.granted_count += 1
        token = provider.keys[0].token(client)
        self._answer({"access_token": token, "expires_in": provider.token_lifetime})

    def log_message(self, *_):
        pass
