"""The listening end: a Flight stream for each worker, which answers a reply with a command."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from threading import Thread
from typing import Any, NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pyarrow import ArrowException, flight

from talweg.engines.parameter_server.coordinator import USE_JOBS, Coordinator, Timeouts
from talweg.engines.parameter_server.messages import RefusedError, read_reply
from talweg.errors import TalwegError

SERVER_NAME = "talweg-server"
WORKER_NAME = "talweg-worker"
_CLOCK_SKEW = timedelta(days=1)
_LIFETIME = timedelta(days=90)
_STOPPING_SECONDS = 10.0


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


@dataclass(frozen=True)
class ConnectionInfo:
    """All that a worker needs to join. Whoever holds it can take part in this fit."""

    host: str
    port: int
    server_certificate: bytes = field(repr=False)
    identity: Identity = field(repr=False)
    timeouts: Timeouts


class ParameterServer(flight.FlightServerBase):  # type: ignore[misc]
    """A client without the workers' secret fails the TLS handshake, so nothing of it is read."""

    def __init__(self, bind_host: str, public_host: str, timeouts: Timeouts) -> None:
        own, workers = new_identity(SERVER_NAME), new_identity(WORKER_NAME)
        self._coordinator: Coordinator | None = None
        super().__init__(
            location(bind_host, 0),
            tls_certificates=[own],
            verify_client=True,
            root_certificates=workers.certificate,
        )
        self.connection = ConnectionInfo(public_host, self.port, own.certificate, workers, timeouts)

    def expect(self, workers: int) -> Coordinator:
        self._coordinator = Coordinator(workers, self.connection.timeouts)
        return self._coordinator

    def do_action(self, context: Any, action: Any) -> list[bytes]:
        """A knock, by which a worker tries its route."""
        return []

    def do_exchange(self, context: Any, descriptor: Any, reader: Any, writer: Any) -> None:
        if (coordinator := self._coordinator) is None:
            raise flight.FlightServerError("refused: no workers are expected")
        for _, metadata in reader:
            body = memoryview(metadata or b"")
            try:
                command = coordinator.answer(read_reply(body)).encode()
            except RefusedError as error:
                raise flight.FlightServerError(f"refused: {error}") from None
            coordinator.count_bytes(len(body) + len(command))
            writer.write_metadata(command)

    def stop(self) -> None:
        if self._coordinator:
            self._coordinator.close()
        # Listening ends at once, but Flight then waits without limit for any frozen client.
        stopping = Thread(target=self.shutdown, name="talweg-server-stop", daemon=True)
        stopping.start()
        stopping.join(_STOPPING_SECONDS)


def location(host: str, port: int) -> str:
    return f"grpc+tls://{f'[{host}]' if ':' in host and '[' not in host else host}:{port}"


@contextmanager
def serving(bind_host: str, public_host: str, timeouts: Timeouts) -> Iterator[ParameterServer]:
    try:
        server = ParameterServer(bind_host, public_host, timeouts)
    except ArrowException as error:
        raise TalwegError(
            f"the parameter server cannot listen on {bind_host}; {USE_JOBS}"
        ) from error
    try:
        yield server
    finally:
        server.stop()
