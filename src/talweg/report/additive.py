"""A model's terms as pictures: curves, bars for categories, and heat maps for pairs."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from talweg.arrays import Flags, Floats, Integers
from talweg.errors import counted
from talweg.figures import figure, short
from talweg.model.model import Model
from talweg.report.bars import Bar, bars, class_name, effect_text, score_name
from talweg.report.charts import GREY, Chart, Scale, Series, bent_ticks, round_scale, ticks_within
from talweg.report.effects import Effect
from talweg.report.ranking import DEVIATIONS, RankedTerm, entry_text, has_rows, ranked_terms
from talweg.report.relativities import relativities
from talweg.report.rulers import Ruler

_CLASSES = 3
_MOST_MAINS, _MOST_PAIRS, _FINE_PAIRS = 60, 120, 12
_MOST_LEVELS = 24
_SHADES = 6
_STRIPS = 170  # Each is about two pixels wide.
_TAIL = 0.002  # Of the rows.
_UNSEEN_BEND = 0.002  # Of a chart's height: less than half a pixel.


class Levels(NamedTuple):
    title: str
    caption: str
    bars: list[Bar]


Gallery = tuple[str, str, Sequence[Chart | Levels]]
"""With its heading and caption."""


def importances(model: Model, count: int) -> Levels:
    terms = ranked_terms(model)
    found = bars(model, [Effect(x.title, "", x.importance) for x in terms[:count]], factors=False)
    caption = f"How far each term typically moves the {score_name(model)}."
    if remainder := model.family.remainder:
        caption += (
            f" These terms are the additive model's; the predictions also have a {remainder}."
        )
    if len(terms) > count:
        caption += f" These are the first {count} of {len(terms):,}."
    found = [x._replace(label=term.kind) for x, term in zip(found, terms, strict=False)]
    return Levels("Terms by importance", caption, found)


def galleries(model: Model) -> list[Gallery]:
    terms, reading = relativities(model, _MOST_MAINS + 1)
    mains, pairs = ([x for x in terms if (x.kind == "pair") == side] for side in (False, True))
    of_mains = f"{_meaning(model)} {reading} The grey bars show where the training rows are."
    of_pairs = (
        "What two columns do beyond their own effects. Cells with hardly any rows are blank. "
        "Each map has its own scale."
    )
    if len(mains) > _MOST_MAINS:
        of_mains += f" These are the {_MOST_MAINS} most important."
    if len(pairs) > _MOST_PAIRS:
        of_pairs += f" These are the first {_MOST_PAIRS} of {len(pairs):,}."
    drawn: list[Chart | Levels] = [
        (_levels if x.kind == "category" else curve_chart)(model, x) for x in mains[:_MOST_MAINS]
    ]
    maps = [
        heat_map(model, x, 56 if at < _FINE_PAIRS else 24)
        for at, x in enumerate(pairs[:_MOST_PAIRS])
    ]
    return [("Relativities", of_mains, drawn), ("Pairs", of_pairs, maps)]


def _meaning(model: Model) -> str:
    labels, link = model.target.labels, model.target.loss.link
    if labels is None:
        does = "adds to the prediction" if link == "identity" else "multiplies the prediction by"
    elif link == "logit":
        does = f"multiplies the odds of “{short(labels[1].as_py())}” by"
    else:
        does = "adds to the score of a class, for the classes that it moves most"
    return f"What each column {does}."


def _as_factors(model: Model) -> bool:
    """Not under softmax, where one class's may run to billions and be cancelled by another's."""
    return model.target.loss.link in ("log", "logit")


def _caption(each: RankedTerm) -> str:
    return f"Importance {figure(each.importance, 3)}.{each.remark}"


def _levels(model: Model, each: RankedTerm) -> Levels:
    """Those that make up most of its importance, each for the class that it favours most."""
    outputs, effects = each.values.argmax(axis=0), []
    strengths = each.rows * np.square(each.values).sum(axis=0)
    is_base = each.has_base & ~each.values.any(axis=0) & ~each.errors.any(axis=0)
    strengths[np.argmax(is_base * each.rows)] += np.inf if is_base.any() else 0.0
    for level in np.argsort(-strengths, kind="stable")[:_MOST_LEVELS]:
        at, rows = (outputs[level], level), counted(round(each.rows[level]), "row")
        rows = f"base, {rows}" if np.isinf(strengths[level]) else rows
        value, margin = float(each.values[at]), DEVIATIONS * float(each.errors[at])
        effects.append(Effect(entry_text(each.term, level), rows, value, int(at[0]), margin))
    caption = _caption(each)
    if len(outputs) > _MOST_LEVELS:
        caption += f" The {_MOST_LEVELS} of its {len(outputs):,} levels that add most to that."
    effects.sort(key=lambda effect: -effect.value)
    return Levels(each.title, caption, bars(model, effects, _as_factors(model)))


def curve_chart(model: Model, each: RankedTerm) -> Chart:
    """Of a number, or of levels that have an order."""
    ruler, outputs = Ruler.of(each.term, each.rows), np.sort(each.outputs[:_CLASSES])
    values, margins = each.values[outputs], DEVIATIONS * each.errors[outputs]
    # A steep or uncertain tail of a few rows must not flatten the rest.
    passed, usual = np.cumsum(each.rows) / each.rows.sum(), np.median(margins)
    first, last = np.searchsorted(passed, [_TAIL, 1 - _TAIL])
    body = np.hstack([values[:, first : last + 1], values[:, ruler.joined :]])
    shown = values.clip(body.min() - np.ptp(body), body.max() + np.ptp(body))
    as_factors = _as_factors(model)
    _, low, high = scale = _effect_scale(np.r_[shown - usual, shown + usual], as_factors)
    scale, rows = ruler.with_rows(each.rows, scale)
    series = [rows, Series(np.array([ruler.scale.low, ruler.scale.high]), np.zeros(2), "guide")]
    for at, output in enumerate(outputs.tolist()):
        colour, name = output if len(each.values) <= GREY else at, class_name(model, output)
        lines = values[at] + np.outer([0, -1, 1], margins[at])
        series += _with_band(ruler, lines, (low, high), name, colour)
    beyond = [
        effect_text(x, as_factors) for x in (values.min(), values.max()) if not low <= x <= high
    ]
    remark = f" It leaves the chart, and reaches {' and '.join(beyond)}." * bool(beyond)
    y_title = "Factor" if as_factors else "Effect"
    return ruler.chart(each.title, _caption(each) + remark, y_title, scale, series)


def _with_band(
    ruler: Ruler, lines: Floats, ends: tuple[float, float], name: str, colour: int
) -> Iterator[Series]:
    """`lines` has the values, and then the two ends of their intervals."""
    if joined := ruler.joined:
        kept = _extremes(ruler.places[:joined], lines[0, :joined])
        knots, slack = ruler.places[kept], _UNSEEN_BEND * (ends[1] - ends[0])
        x = np.union1d(knots, np.linspace(knots[0], knots[-1], 400))  # To find where it leaves.
        line, *bounds = (np.interp(x, knots, y[kept]) for y in lines)
        lower, upper = (_thinned(x, y.clip(*ends), slack) for y in bounds)
        band = np.hstack([lower, upper[:, ::-1]])
        yield Series(band[0], band[1], "band", name, colour)
        inside = np.diff(line == line.clip(*ends), prepend=False, append=False)
        for start, stop in np.flatnonzero(inside).reshape(-1, 2):
            piece = _thinned(x[start:stop], line[start:stop], slack)
            yield Series(piece[0], piece[1], "line" if joined > 3 else "marked", "", colour)
    if len(apart := ruler.places[joined:]):
        half = np.array([[-1], [1]]) * (ruler.scale.high - ruler.scale.low) / 200
        yield Series(apart + half, lines[1:, joined:].clip(*ends), "cells", "", colour, 0.35)
        yield Series(apart, lines[0, joined:], "dotted", "" if joined else name, colour)


def _extremes(x: Floats, y: Floats) -> Integers:
    """The ends, and the lowest and highest point in each thin strip: a date may have thousands."""
    strips = np.floor((x - x[0]) / (np.ptp(x) or 1.0) * _STRIPS)
    order = np.lexsort([y, strips])
    firsts = np.flatnonzero(np.diff(strips[order], prepend=-1))
    return np.unique(np.r_[0, len(x) - 1, order[firsts], order[firsts - 1]])


def _thinned(x: Floats, y: Floats, slack: float) -> Floats:
    """The points that keep a line within `slack` of itself, as Douglas and Peucker choose them."""
    kept = np.isin(np.arange(len(x)), [0, len(x) - 1])
    while (misses := np.abs(np.interp(x, x[kept], y[kept]) - y) * ~kept).max() > slack:
        kept[misses.argmax()] = True
    return np.array([x[kept], y[kept]])


def _effect_scale(values: Floats, as_factors: bool) -> Scale:
    scale = round_scale(np.append(values, 0.0))
    if not as_factors:
        return scale
    ends = np.array([scale.low, scale.high]).clip(-25, 25)
    if np.ptp(ends) < 1.5:
        ticks = {math.log(x): label for x, label in ticks_within(*np.exp(ends)).items()}
    else:
        ticks = bent_ticks(ends, np.log, np.exp)
        ticks = {at: x for at, x in ticks.items() if abs(at) > np.ptp(ends) / 12} | {0.0: "1"}
    return scale._replace(ticks=dict(sorted(ticks.items())))


def heat_map(model: Model, each: RankedTerm, most: int) -> Chart:
    """With at most so many cells along a line of knots, each at the mean of its rows."""
    output = each.outputs[0]
    rulers = [Ruler.of(axis, each.rows.sum(1 - at)) for at, axis in enumerate(each.term.axes)]
    sums = np.array([each.rows, each.rows * each.values[output]])
    longest = [max(map(len, x.scale.ticks.values()), default=0) * (not x.joined) for x in rulers]
    if longest[0] < longest[1]:  # Names are easier to read at the side, which now comes first.
        rulers, sums = rulers[::-1], sums.transpose(0, 2, 1)
    (up, across), edges = rulers, list[Floats]()
    for axis, ruler in enumerate(rulers, 1):
        firsts, own = ruler.cells(most)
        sums, edges = np.add.reduceat(sums.take(ruler.entries, axis), firsts, axis), [*edges, own]
    shown = has_rows(sums[0])
    means = np.divide(sums[1], sums[0], out=np.zeros_like(sums[0]), where=sums[0] > 0)
    limit = float(np.quantile(np.abs(means[shown]), 0.97)) or 1.0  # So outliers leave some colour.
    shades = np.rint((means / limit).clip(-1, 1) * _SHADES) * shown
    series = [Series(*_runs(shown, edges), "cells", "", GREY, 0.16)]
    for shade in np.unique(shades[shades != 0]).tolist():
        opacity = round(abs(shade) / _SHADES, 2)
        series.append(Series(*_runs(shades == shade, edges), "cells", "", int(shade < 0), opacity))
    for colour, value, side in ((1, -limit, "less"), (0, limit, "more")):
        name = f"{effect_text(value, _as_factors(model))} or {side}"
        series.append(Series(np.empty((2, 0)), np.empty((2, 0)), "cells", name, colour))
    label = class_name(model, output)
    remark = f" For “{label}”, the class that it moves most." * bool(label)
    return across.chart(each.title, _caption(each) + remark, up.title, up.scale, series)


def _runs(cells: Flags, edges: list[Floats]) -> tuple[Floats, Floats]:
    """As rectangles: the cells that are set, each joined to any that it touches on its left."""
    up, across = edges
    joins = np.pad(
        cells[:, :-1] * cells[:, 1:] * (across[1, :-1] == across[0, 1:]), [(0, 0), (1, 1)]
    )
    (lines, firsts), (_, lasts) = (np.nonzero(cells > x) for x in (joins[:, :-1], joins[:, 1:]))
    return np.array([across[0, firsts], across[1, lasts]]), up[:, lines]
