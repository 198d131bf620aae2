"""What passes between the server and a worker: a fixed header, then float64 values.

Only commands hold pickles. The server reads nothing from a worker but numbers.
"""

import io
import struct
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from talweg.arrays import Floats
from talweg.matrix.subsets import Arrays

MOST_VALUES = 1 << 27
"""In one reply: a gigabyte, which is half of what a gRPC message can hold."""

_REPLY = struct.Struct("<iiiiqq")
_COMMAND = struct.Struct("<iiqqq")
NO_VALUES = np.empty(0)


class RefusedError(ValueError):
    """A reply that no sound worker would send. It changes nothing."""


class ReplyKind(IntEnum):
    HELLO = 0
    """The values are the worker's rows in each table."""
    NONE = 1
    RESULT = 2
    DIVERGED = 3
    """In place of an update that is not finite."""


class CommandKind(IntEnum):
    STOP = 0
    ASK_AGAIN = 1
    TOTAL = 2
    ROUND = 3
    LAST_ROUND = 4
    """A round whose result includes the state that the worker keeps to itself."""


class Reply(NamedTuple):
    """A worker's result for its last command, which also asks for the next."""

    kind: ReplyKind
    worker: int
    incarnation: int
    """Tells this process from any other that has been the same worker."""
    shard: int = 0
    command: int = 0
    values: Floats = NO_VALUES

    def encode(self) -> bytes:
        fields = (
            self.kind,
            self.worker,
            self.shard,
            self.values.size,
            self.incarnation,
            self.command,
        )
        return b"".join([_REPLY.pack(*fields), self.values.data])


def read_reply(body: memoryview) -> Reply:
    if len(body) < _REPLY.size:
        raise RefusedError("malformed reply: it has no header")
    kind, worker, shard, count, incarnation, command = _REPLY.unpack_from(body)
    if count > MOST_VALUES:
        raise RefusedError(f"oversized reply: it has more than {MOST_VALUES:,} values")
    if not 0 <= kind < len(ReplyKind) or len(body) != _REPLY.size + 8 * count:
        raise RefusedError("malformed reply: its header does not describe it")
    values = np.frombuffer(body, np.float64, offset=_REPLY.size)
    return Reply(ReplyKind(kind), worker, incarnation, shard, command, values)


class Command(NamedTuple):
    kind: CommandKind
    shard: int = 0
    """Whose rows to use: the worker's own, or those of the worker that it stands in for."""
    number: int = 0
    first_step: int = 0
    values: Floats = NO_VALUES
    payload: bytes | memoryview = b""
    """A pickle of what to compute. It is empty if this worker has had it for this shard."""

    def encode(self) -> bytes:
        fields = self.kind, self.shard, self.number, self.first_step, self.values.size
        return b"".join([_COMMAND.pack(*fields), self.values.data, self.payload])


def read_command(body: memoryview) -> Command:
    kind, shard, number, first_step, count = _COMMAND.unpack_from(body)
    values = np.frombuffer(body, np.float64, count, _COMMAND.size)
    return Command(
        CommandKind(kind), shard, number, first_step, values, body[_COMMAND.size + 8 * count :]
    )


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
