"""Small CSV files under one header, read as one text, as a file costs more than its few rows."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, Self

from talweg.tables.sources.parquet import is_parquet
from talweg.tables.sources.quotes import rows_end
from talweg.tables.sources.text import SHORT_BYTES, TextFile, count_bytes
from talweg.tables.sources.text_layout import has_only_plain_rows


class SmallFile(NamedTuple):
    """One with nothing of its own to skip or to settle, so that it reads the same among others."""

    text: TextFile
    header: bytes
    rows: int

    @classmethod
    def of(cls, path: Path) -> Self | None:
        if not 0 < path.stat().st_size <= SHORT_BYTES or is_parquet(path):
            return None
        text = (file := TextFile(path)).short_text()
        header, lines = text[: text.find(b"\n") + 1], count_bytes(text, "\n")
        if lines < 2 or b"\0" in text or text.find(header, 1) > 0:
            return None
        # With as many commas on each line, the lines are the rows.
        if count_bytes(text, ",") != lines * header.count(b",") or not _has_plain_quotes(text):
            return None
        return (
            cls(file, header, lines - 1) if has_only_plain_rows(text.decode(), lines - 1) else None
        )


class JoinedText(TextFile):
    """The header, and the rows of each file. It goes by the first file's name."""

    def __init__(self, files: Sequence[SmallFile]) -> None:
        super().__init__(Path(files[0].text.label))
        self._files = files
        self._starts = list(accumulate((file.rows for file in files[:-1]), initial=0))

    def place(self, row: int) -> str:
        at = bisect_right(self._starts, row) - 1
        return self._files[at].text.place(row - self._starts[at])

    def _decoded(self) -> Iterator[bytes]:
        yield self._files[0].header
        for file in self._files:
            yield file.text.short_text()[len(file.header) :]


def _has_plain_quotes(text: bytes) -> bool:
    """Whether all are closed, and none is escaped or follows a space."""
    if b'"' not in text:
        return True
    is_standard = b"\\" not in text and b', "' not in text
    return is_standard and rows_end(bytearray(text), ",", spaced=False) == len(text)
