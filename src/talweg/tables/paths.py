"""From a file, a folder or a glob to a table."""

import glob
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from talweg.errors import TalwegError, counted, listed
from talweg.tables.delimited import COMPRESSIONS, open_delimited
from talweg.tables.parquet import PARQUET_SUFFIXES, is_parquet, open_parquet
from talweg.tables.table import Cells, Source, Table

_SUFFIXES = {".csv", ".tsv", *PARQUET_SUFFIXES}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def open_files(
    pattern: str | os.PathLike[str], expected: Collection[str], nulls: Sequence[str]
) -> Table:
    """Open every file of `pattern`. The `expected` column names help to find a text's header."""
    files, others = list_files(pattern)
    root = _fixed_part(pattern)
    files = [file for file in files if not file.is_file() or file.stat().st_size] or files
    sources = [
        _with_partitions(_open_file(file, expected), file.parts[len(root.parts) : -1])
        for file in files
    ]
    if others:
        note = (
            f"skipped {counted(len(others), 'file')} in {pattern} as neither Parquet nor CSV: "
            f"{listed(file.name for file in others)}"
        )
        sources[0] = replace(sources[0], notes=[*sources[0].notes, note])
    return Table(sources, nulls)


def list_files(pattern: str | os.PathLike[str]) -> tuple[list[Path], list[Path]]:
    """The data files that `pattern` names, in order, and the other files in its folders."""
    root = _fixed_part(pattern)
    path = Path(pattern).expanduser()
    found = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    matches = [m for m in found if not any(map(_is_bookkeeping, m.parts[len(root.parts) :]))]
    if not matches or not os.fspath(pattern):
        raise FileNotFoundError(f"no such file or folder: {pattern}")
    if (root / "_delta_log").is_dir():
        raise TalwegError(
            f"{root} is a Delta table, whose files may hold deleted rows; export it as Parquet"
        )
    is_data: dict[Path, bool] = {}
    seen: set[Path] = set()
    for match in sorted(matches):
        is_data |= {file: file == match or _is_data(file) for file in _walk(match, seen)}
    if not any(is_data.values()):
        raise TalwegError(f"there are no Parquet or CSV files in {pattern}")
    return [file for file in is_data if is_data[file]], [f for f in is_data if not is_data[f]]


def _fixed_part(pattern: str | os.PathLike[str]) -> Path:
    """The path up to its first wildcard."""
    path = Path(pattern).expanduser()
    return path if path.exists() else Path(*takewhile(lambda x: x == glob.escape(x), path.parts))


def _walk(path: Path, seen: set[Path]) -> list[Path]:
    """The files at or under `path`, each once however many links lead to it."""
    if (real := path.resolve()) in seen:
        return []
    seen.add(real)
    if not path.is_dir():
        return [path]
    entries = [entry for entry in sorted(path.iterdir()) if not _is_bookkeeping(entry.name)]
    return [file for entry in entries for file in _walk(entry, seen)]


def _is_bookkeeping(name: str) -> bool:
    """Such as Spark's `_SUCCESS` and `.crc` files, but not a partition `_day=1`."""
    return name.startswith((".", "_")) and "=" not in name


def _is_data(file: Path) -> bool:
    """By its name, so that `sales.csv.bak` is none. Hive's Parquet files have no suffix."""
    name = file.with_suffix("") if file.suffix.lower() in COMPRESSIONS else file
    return name.suffix.lower() in _SUFFIXES or (not file.suffix and is_parquet(file))


def _open_file(file: Path, expected: Collection[str]) -> Source:
    return open_parquet(file) if is_parquet(file) else open_delimited(file, expected)


def _with_partitions(source: Source, folders: Sequence[str]) -> Source:
    """Add a column for each Hive folder, `key=value`."""
    pairs = [map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder]
    values = {key: value for key, value in pairs if key not in source.name_set}

    def read(name: str) -> Cells:
        if name not in values:
            return source.read(name)
        level = "" if values[name] == _HIVE_NULL else values[name]
        column = pa.DictionaryArray.from_arrays(np.zeros(source.rows, np.int32), [level])
        return Cells(pa.string(), lambda: [column], typed=False)

    return replace(source, names=[*source.names, *values], read=read) if values else source
