"""A long-lived worker: it holds rows, and does what the parameter server asks."""

import pickle
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

import numpy as np
from pyarrow import ArrowException, flight

from talweg.arrays import Floats
from talweg.engines.blocks import round_over, total_over
from talweg.engines.parameter_server.coordinator import POLL_SECONDS, USE_JOBS, Timeouts
from talweg.engines.parameter_server.messages import (
    Command,
    CommandKind,
    Reply,
    ReplyKind,
    packed,
    read_command,
)
from talweg.engines.parameter_server.server import SERVER_NAME, ConnectionInfo, location
from talweg.engines.protocol import Steps, WorkerProgram
from talweg.errors import TalwegError
from talweg.matrix.rows import Shard
from talweg.matrix.subsets import Arrays
from talweg.runtime.blas import serial_blas

Holding = Sequence[Sequence[Shard]]
"""One worker's blocks of each table: the training rows, then any held-out ones."""

_KNOCK_SECONDS = 10.0


@dataclass(frozen=True)
class TotalPayload:
    table: int
    function: Callable[[Shard], Floats]


@dataclass(frozen=True)
class CollectPayload:
    table: int
    function: Callable[[Shard], Arrays]


@dataclass
class RoundsPayload:
    table: int
    program: WorkerProgram
    steps: Steps
    private: Floats
    """The state that a worker keeps to itself from round to round."""


def connect(connection: ConnectionInfo) -> Any:
    client = flight.FlightClient(
        location(connection.host, connection.port),
        tls_root_certs=connection.server_certificate,
        cert_chain=connection.identity.certificate,
        private_key=connection.identity.secret,
        override_hostname=SERVER_NAME,
        generic_options=[("grpc.enable_http_proxy", 0)],
    )
    try:
        list(client.do_action("knock", flight.FlightCallOptions(timeout=_KNOCK_SECONDS)))
    except flight.FlightError as error:
        client.close()
        raise TalwegError(
            "a worker has no route to the parameter server on the driver, at "
            f"{connection.host} port {connection.port}; {USE_JOBS}"
        ) from error
    return client


class Stream:
    """A stream to the server, which costs half of what a call for each reply does.

    Flight gives a deadline only to a whole stream, so it is replaced before that can fall.
    """

    def __init__(self, client: Any, timeouts: Timeouts) -> None:
        self._client, self._seconds = client, POLL_SECONDS + timeouts.any_wait
        self._open()

    def _open(self) -> None:
        options = flight.FlightCallOptions(timeout=3 * self._seconds)
        descriptor = flight.FlightDescriptor.for_command(b"reports")
        self._writer, self._reader = self._client.do_exchange(descriptor, options)
        self._renewal = monotonic() + self._seconds

    def ask(self, reply: bytes) -> Command:
        if monotonic() > self._renewal:
            self.close()
            self._open()
        self._writer.write_metadata(reply)
        try:
            return read_command(memoryview(self._reader.read_chunk().app_metadata))
        except StopIteration:
            self._writer.close()  # This raises the server's reason, if it gave one.
            raise TalwegError("the parameter server hung up") from None

    def close(self) -> None:
        with suppress(flight.FlightError, ArrowException):  # Whatever broke it has been raised.
            self._writer.close()


def serve_commands(
    connection: ConnectionInfo, worker: int, holdings: Mapping[int, Holding]
) -> None:
    """Work until told to stop. `holdings` has the rows of this worker and of any it backs up."""
    incarnation = secrets.randbits(63)
    payloads: dict[int, Any] = {}
    rows = np.array([_rows(blocks) for blocks in holdings[worker]], np.float64)
    reply = Reply(ReplyKind.HELLO, worker, incarnation, values=rows)
    with (
        serial_blas(),
        connect(connection) as client,
        closing(Stream(client, connection.timeouts)) as stream,
    ):
        while True:
            command = stream.ask(reply.encode())
            if command.kind == CommandKind.STOP:
                return
            if command.kind == CommandKind.ASK_AGAIN:
                reply = Reply(ReplyKind.NONE, worker, incarnation)
                continue
            if command.payload:
                payloads[command.shard] = pickle.loads(command.payload)
            values = carry_out(command, payloads[command.shard], holdings[command.shard])
            reply = Reply(
                ReplyKind.RESULT, worker, incarnation, command.shard, command.number, values
            )
            if command.kind != CommandKind.TOTAL and not np.isfinite(values).all():
                reply = reply._replace(kind=ReplyKind.DIVERGED, values=values[:0])


def carry_out(
    command: Command, payload: TotalPayload | CollectPayload | RoundsPayload, holding: Holding
) -> Floats:
    blocks = holding[payload.table]
    if isinstance(payload, TotalPayload):
        return np.ascontiguousarray(total_over(payload.function, blocks), np.float64)
    if isinstance(payload, CollectPayload):
        return packed(list(map(payload.function, blocks)))
    shared = command.values.reshape(-1, payload.private.shape[1])
    held = np.concatenate([shared, payload.private])
    steps = payload.steps.part(command.first_step, command.first_step + payload.steps.tau)
    round_over(payload.program, blocks, _rows(blocks), steps, held)
    payload.private = held[len(shared) :]
    return held if command.kind == CommandKind.LAST_ROUND else held[: len(shared)]


def _rows(blocks: Sequence[Shard]) -> int:
    return sum(block.size for block in blocks)
