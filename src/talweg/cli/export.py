"""`talweg export`."""

from typing import Annotated

from typer import Option

from talweg.cli import terminal
from talweg.cli.arguments import ModelFile, Texts, Threshold, check_output


def export(
    model_file: ModelFile,
    out: Annotated[
        str,
        Option(metavar="FILE", help="A .sql or .onnx file, or .xlsx or .csv for rating tables."),
    ],
    dialect: Annotated[
        str, Option(metavar="NAME", help="Of SQL: duckdb, postgres, spark, snowflake or bigquery.")
    ] = "duckdb",
    table: Annotated[str, Option(metavar="NAME", help="The table that the SQL reads.")] = "data",
    keep: Annotated[Texts, Option(metavar="COL", help="Select a key column. Repeatable.")] = None,
    threshold: Threshold = None,
) -> None:
    """Write a whole model as SQL, as ONNX or as rating tables, to score without talweg."""
    from talweg.export.files import export_model
    from talweg.model.format import load_model

    check_output(out, (), model_file)
    model = load_model(model_file).asked(threshold)
    terminal.print_notes(export_model(model, out, dialect, table, keep or ()))
    terminal.show([f"Wrote {terminal.shown(out)}"])
