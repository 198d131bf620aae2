"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from talweg.errors import TalwegError
from talweg.files import check_writable

Data = Annotated[
    str,
    Argument(metavar="DATA", help="A Parquet, CSV, JSON Lines or LIBSVM file, a folder or a glob."),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file from `talweg fit`.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Memory = Annotated[
    str | None, Option(metavar="SIZE", help="A bound such as 2GB. Default: by what is free.")
]
Spark = Annotated[
    str | None,
    Option(metavar="MASTER", help="Run on Spark: a master, an sc:// address, or auto."),
]
Text = str | None
Texts = list[str] | None
Number = float | None
Count = int | None


def check_output(out: Path, tables: list[str], *other_inputs: Path) -> None:
    from talweg.tables.sources.paths import list_files

    out = out.expanduser()
    check_writable(out)
    files = (file for table in tables if "://" not in table for file in list_files(table)[0])
    if out.exists() and any(map(out.samefile, [*files, *other_inputs])):
        raise TalwegError(f"--out {out} is one of the inputs; choose another file")
