"""What passes between the server and a worker: a fixed header, then float64 values.

Only orders hold pickles. The server reads nothing from a worker but numbers.
"""

import io
import struct
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from talweg.arrays import Floats
from talweg.training.shards import Arrays

MOST_VALUES = 1 << 27
"""In one report: a gigabyte, which is half of what a gRPC message can hold."""

_REPORT = struct.Struct("<iiiiqq")
_ORDER = struct.Struct("<iiqqq")
NO_VALUES = np.empty(0)


class RefusedError(ValueError):
    """A report that no sound worker would send. It changes nothing."""


class News(IntEnum):
    HELLO = 0
    """The values are the worker's rows in each table."""
    NONE = 1
    RESULT = 2
    DIVERGED = 3
    """In place of an update that is not finite."""


class Duty(IntEnum):
    STOP = 0
    ASK_AGAIN = 1
    TOTAL = 2
    ROUND = 3
    LAST_ROUND = 4
    """A round whose result includes the state that the worker keeps to itself."""


class Report(NamedTuple):
    """A worker's result for its last order, which also asks for the next."""

    news: News
    worker: int
    life: int
    """Tells this process from any other that has been the same worker."""
    shard: int = 0
    order: int = 0
    values: Floats = NO_VALUES

    def encode(self) -> bytes:
        fields = self.news, self.worker, self.shard, self.values.size, self.life, self.order
        return b"".join([_REPORT.pack(*fields), self.values.data])


def read_report(body: memoryview) -> Report:
    if len(body) < _REPORT.size:
        raise RefusedError("malformed report: it has no header")
    news, worker, shard, count, life, order = _REPORT.unpack_from(body)
    if count > MOST_VALUES:
        raise RefusedError(f"oversized report: it has more than {MOST_VALUES:,} values")
    if not 0 <= news < len(News) or len(body) != _REPORT.size + 8 * count:
        raise RefusedError("malformed report: its header does not describe it")
    values = np.frombuffer(body, np.float64, offset=_REPORT.size)
    return Report(News(news), worker, life, shard, order, values)


class Order(NamedTuple):
    duty: Duty
    shard: int = 0
    """Whose rows to use: the worker's own, or those of the worker that it stands in for."""
    number: int = 0
    first_step: int = 0
    values: Floats = NO_VALUES
    brief: bytes | memoryview = b""
    """A pickle of what to compute. It is empty if this worker has had it for this shard."""

    def encode(self) -> bytes:
        fields = self.duty, self.shard, self.number, self.first_step, self.values.size
        return b"".join([_ORDER.pack(*fields), self.values.data, self.brief])


def read_order(body: memoryview) -> Order:
    duty, shard, number, first_step, count = _ORDER.unpack_from(body)
    values = np.frombuffer(body, np.float64, count, _ORDER.size)
    return Order(Duty(duty), shard, number, first_step, values, body[_ORDER.size + 8 * count :])


def packed(parts: list[Arrays]) -> Floats:
    """Arrays of any shape as a report's values: their count, then each in NumPy's format."""
    stream = io.BytesIO()
    for array in [np.array(list(map(len, parts))), *(x for part in parts for x in part)]:
        np.save(stream, array)
    stream.write(bytes(-stream.tell() % 8))
    return np.frombuffer(stream.getbuffer(), np.float64)


def unpacked(values: Floats) -> list[Arrays]:
    stream = io.BytesIO(values.tobytes())
    return [[np.load(stream) for _ in range(count)] for count in np.load(stream)]
