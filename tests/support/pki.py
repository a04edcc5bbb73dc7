"""Generates test certificates and their key stores."""

import datetime
import ipaddress
import ssl
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12

from support.util import unique

PEM = serialization.Encoding.PEM


@dataclass
class Identity:
    """A key with its chain. pem_path holds both, and ca_path the root alone."""

    key: ec.EllipticCurvePrivateKey
    chain: list
    pem_path: Path
    ca_path: Path

    @property
    def certificate(self):
        return self.chain[0]

    def key_pem(self, password=None):
        encryption = (
            serialization.BestAvailableEncryption(password.encode())
            if password
            else serialization.NoEncryption()
        )
        return self.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, encryption).decode()

    def chain_pem(self):
        return "".join(certificate.public_bytes(PEM).decode() for certificate in self.chain)

    def pkcs12(self, password):
        path = self.pem_path.with_suffix(".p12")
        encryption = serialization.BestAvailableEncryption(password.encode())
        path.write_bytes(
            pkcs12.serialize_key_and_certificates(
                b"key", self.key, self.certificate, self.chain[1:], encryption
            )
        )
        return path

    def issue(self, subject="CN=broker", *, hosts=("127.0.0.1", "localhost"), **options):
        """Issues a certificate signed by this identity. The options are days (negative for an
        expired certificate), is_authority, and usages (a list of extended key usage OIDs)."""
        return _new_identity(self.pem_path.parent, subject, self, hosts, **options)

    def broker_config(self):
        """Settings for a node that presents this certificate and trusts its root."""
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.pem_path,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_path,
        }

    def client_context(self, client_identity=None):
        """Returns an ssl.SSLContext that trusts this identity's root, and presents client_identity
        if given."""
        context = ssl.create_default_context(cafile=self.ca_path)
        if client_identity:
            context.load_cert_chain(client_identity.pem_path)
        return context


def new_authority(directory, subject="CN=root"):
    return _new_identity(directory, subject, None, (), is_authority=True)


def _alternative_name(host):
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _new_identity(directory, subject, issuer, hosts, *, days=30, is_authority=False, usages=None):
    key = ec.generate_private_key(ec.SECP256R1())
    signer = issuer.key if issuer else key
    name = x509.Name.from_rfc4514_string(subject, {"E": x509.NameOID.EMAIL_ADDRESS})
    now = datetime.datetime.now(datetime.UTC)
    builder = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(issuer.certificate.subject if issuer else name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=60))
        .not_valid_after(now + datetime.timedelta(days=days))
        .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False
        )
    )
    if is_authority:
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        builder = builder.add_extension(usage, critical=True)
    elif hosts:
        names = x509.SubjectAlternativeName([_alternative_name(host) for host in hosts])
        builder = builder.add_extension(names, critical=False)
    if usages:
        builder = builder.add_extension(x509.ExtendedKeyUsage(usages), critical=False)
    certificate = builder.sign(signer, hashes.SHA256())

    # As is usual, a chain does not include the root certificate.
    above = (
        issuer.chain if issuer and issuer.certificate.issuer != issuer.certificate.subject else []
    )
    path = directory / f"{unique('identity')}.pem"
    ca_path = issuer.ca_path if issuer else path.with_suffix(".crt")
    identity = Identity(key, [certificate, *above], path, ca_path)
    path.write_text(identity.key_pem() + identity.chain_pem())
    if not issuer:
        ca_path.write_text(identity.chain_pem())
    return identity
