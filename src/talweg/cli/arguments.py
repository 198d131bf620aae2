"""The arguments that several commands take."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from talweg.cli import terminal
from talweg.errors import TalwegError

if TYPE_CHECKING:
    from talweg.api import Caller

Data = Annotated[
    list[str],
    Argument(metavar="DATA...", help="Files, folders or globs, by path or by URI."),
]
ModelFile = Annotated[str, Argument(metavar="MODEL", help="A file from `talweg fit`.")]
ModelOut = Annotated[str, Option(metavar="MODEL", help="Where to write the model.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Memory = Annotated[
    str | None, Option(metavar="SIZE", help="A bound such as 2GB. Default: by what is free.")
]
Spark = Annotated[
    str | None,
    Option(metavar="MASTER", help="Run on Spark: a master, an sc:// address, or auto."),
]
Threshold = Annotated[
    float | None, Option(metavar="P", help="Of two classes, give the later above this probability.")
]
Text = str | None
Texts = list[str] | None
Number = float | None
Count = int | None


def _files(help: str, metavar: str) -> Any:
    return Option(help=help, metavar=metavar, rich_help_panel="Files (found out by default)")


Separator = Annotated[Text, _files("What stands between cells: a character, tab or space.", "CHAR")]
HeaderRow = Annotated[Count, _files("The line of the headings, from 1; 0 for none.", "N")]
Encoding = Annotated[Text, _files("Of a text file, such as cp1252.", "NAME")]
Decimal = Annotated[Text, _files("The decimal mark: . or ,", "MARK")]
Sheet = Annotated[Text, _files("Of a workbook.", "NAME")]


@contextmanager
def called_by(context: Context) -> Iterator["Caller"]:
    """With the command's options for reading tables, and its progress bars."""
    from talweg.api import Caller
    from talweg.sources.read_options import ReadOptions

    given = context.params
    options = ReadOptions(**{name: given[name] for name in ReadOptions.__annotations__})
    with terminal.progress_bars() as progress:
        yield Caller(options, given["memory"], given.get("spark"), progress)


def check_output(out: str | Path, tables: Iterable[str | list[str]], *other_inputs: str) -> None:
    from talweg.runtime.files import check_writable
    from talweg.runtime.uris import place_of
    from talweg.sources.data_files import is_input
    from talweg.sources.location import Location

    check_writable(out)
    patterns = [each for table in (*tables, *other_inputs) for each in Location.of(table).patterns]
    if is_input(place := place_of(out), patterns):
        raise TalwegError(f"--out {place} is one of the inputs; choose another file")
