"""From a file, a folder or a glob to the files' rows."""

import glob
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from talweg.errors import TalwegError, counted, listed
from talweg.files import File
from talweg.tables.sources.formats import TABLE_SUFFIXES, open_file, suffix_of
from talweg.tables.sources.location import Location
from talweg.tables.sources.parquet import is_parquet
from talweg.tables.table import Cells, Origin, Source, footprint

Partitions = Mapping[str, str]

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def open_origins(location: Location, expected: Collection[str]) -> list[Origin]:
    """Open every file. The `expected` column names help to find a text's header."""
    files, notes = data_files(location.pattern)
    origins = [
        with_partitions(origin, partitions)
        for file, partitions in files.items()
        if (origin := open_file(File(file), expected, location.options))
    ]
    if not origins:
        raise TalwegError(f"{next(iter(files))} is empty")
    return [with_notes(origins[0], notes), *origins[1:]]


def data_files(pattern: str | os.PathLike[str]) -> tuple[dict[Path, Partitions], list[str]]:
    """The files to read, in order, each with what its Hive folders say; and any notes."""
    files, others = list_files(pattern)
    if files == [Path(pattern)]:
        return {files[0]: {}}, []
    depth = len(_fixed_part(pattern).parts)
    files = [file for file in files if not file.is_file() or file.stat().st_size] or files
    note = (
        f"skipped {counted(len(others), 'file')} in {pattern} as not named like a table: "
        f"{listed(file.name for file in others)}"
    )
    return {file: _partitions(file.parts[depth:-1]) for file in files}, [note] if others else []


def list_files(pattern: str | os.PathLike[str]) -> tuple[list[Path], list[Path]]:
    """The data files that `pattern` names, in order, and the other files in its folders."""
    path = Path(pattern).expanduser()
    if path.is_file():
        return [path], []
    root = _fixed_part(pattern)
    found = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    matches = [m for m in found if not any(map(_is_bookkeeping, m.parts[len(root.parts) :]))]
    if not matches or not os.fspath(pattern):
        raise FileNotFoundError(f"no such file or folder: {pattern}")
    if (root / "_delta_log").is_dir():
        raise TalwegError(
            f"{root} is a Delta table, whose files may hold deleted rows; export it as Parquet"
        )
    is_data: dict[Path, bool] = {}
    seen: set[str] = set()
    for match in sorted(matches):
        is_data |= {file: file == match or _is_data(file) for file in _walk(match, seen)}
    if not any(is_data.values()):  # Beside other tables, a .json file describes them.
        is_data = {file: suffix_of(file.name) == ".json" for file in is_data}
    if not any(is_data.values()):
        raise TalwegError(f"there are no Parquet, CSV, JSON Lines or LIBSVM files in {pattern}")
    return [file for file in is_data if is_data[file]], [f for f in is_data if not is_data[f]]


def _fixed_part(pattern: str | os.PathLike[str]) -> Path:
    """The path up to its first wildcard."""
    path = Path(pattern).expanduser()
    return path if path.exists() else Path(*takewhile(lambda x: x == glob.escape(x), path.parts))


def _walk(path: Path, seen: set[str], real: str | None = None) -> list[Path]:
    """The files at or under `path`, each once however many links lead to it."""
    if (real := real or os.path.realpath(path)) in seen:
        return []
    seen.add(real)
    if not path.is_dir():
        return [path]
    with os.scandir(path) as entries:
        is_link = {x.name: x.is_symlink() for x in entries if not _is_bookkeeping(x.name)}
    files = []
    for name in sorted(is_link):
        files += _walk(path / name, seen, None if is_link[name] else f"{real}{os.sep}{name}")
    return files


def _is_bookkeeping(name: str) -> bool:
    """Such as Spark's `_SUCCESS` and `.crc` files, but not a partition `_day=1`."""
    return name.startswith((".", "_")) and "=" not in name


def _is_data(file: Path) -> bool:
    """By its name, so that `sales.csv.bak` is none. Hive's Parquet files have no suffix."""
    return suffix_of(file.name) in TABLE_SUFFIXES or (not file.suffix and is_parquet(File(file)))


def _partitions(folders: Sequence[str]) -> Partitions:
    pairs = [map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder]
    return {key: "" if value == _HIVE_NULL else value for key, value in pairs}


def with_partitions(origin: Origin, partitions: Partitions) -> Origin:
    """Add a column for each Hive folder, `key=value`."""
    values = {key: value for key, value in partitions.items() if key not in origin.names}
    if not values:
        return origin
    names = [*origin.names, *values]

    def widened(source: Source) -> Source:
        def read(name: str) -> Cells:
            if name not in values:
                return source.read(name)
            codes = np.zeros(source.rows, np.int32)
            missing = None if values[name] else np.ones(source.rows, bool)
            column = pa.DictionaryArray.from_arrays(codes, [values[name]], missing)
            return Cells(pa.string(), lambda: [column], typed=False)

        return replace(source, names=names, read=read)

    def sources(most_bytes: int) -> Iterator[Source]:
        own_share = footprint(1, len(origin.names), 0) / footprint(1, len(names), 0)
        return map(widened, origin.sources(int(most_bytes * own_share)))

    def type_of(name: str) -> pa.DataType:
        return pa.string() if name in values else origin.type_of(name)

    return replace(origin, names=names, sources=sources, type_of=type_of)


def with_notes(origin: Origin, notes: Sequence[str]) -> Origin:
    def sources(most_bytes: int) -> Iterator[Source]:
        for at, source in enumerate(origin.sources(most_bytes)):
            yield source if at else replace(source, notes=[*source.notes, *notes])

    return replace(origin, sources=sources) if notes else origin
