"""A text file as blocks of whole rows in UTF-8, parsed on several threads."""

import codecs
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NoReturn, TypeVar

import numpy as np
import pyarrow as pa

from talweg.errors import TalwegError
from talweg.files import File
from talweg.tables.table import place_in
from talweg.threads import core_count

Parsed = TypeVar("Parsed")

MAX_LINE_BYTES = 4 << 20
SHORT_BYTES = 1 << 19
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # The first that fits: almost anything fits the last.
_CHUNK_BYTES = 1 << 20
_USUAL_BLOCK = 1 << 20  # It stays in the cache while it is parsed.
_BLOCK_BYTES_A_COLUMN = 8 << 10  # Each column of each block has a fixed cost.
_LARGEST_BLOCK = 8 << 20
_HEAD_LINES = 200
_LEAST_HEAD_BYTES = 1 << 14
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
    return max(1, min(quickest, most_bytes // (32 * min(core_count(), _MOST_THREADS))))


class TextFile:
    def __init__(self, file: File) -> None:
        self.label, self._file = file.label, file
        self._codec = COMPRESSIONS.get(Path(file.name).suffix.lower())
        self._encoding: str | None = None

    def head(self) -> list[bytes]:
        """The first lines, with their ends."""
        text, size = b"", _LEAST_HEAD_BYTES
        for chunk in self._chunks():
            text += chunk
            if text.count(0, 0, 1000) > 10:
                raise self._not_text(text)
            while size <= len(text):
                lines = text[:size].splitlines(keepends=True)
                if len(lines) > _HEAD_LINES or size >= 2 * MAX_LINE_BYTES:
                    return lines[:-1]
                size *= 2
        return text.splitlines(keepends=True)

    def short_text(self) -> bytes:
        """All of it, with a final line feed, or nothing if it is long."""
        chunks = self._decoded()
        if len(text := next(chunks)) > SHORT_BYTES or any(chunks):
            return b""
        return text if text.endswith(b"\n") else text + b"\n"

    def place(self, row: int) -> str:
        return place_in(self.label, row)

    def parsed(
        self,
        parse: Callable[[bytearray], Parsed],
        size: int,
        start: int = 0,
        rows_end: Callable[[bytearray], int] = lines_end,
    ) -> Iterator[Parsed]:
        """Parse the text after byte `start`, in order, in blocks of about `size` bytes.

        `rows_end` says where the last whole row of some text ends. `parse` may raise a `Fault`.
        """
        threads = min(core_count(), _MOST_THREADS)
        ahead: deque[tuple[int, Callable[[], Parsed]]] = deque()

        def first() -> Parsed:
            offset, result = ahead.popleft()
            try:
                return result()
            except Fault as fault:
                raise self._error(offset + fault.position, str(fault)) from None

        blocks = self._blocks(size, start, rows_end)
        leading = list(islice(blocks, 2))
        with ThreadPoolExecutor(threads, thread_name_prefix="talweg") as pool:
            for block, is_whole in chain(leading, blocks):
                work = partial(parse if is_whole else _unclosed, block)
                # A lone block is not worth starting a thread.
                ahead.append((start, pool.submit(work).result if len(leading) > 1 else work))
                start += len(block)
                if len(ahead) > 2 * threads:
                    yield first()
            while ahead:
                yield first()

    def _blocks(
        self, size: int, skipped: int, rows_end: Callable[[bytearray], int]
    ) -> Iterator[tuple[bytearray, bool]]:
        """Each with whether its rows are whole, as all are but for an unclosed quote."""
        text, goal = bytearray(), size
        for chunk in self._chunks():
            unread, skipped = memoryview(chunk)[skipped:], max(0, skipped - len(chunk))
            while unread:
                taken = goal - len(text)
                text += unread[:taken]
                unread = unread[taken:]
                if len(text) < goal:
                    break
                if end := rows_end(text):
                    block, text = text, text[end:]
                    del block[end:]
                    yield block, True
                elif len(text) > MAX_LINE_BYTES + 1:
                    yield text, False
                    return
                goal = max(size, 2 * len(text))
        if not text:
            return
        if not text.endswith(b"\n"):
            text += b"\n"
        if end := rows_end(text):
            yield text[:end], True
        if end < len(text):
            yield text[end:], False

    def _chunks(self) -> Iterator[bytes]:
        """Refuses a line above the limit before it has been read to its end."""
        offset = line_start = 0
        for chunk in self._decoded():
            first = min((at for end in b"\n\r" if (at := chunk.find(end)) >= 0), default=len(chunk))
            if offset + first - line_start > MAX_LINE_BYTES:
                raise self._error(line_start, f"is above the limit of {MAX_LINE_BYTES >> 20} MiB")
            if first < len(chunk):
                line_start = offset + max(map(chunk.rfind, b"\n\r")) + 1
            offset += len(chunk)
            yield chunk

    def _decoded(self) -> Iterator[bytes]:
        """ASCII is the same in every encoding, so the first chunk with anything else decides."""
        decoder, offset = None, 0
        for raw in self._raw():
            if decoder is None and not raw.isascii():
                encoding = self._encoding = self._encoding or self._encoding_of(raw)
                decoder = codecs.getincrementaldecoder(encoding)()
            try:
                chunk = decoder.decode(raw, final=not raw).encode() if decoder else raw
            except UnicodeDecodeError as error:
                before = error.object[: error.start].decode(error.encoding, "replace").encode()
                line = self._line(offset) + before.count(b"\n")
                raise TalwegError(
                    f"line {line} of {self.label} is not in {encoding.replace('_', '-')} like "
                    "the lines above it; save the whole file as UTF-8"
                ) from None
            chunk = chunk if offset else chunk.removeprefix(codecs.BOM_UTF8)
            offset += len(chunk)
            yield chunk

    def _raw(self) -> Iterator[bytes]:
        """The last chunk is empty."""
        with self._file.open() as file:
            stream = pa.input_stream(file, compression=self._codec) if self._codec else file
            try:
                yield from iter(lambda: stream.read(_CHUNK_BYTES), b"")
            except OSError as error:
                raise TalwegError(f"{self.label} is damaged or cut off: {error}") from error
        yield b""

    def _encoding_of(self, raw: bytes) -> str:
        import charset_normalizer

        end = len(raw)
        while len(raw) == _CHUNK_BYTES and end > 2 and raw[end - 1] > 127:
            end -= 2  # The chunk may end inside a character, in UTF-8 or in UTF-16.
        matches = charset_normalizer.from_bytes(
            raw[:end],
            cp_isolation=_ENCODINGS,
            threshold=100,  # Tables of codes and symbols look like garbage to a judge of prose.
            preemptive_behaviour=False,
        )
        if not matches:
            raise self._not_text(raw)
        return min((match.encoding for match in matches), key=_ENCODINGS.index)

    def _not_text(self, start: bytes) -> TalwegError:
        if start.startswith(b"PK\3\4"):
            return TalwegError(f"{self.label} is a workbook or a zip archive; save it as CSV")
        return TalwegError(
            f"{self.label} is neither Parquet nor text in UTF-8, UTF-16 or Windows-1252"
        )

    def _error(self, offset: int, problem: str) -> TalwegError:
        return TalwegError(f"line {self._line(offset)} of {self.label} {problem}")

    def _line(self, offset: int) -> int:
        """Counted only when there is an error to report, by reading up to it again."""
        feeds = returns = 0
        chunks = self._decoded()
        while offset > 0 and (chunk := next(chunks, b"")):
            feeds += chunk.count(b"\n", 0, offset)
            returns += chunk.count(b"\r", 0, offset)
            offset -= len(chunk)
        return 1 + (feeds or returns)


def _unclosed(_: bytearray) -> NoReturn:
    raise Fault(0, "opens a quote that is never closed")
