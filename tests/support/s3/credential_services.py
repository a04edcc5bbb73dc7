"""Mocks STS, a container's credential endpoint and EC2's instance metadata service, on one port."""

import json
import time
from urllib.parse import parse_qsl

from support.s3.http_service import HttpService
from support.s3.signing import Keys
from support.util import unique

ROLE_ARN = "arn:aws:iam::123456789012:role/broker"
TOKEN = "a token+of/the=test"
_ROLES = "/latest/meta-data/iam/security-credentials/"


class CredentialServices(HttpService):
    """Issues new keys, which the FaultProxy then accepts, for each request that carries TOKEN."""

    def __init__(self, proxy):
        super().__init__()
        self.proxy = proxy
        self.lifetime = 3600

    def environment(self, source, directory):
        """The variables that make a process use "web identity", "container" or "instance"."""
        token_file = directory / "token"
        token_file.write_text(TOKEN + "\n")
        return {
            "web identity": {
                "AWS_ENDPOINT_URL_STS": self.url,
                "AWS_ROLE_ARN": ROLE_ARN,
                "AWS_WEB_IDENTITY_TOKEN_FILE": str(token_file),
            },
            "container": {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.url}/container",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(token_file),
            },
            "instance": {
                "AWS_EC2_METADATA_SERVICE_ENDPOINT": self.url,
                "AWS_EC2_METADATA_DISABLED": "false",
            },
        }[source]

    def _issue(self, token_name):
        keys = Keys(unique("key"), unique("secret"), unique("token"))
        self.proxy.issued[keys.id] = keys
        expires = time.gmtime(time.time() + self.lifetime)
        return {
            "AccessKeyId": keys.id,
            "SecretAccessKey": keys.secret,
            token_name: keys.token,
            "Expiration": time.strftime("%Y-%m-%dT%H:%M:%SZ", expires),
        }

    def _assume_role(self, form):
        if (form.get("RoleArn"), form.get("WebIdentityToken")) != (ROLE_ARN, TOKEN):
            error = "<Error><Code>InvalidIdentityToken</Code></Error>"
            return 400, f"<ErrorResponse>{error}</ErrorResponse>"
        xml = "".join(f"<{k}>{v}</{k}>" for k, v in self._issue("SessionToken").items())
        for name in ("Credentials", f"{form['Action']}Result", f"{form['Action']}Response"):
            xml = f"<{name}>{xml}</{name}>"
        return 200, xml

    def _answer(self, exchange):
        headers = exchange.lower_headers
        if exchange.command == "POST":
            return self._assume_role(dict(parse_qsl(exchange.body.decode())))
        if exchange.command == "PUT" and "x-aws-ec2-metadata-token-ttl-seconds" in headers:
            return 200, TOKEN
        name = "authorization" if exchange.path == "/container" else "x-aws-ec2-metadata-token"
        if headers.get(name) != TOKEN:
            return 401, ""
        if exchange.path in ("/container", _ROLES + "broker"):
            return 200, json.dumps(self._issue("Token"))
        return (200, "broker") if exchange.path == _ROLES else (404, "")

    def serve(self, exchange):
        status, text = self._answer(exchange)
        exchange.reply(status, text.encode())
