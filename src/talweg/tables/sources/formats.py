"""Which reader a file needs."""

from collections.abc import Collection
from pathlib import PurePath

from talweg.files import File
from talweg.tables.sources.delimited import open_delimited
from talweg.tables.sources.json_lines import JSON_SUFFIXES, is_json, open_json_lines
from talweg.tables.sources.libsvm import LIBSVM_SUFFIXES, is_libsvm, open_libsvm
from talweg.tables.sources.parquet import PARQUET_SUFFIXES, is_parquet, open_parquet
from talweg.tables.sources.read_options import ReadOptions
from talweg.tables.sources.text import COMPRESSIONS, TextFile
from talweg.tables.table import Origin

_CSV_SUFFIXES = {".csv", ".tsv"}
TABLE_SUFFIXES = _CSV_SUFFIXES | PARQUET_SUFFIXES | JSON_SUFFIXES | LIBSVM_SUFFIXES
"""Of the files that count in a folder."""


def suffix_of(name: str) -> str:
    """The one before any that stands for compression."""
    path = PurePath(name.lower())
    return (path.with_suffix("") if path.suffix in COMPRESSIONS else path).suffix


def open_file(file: File, expected: Collection[str], options: ReadOptions) -> Origin | None:
    """None if it is empty once decompressed, like Spark's file of an empty partition."""
    if is_parquet(file):
        return open_parquet(file)
    text, suffix = TextFile(file), suffix_of(file.name)
    if not (head := text.head()):
        return None
    if suffix in JSON_SUFFIXES or is_json(head):
        return open_json_lines(text, head)
    if suffix in LIBSVM_SUFFIXES or (suffix not in _CSV_SUFFIXES and is_libsvm(head)):
        return open_libsvm(text)
    return open_delimited(text, head, expected)
