"""A list whose items lie on disk, and take memory only while they are in use."""

import mmap
import pickle
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from tempfile import TemporaryFile, gettempdir
from typing import IO, Generic, NamedTuple, Self, TypeVar

from talweg.errors import TalwegError

Item = TypeVar("Item")

_ALIGNMENT = 64


class _Written(NamedTuple):
    outline: bytes
    """The pickled item, without the contents of its arrays."""
    start: int
    length: int
    arrays: list[slice]


class Spill(Generic[Item]):
    """The first items stay in memory, as long as their arrays fit in `room` bytes.

    The others go to a temporary file that has no name, so the system removes it however the
    process ends. Their arrays come back mapped from that file, and changes to them last.
    """

    def __init__(self, room: int = 0) -> None:
        self.bytes = 0
        self._room = room
        self._kept: list[Item] = []
        self._written: list[Future[_Written]] = []
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="talweg")
        self._file: IO[bytes] | None = None

    def add(self, item: Item) -> None:
        """The item is written while the caller makes the next one."""
        buffers: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(item, protocol=5, buffer_callback=buffers.append)
        arrays = [buffer.raw() for buffer in buffers]
        self.bytes += len(outline) + sum(map(len, arrays))
        if self.bytes <= self._room:
            self._kept.append(item)
            return
        if self._written:
            self._finished(-1)
        self._written.append(self._writer.submit(self._write, outline, arrays))

    def _finished(self, index: int) -> _Written:
        try:
            return self._written[index].result()
        except OSError as error:
            raise TalwegError(
                f"the table does not fit in memory, and writing it to {gettempdir()} "
                f"failed: {error.strerror}; make room there, set TMPDIR to another folder, "
                "or raise --memory"
            ) from error

    def _write(self, outline: bytes, arrays: list[memoryview]) -> _Written:
        file = self._file = self._file or TemporaryFile(prefix="talweg-")  # noqa: SIM115
        file.write(bytes(-file.tell() % mmap.ALLOCATIONGRANULARITY))
        start, places = file.tell(), []
        for array in arrays:
            at = file.tell() - start
            places.append(slice(at, at + len(array)))
            file.write(array)
            file.write(bytes(_ALIGNMENT - len(array) % _ALIGNMENT))
        file.flush()
        return _Written(outline, start, file.tell() - start, places)

    def __len__(self) -> int:
        return len(self._kept) + len(self._written)

    def __getitem__(self, index: int) -> Item:
        if index < len(self._kept):
            return self._kept[index]
        outline, start, length, arrays = self._finished(index - len(self._kept))
        assert self._file is not None
        mapped = memoryview(mmap.mmap(self._file.fileno(), length, offset=start))
        return pickle.loads(outline, buffers=[mapped[place] for place in arrays])

    def __iter__(self) -> Iterator[Item]:
        return map(self.__getitem__, range(len(self)))

    def clear(self) -> None:
        wait(self._written)
        if self._file is not None:
            with suppress(OSError):  # On a full disk, closing fails to write what is not wanted.
                self._file.close()
        self.bytes, self._kept, self._written, self._file = 0, [], [], None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown()
        self.clear()
