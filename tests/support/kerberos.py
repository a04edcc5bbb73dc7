"""An MIT Kerberos realm on loopback, with all of its files in one directory."""

import os
import socket
import subprocess

from support.ports import release_port, reserve_port
from support.processes import require_program, run, spawn
from support.util import wait_until

REALM = "KLAMM.TEST"

_CONFIG = """
[libdefaults]
default_realm = {realm}
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
udp_preference_limit = 1
[realms]
{realm} = {{
  kdc = 127.0.0.1:{port}
  kdc_listen = 127.0.0.1:{port}
  kdc_tcp_listen = 127.0.0.1:{port}
  database_name = {directory}/principals
  key_stash_file = {directory}/stash
}}
[logging]
kdc = FILE:{directory}/kdc.log
"""


class Realm:
    def __init__(self, directory):
        require_program("krb5kdc", "krb5-kdc")
        require_program("kadmin.local", "krb5-admin-server")
        require_program("kinit", "krb5-user")
        self.directory = directory
        self.config_path = directory / "krb5.conf"
        self._port = reserve_port()
        self.config_path.write_text(
            _CONFIG.format(realm=REALM, port=self._port, directory=directory)
        )
        self.env = {
            "KRB5_CONFIG": str(self.config_path),
            "KRB5_KDC_PROFILE": str(self.config_path),
            "KRB5RCACHEDIR": str(directory),
            "KRB5CCNAME": f"FILE:{directory}/tickets",
        }

    def run(self, *command, **options):
        return run(command, env=os.environ | self.env, **options)

    def __enter__(self):
        self.run("kdb5_util", "create", "-s", "-P", "master")
        self._kdc = spawn(["krb5kdc", "-n"], env=os.environ | self.env, stderr=subprocess.DEVNULL)

        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self._port)) == 0

        wait_until(is_listening, "the KDC to listen")
        return self

    def __exit__(self, *_):
        self._kdc.kill()
        self._kdc.wait()
        release_port(self._port)

    def keytab(self, *principals):
        """Returns a keytab with the principals' keys. The first call adds the principals."""
        path = self.directory / f"{principals[0].replace('/', '_')}.keytab"
        for principal in () if path.exists() else principals:
            self.run("kadmin.local", "addprinc", "-randkey", principal)
            self.run("kadmin.local", "ktadd", "-k", path, principal)
        return path
