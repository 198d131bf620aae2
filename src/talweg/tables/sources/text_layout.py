"""Where the table is in a text file: its separator and its header."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from talweg.tables import names
from talweg.tables.sources.dialects import UNIT_SEPARATOR, Dialect
from talweg.tables.sources.read_options import ReadOptions
from talweg.tables.sources.remarks import NUMBER, RULE, Sample, is_word

_SAMPLE_CELLS = 50_000
_MOST_TITLE_ROWS = 150
_SEPARATORS = "\t", ";", "|", ",", "\x01", "::"  # In a tie the comma, which numbers hold, loses.
_ZEROS = str.maketrans("123456789", "0" * 9)


class Layout(NamedTuple):
    dialect: Dialect
    headings: list[str]
    """As the file has them, and empty where it has none."""
    is_positional: bool
    lines_above_data: int
    sample: Sample
    skipped: Sequence[str]
    """The lines above the data, but for the header and blank ones."""
    is_named: bool
    """Whether the header has a wanted name."""
    evenness: float
    """The share of the rows that are as wide as the table."""

    @property
    def merit(self) -> tuple[bool, bool, int]:
        return self.is_named, self.sample.width > 1, len(self.sample.rows)


def find_layout(
    lines: list[bytes], expected: Collection[str], options: ReadOptions
) -> Layout | None:
    """The layout of a file that begins with `lines`, or None if it has no row."""
    wanted, text = set(map(names.loose, expected)), b"".join(lines)

    def best_of(separators: Iterable[str]) -> Layout | None:
        dialects = (Dialect.of(text, separator) for separator in separators)
        layouts = (_layout(text, dialect, wanted, options.header_row) for dialect in dialects)
        return max(filter(None, layouts), key=lambda layout: layout.merit, default=None)

    if options.delimiter:
        return best_of([options.delimiter])
    best = best_of([*(x for x in _SEPARATORS if x.encode() in text), UNIT_SEPARATOR])
    if not best or all(best.merit) or not (spaces := best_of([" ", "  "])):
        return best
    # Spaces are also inside cells, so they separate columns only on good evidence.
    more_numbers = len(spaces.sample.numeric) > 2 * len(best.sample.numeric) + 1
    is_better = (spaces.is_named, best.sample.width == 1 or more_numbers) > (best.is_named, False)
    return spaces if is_better and spaces.sample.width > 1 and spaces.evenness > 0.8 else best


def _layout(
    text: bytes, dialect: Dialect, wanted: set[str], header_row: int | None
) -> Layout | None:
    lines = [line.decode() for line in dialect.standard(text).splitlines(True)]
    above = max(0, (header_row or 0) - 1)
    rows, ends, cells = list[list[str]](), [], 0
    for end, row in dialect.rows(lines[above:]):
        if any(row) or (header_row and not rows):
            rows.append(row or [""])
            ends.append(above + end)
            if (cells := cells + len(row)) > _SAMPLE_CELLS and len(rows) > 10:
                break
    if not rows:
        return None
    body = [row for row in rows if row[0][:2] not in ("#", "# ", "##")] or rows
    widths = Counter(map(len, body))
    width = max(widths, key=lambda width: (width > 1, widths[width], width))
    sample = Sample(body[len(body) > 1 :], width)
    _uncomment_header(rows, sample, wanted)
    at = _header_row(rows, sample, wanted) if header_row is None else 0
    header = rows[at]
    # A wanted name may be a cell of the first row by chance, as `0` or `first` may.
    is_named, numbers = _is_named(header, wanted), list(filter(NUMBER.fullmatch, header))
    is_sure = is_named and len(set(numbers)) == len(numbers) and wanted.isdisjoint(names.ENDS)
    by_position = not is_named and any(map(names.POSITIONAL.fullmatch, wanted))
    below = Sample(rows[at + 1 :], width)
    if header_row is not None:
        has_header = header_row > 0
    elif by_position:
        has_header = _is_headings(header, below)
    else:
        has_header = is_sure or not _is_data(header, below)
    start = at + has_header
    if has_header:
        while start < min(len(rows) - 1, at + 4) and _is_subheading(rows[start], sample):
            start += 1
        firsts = [row[0] for row in rows[start:] if len(row) == width and row[-1]]
        are_keys = len(set(firsts)) == len(firsts) > 0.9 * len(rows[start:])
        if dialect.separator == " ":  # Which may also be inside a number, or before a time.
            are_keys = are_keys and width > 2 and ":" not in sample.columns[1][-1]
        if len(header) == width - 1 and are_keys:
            header = ["", *header]  # R and pandas give the rows' names no heading.
        # Rows may leave their last cells out, and any line may end in a separator.
        if any(header[width:]) or any(any(row[len(header) : width]) for row in rows[start:]):
            width = len(header)
    else:  # Titles are above the first row, but so may be short rows.
        while start and not (sample.misfits(row := rows[start - 1]) or sample.is_remark(row)):
            if len(row) < width and not (sample.has_numbers(row) or row[0] in sample.columns[0]):
                break
            start -= 1
        width = max([width, *(len(row) for row in rows[start:] if not sample.misfits(row))])
    data = [row for row in rows[start:] if len(row) == width or not sample.is_remark(row)]
    return Layout(
        dialect,
        (header * has_header + [""] * width)[:width],
        by_position or not has_header,
        ends[start - 1] if start else 0,
        sample := Sample(data, width),
        [" ".join(row).strip() for n, row in enumerate(rows[:start]) if n != at or not has_header],
        is_named,
        sum(len(row) == width for row in data) / max(1, len(data)),
    )


def _is_named(row: list[str], wanted: set[str]) -> bool:
    return not (wanted.isdisjoint(row) and wanted.isdisjoint(map(names.loose, row)))


def _uncomment_header(rows: list[list[str]], sample: Sample, wanted: set[str]) -> None:
    """NumPy and many loggers write the header as the last comment: `# x,y`."""
    top = next((at for at, row in enumerate(rows) if not row[0].startswith("#")), 0)
    if top and sample.has_numbers(rows[top]) and not sample.misfits(rows[top]):
        row = rows[top - 1]
        if row[0] == "#" and len(row) > sample.width:
            del row[0]
        elif re.fullmatch(r"# \S+", row[0]) and not _is_named(row[:1], wanted):
            is_prose = any(" " in cell for cell in row[1:]) and not _is_named(row, wanted)
            row[0] = row[0] if is_prose else row[0][2:]


def _header_row(rows: list[list[str]], sample: Sample, wanted: set[str]) -> int:
    """The fullest row with a wanted name, or else the fullest above the data."""
    width, filled = sample.width, [len(row) - row.count("") for row in rows]
    wide = [at for at, row in enumerate(rows[:_MOST_TITLE_ROWS]) if len(row) >= width - 1]
    plain = (at for at in wide if len(rows[at]) >= width and not _is_comment(rows[at]))
    usual = sorted(filled)[len(filled) // 2]
    top = next((at for at in plain if 2 * filled[at] > usual and not sample.misfits(rows[at])), 0)

    def is_its_own(row: list[str]) -> bool:
        """Unlike data that happens to hold a name, as a column of `y` and `n` does."""
        others = [x for x in sample.rows if x != row and x.count("") <= row.count("")]
        recurs = any(a and a == b for x in others for a, b in zip(row, x, strict=False))
        return not recurs and bool(sample.misfits(row) if sample.numeric else rows.count(row) == 1)

    wide = [at for at in wide if filled[at] >= min(2, width - 1)]
    named = [at for at in wide if at <= top and _is_named(rows[at], wanted)] or [
        at for at in wide if _is_named(rows[at], wanted) and is_its_own(rows[at])
    ]
    if named:
        return max(named, key=lambda at: (not _is_comment(rows[at]), filled[at]))
    merits = [
        (filled[at] <= width, len(words), filled[at], at)
        for at in wide
        if at < top
        and filled[at] >= max(min(2, width), filled[top] - 1)
        and not _is_comment(rows[at])
        if (words := sample.misfits(rows[at]))
    ]
    return max(merits)[-1] if merits else top


def _is_comment(row: list[str]) -> bool:
    return row[0][:2] in ("# ", "##") or bool(RULE.fullmatch(" ".join(row)))


def _is_data(row: list[str], sample: Sample) -> bool:
    """Whether a first row is plainly like the others. Headings may be numbers, such as years."""
    numbers = [float(x) for x in row if re.fullmatch(r"-?\d+(\.\d+)?", x)]
    steps = {b - a for a, b in pairwise(numbers)}
    is_series = steps == {1} or len(numbers) > 3 or all(x in range(1900, 2100) for x in numbers)
    if sample.has_numbers(row) and not (numbers and is_series and min(steps, default=1) > 0):
        return not sample.misfits(row)
    recur = [
        _shape(cell) in map(_shape, cells)
        for cell, cells in zip(row, sample.columns, strict=False)
        if is_word(cell)
    ]
    return any(recur) and recur.count(False) <= len(row) / 4 and not sample.misfits(row)


def _shape(cell: str) -> str:
    """The same for dates and long codes that differ only in their digits."""
    return shape if (shape := cell.translate(_ZEROS)).count("0") > 3 else cell


def _is_headings(row: list[str], sample: Sample) -> bool:
    """Whether a first row is plainly no data: words of its own, some of them above numbers."""
    columns = zip(row, sample.columns, strict=False)
    are_its_own = all(is_word(cell) and cell not in cells for cell, cells in columns)
    return are_its_own and any(not re.search(r"\d", cell[:2]) for cell in sample.misfits(row))


def _is_subheading(row: list[str], sample: Sample) -> bool:
    """A rule below the header, or the units or labels of its columns."""
    words = sample.misfits(row)
    differ = len(set(words)) > 1 or any(word[0] in "[(" for word in words)
    are_units = differ and 2 * len(words) >= len(sample.numeric) and not sample.has_numbers(row)
    return are_units or bool(RULE.fullmatch(" ".join(row)))
