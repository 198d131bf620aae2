"""`talweg report`."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from talweg.cli import terminal
from talweg.cli.arguments import (
    ModelFile,
    Text,
    Texts,
    called_by,
    check_output,
    reads_tables,
)


@reads_tables
def report(
    context: typer.Context,
    model_file: ModelFile,
    out: Annotated[str, Option(metavar="FILE", help="The HTML file to write.")],
    data: Annotated[
        Texts, Argument(metavar="DATA", help="Later rows, with or without the target.")
    ] = None,
    against: Annotated[
        Text,
        Option(metavar="MODEL_OR_COLUMN", help="Compare with a model, or with DATA's predictions."),
    ] = None,
    **_: Any,
) -> None:
    """Write one self-contained page about a model, and about how it does on a table."""
    from talweg.model.format import load_model
    from talweg.reporting import write_report

    check_output(out, data or (), model_file)
    model = load_model(model_file)
    with called_by(context) as caller:
        write_report(model, out, data or None, caller, against=against)
    terminal.print_notes(caller.notes)
    terminal.show([f"Wrote {terminal.shown(out)}"])
