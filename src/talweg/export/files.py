"""Writing a model in the form that the file's suffix names."""

from collections.abc import Sequence
from pathlib import PurePath

from talweg.diagnostics import Note, Topic
from talweg.errors import TalwegError
from talweg.model.model import Model
from talweg.runtime.extras import require
from talweg.runtime.files import check_writable, replacing
from talweg.runtime.uris import PathLike, place_of

_PARSED = Topic(
    "{columns:listed} held text in a format of its own in training; "
    "the export needs typed numbers and dates there, with 20% as 0.2"
)
_TOO_LONG = Topic(
    "the query has {length:,} characters, and {dialect} may refuse more than {longest:,}; "
    "fewer --pairs or levels shorten it"
)


def export_model(
    model: Model,
    path: PathLike,
    dialect: str = "duckdb",
    table: str = "data",
    keep: Sequence[str] = (),
) -> list[Note]:
    """The options are for SQL. Returns what its user should know."""
    suffix = PurePath((place := place_of(path)).name).suffix.lower()
    if suffix not in (".sql", ".onnx", ".xlsx", ".csv"):
        raise TalwegError(f"cannot write {place}: its name must end in .sql, .onnx, .xlsx or .csv")
    if suffix != ".sql" and (keep or (dialect, table) != ("duckdb", "data")):
        raise TalwegError(f"cannot write {place}: only SQL has a dialect, a table or kept columns")
    check_writable(path)
    if suffix in (".xlsx", ".csv"):
        from talweg.export.rating_files import write_rating_tables

        write_rating_tables(model, path, suffix)
        return []
    notes = _on_parsing(model)
    if suffix == ".onnx":
        require("an export to ONNX", "onnx")
        from talweg.export.onnx import onnx_bytes

        content = onnx_bytes(model)
    else:
        from talweg.export.dialects import dialect_named
        from talweg.export.sql import query

        own = dialect_named(dialect)
        content = query(model, own, table, [keep] if isinstance(keep, str) else keep).encode()
        if own.longest and len(content) > own.longest:
            notes.append(_TOO_LONG(length=len(content), dialect=own.name, longest=own.longest))
    with replacing(path) as file:
        file.write(content)
    return notes


def _on_parsing(model: Model) -> list[Note]:
    formats = {number.name: number.parsing for number in model.encoder.numbers}
    names = [
        name
        for name, x in formats.items()
        if x.percent or x.decimal_mark == "," or x.day_first is not None
    ]
    return [_PARSED(columns=names)] if names else []
