"""How a table differs from the training rows: the population stability index of each column."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.fitted import MISSING, CategoryColumn, NumberColumn, UsedColumn
from talweg.figures import figure, short
from talweg.matrix.interpolation import positions
from talweg.model.metrics import likeliest
from talweg.model.model import Model
from talweg.report.charts import GREY, Chart, Series, round_scale
from talweg.report.rulers import Ruler

_SOME, _LARGE = 0.1, 0.25  # The customary limits.
_CHANCE = 0.001
_LEAST_SHARE = 1e-4
_NO_BINS = np.array([[0.0], [1.0], [0.0]])
_BINS = slice(-2)  # Of the counts. The last two are of rows that are also in one of these.


class Shift(NamedTuple):
    name: str
    psi: float | None
    """The index. None if the model has no histogram."""
    verdict: str
    missing: tuple[float | None, float]
    """In training, and now."""
    unseen: float
    """The share of new levels, or of numbers beyond the training range."""
    labels: list[str]
    shares: Floats
    """By label: in training, and now."""

    @property
    def chart(self) -> Chart:
        ruler, half = Ruler.of_labels("", self.labels), np.array([[-0.42], [0.42]])
        before = np.outer([0, 1], self.shares[0])
        series = [
            Series(ruler.places + half, before, "rows", "Training", GREY, 0.45),
            Series(
                ruler.places + half / 2.5, np.outer([0, 1], self.shares[1]), "rows", "This table"
            ),
        ]
        scale, caption = round_scale(np.append(self.shares, 0), "%"), f"Index {self.psi:.3f}."
        return ruler.chart(self.name, caption, "Share of the rows", scale, series)


def column_counts(column: UsedColumn, cells: np.ndarray) -> Integers:
    """The rows in each bin, and then those in none, the missing ones and the unseen ones."""
    if isinstance(column, NumberColumn):
        counts = _in_bins(column.histogram, cells)
        beyond = np.count_nonzero(cells < column.low) + np.count_nonzero(cells > column.high)
        return np.append(counts, [counts[-1], beyond])
    by_level, missing = np.bincount(cells, minlength=column.size + 1), column.missing_level
    ends = [0 if missing is None else by_level[missing], by_level[-1]]
    return np.append(_of_levels(column.histogram, by_level), ends)


def score_counts(model: Model, scores: Floats) -> Integers:
    """Likewise. `scores` have no offset."""
    histogram = model.reference.histogram if model.reference else None
    if len(scores) == 1:
        return np.append(_in_bins(histogram, scores[0]), [0, 0])
    by_class = np.bincount(likeliest(scores), minlength=len(scores))
    return np.append(_of_levels(histogram, by_class), [0, 0])


def _in_bins(histogram: Floats | None, cells: Floats) -> Integers:
    starts = (_NO_BINS if histogram is None else histogram)[0]
    with np.errstate(over="ignore"):
        bins = positions(cells, starts, len(starts), np.float64).astype(np.int32)
    return np.bincount(bins, minlength=len(starts) + 1)


def _of_levels(histogram: Floats | None, by_level: Integers) -> Integers:
    own = by_level[[] if histogram is None else histogram[0].astype(int)]
    return np.append(own, by_level.sum() - own.sum())


def column_shifts(model: Model, counts: Mapping[str, Integers]) -> list[Shift]:
    """The largest first."""
    shifts = [_of_column(model, column, counts[column.name]) for column in model.encoder.used]
    return sorted(shifts, key=lambda x: (x.verdict == "stable", -(x.psi or 0), -x.unseen))


def _of_column(model: Model, column: UsedColumn, counts: Integers) -> Shift:
    if (histogram := column.histogram) is None:
        return _shift(model, column.name, [], None, counts)
    if isinstance(column, CategoryColumn):
        labels = [*map(column.text, histogram[0].astype(int).tolist()), "(others)"]
        missing = histogram[1][histogram[0] == column.missing_level].sum()
    else:
        is_date, medians = column.kind == "date", histogram[2]
        labels = [*(column.labels(np.floor(medians)) if is_date else _figures(medians)), MISSING]
        missing = column.has_missing * max(1 - histogram[1].sum(), 0.0)
    shift = _shift(model, column.name, labels, histogram[1], counts)
    return shift._replace(missing=(float(missing), shift.missing[1]))


def _figures(values: Floats) -> list[str]:
    """With the digits that tell them apart, within reason."""
    tried = ([figure(x, digits) for x in values] for digits in range(3, 7))
    return max(tried, key=lambda labels: len(set(labels)))


def prediction_shift(model: Model, counts: Integers) -> Shift | None:
    if not model.reference:
        return None
    histogram = model.reference.histogram
    if model.family.outputs > 1 and (classes := model.target.labels):
        name, labels = "Predicted class", [short(classes[int(x)].as_py()) for x in histogram[0]]
    else:
        name = "Predicted probability" if model.target.labels else "Prediction"
        labels = _figures(model.target.loss.mean(histogram[2]))
    return _shift(model, name, [*labels, "(others)"], histogram[1], counts)


def _shift(
    model: Model, name: str, labels: list[str], trained: Floats | None, counts: Integers
) -> Shift:
    from scipy.special import chdtri

    rows = counts[_BINS].sum()
    now, (missing, unseen) = counts[_BINS] / rows, counts[-2:] / rows
    if trained is None:
        return Shift(short(name), None, "", (None, missing), unseen, [], np.empty((2, 0)))
    shares = np.array([np.append(trained, max(1 - trained.sum(), 0.0)), now])
    shares = shares[:, (is_used := shares.max(axis=0) > 1e-9)]
    # An empty bin counts as half a row, as its logarithm would be infinite.
    before, after = shares.clip(max(0.5 / min(rows, model.summary.rows), _LEAST_SHARE))
    index = float((after - before) @ np.log(after / before))
    # Between samples of one population, the index is a scaled chi-square (Yurdakul, 2018).
    by_chance = chdtri(max(len(after) - 1, 1), _CHANCE) * (1 / rows + 1 / model.summary.rows)
    verdict = "large shift" if index > _LARGE else "some shift" if index > _SOME else "stable"
    verdict = "too few rows" if _SOME < index <= by_chance else verdict
    labels = np.array(labels)[is_used].tolist()
    return Shift(short(name), index, verdict, (None, missing), unseen, labels, shares)
