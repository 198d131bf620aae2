"""The arguments that several commands take."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from talweg.cli import terminal
from talweg.errors import TalwegError
from talweg.settings import ABOUT, Settings, described
from talweg.sources.read_options import ReadOptions

if TYPE_CHECKING:
    from talweg.api import Caller

Data = Annotated[
    list[str],
    Argument(metavar="DATA", help="Files, folders or globs, by path or by URI."),
]
ModelFile = Annotated[str, Argument(metavar="MODEL", help="A file from `talweg fit`.")]
ModelOut = Annotated[str, Option(metavar="MODEL", help="Where to write the model.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Threshold = Annotated[
    float | None, Option(metavar="P", help="Of two classes, give the later above this probability.")
]
Text = str | None
Texts = list[str] | None
Number = float | None
Command = Callable[..., None]

_KINDS = {int: int, int | None: int, float: float, float | None: float}


def with_settings(*names: str) -> Callable[[Command], Command]:
    """Gives a command these `Settings` as flags, which are None if they are absent."""

    def flag(name: str) -> Parameter:
        about = ABOUT[name]
        kind: Any = list[str] if about.repeats else _KINDS.get(Settings.__annotations__[name], str)
        help = described(name, in_python=False)
        option = Option(help=help, metavar=about.metavar, rich_help_panel=about.group)
        annotation = Annotated[kind | None, option]
        return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

    def decorate(command: Any) -> Command:
        *own, _ = signature(command).parameters.values()
        command.__signature__ = Signature(parameters := [*own, *map(flag, names)])
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


reads_tables = with_settings(*ReadOptions.__annotations__, "memory", "spark")


@contextmanager
def called_by(context: Context) -> Iterator["Caller"]:
    """With the command's options for reading tables, and its progress bars."""
    from talweg.api import Caller

    given = context.params
    options = ReadOptions(**{name: given[name] for name in ReadOptions.__annotations__})
    with terminal.progress_bars() as progress:
        yield Caller(options, given["memory"], given["spark"], progress)


def check_output(out: str | Path, tables: Iterable[str | list[str]], *other_inputs: str) -> None:
    from talweg.runtime.files import check_writable
    from talweg.runtime.uris import place_of
    from talweg.sources.data_files import is_input
    from talweg.sources.location import Location

    check_writable(out)
    patterns = [each for table in (*tables, *other_inputs) for each in Location.of(table).patterns]
    if is_input(place := place_of(out), patterns):
        raise TalwegError(f"--out {place} is one of the inputs; choose another file")
