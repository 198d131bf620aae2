"""`talweg explain`."""

from typing import Annotated, Any

import typer
from typer import Option

from talweg.cli import terminal
from talweg.cli.arguments import (
    Data,
    ModelFile,
    Texts,
    called_by,
    check_output,
    reads_tables,
)


@reads_tables
def explain(
    context: typer.Context,
    model_file: ModelFile,
    data: Data,
    out: Annotated[str, Option(metavar="FILE", help="A .parquet, .csv or .xlsx file to write.")],
    keep: Annotated[Texts, Option(metavar="COL", help="Copy a key column. Repeatable.")] = None,
    **_: Any,
) -> None:
    """Write what each column, and each pair, adds to the score of each row of a table."""
    from talweg import api
    from talweg.model.explaining import meaning
    from talweg.model.format import load_model
    from talweg.writing.output import check_room, writer_for

    output, model = writer_for(out), load_model(model_file)
    check_output(out, data, model_file)
    with called_by(context) as caller:
        if caller.spark is None:
            check_room(out, caller.located(data).for_predictions())
        with output as write:
            rows = api.explain(model, data, caller, write, keep or ())
    terminal.print_notes(caller.notes)
    terminal.show([terminal.wrote(rows, out), f"Each sums to {meaning(model)}"])
