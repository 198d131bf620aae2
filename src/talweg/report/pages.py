"""Fills the templates. They escape every value, so that users' text stays text."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import jinja2
import numpy as np

from talweg.diagnostics import Note
from talweg.errors import counted
from talweg.figures import figure, short
from talweg.model.metrics import named_metrics
from talweg.model.model import Model
from talweg.model.scoring import Scored
from talweg.report.accuracy import Accuracy, accuracy
from talweg.report.charts import Chart, Series
from talweg.report.columns import treatments
from talweg.report.effects import Effect, largest_effects, strongest_pairs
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


class Bar(NamedTuple):
    effect: Effect
    label: str
    """A class, if there are several."""
    text: str
    left: float
    width: float
    """In percent."""


def page(model: Model, measurement: Measurement | None = None) -> str:
    """A whole document, which needs neither a network nor scripts."""
    columns, more_columns = treatments(model, _MOST_COLUMNS)
    found = [*model.summary.notes, *(measurement.notes if measurement else ())]
    notes = list(dict.fromkeys(map(str, found)))
    return _template("page").render(
        **_overview(model, effects=15),
        measurement=measurement,
        metrics=measurement and _metrics(model, measurement.accuracy),
        pairs=_bars(model, strongest_pairs(model, 8), factors=False),
        columns=columns,
        more_columns=more_columns,
        notes=notes[:_MOST_NOTES],
        more_notes=len(notes[_MOST_NOTES:]),
    )


def summary(model: Model) -> str:
    """A fragment whose styles stay inside it, and suit a light page or a dark one."""
    return _template("summary").render(**_overview(model, effects=8))


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("talweg.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["counted"] = counted
    return environment.get_template(f"{name}.html")


def _overview(model: Model, effects: int) -> dict[str, Any]:
    facts, loss = model.summary, model.target.loss
    tiles = {
        "Rows": figure(facts.rows),
        "Features": figure(facts.features),
        f"Training {loss.reported_as}": figure(facts.loss),
    }
    if facts.held_out_loss is not None:
        tiles[f"Held-out {loss.reported_as}"] = figure(facts.held_out_loss)
    return {
        "target": short(model.target.name),
        "kind": f"A {model.family.title}. Loss: {loss.name}.",
        "converged": facts.converged,
        "verdict": f"Converged: {facts.verdict}",
        "tiles": tiles | {"Time to fit": f"{facts.seconds['total']:,.2f} s"},
        "curve": _curve(model),
        "settings": _settings(model),
        "effects": _bars(model, largest_effects(model, effects), factors=loss.link != "identity"),
        "effects_caption": _effects_caption(model),
    }


def _settings(model: Model) -> dict[str, str]:
    facts = model.summary
    counts = {"consensus_rounds": "Consensus rounds", "newton_steps": "Quasi-Newton steps"}
    numbers = {"workers": "Workers", "l2": "L2 penalty", "l1": "L1 penalty"}
    shown = {
        "Method": facts.method,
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
    return Chart("Loss curve", "", "Passes over the rows", title, series) if series else None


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


def _bars(model: Model, effects: Sequence[Effect], factors: bool) -> list[Bar]:
    values = [0.0, *(effect.value for effect in effects)]
    low, span = min(values), max(values) - min(values)
    labels = model.target.labels if model.family.outputs > 1 and factors else None
    bars = []
    for effect in effects:
        value = effect.value
        if factors:
            text = "\N{MULTIPLICATION SIGN}" + figure(math.exp(min(value, 700)), 3)
        else:
            text = "+" * (value > 0 and bool(effect.change)) + figure(value, 3)
        label = short(labels[effect.output].as_py()) if labels else ""
        left, width = (min(value, 0) - low) / span, abs(value) / span
        bars.append(Bar(effect, label, text, round(100 * left, 1), round(100 * width, 1)))
    return bars


def _metrics(model: Model, accuracy: Accuracy) -> dict[str, str]:
    shown = {key: value for key, value in accuracy.metrics.items() if key != "rows_without_target"}
    named = named_metrics(shown, model.target.loss)
    return {name[0].upper() + name[1:]: figure(value) for name, value in named.items()}
