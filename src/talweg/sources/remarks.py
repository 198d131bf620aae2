"""Telling a table's rows from the lines around them: titles, comments, rules and footers."""

import re
from collections.abc import Sequence
from functools import cached_property

from talweg.columns.levels import NULL_MARKERS
from talweg.diagnostics import Note, Topic

NUMBER = re.compile(r"[-+(\N{MINUS SIGN}]?[$€£]?[.,]?\d([\d.,']|\s\d{3})*([eE][+-]?\d+)? ?[%)€]?")
RULE = re.compile(r"(?=.*(---|===|___))[-=_+|:\s]+")

_MARKED = re.compile(
    r"#(?!N/A|[A-Z/0]+[!?])|// |% |```|\*+ ?\w|©|\(c\) |\(?\d+ rows?\b|\[\d+ rows x"
    r"|[^\W\d]+ ?:( |$)|copyright\b",
    re.IGNORECASE,
)
_FREE_TEXT = 5  # With so many words in some cell, no number of words is too many.
_REMARKS = Topic("skipped {count} of remarks", "line")
_WORD = re.compile(r"[^\W\d_]{2,}")


def is_word(cell: str) -> bool:
    return not NUMBER.fullmatch(cell) and cell.lower() not in NULL_MARKERS


def remarks_note(lines: Sequence[str]) -> list[Note]:
    return [_REMARKS(len(lines), dict.fromkeys(lines))] if lines else []


class Sample:
    """A text's first rows of the usual width. Cells are stripped of spaces."""

    def __init__(self, rows: Sequence[Sequence[str]], width: int) -> None:
        self.width, self.rows = width, [row for row in rows if len(row) == width]
        padded = (
            [*row, *[""] * (width - len(row))] for row in rows if len(row) < width and row[1:]
        )
        self.columns = list(zip(*self.rows, *padded, strict=True)) or [()] * width

    @cached_property
    def numeric(self) -> list[int]:
        """The columns that mostly hold numbers."""
        probes = (x[:: len(x) // 10 + 1] for x in self.columns)
        return [
            at
            for at, cells in enumerate(probes)
            if (numbers := sum(map(bool, map(NUMBER.fullmatch, cells))))
            and (2 * numbers > len(cells) or numbers > sum(map(is_word, cells)))
        ]

    def misfits(self, row: Sequence[str]) -> list[str]:
        """Its words in columns of numbers."""
        return [row[at] for at in self.numeric if at < len(row) and is_word(row[at])]

    def has_numbers(self, row: Sequence[str]) -> bool:
        return any(NUMBER.fullmatch(row[at]) for at in self.numeric if at < len(row))

    def is_remark(self, row: Sequence[str]) -> bool:
        """Whether a line that is not empty is plainly no row. In doubt it is one."""
        line, is_whole = " ".join(row).strip(), len(row) == self.width
        if RULE.fullmatch(line):
            return True
        if _MARKED.match(line) and not self._has_marks:
            is_sentence = " " in row[0] and self._most_words[0] < _FREE_TEXT
            return (
                not is_whole
                or bool(self.misfits(row))
                or (is_sentence and not self.has_numbers(row))
            )
        if len(row) > self.width and self.numeric and not any(map(NUMBER.fullmatch, row[1:])):
            return len(_WORD.findall(line)) >= 2 + sum(self._most_words)
        if len(row) == 1 and line.isalpha():
            return bool(self.misfits(row))
        is_sparse = not any(row[min(2, self.width - 1) :])
        if not is_sparse or (self.has_numbers(row) and not self.misfits(row)):
            return False
        return any(
            most < _FREE_TEXT and (len(_WORD.findall(cell)) >= most + 2 or cell.endswith(":"))
            for cell, most in zip(row, self._most_words, strict=False)
        )

    @cached_property
    def _has_marks(self) -> bool:
        """Whether the first column's values begin as remarks do, like `#ff0000`."""
        marked = sum(map(bool, map(_MARKED.match, self.columns[0])))
        return 0 not in self.numeric and 4 * marked > len(self.columns[0])

    @cached_property
    def _most_words(self) -> list[int]:
        """In a cell of each column, in the rows that are more than a padded remark."""
        rows = [row for row in self.rows if any(row[1:])] or self.rows[:-3]
        return [
            0 if at in self.numeric else max((len(_WORD.findall(x[at])) for x in rows), default=0)
            for at in range(self.width)
        ]
