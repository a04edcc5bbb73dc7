"""AWS's Signature Version 4, to call the S3 server and to check Klamm's signatures."""

import hashlib
import hmac
import re
import time
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote

REGION = "us-east-1"
_AUTHORIZATION = re.compile(r"Credential=([^/]+)/([^,]+), ?SignedHeaders=([^,]+), ?Signature=(\w+)")


class Keys(NamedTuple):
    id: str
    secret: str
    token: str | None = None


def _signature(secret, scope, method, target, headers):
    """headers holds the signed ones, with names in lower case."""
    path, _, query = target.partition("?")
    pairs = parse_qsl(query, keep_blank_values=True)
    request = [
        method,
        quote(unquote(path)),
        "&".join(sorted(f"{quote(name, '')}={quote(value, '')}" for name, value in pairs)),
        "".join(f"{name}:{headers[name]}\n" for name in sorted(headers)),
        ";".join(sorted(headers)),
        headers["x-amz-content-sha256"],
    ]
    digest = hashlib.sha256("\n".join(request).encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for step in [
        *scope.split("/"),
        f"AWS4-HMAC-SHA256\n{headers['x-amz-date']}\n{scope}\n{digest}",
    ]:
        key = hmac.digest(key, step.encode(), "sha256")
    return key.hex()


def sign(keys, method, target, host, now=None):
    """The headers that authorise a request."""
    date = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    scope = f"{date[:8]}/{REGION}/s3/aws4_request"
    headers = {"host": host, "x-amz-content-sha256": "UNSIGNED-PAYLOAD", "x-amz-date": date}
    return headers | {
        "authorization": f"AWS4-HMAC-SHA256 Credential={keys.id}/{scope}, "
        f"SignedHeaders={';'.join(sorted(headers))}, "
        f"Signature={_signature(keys.secret, scope, method, target, headers)}"
    }


def access_key_id(headers):
    match = _AUTHORIZATION.search(headers.get("authorization", ""))
    return match and match[1]


def is_signed_by(keys, method, target, headers):
    """As strict as AWS: the host and every x-amz- header must be signed."""
    _, scope, names, signature = _AUTHORIZATION.search(headers["authorization"]).groups()
    signed = {name: headers[name] for name in names.split(";")}
    return (
        all(name in signed for name in headers if name == "host" or name.startswith("x-amz-"))
        and headers.get("x-amz-security-token") == keys.token
        and signature == _signature(keys.secret, scope, method, target, signed)
    )
