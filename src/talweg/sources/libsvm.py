"""LIBSVM (SVMlight) text as sources: a column `label`, and sparse features.

Index `j` is column `j` of the matrix, so it never matters whether a file counts from 0 or 1.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from talweg.errors import TalwegError, quoted
from talweg.sources.text import TextFile, block_size
from talweg.tables.table import Cells, Origin, Source, SparseCells

LIBSVM_SUFFIXES = {".libsvm", ".svm", ".svmlight"}
LABEL = "label"
MAX_INDEX = 100_000_000
"""A model has a weight for each index up to the largest."""

_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_ROW = rf"^(?:{_NUMBER}|\d+:{_NUMBER})(?:\s+\d+:{_NUMBER})*$"
_START = re.compile(rf"\s*(?:[+\-\d.,eE]+\s+)?(?:qid:\d+\s+)?\d+:{_NUMBER}(?:\s|#|$)".encode())
_BARE = re.compile(rf"\s*(?:{_NUMBER}\s*(?:qid:\d+\s*)?)?(?:#.*\s*)?".encode())
_A_NUMBER_A_LINE = bytes.maketrans(b": \t", b"\n\n\n")


def is_libsvm(head: list[bytes]) -> bool:
    """By the first line that has more than a label and a comment."""
    return bool(_START.match(next((line for line in head if not _BARE.fullmatch(line)), b"")))


def open_libsvm(file: TextFile) -> Origin:
    def sources(most_bytes: int) -> Iterator[Source]:
        first_row = 0
        for source in filter(None, file.parsed(partial(_parse, file), block_size(most_bytes))):
            yield from replace(source, first_row=first_row).cut(most_bytes)
            first_row += source.rows
        if not first_row:
            raise TalwegError(f"{file.label} is empty")

    return Origin(file.label, [LABEL], None, sources, target=LABEL)


def _parse(file: TextFile, block: bytearray) -> Source | None:
    from scipy import sparse

    text = bytes(block)
    if b"#" in text or b"q" in text:
        text = re.sub(rb"#[^\r\n]*|qid:\d+", b"", text)
    lines = pc.ascii_trim_whitespace(pa.array(text.splitlines(), pa.string()))
    if not len(lines := lines.filter(pc.not_equal(lines, ""))):
        return None
    if not pc.all(pc.match_substring_regex(lines, _ROW)).as_py():
        label, *pairs = lines[-1].as_py().split()  # Bisection ends on the line at fault.
        odd = next((x for x in pairs if not re.fullmatch(_ROW, f"0 {x}")), label)
        raise ValueError(f"has {quoted(odd)}, which is neither its one label nor index:value")
    labels = pc.extract_regex(lines, r"^\+?(?P<label>[^\s:]+)(?:\s|$)").flatten()[0]
    starts = np.r_[0, pc.count_substring(lines, ":")].cumsum(dtype=np.int32)
    [column] = arrow_csv.read_csv(
        pa.BufferReader(text.translate(_A_NUMBER_A_LINE)),
        arrow_csv.ReadOptions(use_threads=False, column_names=["x"], block_size=len(text) + 1),
        convert_options=arrow_csv.ConvertOptions(column_types={"x": pa.float64()}),
    ).columns
    numbers, labelled = column.combine_chunks().to_numpy(), np.flatnonzero(labels.is_valid())
    pairs = np.delete(numbers, 2 * starts[labelled] + np.arange(len(labelled)))
    indexes, values = pairs[::2], pairs[1::2].copy()
    if (last := indexes.max(initial=0)) > MAX_INDEX or not np.isfinite(numbers).all():
        raise ValueError(f"has an index above {MAX_INDEX:,}, or a number that is not finite")
    entries = values, indexes.astype(np.int32), starts
    (matrix := sparse.csr_array(entries, (len(lines), int(last) + 1))).sum_duplicates()
    if matrix.nnz < len(indexes):
        raise ValueError("has an index twice")
    cells, features = Cells(pa.string(), lambda: [labels], typed=False), SparseCells(matrix, "")
    return Source(file.label, [LABEL], len(lines), lambda _: cells, (), 0, labels.nbytes, features)
