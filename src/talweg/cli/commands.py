"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import talweg
from talweg.cli import inference, reproduce, terminal
from talweg.cli.arguments import (
    AsJson,
    Data,
    ModelFile,
    Number,
    Texts,
    Threshold,
    called_by,
    check_output,
    reads_tables,
)
from talweg.cli.explain import explain
from talweg.cli.export import export
from talweg.cli.fit import fit
from talweg.cli.report import report
from talweg.errors import TalwegError

app = typer.Typer(
    help="Fit a raw table by gradient descent, fast and with no tuning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="To try it: talweg tpcds --scale 0.01 --out sales; "
    "talweg fit sales/train.parquet --target net_profit --out profit.talweg",
)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"talweg {talweg.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


app.command()(fit)
app.command()(export)
app.add_typer(reproduce.app, name="reproduce")


@app.command()
@reads_tables
def predict(
    context: typer.Context,
    model_file: ModelFile,
    data: Data,
    out: Annotated[str, Option(metavar="FILE", help="A .parquet, .csv or .xlsx file to write.")],
    keep: Annotated[Texts, Option(metavar="COL", help="Copy a key column. Repeatable.")] = None,
    interval: Annotated[
        Number, Option(metavar="P", help="Add lower and upper, which hold this share of targets.")
    ] = None,
    threshold: Threshold = None,
    **_: Any,
) -> None:
    """Write a prediction for each row of a table, in its order."""
    from talweg.api import write_predictions
    from talweg.model.format import load_model
    from talweg.writing.output import check_room, writer_for

    output, model = writer_for(out), load_model(model_file).asked(threshold, interval)
    check_output(out, data, model_file)
    with called_by(context) as caller:
        if caller.spark is None:
            check_room(out, caller.located(data).for_predictions())
        with output as write:
            rows = write_predictions(model, data, caller, write, keep or ())
    terminal.print_notes(caller.notes)
    terminal.show([terminal.wrote(rows, out)])


@app.command()
@reads_tables
def evaluate(
    context: typer.Context,
    model_file: ModelFile,
    data: Data,
    threshold: Threshold = None,
    as_json: AsJson = False,
    **_: Any,
) -> None:
    """Measure a model on a table that has the target."""
    from talweg import api
    from talweg.diagnostics import notes_as_json
    from talweg.model.format import load_model

    model = load_model(model_file).asked(threshold)
    with called_by(context) as caller:
        metrics = api.evaluate(model, data, caller)
    terminal.print_notes(caller.notes)
    report = metrics | notes_as_json(caller.notes)
    terminal.show(report if as_json else terminal.metric_lines(metrics, model.target))


@app.command()
def show(model_file: ModelFile, as_json: AsJson = False) -> None:
    """Print a model's coefficients in the data's own units, or an additive model's terms."""
    from talweg.model.format import load_model
    from talweg.report.ranking import ranked_terms

    model = load_model(model_file)
    labels = None if model.target.labels is None else model.target.labels.to_pylist()
    terms = [each.described(labels) for each in ranked_terms(model)]
    if (terms or model.inference) and not as_json:
        terminal.show(terminal.term_lines(model, terms) if terms else inference.table_lines(model))
        return
    intercept, coefficients = model.named_coefficients()
    report = {
        "target": model.target.name,
        "loss_function": model.target.loss.name,
        "labels": labels,
        "rank": model.summary.rank,
        "intercept": intercept,
        "coefficients": coefficients,
        **inference.as_json(model),
        "fallbacks": model.fallbacks(),
        "left_out": model.summary.left_out,
        "terms": terms,
    }
    terminal.show(report if as_json else terminal.coefficient_lines(report, model.target.loss.link))


app.command()(explain)
app.command()(report)


@app.command()
def tpcds(
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the two files.")],
    scale: Annotated[float, Option(help="Scale 1 has 2.75 million rows.")] = 1.0,
) -> None:
    """Generate the TPC-DS benchmark table as train.parquet and test.parquet."""
    from talweg.experiments.tpcds import write_tpcds

    with terminal.progress_bars() as progress:
        written = write_tpcds(scale, out, progress)
    terminal.show([terminal.wrote(rows, path) for path, rows in written.items()])


def run() -> None:
    # As an exception, a request to stop also removes half-written files.
    for stop in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(stop) != signal.SIG_IGN:  # As nohup leaves it.
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        if getattr(sys, name) is None:  # It was closed, and the next file would get its number.
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            setattr(sys, name, os.fdopen(number, "w" if number else "r"))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="talweg")
    except (TalwegError, OSError, MemoryError) as error:
        reason = f"out of memory: {error}" if isinstance(error, MemoryError) else str(error)
        if isinstance(error, OSError) and error.filename:
            reason = f"{error.filename}: {error.strerror}"
        sys.exit(f"talweg: error: {terminal.printable(reason)}")
    finally:
        if transfers := sys.modules.get("talweg.runtime.transfers"):
            transfers.cancel_transfers()
