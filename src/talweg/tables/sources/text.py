"""A text file as blocks of whole lines in UTF-8, parsed on several threads."""

import codecs
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import TypeVar

import numpy as np

from talweg.errors import TalwegError
from talweg.threads import core_count

Parsed = TypeVar("Parsed")

MAX_LINE_BYTES = 4 << 20
CHUNK_BYTES = 1 << 20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # Statistics cannot tell other code pages apart.
_USUAL_BLOCK = 1 << 20  # It stays in the cache while it is parsed.
_BLOCK_BYTES_A_COLUMN = 8 << 10  # Each column of each block has a fixed cost.
_LARGEST_BLOCK = 8 << 20
_MOST_THREADS = 8  # One thread reads and cuts the text, and cannot feed more.


class Fault(Exception):
    """What is wrong with the line around byte `position` of a block."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(problem)
        self.position = position


def lines_end(text: bytearray) -> int:
    """A final carriage return may yet be followed by its line feed."""
    return text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1


def count_bytes(text: bytes | bytearray, character: str) -> int:
    """Several times as fast as `text.count`, and without the GIL."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(character)))


def block_size(most_bytes: int, columns: int = 1) -> int:
    """The blocks that are being parsed, at several times their size, take little of the budget."""
    quickest = min(max(_USUAL_BLOCK, columns * _BLOCK_BYTES_A_COLUMN), _LARGEST_BLOCK)
    return max(16, min(quickest, most_bytes // (32 * min(core_count(), _MOST_THREADS))))


class TextFile:
    def __init__(
        self, label: str, raw: Callable[[], Iterator[bytes]], encoding: str | None
    ) -> None:
        """`raw` gives the file anew, in chunks of at most `CHUNK_BYTES`."""
        self.label, self._raw, self._encoding = label, raw, encoding

    def head(self, count: int = 300) -> list[bytes]:
        """The first lines, with their ends."""
        lines, taken = [], 0
        for block in self._blocks(1 << 14, 0, lines_end):
            lines += bytes(block).splitlines(keepends=True)
            taken += len(block)
            if len(lines) >= count or taken > 2 * MAX_LINE_BYTES:
                break
        if lines and b"".join(lines[:10]).count(0, 0, 1000) > 10:
            raise self._not_text()
        return lines[:count]

    def parsed(
        self,
        parse: Callable[[bytearray], Parsed],
        size: int,
        start: int = 0,
        cut: Callable[[bytearray], int] = lines_end,
    ) -> Iterator[Parsed]:
        """Parse the text after byte `start`, in order, in blocks of about `size` bytes.

        `cut` says where a block should end. `parse` may raise a `Fault`.
        """
        threads = min(core_count(), _MOST_THREADS)
        ahead: deque[tuple[int, Future[Parsed]]] = deque()

        def first() -> Parsed:
            offset, future = ahead.popleft()
            try:
                return future.result()
            except Fault as fault:
                raise self._error(offset + fault.position, str(fault)) from None

        with ThreadPoolExecutor(threads, thread_name_prefix="talweg") as pool:
            for block in self._blocks(size, start, cut):
                ahead.append((start, pool.submit(parse, block)))
                start += len(block)
                if len(ahead) > 2 * threads:
                    yield first()
            while ahead:
                yield first()

    def _blocks(
        self, size: int, start: int, cut: Callable[[bytearray], int]
    ) -> Iterator[bytearray]:
        text, offset = bytearray(), 0
        for chunk in self._decoded():
            for at in range(max(0, start - offset), len(chunk), size):
                text += memoryview(chunk)[at : at + size]
                if len(text) < size:
                    continue
                if end := cut(text):
                    block, text = text, text[end:]
                    del block[end:]
                    start += end
                    yield block
                elif len(text) > MAX_LINE_BYTES:
                    raise self._error(start, f"is above the limit of {MAX_LINE_BYTES >> 20} MiB")
            offset += len(chunk)
        if text := text.removesuffix(b"\x1a"):  # DOS ends a file so.
            yield text if text.endswith((b"\n", b"\r")) else text + b"\n"

    def _decoded(self) -> Iterator[bytes]:
        """ASCII is the same in every encoding that is detected, so the first other text decides."""
        decoder, offset = None, 0
        for raw in chain(self._raw(), [b""]):
            if decoder is None and (self._encoding or not raw.isascii()):
                self._encoding = self._encoding or self._detected(raw)
                decoder = codecs.getincrementaldecoder(self._encoding)()
            try:
                chunk = decoder.decode(raw, final=not raw).encode() if decoder else raw
            except UnicodeError as error:
                line = self._line(offset) + raw.count(b"\n", 0, getattr(error, "start", 0))
                raise TalwegError(
                    f"line {line} of {self.label} is not in {self._encoding}; "
                    "name the whole file's encoding with --encoding"
                ) from None
            chunk = chunk if offset else chunk.removeprefix(codecs.BOM_UTF8)
            offset += len(chunk)
            yield chunk

    def _detected(self, raw: bytes) -> str:
        from charset_normalizer import from_bytes

        end = len(raw)
        while len(raw) == CHUNK_BYTES and end > 2 and raw[end - 1] > 127:
            end -= 2  # The chunk may end inside a character.
        # With the usual threshold, tables of codes and symbols are taken for no text at all.
        if not (found := from_bytes(raw[:end], cp_isolation=_ENCODINGS, threshold=100)):
            raise self._not_text()
        # Nearly any bytes are valid in a code page, but no text is valid Unicode by chance.
        return max(found, key=lambda match: match.multi_byte_usage).encoding.replace("_", "-")

    def _not_text(self) -> TalwegError:
        return TalwegError(
            f"{self.label} is in no format that is read, nor text in UTF-8, UTF-16 or "
            "Windows-1252; if it is other text, name its --encoding"
        )

    def _error(self, offset: int, problem: str) -> TalwegError:
        return TalwegError(f"line {self._line(offset)} of {self.label} {problem}")

    def _line(self, offset: int) -> int:
        """Counted only when there is an error to report, by reading up to it again."""
        feeds = returns = 0
        chunks = self._decoded()
        while offset > 0 and (chunk := next(chunks, None)) is not None:
            feeds += chunk.count(b"\n", 0, offset)
            returns += chunk.count(b"\r", 0, offset)
            offset -= len(chunk)
        return 1 + (feeds or returns)
