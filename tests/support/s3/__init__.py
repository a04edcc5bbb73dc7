"""A real S3 server on loopback, a proxy that makes it fail, and mocks of AWS's credential services.

bucket = s3.bucket()                   # the fixture is an S3Server
with FaultProxy(s3) as proxy:
    node = new_broker(bucket.settings(proxy))
    proxy.inject("unavailable", method="PUT", count=3)
"""

from support.s3.proxy import FaultProxy
from support.s3.server import Bucket, S3Server

__all__ = ["Bucket", "FaultProxy", "S3Server"]
