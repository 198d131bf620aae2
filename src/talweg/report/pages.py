"""Fills the templates. They escape every value, so that users' text stays text."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import jinja2
import numpy as np

from talweg.diagnostics import Note
from talweg.errors import counted
from talweg.families.additive import Additive
from talweg.figures import figure, percent, short
from talweg.model.metrics import Metrics
from talweg.model.model import Model
from talweg.report.additive import Levels, galleries, importances
from talweg.report.bars import bars, score_name
from talweg.report.charts import Chart, Series
from talweg.report.columns import treatments
from talweg.report.effects import Effect, largest_effects, strongest_pairs
from talweg.report.importance import column_importances
from talweg.report.sections import (
    accuracy_section,
    along_gallery,
    comparison_section,
    held_out_section,
    stability_section,
)
from talweg.report.survey import Survey

_MOST_RANKED = 15
_MOST_COLUMNS = 300
_MOST_NOTES = 50


class Measurement(NamedTuple):
    """A model on a table."""

    data: str
    survey: Survey
    rival: str
    """What it was compared with."""
    notes: Sequence[Note]


def page(model: Model, measurement: Measurement | None = None) -> str:
    """A whole document, which needs neither a network nor scripts."""
    columns, more_columns = treatments(model, _MOST_COLUMNS)
    found = [*model.summary.notes, *(measurement.notes if measurement else ())]
    notes, rankings = list(dict.fromkeys(map(str, found))), [_effects(model, _MOST_RANKED)]
    if importances := _importances(model):
        rankings.insert(0, importances)
    if pairs := bars(model, strongest_pairs(model, 8), factors=False):
        caption = "How far each pair typically moves the score, beyond what they do apart."
        rankings.append(Levels("Strongest interactions", caption, pairs))
    sections: dict[str, Any] = dict.fromkeys(["data", "accuracy", "comparison", "stability"])
    figures, metrics = galleries(model), Metrics()
    if measurement:
        data, survey, rival, _ = measurement
        sections |= {"data": data, "stability": stability_section(model, survey)}
        if survey.has_targets and (accuracy := survey.accuracy):
            metrics = accuracy.tally.metrics(model.target.loss)
            sections["accuracy"] = accuracy_section(model, accuracy, metrics)
            figures.insert(0, along_gallery(model, survey, accuracy.tally.rows))
            if comparison := survey.comparison:
                sections["comparison"] = comparison_section(model, metrics, comparison, rival)
    html = template("page.html").render(
        **sections,
        **_overview(model, metrics),
        held_out=held_out_section(model),
        galleries=figures,
        rankings=rankings,
        columns=columns,
        more_columns=more_columns,
        notes=notes[:_MOST_NOTES],
        more_notes=len(notes[_MOST_NOTES:]),
        settings=_settings(model),
    )
    return re.sub(r"\n\s+", "\n", html)


def summary(model: Model) -> str:
    """A fragment whose styles stay inside it, and suit a light page or a dark one."""
    return template("summary.html").render(**_overview(model, {}), effects=_effects(model, 8))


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


def _importances(model: Model) -> Levels | None:
    found = [
        Effect(short(x.name), "", size) for x, size in column_importances(model).items() if size
    ]
    caption = (
        f"How far each column typically moves the {score_name(model)} over the training rows. "
        "Two columns share what they do together."
    )
    if remainder := model.family.remainder:
        caption += f" Here and in the relativities, what the {remainder} adds is left out."
    if len(found) > _MOST_RANKED:
        caption += f" These are the first {_MOST_RANKED} of {len(found):,}."
    shown = bars(model, found[:_MOST_RANKED], factors=False)
    return Levels("Importance by column", caption, shown) if found else None


def _effects(model: Model, count: int) -> Levels:
    if isinstance(model.family, Additive):
        return importances(model, count)
    rows = bars(model, largest_effects(model, count), factors=model.target.loss.link != "identity")
    return Levels("Largest effects", _effects_caption(model), rows)


def _verdict(beats: bool, explained: float | None, where: str) -> tuple[bool, str]:
    if not beats:
        return False, f"No better than a constant{where}, beyond what chance would give"
    share = "" if explained is None else f": its loss is {percent(explained)} lower"
    return True, f"Better than a constant{where}{share}"


def _overview(model: Model, measured: Metrics) -> dict[str, Any]:
    """What was `measured` on a table counts for more than what the fit found."""
    facts, loss = model.summary, model.target.loss
    size = {"Features": figure(facts.features)}
    if isinstance(model.family, Additive):
        size = {"Terms": figure(len(model.encoder.terms) - 1)}
    tiles = {
        "Rows": figure(facts.rows),
        **size,
        f"Training {loss.reported_as}": figure(facts.loss),
    }
    if facts.constant_loss is not None:
        tiles["That of a constant"] = figure(facts.constant_loss)
    if (held_out := facts.held_out["loss"] if facts.held_out else facts.held_out_loss) is not None:
        tiles[f"Held-out {loss.reported_as}"] = figure(held_out)
    verdicts = [] if facts.converged else [(False, f"Converged: {facts.verdict}")]
    if (beats := measured.get("beats_constant")) is not None:
        verdicts.insert(0, _verdict(bool(beats), measured["explained"], " on this table"))
    elif facts.beats_constant is not None:
        explained = facts.held_out and facts.held_out["explained"]
        where = " on held-out rows" * bool(facts.held_out)
        verdicts.insert(0, _verdict(facts.beats_constant, explained or None, where))
    article = "An" if model.family.title[0] in "aeiou" else "A"
    return {
        "target": short(model.target.name),
        "kind": f"{article} {model.family.title}. Loss: {loss.name}.",
        "verdicts": verdicts,
        "convergence": f"Converged: {facts.verdict}",
        "tiles": tiles,
        "curve": _curve(model),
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
    return shown | {"Time to fit": f"{facts.seconds['total']:,.2f} s"}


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
