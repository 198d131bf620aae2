"""Actual against expected along one column: where a model is too high or too low."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from talweg.arrays import Flags, Floats, Integers
from talweg.columns.fitted import CategoryColumn, UsedColumn
from talweg.figures import short
from talweg.model.model import Model
from talweg.model.scoring import Scored
from talweg.report.accuracy import drawable_means, followed_outcomes, group_count, has_rates
from talweg.report.bars import class_name
from talweg.report.charts import GREY, Chart, Series, round_scale
from talweg.report.groups import Groups
from talweg.report.ranking import DEVIATIONS
from talweg.report.rulers import Ruler
from talweg.terms.curve import Curve

_CLASSES = 3
_LEVELS = 24
_FEW_ROWS = 20  # Such a level joins the others.


def outcomes_of(scored: Scored) -> tuple[list[int], Floats]:
    """The outputs that are followed, and for each: actual, expected and the squared difference.

    That is weighted once here, and once more as it is summed.
    """
    model, loss, lines = scored.model, scored.model.target.loss, []
    followed = dict(followed_outcomes(model, drawable_means(scored), scored.targets, _CLASSES))
    for expected, actual in followed.values():
        expected = np.full(len(actual), model.loss_params[0]) if loss.kinked else expected
        squares = np.square(actual - expected) * (scored.weights if len(scored.weights) else 1.0)
        lines += [actual, expected, squares]
    return list(followed), np.array(lines)


@dataclass(frozen=True)
class Along:
    outputs: list[int]
    groups: Groups
    """Of a number's cells."""
    apart: Floats
    """Its missing cells, or some levels: their weights, and then their weighted outcomes."""

    @classmethod
    def of(
        cls,
        column: UsedColumn,
        cells: np.ndarray,
        outcomes: tuple[list[int], Floats],
        weights: Floats,
    ) -> Self:
        outputs, lines = outcomes
        if isinstance(column, CategoryColumn):
            count = len(levels := _shown_levels(column))
            slot_of = np.full(column.size + 1, count)
            slot_of[levels] = np.arange(count)
            groups = Groups.of(np.empty(0), lines, weights)
            return cls(outputs, groups, _sums(slot_of[cells], count + 1, lines, weights))

        def rows(flags: Flags) -> tuple[Floats, Floats]:
            if flags.all():
                return lines, weights
            return lines.compress(flags, axis=1), weights[flags] if len(weights) else weights

        is_missing = np.isnan(cells)
        groups = Groups.of(cells[~is_missing] if is_missing.any() else cells, *rows(~is_missing))
        return cls(outputs, groups, _sums(np.zeros(is_missing.sum(), int), 1, *rows(is_missing)))

    def __add__(self, other: Self) -> "Along":
        return Along(self.outputs, self.groups + other.groups, self.apart + other.apart)

    def chart(self, model: Model, column: UsedColumn, rows: int) -> Chart:
        groups, apart = self.groups.merged(group_count(rows)), self.apart.copy()
        [rare] = np.nonzero(apart[0, :-1] < apart[0].sum() * min(_FEW_ROWS / rows, 0.01))
        apart[:, -1] += apart[:, rare].sum(axis=1)
        apart[:, rare] = 0.0
        has_rows = apart[0] > 0
        sums = np.hstack([np.delete(groups.sums, 1, axis=0), apart[:, has_rows]])
        weights = sums[0] * (rows / sums[0].sum())
        if isinstance(column, CategoryColumn):
            labels = [*map(column.text, _shown_levels(column).tolist()), "(others)"]
            ruler = Ruler.of_labels(column.name, np.array(labels)[has_rows].tolist())
        elif len(knots := groups.predicted) and (np.diff(knots) > 0).all():
            number = replace(column, has_missing=bool(has_rows[0]), high=np.inf)
            ruler = Ruler.of(Curve(number, knots), weights)
        else:  # It is always missing, or all but constant.
            ruler = Ruler.of_labels(column.name, [""] * len(weights))
        actual, expected, squares = (sums[at::3] / sums[0] for at in (1, 2, 3))
        # As in a robust standard error, but around the expected values.
        margins, loss = DEVIATIONS * np.sqrt(squares / sums[0]), model.target.loss
        is_share, usual = loss.classifies or loss.kinked, np.median(margins)
        shown = np.r_[actual - usual, actual + usual, expected]
        lowest = 0 if is_share or loss.link == "log" else -np.inf
        shown = shown.clip(lowest, 1 if is_share else np.inf)
        _, low, high = scale = round_scale(shown, "%" * is_share)
        scale, histogram = ruler.with_rows(weights, scale)
        series, is_single = [histogram], len(self.outputs) == 1
        for output, at in sorted(zip(self.outputs, range(_CLASSES), strict=False)):
            colour = 0 if is_single else output if model.family.outputs <= GREY else at
            name = "Actual" if is_single else class_name(model, output)
            ends = (actual[at] + np.outer([-1, 1], margins[at])).clip(low, high)
            series.append(Series(np.tile(ruler.places, (2, 1)), ends, "strokes", "", colour, 0.5))
            series.append(Series(ruler.places, actual[at], "dotted", name, colour))
            line = Series(ruler.places, expected[at], "line", "", 1 if is_single else colour)
            series += _expected(line, ruler, "Expected" * is_single)
        return ruler.chart(short(column.name), "", _y_title(model), scale, series)


def caption(model: Model) -> str:
    weight = "exposure" if has_rates(model) else "weight" if model.target.weight else "rows"
    classes = " Each of three common classes has a colour." * (len(model.target.labels or ()) > 3)
    return (
        "Dots are what happened, with 95% whiskers, and lines are what the model expected. "
        f"Where they part, it has missed something. The grey bars show the {weight}.{classes}"
    )


def _y_title(model: Model) -> str:
    if labels := model.target.labels:
        return f"Share of “{short(labels[1].as_py())[:20]}”" if len(labels) == 2 else "Share"
    if model.target.loss.kinked:
        return "At or below the prediction"
    return "For one unit of exposure" if has_rates(model) else "Mean"


def _expected(line: Series, ruler: Ruler, name: str) -> list[Series]:
    """Joined along a number, and elsewhere as a dash through each place."""
    joined = ruler.joined * (ruler.joined > 1)
    half = np.array([[-1], [1]]) * (ruler.scale.high - ruler.scale.low) / 64
    x, y = line.x[joined:] + half, np.tile(line.y[joined:], (2, 1))
    dashes = replace(line, x=x, y=y, style="strokes", name=name)
    return [replace(line, x=line.x[:joined], y=line.y[:joined]), dashes]


def _shown_levels(column: CategoryColumn) -> Integers:
    """The commonest in training, in their own order, or if they are whole numbers, by size."""
    levels = np.arange(min(column.size, _LEVELS))
    if column.histogram is not None:
        levels = column.histogram[0].astype(int)
    lengths = [len(x) if (x := column.text(at)).isdigit() else np.inf for at in levels.tolist()]
    return levels[np.argsort(lengths, kind="stable")]


def _sums(slots: Integers, count: int, lines: Floats, weights: Floats) -> Floats:
    weighted = [weights, *(lines * weights)] if len(weights) else [None, *lines]
    return np.array([np.bincount(slots, line, count) for line in weighted], float)
