"""Which reader a file needs."""

import lzma
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import PurePath
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import pyarrow as pa

from talweg.diagnostics import Topic
from talweg.errors import TalwegError, listed
from talweg.runtime.files import File
from talweg.sources.delimited import open_delimited
from talweg.sources.feather import open_feather
from talweg.sources.json_lines import JSON_SUFFIXES, is_json, open_json_lines
from talweg.sources.libsvm import LIBSVM_SUFFIXES, is_libsvm, open_libsvm
from talweg.sources.parquet import PARQUET_SUFFIXES
from talweg.sources.read_options import ReadOptions
from talweg.sources.text import CHUNK_BYTES, TextFile, encoding_of
from talweg.sources.workbooks import WORKBOOK, open_workbook
from talweg.tables.table import Origin

_CSV_SUFFIXES = {".csv", ".tsv"}
_TEXT_SUFFIXES = _CSV_SUFFIXES | JSON_SUFFIXES | LIBSVM_SUFFIXES
TABLE_SUFFIXES = _TEXT_SUFFIXES | PARQUET_SUFFIXES
"""Of the files that count in a folder."""
LESSER_SUFFIXES = ".json", ".feather", ".arrow", ".xlsx", ".zip"
"""Of those that count if there are no others. Beside others, they are copies or descriptions."""

_PACKED_SUFFIXES = {".gz", ".bz2", ".zst", ".xz"}
_CODECS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh\d(1AY|\x17rE)", "zstd": rb"\(\xb5/\xfd"}
_MOST_INFLATION = 300  # Tables shrink by 3 to 100 times, and deflate's best is 1,030.
_SMALL_MEMBER = 32 << 20
_ONE_MEMBER = Topic("read only {member:quoted} of the files in {archive}")
_FOREIGN = {
    "a Stata file": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\0",
    "a SAS file": rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "an SPSS file": rb"\$FL[23]",
    "an ARFF file": rb"(?i)(\s|%.*\n)*@relation\s",
    "a libffm file": rb"[-+\d.]+( \d+:\d+:[-+\d.e]+){2}",
    "an old Excel workbook (.xls), or one with a password": rb"\xd0\xcf\x11\xe0",
    "an R data file": rb"RD[XA]\d\n|X\n\0\0\0",
    "an HTML or XML page": rb"(?i)\s*<(!doctype|html|\?xml|table)\b",
    "an ORC file": rb"ORC[\0-\x08\x0b\x0e-\x1f]",
    "an Avro file": rb"Obj\x01",
    "an SQLite database": rb"SQLite format 3\0",
    "a Feather file of version 1": rb"FEA1\0",
    "a compressed Parquet, Feather or zip file": rb"PAR1\x15|ARROW1\0|PK\x03\x04",
}


def suffix_of(name: str) -> str:
    """The one before any that stands for compression."""
    path = PurePath(name.lower())
    return (path.with_suffix("") if path.suffix in _PACKED_SUFFIXES else path).suffix


def open_file(file: File, expected: Collection[str], options: ReadOptions) -> Origin | None:
    """Of any format but Parquet. None if it is empty, like Spark's file of an empty partition."""
    with file.open() as stream:
        start = stream.read(8)
    if start.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return open_feather(file, start.startswith(b"A")).with_notes(options.unused("Feather"))
    if not start.startswith((b"PK\3\4", b"PK\5\6")):
        return _open_text(file, file.name, partial(_decompressed, start), expected, options)
    with _intact(file.label), file.open() as stream, ZipFile(stream) as archive:
        members = _checked_members(archive, file.label)
        if WORKBOOK in members:
            return open_workbook(file, archive, expected, options)
    if "content.xml" in members or "xl/workbook.bin" in members:
        raise TalwegError(f"{file.label} is an .ods or .xlsb workbook; save it as .xlsx or CSV")
    tables = [name for name in members if suffix_of(name) in _TEXT_SUFFIXES] or members
    if len(tables) != 1:
        raise TalwegError(f"{file.label} must hold one table, but has {listed(tables) or 'none'}")
    [name] = tables
    origin = _open_text(file, name, partial(_member, name), expected, options)
    note = _ONE_MEMBER(member=name, archive=file.label)
    return origin and origin.with_notes([note] if len(members) > 1 else [])


def _open_text(
    file: File,
    name: str,
    unpack: Callable[[Any], Any],
    expected: Collection[str],
    options: ReadOptions,
) -> Origin | None:
    def chunks() -> Iterator[bytes]:
        with file.open() as stored, _intact(file.label):
            yield from iter(partial(unpack(stored).read, CHUNK_BYTES), b"")

    start = next(chunks(), b"")[: 1 << 16]
    for kind, signature in _FOREIGN.items():
        if re.match(signature, start):
            raise TalwegError(
                f"{file.label} is {kind}, which is not read; save it as CSV or Parquet"
            )
    encoding = options.encoding or encoding_of(chunks(), file.label)
    text, suffix = TextFile(file.label, chunks, encoding), suffix_of(name)
    if not (head := text.head(300 + (options.header_row or 0))):
        return None
    if suffix in JSON_SUFFIXES or is_json(head):
        origin = open_json_lines(text, head, options.decimal)
        return origin.with_notes(options.unused("JSON Lines", "encoding", "decimal"))
    if suffix in LIBSVM_SUFFIXES or (suffix not in _CSV_SUFFIXES and is_libsvm(head)):
        return open_libsvm(text).with_notes(options.unused("LIBSVM", "encoding"))
    unused = options.unused("delimited text", "separator", "header_row", "encoding", "decimal")
    return open_delimited(text, head, expected, options).with_notes(unused)


def _decompressed(start: bytes, stream: Any) -> Any:
    if start.startswith(b"\xfd7zXZ"):
        return lzma.open(stream)
    codec = next((codec for codec, magic in _CODECS.items() if re.match(magic, start)), None)
    return pa.input_stream(stream, compression=codec) if codec else stream


def _member(name: str, stream: Any) -> Any:
    return ZipFile(stream).open(name)


def _checked_members(archive: ZipFile, label: str) -> list[str]:
    """`zipfile` reads no more of a deflated member than the size that is declared for it."""
    members = archive.infolist()
    if any(x.flag_bits & 1 or x.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for x in members):
        raise TalwegError(f"{label} has a password or an unusual compression; unzip it first")
    size, packed = sum(x.file_size for x in members), sum(x.compress_size for x in members)
    if size > max(_SMALL_MEMBER, _MOST_INFLATION * packed):
        raise TalwegError(
            f"{label} inflates to {size >> 20:,} MiB, above the limit of {_MOST_INFLATION} times "
            "its size; if that is right, unzip it first"
        )
    names = (x.filename for x in members if not x.is_dir())
    return [name for name in names if not re.search(r"(^|/)(\.[^/]|__MACOSX)", name)]


@contextmanager
def _intact(label: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise TalwegError(f"{label} is damaged or cut off: {error}") from error
