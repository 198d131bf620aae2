"""A text file as blocks of whole lines in UTF-8, parsed on several threads."""

import codecs
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from charset_normalizer import from_bytes

from talweg.errors import TalwegError, quoted
from talweg.runtime.threads import core_count

Parsed = TypeVar("Parsed")

MAX_LINE_BYTES = 4 << 20
CHUNK_BYTES = 1 << 20
_USUAL_BLOCK = 1 << 20  # It stays in the cache while it is parsed.
_BLOCK_BYTES_A_COLUMN = 8 << 10  # Each column of each block has a fixed cost.
_LARGEST_BLOCK = 8 << 20
_MOST_THREADS = 8  # One thread reads and cuts the text, and cannot feed more.
_ADVICE = "if it is text, name the whole file's encoding with --encoding"


def block_size(most_bytes: int, columns: int = 1) -> int:
    """The blocks that are being parsed, at several times their size, take little of the budget."""
    quickest = min(max(_USUAL_BLOCK, columns * _BLOCK_BYTES_A_COLUMN), _LARGEST_BLOCK)
    return max(16, min(quickest, most_bytes // (32 * min(core_count(), _MOST_THREADS))))


def encoding_of(chunks: Iterator[bytes], label: str) -> str:
    """Of those that spreadsheets write, the one that the file's first lines are valid in."""
    start = b"".join(islice(chunks, MAX_LINE_BYTES // CHUNK_BYTES))
    if next(chunks, None):  # A character takes two bytes in UTF-16.
        start = start[: _lines_end(start) // 2 * 2]
    # No sample is taken for statistics: those are made for prose, and garble tables.
    found = from_bytes(
        start, 1, 0, cp_isolation=["utf_8", "utf_16", "cp1252"], preemptive_behaviour=False
    ).best()
    if not found or str(found).count("\0", 0, 1000) > 10:
        raise TalwegError(f"{label} is in no format that is read; {_ADVICE}")
    return found.encoding


class TextFile:
    def __init__(self, label: str, raw: Callable[[], Iterator[bytes]], encoding: str) -> None:
        """`raw` gives the file anew, in chunks."""
        self.label, self._raw, self._encoding = label, raw, codecs.lookup(encoding).name

    def head(self, count: int) -> list[bytes]:
        """The first lines, with their ends."""
        lines, taken = list[bytes](), 0
        for block in self._blocks(1 << 14, 0):
            self._checked(len, block, taken)
            lines += bytes(block).splitlines(keepends=True)
            taken += len(block)
            if len(lines) >= count or taken > 2 * MAX_LINE_BYTES:
                break
        return lines[:count]

    def parsed(
        self, parse: Callable[[bytearray], Parsed], size: int, start: int = 0
    ) -> Iterator[Parsed]:
        """Parse the text after byte `start`, in order, in blocks of about `size` bytes.

        If `parse` raises a `ValueError`, its text completes a sentence about the line at fault.
        """
        threads = min(core_count(), _MOST_THREADS)
        ahead: deque[Future[Parsed]] = deque()
        with ThreadPoolExecutor(threads, thread_name_prefix="talweg") as pool:
            for block in self._blocks(size, start):
                ahead.append(pool.submit(self._checked, parse, block, start))
                start += len(block)
                if len(ahead) > 2 * threads:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _checked(self, parse: Callable[[bytearray], Parsed], text: bytearray, start: int) -> Parsed:
        """A faulty line is found by bisection, so no parser has to keep track of its place."""

        def problem(count: int) -> str:
            try:
                (first := bytearray().join(lines[: count + 1])).decode()
                parse(first)
            except UnicodeError:
                return f"is not in {self._encoding}; {_ADVICE}"
            except ValueError as error:
                return f"{error}: {quoted(lines[count].decode().strip())}"
            return ""

        try:
            text.decode()
            return parse(text)
        except ValueError:
            lines = text.splitlines(keepends=True)
            at = bisect_left(range(len(lines) - 1), True, key=lambda at: bool(problem(at)))
            raise self._error(start + sum(map(len, lines[:at])), problem(at)) from None

    def _blocks(self, size: int, start: int) -> Iterator[bytearray]:
        text, offset = bytearray(), 0
        for chunk in self._chunks():
            for at in range(max(0, start - offset), len(chunk), size):
                text += memoryview(chunk)[at : at + size]
                if len(text) >= size and (end := _lines_end(text)):
                    block, text = text, text[end:]
                    del block[end:]
                    start += end
                    yield block
                elif len(text) > MAX_LINE_BYTES and not _lines_end(text):
                    raise self._error(start, f"is above the limit of {MAX_LINE_BYTES >> 20} MiB")
            offset += len(chunk)
        if text := text.removesuffix(b"\x1a"):  # DOS ends a file so.
            yield text if text.endswith((b"\n", b"\r")) else text + b"\n"

    def _chunks(self) -> Iterator[bytes]:
        chunks = self._raw()
        if self._encoding != "utf-8":
            chunks = map(str.encode, codecs.iterdecode(chunks, self._encoding))
        try:
            yield next(chunks, b"").removeprefix(codecs.BOM_UTF8)
            yield from chunks
        except UnicodeError:
            raise TalwegError(f"{self.label} is not in {self._encoding}; {_ADVICE}") from None

    def _error(self, offset: int, problem: str) -> TalwegError:
        """Lines are counted only now, by reading up to `offset` again."""
        feeds = returns = 0
        chunks = self._chunks()
        while offset > 0 and (chunk := next(chunks, None)) is not None:
            feeds += chunk.count(b"\n", 0, offset)
            returns += chunk.count(b"\r", 0, offset)
            offset -= len(chunk)
        return TalwegError(f"line {1 + (feeds or returns)} of {self.label} {problem}")


def _lines_end(text: bytes | bytearray) -> int:
    """A final carriage return may yet be followed by its line feed."""
    return text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
