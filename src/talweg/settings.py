"""Every option of a fit, with its default and its meaning.

The flags of `talweg fit`, the estimators' docstrings and Spark's parameters are made from these.
"""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from talweg.rules import RULES
from talweg.sources.read_options import ReadOptions

MODELS = ("linear", "additive", "neural", "fm")


class About(NamedTuple):
    group: str
    meaning: str
    metavar: str | None = None
    repeats: bool = False
    """Whether the flag may be given several times."""
    in_python: str = ""
    """Further forms that only Python can give."""


def _group(name: str) -> Callable[..., Any]:
    def setting(meaning: str, metavar: str | None = None, default: Any = None, **more: Any) -> Any:
        more.setdefault("repeats", default == ())
        return field(default=default, metadata={"about": About(name, meaning, metavar, **more)})

    return setting


_model = _group("The model")
_columns = _group("What the columns mean")
_effects = _group("The shape of an effect")
_judging = _group("Judging and standard errors")
_files = _group("Files (found out by default)")
_run = _group("Where and how it runs")
_training = _group("Training (needs no tuning)")


@dataclass(kw_only=True, eq=False, repr=False)
class Settings:
    """As a user gives them. None leaves the choice to talweg."""

    model: str = _model(
        "linear; additive, which finds curves and pairs; neural; or fm, a factorization machine.",
        "NAME",
        "linear",
    )
    loss: str | None = _model(
        "squared, logistic, softmax, poisson, negative-binomial, gamma, tweedie, huber or "
        "quantile. Default: by the target and the exposure.",
        "NAME",
    )
    quantile: float | None = _model("The one that the quantile loss predicts. Default: 0.5.", "P")
    huber_delta: float | None = _model(
        "Where Huber's loss turns linear, in spreads of the target. Default: 1.35.", "X"
    )
    tweedie_power: float | None = _model("From 1 (Poisson) to 2 (gamma). Default: 1.5.", "X")
    l2: float | str | None = _model(
        "The ridge penalty: 0 for none, or auto to check it on held-out rows.", "X", "auto"
    )
    l1: float = _model("The lasso penalty, which gives exact zeros.", "X", 0.0)
    pairs: int | None = _model(
        "The most pairs of columns that an additive model finds. Default: as many as help.", "N"
    )
    rank: int | None = _model(
        "An fm's factors for each feature. Default: 16, or fewer for very many features.", "N"
    )

    weight: str | None = _columns("The column that says how much each row counts.", "COL")
    class_weight: str | Mapping[Any, float] | None = _columns(
        "How much a class counts, or balanced for the same total in each.",
        "LABEL=X",
        repeats=True,
        in_python="a mapping from a label to its weight",
    )
    exposure: str | None = _columns(
        "The column of the time or size that the target grows with.", "COL"
    )
    offset: str | None = _columns("A column that is added to each row's score.", "COL")
    ignore: Collection[str] = _columns("A column to leave out.", "COL", ())
    categorical: Collection[str] = _columns(
        "A column to read as a category, whatever it looks like.", "COL", ()
    )
    numeric: Collection[str] = _columns(
        "A column to read as a number, without any text beside the digits.", "COL", ()
    )
    null: Collection[str] = _columns(
        "A text or a number that means a missing cell, at scoring too.", "TEXT", ()
    )
    time_zone: str | None = _columns(
        "Where weekdays and hours are counted, such as Europe/Oslo. Default: the column's, or UTC.",
        "ZONE",
    )

    spline: Collection[str] = _effects("A number or a date that gets a curved effect.", "COL", ())
    bands: Any = _effects(
        "A number to cut at these edges, as in age=18,25,40.",
        "COL=EDGES",
        repeats=True,
        in_python="a mapping from a column to its edges",
    )
    cross: Collection[str] = _effects("Two columns that interact, as in age:region.", "A:B", ())
    increasing: Collection[str] = _effects(
        "A number or a date with which the score never falls.", "COL", ()
    )
    decreasing: Collection[str] = _effects(
        "A number or a date with which the score never rises.", "COL", ()
    )

    holdout: float | None = _judging("Also judge a fit on this share of the rows.", "SHARE")
    cv: int | None = _judging("Also judge by cross-validation, with so many folds.", "FOLDS")
    split_by: str | None = _judging(
        "Hold out the latest dates of this column, or whole groups of it.", "COL"
    )
    validation: Any = _judging(
        "Your own held-out rows, as a table with the target.", "DATA", in_python="a pair (X, y)"
    )
    errors: str | None = _judging("Give standard errors: classical or robust.", "KIND")
    cluster: Collection[str] = _judging(
        "A column whose equal values mark dependent rows, for the errors. At most two.", "COL", ()
    )
    base: Any = _judging(
        "A category's base level, as in region=north.",
        "COL=LEVEL",
        (),
        in_python="a mapping from a column to its level",
    )

    separator: str | None = _files("What stands between cells: characters, tab or space.", "CHAR")
    header_row: int | None = _files("The line of the headings, from 1; 0 for none.", "N")
    encoding: str | None = _files("Of a text file, such as cp1252.", "NAME")
    decimal: str | None = _files("The decimal mark: a point or a comma.", "MARK")
    sheet: str | None = _files("The sheet of a workbook.", "NAME")

    memory: int | str | None = _run(
        "A bound on the process, in bytes or such as 2GB. Default: by what is free.", "SIZE"
    )
    spark: str | None = _run("Run on Spark: a master, an sc:// address, or auto.", "MASTER")
    exchange: str = _run("How workers meet on Spark: jobs, or a parameter server.", "KIND", "jobs")
    device: str = _run("Where a network trains: auto, cpu or cuda.", "NAME", "auto")
    time_limit: float | None = _run("End a network's training after so many seconds.", "SECONDS")
    checkpoint: str | os.PathLike[str] | None = _run(
        "A folder in which to keep the state, and from which to resume.", "DIR"
    )
    warm_start: Any = _run(
        "An earlier model's file to start from, with its options.",
        "MODEL",
        in_python="a fitted estimator, or True for this one's last fit",
    )
    seed: int = _run("The same seed, rows and workers give the same model.", "N", 0)

    tol: float = _training("The share by which the objective may miss its minimum.", "X", 1e-3)
    workers: int | None = _training(
        "The shards that take local steps. Default: one a core, or fewer for a small table.", "N"
    )
    method: str = _training("auto, or the paper's casgd, local-sgd or sync-sgd.", "NAME", "auto")
    optimizer: str | None = _training(f"The local rule: {', '.join(RULES)}.", "NAME")
    learning_rate: float | None = _training("For standardised numbers and target.", "X")
    epochs: int | None = _training("Passes of local steps over the rows.", "N")
    tau: int | None = _training("Local steps between merges.", "N")
    drift: float | None = _training("The share of each worker's change that is held back.", "X")
    batch_size: int | None = _training("Rows in one worker's step.", "N")
    batch_growth: float = _training(
        "The batch size's factor every five epochs. Adadb's is 1.05.", "X", 1.0
    )

    def read_options(self) -> ReadOptions:
        return ReadOptions(**{name: getattr(self, name) for name in ReadOptions.__annotations__})


ABOUT: dict[str, About] = {each.name: each.metadata["about"] for each in fields(Settings)}


def described(name: str, in_python: bool) -> str:
    about, default = ABOUT[name], getattr(Settings, name)
    parts = [about.meaning]
    if about.repeats:
        parts.append("Or a list of them." if in_python else "Repeatable.")
    if in_python and about.in_python:
        parts.append(f"It may also be {about.in_python}.")
    if default not in (None, ()):
        parts.append(f"Default: {default}.")
    return " ".join(parts)
