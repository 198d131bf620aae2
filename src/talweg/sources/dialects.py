"""How a text separates its cells, and the same text in the one dialect that Arrow parses."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, Self

UNIT_SEPARATOR = "\x1f"
_LONG_CELL = re.compile(r'(^|[\t;|,"])[^\t;|,"\r\n]{5000,}')


class Dialect(NamedTuple):
    separator: str
    """One or two spaces stand for any run of at least so many, or for a tab."""
    pads_quotes: bool = False
    """Whether spaces may come before an opening quote."""

    @classmethod
    def of(cls, head: bytes, separator: str) -> Self:
        padded = re.escape(separator.encode()) + b' "[^"]'
        return cls(separator, bool(separator.strip(" ") and re.search(padded, head)))

    @property
    def delimiter(self) -> str:
        """What separates the cells of `standard` text."""
        return self.separator if len(self.separator.encode()) == 1 else UNIT_SEPARATOR

    @property
    def is_blank(self) -> bool:
        return not self.separator.strip(" ")

    def standard(self, text: bytes | bytearray) -> bytes | bytearray:
        """Line for line, as RFC 4180 with the `delimiter`."""
        separator, delimiter = self.separator.encode(), self.delimiter.encode()
        if self.is_blank:
            text = b"\n".join(map(bytes.strip, bytes(text).splitlines())) + b"\n"
            text = text.replace(b"\t", separator)
            while separator + b" " in text:
                text = text.replace(separator + b" ", separator)
        if separator != delimiter:
            text = text.replace(separator, delimiter)
        if self.pads_quotes:  # A match takes in the whole cell, so that its inside stays as it is.
            quoted = rb'(?m)(^|%s) *((?:"[^"]*"?)+)' % re.escape(delimiter)
            text = re.sub(quoted, rb"\1\2", text)
        if b"\\" in text and (at := text.find(b'\\"')) >= 0:
            # Spark writes a quote in a cell so. That reading is taken only if it fits better.
            doubled = b"\\\\".join(x.replace(b'\\"', b'""') for x in text.split(b"\\\\"))
            stop = at + (1 << 14)
            if self._valid_lines(doubled[:stop]) > self._valid_lines(text[:stop]):
                return doubled
        return text

    def rows(self, lines: Iterable[str], strict: bool = False) -> Iterator[tuple[range, list[str]]]:
        """The stripped cells of a few `standard` rows, each after the lines that it spans."""
        limit, start = csv.field_size_limit(), 0
        short = (_LONG_CELL.sub(r"\1...", line) if len(line) > limit else line for line in lines)
        reader = csv.reader(short, delimiter=self.delimiter, strict=strict)
        with suppress(csv.Error):
            for cells in reader:
                yield range(start, start := reader.line_num), list(map(str.strip, cells))

    def _valid_lines(self, text: bytes | bytearray) -> int:
        lines = (line.decode(errors="replace") for line in text.splitlines(True))
        return sum(len(span) for span, _ in self.rows(lines, strict=True))
