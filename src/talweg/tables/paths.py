"""From a file, a folder or a glob to a table."""

import glob
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from talweg.errors import TalwegError, counted, listed
from talweg.tables.parquet import is_parquet, open_parquet
from talweg.tables.table import Cells, Source, Table

_TEXT_SUFFIXES = {".csv", ".tsv"}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def open_files(
    pattern: str | os.PathLike[str], expected: Collection[str], nulls: Sequence[str]
) -> Table:
    """Open every file of `pattern`. The `expected` column names help to find a text's header."""
    files, others = list_files(pattern)
    sources = [_with_partitions(_open_file(file, expected), file) for file in files]
    if others:
        note = (
            f"skipped {counted(len(others), 'file')} in {pattern} as neither Parquet nor CSV: "
            f"{listed(file.name for file in others)}"
        )
        sources[0] = replace(sources[0], notes=[*sources[0].notes, note])
    return Table(sources, nulls)


def list_files(pattern: str | os.PathLike[str]) -> tuple[list[Path], list[Path]]:
    """The data files that `pattern` names, in order, and the other files in its folders."""
    path = Path(pattern).expanduser()
    if path.exists():
        matches = [path]
    else:
        found = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        matches = [match for match in found if not _is_bookkeeping(match)]
    if not matches:
        raise FileNotFoundError(f"no such file or folder: {pattern}")
    is_data: dict[Path, bool] = {}
    for match in matches:
        if match.is_dir():
            is_data |= {file: _is_data(file) for file in _walk(match) if file not in is_data}
        else:
            is_data[match] = True
    if not any(is_data.values()):
        raise TalwegError(f"there are no Parquet or CSV files in {pattern}")
    return [file for file in is_data if is_data[file]], [f for f in is_data if not is_data[f]]


def _walk(folder: Path) -> list[Path]:
    entries = [entry for entry in sorted(folder.iterdir()) if not _is_bookkeeping(entry)]
    return [file for entry in entries for file in (_walk(entry) if entry.is_dir() else [entry])]


def _is_bookkeeping(path: Path) -> bool:
    """Such as Spark's `_SUCCESS` and `.crc` files, but not a partition `_day=1`."""
    return path.name.startswith((".", "_")) and "=" not in path.name


def _is_data(file: Path) -> bool:
    return not _TEXT_SUFFIXES.isdisjoint(map(str.lower, file.suffixes)) or is_parquet(file)


def _open_file(file: Path, expected: Collection[str]) -> Source:
    if is_parquet(file):
        return open_parquet(file)
    from talweg.tables.delimited import open_delimited

    return open_delimited(file, expected)


def _with_partitions(source: Source, file: Path) -> Source:
    """Add a column for each Hive folder, `key=value`, on the file's path."""
    pairs = [map(unquote, part.split("=", 1)) for part in file.parent.parts if "=" in part]
    values = {key: value for key, value in pairs if key not in source.name_set}

    def read(name: str) -> Cells:
        if name not in values:
            return source.read(name)
        level = "" if values[name] == _HIVE_NULL else values[name]
        column = pa.DictionaryArray.from_arrays(np.zeros(source.rows, np.int32), [level])
        return Cells(pa.string(), lambda: [column], typed=False)

    return replace(source, names=[*source.names, *values], read=read) if values else source
