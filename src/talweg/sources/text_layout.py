"""Where the table is in a text file: its separator and its header."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from talweg.sources.dialects import UNIT_SEPARATOR, Dialect
from talweg.sources.read_options import ReadOptions
from talweg.sources.remarks import NUMBER, RULE, Sample, is_word
from talweg.tables import names

_SAMPLE_CELLS = 50_000
_MOST_TITLE_ROWS = 150
_SEPARATORS = "\t", ";", "|", ",", "\x01", "::"  # In a tie the comma, which numbers hold, loses.
_WHOLE_CELL = re.compile(r'[^\t;|"]*')
_WHOLE_WORD = re.compile(rf'(?:[^\t;|",]|, )*+|{NUMBER.pattern}')  # Of cells between spaces.
_ZEROS = str.maketrans("123456789", "0" * 9)

Row = list[str]


class Merit(NamedTuple):
    """How well a separator explains the text. Earlier fields count first."""

    has_wanted_name: bool
    has_columns: bool
    whole_rows: float
    """Those of the usual width, times the share of their cells with no separator left inside."""
    numeric_columns: int


class Layout(NamedTuple):
    dialect: Dialect
    headings: Row
    """As the file has them, and empty where it has none."""
    is_positional: bool
    lines_above_data: int
    sample: Sample
    skipped: Sequence[str]
    """The lines above the data, but for the header and blank ones."""
    merit: Merit


def find_layout(
    lines: list[bytes], expected: Collection[str], options: ReadOptions
) -> Layout | None:
    """The layout of a file that begins with `lines`, or None if it has no row."""
    wanted, text = set(map(names.loose, expected)), b"".join(lines)

    def best_of(separators: Iterable[str], *known: Layout | None) -> Layout | None:
        layouts = (_layout(text, Dialect.of(text, x), wanted, options) for x in separators)
        return max(filter(None, (*known, *layouts)), key=lambda x: x.merit, default=None)

    if options.delimiter:
        return best_of([options.delimiter])
    best = best_of(x for x in _SEPARATORS if x.encode() in text)
    return best if best and all(best.merit[:2]) else best_of([UNIT_SEPARATOR, " ", "  "], best)


def _layout(text: bytes, dialect: Dialect, wanted: set[str], options: ReadOptions) -> Layout | None:
    lines = [line.decode() for line in dialect.standard(text).splitlines(True)]
    above = max(0, (options.header_row or 0) - 1)
    rows, spans, cells = list[Row](), list[range](), 0
    for span, row in dialect.rows(lines[above:]):
        if any(row) or (options.header_row and not rows):
            rows.append(row or [""])
            spans.append(span)
            if (cells := cells + len(row)) > _SAMPLE_CELLS and len(rows) > 10:
                break
    if not rows:
        return None
    body = [row for row in rows if not _is_comment(row)] or rows
    widths = Counter(map(len, body))
    width = max(widths, key=lambda width: (width > 1, widths[width], width))
    sample = Sample(body[len(body) > 1 :], width)
    is_whole = (_WHOLE_WORD if dialect.is_blank else _WHOLE_CELL).fullmatch
    probed = [bool(is_whole(cell)) for row in sample.rows[-20:] for cell in row[:50]] or [True]
    whole_rows = widths[width] * sum(probed) / len(probed)

    _uncomment_header(rows, sample, wanted)
    if options.header_row is None:
        breaks = [at for at in range(1, len(rows)) if spans[at].start > spans[at - 1].stop]
        at = _first_row(rows, breaks, sample, wanted)
    else:
        at = 0
    header, below = rows[at], Sample(rows[at + 1 :], width)
    is_named = _is_named(header, wanted)
    by_position = not is_named and any(map(names.POSITIONAL.fullmatch, wanted))
    if options.header_row is not None:
        has_header = options.header_row > 0
    elif by_position:
        has_header = _is_headings(header, below)
    else:  # A wanted name may be a cell of the first row by chance, as `0` or `first` may.
        numbers = list(filter(NUMBER.fullmatch, header))
        is_sure = is_named and len(set(numbers)) == len(numbers) and wanted.isdisjoint(names.ENDS)
        has_header = is_sure or not _is_data(header, below)
    start = at + has_header
    if has_header:
        while start < min(len(rows) - 1, at + 4) and _is_subheading(rows[start], sample):
            start += 1
        if len(header) == width - 1 and _have_names(rows[start:], sample, dialect):
            header = ["", *header]
        # Rows may leave their last cells out, and any line may end in a separator.
        if any(header[width:]) or any(any(row[len(header) : width]) for row in rows[start:]):
            width = len(header)
        above += spans[start - 1].stop
    else:
        while start and _is_short_row(rows[start - 1], sample):
            start -= 1
        wider = (row for row in rows[start:] if len(row) > width and not sample.misfits(row))
        width = max((len(row) for row in wider if not sample.is_remark(row)), default=width)
        above += start and spans[start].start
    data = [row for row in rows[start:] if len(row) == width or not sample.is_remark(row)]
    sample = Sample(data, width)
    # Spaces are also inside cells, so they separate columns only if they do so evenly.
    has_columns = width > 1 and not (dialect.is_blank and len(sample.rows) < 0.8 * len(data))
    return Layout(
        dialect,
        (header * has_header + [""] * width)[:width],
        by_position or not has_header,
        above,
        sample,
        [" ".join(row).strip() for n, row in enumerate(rows[:start]) if n != at or not has_header],
        Merit(is_named, has_columns, whole_rows * has_columns, len(sample.numeric) * has_columns),
    )


def _is_named(row: Row, wanted: set[str]) -> bool:
    return not (wanted.isdisjoint(row) and wanted.isdisjoint(map(names.loose, row)))


def _is_comment(row: Row) -> bool:
    return row[0][:2] in ("#", "# ", "##") or bool(RULE.fullmatch(" ".join(row)))


def _uncomment_header(rows: list[Row], sample: Sample, wanted: set[str]) -> None:
    """NumPy and many loggers write the header as the last comment: `# x,y`."""
    top = next((at for at, row in enumerate(rows) if not row[0].startswith("#")), 0)
    if top and sample.has_numbers(rows[top]) and not sample.misfits(rows[top]):
        row = rows[top - 1]
        if row[0] == "#" and len(row) > sample.width:
            del row[0]
        elif re.fullmatch(r"# \S+", row[0]) and not _is_named(row[:1], wanted):
            is_prose = any(" " in cell for cell in row[1:]) and not _is_named(row, wanted)
            row[0] = row[0] if is_prose else row[0][2:]


def _first_row(rows: list[Row], breaks: list[int], sample: Sample, wanted: set[str]) -> int:
    """The fullest row with a wanted name, or else the fullest above the data, or else the data's.

    The rows at `breaks` follow an empty line.
    """
    width, filled = sample.width, [len(row) - row.count("") for row in rows]
    wide = [at for at, row in enumerate(rows[:_MOST_TITLE_ROWS]) if len(row) >= width - 1]
    plain = [at for at in wide if not _is_comment(rows[at])]
    usual = sorted(filled)[len(filled) // 2]
    full = [at for at in plain if len(rows[at]) >= width >= filled[at] > usual / 2]
    top = next((at for at in full if not sample.misfits(rows[at])), 0)

    def is_its_own(row: Row) -> bool:
        """Unlike data that happens to hold a name, as a column of `y` and `n` does."""
        others = [x for x in sample.rows if x != row and x.count("") <= row.count("")]
        recurs = any(a and a == b for x in others for a, b in zip(row, x, strict=False))
        return not recurs and bool(sample.misfits(row) if sample.numeric else rows.count(row) == 1)

    named = [at for at in wide if filled[at] >= min(2, width - 1) and _is_named(rows[at], wanted)]
    if named := [at for at in named if at <= top] or [at for at in named if is_its_own(rows[at])]:
        return max(named, key=lambda at: (at in plain, filled[at]))
    merits = [
        (filled[at] <= width, len(words), filled[at], at)
        for at in plain
        if at < top and filled[at] >= max(min(2, width), filled[top] - 1)
        if (words := sample.misfits(rows[at]))
        if len(rows[at]) == width or not any(at < row <= top for row in breaks)
    ]
    if merits:
        return max(merits)[-1]
    # Where no numbers tell titles from rows, a lone empty line near the top does.
    is_title = len(breaks) in (1, 2) and breaks[0] < min(10, len(rows) / 2) and not sample.numeric
    return breaks[0] if is_title and min(filled[: breaks[0]]) <= 2 else top


def _is_data(row: Row, sample: Sample) -> bool:
    """Whether a first row is plainly like the others. Headings may be numbers, such as years."""
    numbers = [float(x) for x in row if re.fullmatch(r"-?\d+(\.\d+)?", x)]
    steps = {b - a for a, b in pairwise(numbers)}
    is_series = steps == {1} or len(numbers) > 3 or all(x in range(1900, 2100) for x in numbers)
    if sample.has_numbers(row) and not (numbers and is_series and min(steps, default=1) > 0):
        return not sample.misfits(row)
    pairs = zip(row, sample.columns, strict=False)
    recurs = any(_shape(cell) in map(_shape, cells) for cell, cells in pairs if is_word(cell))
    return recurs and not sample.misfits(row)


def _shape(cell: str) -> str:
    """The same for dates and long codes that differ only in their digits."""
    return shape if (shape := cell.translate(_ZEROS)).count("0") > 3 else cell


def _is_headings(row: Row, sample: Sample) -> bool:
    """Whether a first row is plainly no data: words of its own, some of them above numbers."""
    columns = zip(row, sample.columns, strict=False)
    are_its_own = all(is_word(cell) and cell not in cells for cell, cells in columns)
    return are_its_own and any(not re.search(r"\d", cell[:2]) for cell in sample.misfits(row))


def _is_subheading(row: Row, sample: Sample) -> bool:
    """A rule below the header, or the units or labels of its columns."""
    words = sample.misfits(row)
    differ = len(set(words)) > 1 or any(word[0] in "[(" for word in words)
    are_units = differ and 2 * len(words) >= len(sample.numeric) and not sample.has_numbers(row)
    return are_units or bool(RULE.fullmatch(" ".join(row)))


def _have_names(rows: list[Row], sample: Sample, dialect: Dialect) -> bool:
    """Whether each begins with a name of its own, to which R and pandas give no heading."""
    firsts = [row[0] for row in rows if len(row) == sample.width and row[-1]]
    # A space may also be inside a number, or before a time.
    is_cut = dialect.separator == " " and (sample.width < 3 or ":" in sample.columns[1][-1])
    return len(set(firsts)) == len(firsts) > 0.9 * len(rows) and not is_cut


def _is_short_row(row: Row, sample: Sample) -> bool:
    """Above the first full row of a file without a header, as a title would be."""
    is_alike = sample.has_numbers(row) or sample.columns[0].count(row[0]) > 1 or not row[0]
    return is_alike and not (sample.misfits(row) or sample.is_remark(row))
