"""Runs MinIO, which checks signatures, checksums and part sizes as S3 does."""

import http.client
import os
import subprocess
from contextlib import closing
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from support.paths import CACHE, ROOT
from support.ports import release_port, reserve_port
from support.processes import run, spawn
from support.s3.signing import REGION, Keys, sign
from support.util import file_lock, unique, wait_until


def _program():
    with file_lock(CACHE / "s3.lock"):
        script = '. "$0" && need_conda s3 minio-server=2025.01.20'
        run(["bash", "-ec", script, ROOT / "scripts" / "lib.sh"], timeout=900)
    return CACHE / "s3" / "bin" / "minio"


class S3Server:
    """A context manager. Buckets can also be addressed as BUCKET.localhost."""

    keys = Keys("klamm-test-key", "klamm/test+secret")

    def __init__(self, directory):
        self.directory = directory
        self.port = reserve_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._process = None

    def __enter__(self):
        (self.directory / "data").mkdir(parents=True)
        environment = {
            "HOME": str(self.directory),
            "PATH": os.environ["PATH"],
            "MINIO_ROOT_USER": self.keys.id,
            "MINIO_ROOT_PASSWORD": self.keys.secret,
            "MINIO_SITE_REGION": REGION,
            "MINIO_DOMAIN": "localhost",
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        with (self.directory / "log").open("wb") as log:
            self._process = spawn(
                [_program(), "server", f"--address=127.0.0.1:{self.port}", self.directory / "data"],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_until(self._is_ready, "the S3 server to start")
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        release_port(self.port)

    def _is_ready(self):
        assert self._process.poll() is None, (self.directory / "log").read_text()
        try:
            return self.request("GET", "/")[0] == 200
        except OSError:
            return False

    def request(self, method, target, body=None):
        """Returns the status and the body."""
        headers = sign(self.keys, method, target, f"127.0.0.1:{self.port}")
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, target, body, headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

    def bucket(self):
        """Creates a bucket."""
        bucket = Bucket(self, unique("bucket"))
        bucket.call("PUT")
        return bucket


class Bucket:
    def __init__(self, server, name):
        self.server = server
        self.name = name

    def settings(self, through=None, prefix="cluster"):
        """A broker's settings for this bucket, reached through a FaultProxy if one is given."""
        return {
            "klamm.tiered.url": f"s3://{self.name}/{prefix}",
            "rsm.config.storage.s3.endpoint.url": (through or self.server).url,
            "rsm.config.storage.aws.access.key.id": self.server.keys.id,
            "rsm.config.storage.aws.secret.access.key": self.server.keys.secret,
        }

    def call(self, method, key="", body=None, **query):
        target = f"/{self.name}/{quote(key)}?{urlencode(query, quote_via=quote)}".rstrip("?")
        status, reply = self.server.request(method, target, body)
        assert status < 300, reply
        return reply

    def get(self, key):
        return self.call("GET", key)

    def put(self, key, body):
        self.call("PUT", key, body)

    def delete(self, key):
        self.call("DELETE", key)

    def keys(self, prefix=""):
        found, query = [], {"list-type": 2, "prefix": prefix}
        while True:
            page = ElementTree.fromstring(self.call("GET", **query))
            found += [key.text for key in page.iterfind("{*}Contents/{*}Key")]
            query["continuation-token"] = page.findtext("{*}NextContinuationToken")
            if not query["continuation-token"]:
                return found

    def unfinished_uploads(self, prefix=""):
        """The keys of multipart uploads. MinIO takes only a whole key, or nothing, as prefix."""
        page = ElementTree.fromstring(self.call("GET", uploads="", prefix=prefix))
        return [key.text for key in page.iterfind("{*}Upload/{*}Key")]
