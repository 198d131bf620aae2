"""How a text separates its cells, and the same text in the one dialect that Arrow parses."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

_UNIT_SEPARATOR = "\x1f"
_LONG_CELL = re.compile(r'(^|[\t;|,"])[^\t;|,"\r\n]{5000,}')


class Dialect(NamedTuple):
    separator: str
    """A space stands for any run of spaces and tabs."""
    pads_quotes: bool = False
    """Whether spaces may come before an opening quote."""
    gaps: Sequence[tuple[int, int]] = ()
    """In columns of fixed width: the stretches of each line that lie between them."""

    @property
    def delimiter(self) -> str:
        """What separates the cells of `standard` text."""
        is_one_byte = len(self.separator.encode()) == 1
        return self.separator if is_one_byte and not self.gaps else _UNIT_SEPARATOR

    def standard(self, text: bytes | bytearray) -> bytes | bytearray:
        """Line for line, as RFC 4180 with the `delimiter`."""
        delimiter = self.delimiter.encode()
        if self.gaps:
            return b"".join(self._cut(line.decode()).encode() for line in text.splitlines(True))
        if self.separator == " ":
            text = text.replace(b"\t", b" ").lstrip(b" ")
            while b"  " in text:
                text = text.replace(b"  ", b" ")
            for end in b"\n", b"\r":
                text = text.replace(b" " + end, end).replace(end + b" ", end)
        elif self.separator != self.delimiter:
            text = text.replace(self.separator.encode(), delimiter)
        if self.pads_quotes:
            text = re.sub(re.escape(delimiter) + b' +"', lambda _: delimiter + b'"', text)
        if b"\\" in text and (at := text.find(b'\\"')) >= 0:
            # Spark writes a quote in a cell so. That reading is taken only if it fits better.
            doubled = b"\\\\".join(x.replace(b'\\"', b'""') for x in text.split(b"\\\\"))
            stop = at + (1 << 14)
            if self._valid_lines(doubled[:stop]) > self._valid_lines(text[:stop]):
                return doubled
        return text

    def rows(self, lines: Iterable[str], strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """The cells of a few `standard` rows, each after the number of its last line."""
        limit = csv.field_size_limit()
        short = (_LONG_CELL.sub(r"\1...", line) if len(line) > limit else line for line in lines)
        reader = csv.reader(short, delimiter=self.delimiter, strict=strict)
        try:
            yield from ((reader.line_num, cells) for cells in reader)
        except csv.Error:
            return

    def _valid_lines(self, text: bytes | bytearray) -> int:
        lines = (line.decode(errors="replace") for line in text.splitlines(True))
        return max((end for end, _ in self.rows(lines, strict=True)), default=0)

    def _cut(self, line: str) -> str:
        """A line that runs over a gap stays whole."""
        cells = line.rstrip("\r\n")
        padded = cells.ljust(self.gaps[-1][1])
        cuts = [0, *(padded.find(" ", *gap) for gap in self.gaps), len(padded)]
        if -1 in cuts or not cells.strip():
            return line
        return self.delimiter.join(padded[a:b].strip() for a, b in pairwise(cuts)) + "\n"


def fixed_width(lines: Sequence[str]) -> Dialect | None:
    """Columns with a heading in the first line, and a gap that all lines leave between them."""
    lines = [x.rstrip() for x in takewhile(str.strip, lines)]
    lines = lines[: max(3, len(lines) - 3)]  # The last ones may be a footer.
    if len(lines) < 3 or (width := max(map(len, lines))) > 10_000:
        return None
    places = zip(*(line.ljust(width) for line in lines), strict=True)
    inked = "".join(" #"[bool("".join(place).strip())] for place in places)
    runs = [run.span() for run in re.finditer("#+", inked)]
    gaps = {at: (before[1], run[0]) for at, (before, run) in enumerate(pairwise(runs), 1)}
    widths = {at: stop - start for at, (start, stop) in gaps.items()}
    for at, run in enumerate(runs):
        heading, *cells = (line[slice(*run)].strip() for line in lines)
        is_index = at == 0 and (cells[0].isdigit() or widths.get(1, 0) > 1)
        if not ((heading or is_index) and any(cells)):  # A word of its nearer neighbour.
            sides = (at + 1, at) if lines[0].startswith(" ") else (at, at + 1)
            gaps.pop(min(sides, key=lambda side: widths.get(side, width)), None)
    return Dialect(" ", gaps=list(gaps.values())) if gaps else None
