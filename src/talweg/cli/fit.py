"""`talweg fit`. Each of its options is a field of `Settings`."""

from typing import Annotated, Any

import typer
from typer import Option

from talweg.cli import terminal
from talweg.cli.arguments import (
    AsJson,
    Count,
    Data,
    Decimal,
    Encoding,
    HeaderRow,
    Memory,
    ModelOut,
    Number,
    Separator,
    Sheet,
    Spark,
    Text,
    Texts,
    called_by,
    check_output,
)
from talweg.rules import RULES


def _model(help: str, metavar: str | None = None) -> Any:
    return Option(help=help, metavar=metavar, rich_help_panel="Model")


def _columns(help: str, metavar: str = "COL") -> Any:
    return Option(help=help, metavar=metavar, rich_help_panel="Columns")


def _judging(help: str, metavar: str | None = None) -> Any:
    return Option(help=help, metavar=metavar, rich_help_panel="Judging and standard errors")


def _training(help: str, metavar: str | None = None) -> Any:
    return Option(help=help, metavar=metavar, rich_help_panel="Training (needs no tuning)")


def fit(
    context: typer.Context,
    data: Data,
    target: Annotated[str, Option(metavar="COL", help="The column to predict, or first or last.")],
    out: ModelOut,
    loss: Annotated[
        Text,
        _model(
            "squared, logistic, softmax, poisson, negative-binomial, gamma, tweedie, huber or "
            "quantile. Default: by the target and the exposure."
        ),
    ] = None,
    model: Annotated[
        Text, _model("linear, additive (curves and pairs), neural or fm (a factorization machine).")
    ] = None,
    pairs: Annotated[
        Count, _model("The most that an additive model finds. Default: as many as help.")
    ] = None,
    rank: Annotated[Count, _model("An fm's factors for each feature. Default: 16.")] = None,
    l2: Annotated[Text, _model("The ridge penalty. Default: auto.", "X")] = None,
    l1: Annotated[Number, _model("The lasso penalty. Default: 0.")] = None,
    quantile: Annotated[
        Number, _model("The one that --loss quantile predicts. Default: 0.5.")
    ] = None,
    huber_delta: Annotated[Number, _model("In spreads of the target. Default: 1.35.")] = None,
    tweedie_power: Annotated[Number, _model("From 1 to 2. Default: 1.5.")] = None,
    weight: Annotated[Text, _columns("How much each row counts.")] = None,
    class_weight: Annotated[
        Texts, _columns("How much a class counts. Repeatable; or balanced.", "LABEL=X")
    ] = None,
    exposure: Annotated[Text, _columns("The time or size that the target grows with.")] = None,
    offset: Annotated[Text, _columns("Added to each row's score.")] = None,
    ignore: Annotated[Texts, _columns("Leave a column out. Repeatable.")] = None,
    categorical: Annotated[Texts, _columns("Read a column as a category. Repeatable.")] = None,
    numeric: Annotated[Texts, _columns("Read a column as a number. Repeatable.")] = None,
    null: Annotated[Texts, _columns("Count this as a missing cell. Repeatable.", "TEXT")] = None,
    spline: Annotated[Texts, _columns("Give a column a curved effect. Repeatable.")] = None,
    cross: Annotated[Texts, _columns("Let two columns interact. Repeatable.", "A:B")] = None,
    bands: Annotated[
        Texts, _columns("Cut a number at these edges. Repeatable.", "COL=18,25,40")
    ] = None,
    increasing: Annotated[Texts, _columns("The score never falls as it rises. Repeatable.")] = None,
    decreasing: Annotated[Texts, _columns("The score never rises as it rises. Repeatable.")] = None,
    time_zone: Annotated[Text, _columns("For weekdays and hours: Europe/Oslo.", "ZONE")] = None,
    holdout: Annotated[Number, _judging("Also judge on this share of the rows.", "SHARE")] = None,
    cv: Annotated[Count, _judging("Also judge by cross-validation.", "FOLDS")] = None,
    split_by: Annotated[
        Text, _judging("Hold out the latest dates, or whole groups.", "COL")
    ] = None,
    validation: Annotated[Text, _judging("Your own held-out rows.", "DATA")] = None,
    errors: Annotated[Text, _judging("Standard errors: classical or robust.", "KIND")] = None,
    cluster: Annotated[Texts, _judging("Cluster the errors. Once or twice.", "COL")] = None,
    base: Annotated[Texts, _judging("A category's base level. Repeatable.", "COL=LEVEL")] = None,
    warm_start: Annotated[
        Text, _training("Start from an earlier model, with its options.", "MODEL")
    ] = None,
    checkpoint: Annotated[
        Text, _training("Keep the state here, and resume from it.", "DIR")
    ] = None,
    time_limit: Annotated[Number, _training("End a network's training by then.", "SECONDS")] = None,
    device: Annotated[str, _training("For a network: auto, cpu or cuda.")] = "auto",
    method: Annotated[str, _training("auto, casgd, local-sgd or sync-sgd.")] = "auto",
    optimizer: Annotated[Text, _training(f"The local rule: {', '.join(RULES)}.")] = None,
    learning_rate: Annotated[Number, _training("For standardised data.")] = None,
    epochs: Annotated[Count, _training("Passes of local steps over the rows.")] = None,
    workers: Annotated[Count, _training("Shards. Default: one a core.")] = None,
    tau: Annotated[Count, _training("Local steps between merges.")] = None,
    drift: Annotated[Number, _training("The share of a change that is held back.")] = None,
    batch_size: Annotated[Count, _training("Rows in a worker's step.")] = None,
    batch_growth: Annotated[Number, _training("Its factor every five epochs.")] = None,
    seed: Annotated[Count, _training("For the shuffle and the batches.")] = None,
    tol: Annotated[Number, _training("The gap to the optimum. Default: 0.001.")] = None,
    separator: Separator = None,
    header_row: HeaderRow = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    memory: Memory = None,
    spark: Spark = None,
    exchange: Annotated[str, Option(help="On Spark: jobs, or a parameter server.")] = "jobs",
    as_json: AsJson = False,
) -> None:
    """Fit a model to a table."""
    from talweg import api
    from talweg.model.format import save_model
    from talweg.model.warm_start import with_earlier_options
    from talweg.options import Options, Settings

    given = {k: v for k, v in context.params.items() if k in Settings.__annotations__ and v != ()}
    options = Options(**with_earlier_options(given))
    check_output(out, [data, *filter(None, [validation])])
    with called_by(context) as caller:
        fitted = api.fit(data, target, options, caller)
    save_model(fitted, out)
    terminal.print_notes(fitted.summary.notes)
    terminal.show(fitted.summary.as_json() if as_json else terminal.fit_summary(fitted, out))
