"""LIBSVM (SVMlight) text as sources: a column `label`, and sparse features.

Index `j` is column `j` of the matrix, so it never matters whether a file counts from 0 or 1.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.errors import TalwegError, quoted
from talweg.tables.buffers import values_of
from talweg.tables.sources.text import Fault, TextFile, block_size
from talweg.tables.table import Cells, Origin, Source, SparseCells

LIBSVM_SUFFIXES = {".libsvm", ".svm", ".svmlight"}
LABEL = "label"
MAX_INDEX = 100_000_000
"""A model has a weight for each index up to the largest."""

_NUMBER = rb"[+-]?[\d.]+(?:[eE][+-]?\d+)?"
_LINE = re.compile(rb"\s*(?:[+\-\d.,eE]+\s+)?(?:qid:\d+\s+)?\d+:%s(?:\s|#|$)" % _NUMBER)
_BARE = re.compile(rb"\s*(?:%s\s*(?:qid:\d+\s*)?)?(?:#.*\s*)?" % _NUMBER)
_TOKEN = re.compile(rb"\S*")
_SPACE, _FEED, _RETURN, _HASH, _COLON, _PLUS, _ZERO, _NINE = b" \n\r#:+09"
_Q, _I, _D = b"qid"


def is_libsvm(head: list[bytes]) -> bool:
    """By the first line that has more than a label and a comment."""
    return bool(_LINE.match(next((line for line in head if not _BARE.fullmatch(line)), b"")))


def open_libsvm(file: TextFile) -> Origin:
    def source(labels: pa.Array, matrix: Any, first_row: int) -> Source:
        cells, features = Cells(pa.string(), lambda: [labels], typed=False), SparseCells(matrix, "")
        return Source(
            file.label,
            [LABEL],
            len(labels),
            lambda _: cells,
            (),
            first_row,
            labels.nbytes,
            features,
        )

    def sources(most_bytes: int) -> Iterator[Source]:
        first_row = 0
        for labels, matrix in file.parsed(_parse, block_size(most_bytes)):
            yield from source(labels, matrix, first_row).cut(most_bytes)
            first_row += len(labels)
        if not first_row:
            raise TalwegError(f"{file.label} is empty")

    return Origin(file.label, [LABEL], None, sources, target=LABEL)


class _Tokens(NamedTuple):
    """Texts laid end to end, as Arrow keeps them."""

    characters: Integers
    ends: Integers

    def array(self, count: int) -> pa.Array:
        ends = self.ends[: count + 1].copy()
        characters = self.characters[: ends[-1]].copy()
        return pa.StringArray.from_buffers(count, pa.py_buffer(ends), pa.py_buffer(characters))


def _parse(text: bytearray) -> tuple[pa.Array, Any]:
    from scipy import sparse

    # Pages that are never written cost nothing, so there is room for the worst case.
    most = len(text) // 2 + 2
    labels, values = (
        _Tokens(np.empty(len(text), np.uint8), np.empty(most, np.int32)) for _ in "lv"
    )
    lines, starts, indexes = (np.empty(most, np.int32) for _ in range(3))
    view = np.frombuffer(text, np.uint8)
    rows, bad = _split(view, lines, starts, indexes, *labels, *values)
    if bad >= 0:
        token = next(_TOKEN.finditer(text, bad))[0].decode()
        raise Fault(
            bad, f"has {quoted(token)} for index:value, with an index of 0 to {MAX_INDEX:,}"
        )
    starts = starts[: rows + 1].copy()
    indexes = indexes[: starts[-1]].copy()

    def line_of(entry: int) -> int:
        return int(lines[np.searchsorted(starts, entry, side="right") - 1])

    spelled = labels.array(rows)
    spelled = pc.if_else(pc.equal(spelled, ""), None, spelled)
    _numbers(spelled, "label", lambda row: int(lines[row]))
    numbers = _numbers(values.array(len(indexes)), "value", line_of)
    matrix = sparse.csr_array((numbers, indexes, starts), (rows, int(indexes.max(initial=0)) + 1))
    if not matrix.has_canonical_format:
        matrix.sort_indices()
        repeats = np.flatnonzero(matrix.indices[1:] == matrix.indices[:-1]) + 1
        if len(repeats := np.setdiff1d(repeats, starts)):
            raise Fault(line_of(repeats[0]), f"has the index {matrix.indices[repeats[0]]} twice")
        matrix.has_canonical_format = True
    return spelled, matrix


def _numbers(texts: pa.Array, role: str, line_of: Callable[[int], int]) -> Floats:
    def read(count: int) -> Floats | None:
        try:
            numbers = values_of(texts[:count].cast(pa.float64()).fill_null(0.0), np.float64)
        except pa.ArrowInvalid:
            return None
        return numbers.copy() if np.isfinite(numbers).all() else None

    if (numbers := read(len(texts))) is not None:
        return numbers
    at = bisect_left(range(len(texts)), True, key=lambda last: read(last + 1) is None)
    shown = quoted(texts[at].as_py())
    raise Fault(line_of(at), f"has the {role} {shown}, which is not one finite number")


@kernel
def _split(
    text: Integers,
    lines: Integers,
    starts: Integers,
    indexes: Integers,
    label_characters: Integers,
    label_ends: Integers,
    value_characters: Integers,
    value_ends: Integers,
) -> tuple[int, int]:
    """Cut whole lines into labels, indexes and values. Returns the rows, and a fault's place or -1.

    `lines` gets where each row is in the text, and `starts` where its entries begin.
    """
    at = rows = entries = 0
    starts[0] = label_ends[0] = value_ends[0] = 0
    in_row = False
    while at < len(text):
        byte = text[at]
        if byte == _HASH:
            while text[at] != _FEED and text[at] != _RETURN:
                at += 1
            continue
        if byte <= _SPACE:
            in_row = in_row and byte != _FEED and byte != _RETURN
            at += 1
            continue
        token, index = at, 0
        while _ZERO <= text[at] <= _NINE and index <= MAX_INDEX:
            index, at = 10 * index + text[at] - _ZERO, at + 1
        is_entry = text[at] == _COLON and at > token and index <= MAX_INDEX
        is_query = (
            byte == _Q and text[at + 1] == _I and text[at + 2] == _D and text[at + 3] == _COLON
        )
        is_label = not (in_row or is_entry or is_query)
        if not in_row:
            lines[rows], label_ends[rows + 1] = token, label_ends[rows]
            rows, in_row = rows + 1, True
        if is_entry:
            indexes[entries] = index
            at = _copy_token(text, at + 1, value_characters, value_ends, entries)
            entries += 1
        elif is_label:
            at = _copy_token(text, token + (byte == _PLUS), label_characters, label_ends, rows - 1)
        elif is_query:
            while text[at] > _SPACE:
                at += 1
        else:
            return rows, token
        starts[rows] = entries
    return rows, -1


def _copy_token(text: Integers, at: int, characters: Integers, ends: Integers, slot: int) -> int:
    end = ends[slot]
    while text[at] > _SPACE and text[at] != _HASH:
        characters[end] = text[at]
        at, end = at + 1, end + 1
    ends[slot + 1] = end
    return at
