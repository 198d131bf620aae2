"""One fit's keys. TLS proves the server to its workers, and the workers to their server."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

SERVER_NAME = "talweg-server"
WORKER_NAME = "talweg-worker"
_CLOCK_SKEW = timedelta(days=1)
_LIFETIME = timedelta(days=90)


class Identity(NamedTuple):
    """A self-signed certificate and its secret key, as PEM. Neither is ever written to a file."""

    certificate: bytes
    secret: bytes


def new_identity(name: str) -> Identity:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    return Identity(certificate.public_bytes(pem), secret)
