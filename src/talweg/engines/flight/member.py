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
from talweg.engines.blas import serial_blas
from talweg.engines.blocks import round_over, total_over
from talweg.engines.flight.board import POLL_SECONDS, USE_JOBS, Patience
from talweg.engines.flight.credentials import SERVER_NAME
from talweg.engines.flight.messages import Duty, News, Order, Report, packed, read_order
from talweg.engines.flight.server import Invitation, location
from talweg.errors import TalwegError
from talweg.tables.rows import Shard
from talweg.training.shards import Arrays, Learner, Steps

Holding = Sequence[Sequence[Shard]]
"""One worker's blocks of each table: the training rows, then any held-out ones."""

_KNOCK_SECONDS = 10.0


@dataclass(frozen=True)
class TotalBrief:
    table: int
    function: Callable[[Shard], Floats]


@dataclass(frozen=True)
class CollectBrief:
    table: int
    function: Callable[[Shard], Arrays]


@dataclass
class RoundsBrief:
    table: int
    learner: Learner
    steps: Steps
    private: Floats
    """The state that a worker keeps to itself from round to round."""


def connect(invitation: Invitation) -> Any:
    client = flight.FlightClient(
        location(invitation.host, invitation.port),
        tls_root_certs=invitation.server_certificate,
        cert_chain=invitation.identity.certificate,
        private_key=invitation.identity.secret,
        override_hostname=SERVER_NAME,
        generic_options=[("grpc.enable_http_proxy", 0)],
    )
    try:
        list(client.do_action("knock", flight.FlightCallOptions(timeout=_KNOCK_SECONDS)))
    except flight.FlightError as error:
        client.close()
        raise TalwegError(
            "a worker has no route to the parameter server on the driver, at "
            f"{invitation.host} port {invitation.port}; {USE_JOBS}"
        ) from error
    return client


class Line:
    """A stream to the server, which costs half of what a call for each report does.

    Flight gives a deadline only to a whole stream, so it is replaced before that can fall.
    """

    def __init__(self, client: Any, patience: Patience) -> None:
        self._client, self._seconds = client, POLL_SECONDS + patience.any_wait
        self._open()

    def _open(self) -> None:
        options = flight.FlightCallOptions(timeout=3 * self._seconds)
        descriptor = flight.FlightDescriptor.for_command(b"reports")
        self._writer, self._reader = self._client.do_exchange(descriptor, options)
        self._renewal = monotonic() + self._seconds

    def ask(self, report: bytes) -> Order:
        if monotonic() > self._renewal:
            self.close()
            self._open()
        self._writer.write_metadata(report)
        try:
            return read_order(memoryview(self._reader.read_chunk().app_metadata))
        except StopIteration:
            self._writer.close()  # This raises the server's reason, if it gave one.
            raise TalwegError("the parameter server hung up") from None

    def close(self) -> None:
        with suppress(flight.FlightError, ArrowException):  # Whatever broke it has been raised.
            self._writer.close()


def take_part(invitation: Invitation, worker: int, holdings: Mapping[int, Holding]) -> None:
    """Work until told to stop. `holdings` has the rows of this worker and of any it deputises."""
    life = secrets.randbits(63)
    briefs: dict[int, Any] = {}
    rows = np.array([_rows(blocks) for blocks in holdings[worker]], np.float64)
    report = Report(News.HELLO, worker, life, values=rows)
    with (
        serial_blas(),
        connect(invitation) as client,
        closing(Line(client, invitation.patience)) as line,
    ):
        while True:
            order = line.ask(report.encode())
            if order.duty == Duty.STOP:
                return
            if order.duty == Duty.ASK_AGAIN:
                report = Report(News.NONE, worker, life)
                continue
            if order.brief:
                briefs[order.shard] = pickle.loads(order.brief)
            values = carry_out(order, briefs[order.shard], holdings[order.shard])
            report = Report(News.RESULT, worker, life, order.shard, order.number, values)
            if order.duty != Duty.TOTAL and not np.isfinite(values).all():
                report = report._replace(news=News.DIVERGED, values=values[:0])


def carry_out(
    order: Order, brief: TotalBrief | CollectBrief | RoundsBrief, holding: Holding
) -> Floats:
    blocks = holding[brief.table]
    if isinstance(brief, TotalBrief):
        return np.ascontiguousarray(total_over(brief.function, blocks), np.float64)
    if isinstance(brief, CollectBrief):
        return packed(list(map(brief.function, blocks)))
    shared = order.values.reshape(-1, brief.private.shape[1])
    held = np.concatenate([shared, brief.private])
    steps = brief.steps.part(order.first_step, order.first_step + brief.steps.tau)
    round_over(brief.learner, blocks, _rows(blocks), steps, held)
    brief.private = held[len(shared) :]
    return held if order.duty == Duty.LAST_ROUND else held[: len(shared)]


def _rows(blocks: Sequence[Shard]) -> int:
    return sum(block.stop - block.start for block in blocks)
