"""Fills the templates. They escape every value, so that users' text stays text."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import jinja2
import numpy as np

from talweg.diagnostics import Note
from talweg.errors import counted
from talweg.families.additive import Additive
from talweg.figures import figure, short
from talweg.model.metrics import named_metrics
from talweg.model.model import Model
from talweg.model.scoring import Scored
from talweg.report.accuracy import Accuracy, accuracy
from talweg.report.additive import galleries, importances
from talweg.report.bars import bars
from talweg.report.charts import Chart, Series
from talweg.report.columns import treatments
from talweg.report.effects import largest_effects, strongest_pairs
from talweg.runtime.files import replacing
from talweg.runtime.uris import PathLike

_MOST_COLUMNS = 300
_MOST_NOTES = 50


def write_report(
    model: Model, out: PathLike, label: str, parts: Iterable[Scored] | None, notes: Sequence[Note]
) -> None:
    """With the accuracy on the `parts` of a table, whose scoring fills the `notes`."""
    html = page(model, None if parts is None else Measurement(label, accuracy(model, parts), notes))
    with replacing(out) as file:
        file.write(html.encode(errors="replace"))  # A file's name may be in no encoding.


class Measurement(NamedTuple):
    """A model on a table that has its target."""

    data: str
    accuracy: Accuracy
    notes: Sequence[Note]


def page(model: Model, measurement: Measurement | None = None) -> str:
    """A whole document, which needs neither a network nor scripts."""
    columns, more_columns = treatments(model, _MOST_COLUMNS)
    found = [*model.summary.notes, *(measurement.notes if measurement else ())]
    notes = list(dict.fromkeys(map(str, found)))
    return template("page.html").render(
        **_overview(model, effects=15),
        measurement=measurement,
        metrics=measurement and _metrics(model, measurement.accuracy),
        pairs=bars(model, strongest_pairs(model, 8), factors=False),
        galleries=galleries(model),
        columns=columns,
        more_columns=more_columns,
        notes=notes[:_MOST_NOTES],
        more_notes=len(notes[_MOST_NOTES:]),
    )


def summary(model: Model) -> str:
    """A fragment whose styles stay inside it, and suit a light page or a dark one."""
    return template("summary.html").render(**_overview(model, effects=8))


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("talweg.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["counted"] = counted
    return environment.get_template(name)


def _overview(model: Model, effects: int) -> dict[str, Any]:
    facts, loss = model.summary, model.target.loss
    if isinstance(model.family, Additive):
        title, (rows, caption) = "Terms by importance", importances(model, effects)
        size = {"Terms": figure(len(model.encoder.terms) - 1)}
    else:
        title, caption = "Largest effects", _effects_caption(model)
        rows = bars(model, largest_effects(model, effects), factors=loss.link != "identity")
        size = {"Features": figure(facts.features)}
    tiles = {
        "Rows": figure(facts.rows),
        **size,
        f"Training {loss.reported_as}": figure(facts.loss),
    }
    if facts.held_out_loss is not None:
        tiles[f"Held-out {loss.reported_as}"] = figure(facts.held_out_loss)
    article = "An" if model.family.title[0] in "aeiou" else "A"
    return {
        "target": short(model.target.name),
        "kind": f"{article} {model.family.title}. Loss: {loss.name}.",
        "converged": facts.converged,
        "verdict": f"Converged: {facts.verdict}",
        "tiles": tiles | {"Time to fit": f"{facts.seconds['total']:,.2f} s"},
        "curve": _curve(model),
        "settings": _settings(model),
        "effects_title": title,
        "effects": rows,
        "effects_caption": caption,
    }


def _settings(model: Model) -> dict[str, str]:
    facts, is_additive = model.summary, isinstance(model.family, Additive)
    steps = "Newton steps" if is_additive else "Quasi-Newton steps"
    counts = {"consensus_rounds": "Consensus rounds", "newton_steps": steps}
    numbers = {"workers": "Workers", "l2": "L2 penalty", "l1": "L1 penalty"}
    shown = {
        "Method": facts.optimizer if is_additive and not facts.consensus_rounds else facts.method,
        **({"Optimizer": facts.optimizer} if facts.consensus_rounds else {}),
        **{
            name: figure(x)
            for key, name in (counts | numbers).items()
            if (x := getattr(facts, key))
        },
    }
    if parameter := model.target.loss.parameter:
        shown[parameter.name.replace("_", " ").capitalize()] = figure(model.loss_params[0])
    if facts.rows_without_target:
        shown["Rows with no target"] = figure(facts.rows_without_target)
    return shown


def _curve(model: Model) -> Chart | None:
    series = []
    for colour, (key, name) in enumerate({"loss": "Training", "held_out": "Held out"}.items()):
        marks = [(x["passes"], x[key]) for x in model.summary.curve if x[key] is not None]
        if marks:
            x, y = np.array(marks, float).T
            series.append(Series(x, y, "marked" if len(x) < 40 else "line", name, colour))
    loss = model.target.loss.reported_as
    title = loss[0].upper() + loss[1:]
    by_steps = isinstance(model.family, Additive) and not model.summary.consensus_rounds
    along = "Newton steps" if by_steps else "Passes over the rows"
    return Chart("Loss curve", "", along, title, series) if series else None


def _effects_caption(model: Model) -> str:
    labels, link = model.target.labels, model.target.loss.link
    if labels is None:
        does = "adds to the prediction" if link == "identity" else "multiplies the prediction by"
        caption = f"What each change {does}."
    elif link == "logit":
        caption = f"What each change multiplies the odds of “{short(labels[1].as_py())}” by."
    else:
        caption = "The class that each change favours most, and the factor on its odds."
    if model.encoder.numbers:
        caption += " A number goes up by one standard deviation."
    if model.encoder.coded:
        caption += " A level is set against the average one, and only a column's largest are shown."
    return caption + " All other columns stay at their average." * (not model.family.is_linear)


def _metrics(model: Model, accuracy: Accuracy) -> dict[str, str]:
    shown = {key: value for key, value in accuracy.metrics.items() if key != "rows_without_target"}
    named = named_metrics(shown, model.target.loss)
    return {name[0].upper() + name[1:]: figure(value) for name, value in named.items()}
