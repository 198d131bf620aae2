"""A model's predictions against a table's targets: the metrics, and charts of them."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.figures import figure, percent, short
from talweg.model.metrics import Tally
from talweg.model.model import Model
from talweg.model.scoring import Scored
from talweg.report.charts import Chart, Series
from talweg.report.groups import Groups, added

_SAMPLED = 600
_LARGEST = 1e100
_FOLLOWED_CLASSES = 24
_DRAWN_CLASSES = 6


@dataclass(frozen=True)
class Accuracy:
    """Of some rows. With an exposure, targets and predictions are both for one unit of it."""

    tally: Tally
    groups: dict[int, Groups]
    sample: Floats
    """Lots, predictions and targets. The rows with the lowest lots are a fair sample of all."""

    @classmethod
    def of(cls, scored: Scored) -> Self:
        model, targets = scored.model, scored.targets
        means = drawable_means(scored)
        followed = followed_outcomes(model, means, targets, _FOLLOWED_CLASSES)
        groups = {key: Groups.of(*pair, scored.weights) for key, pair in followed}
        # Parts on Spark do not know their places, so their lots are seeded by their content.
        seed = zlib.crc32(means[0].tobytes()), scored.part.first_row
        rows, lots = _lowest_lots(len(targets), np.random.default_rng(seed))
        return cls(scored.tally, groups, np.array([lots, means[0][rows], targets[rows]]))

    def __add__(self, other: Self) -> "Accuracy":
        sample = np.hstack([self.sample, other.sample])
        sample = sample[:, np.argsort(sample[0])[:_SAMPLED]]
        return Accuracy(self.tally + other.tally, added(self.groups, other.groups), sample)

    def charts(self, model: Model) -> list[Chart]:
        groups, rows = self.groups, self.tally.rows
        if model.target.labels is not None:
            return _class_charts(model, groups, rows)
        # Single rows say little of a target that is mostly zero.
        if model.target.loss.targets == "zero or more" and groups[0].total:
            second = _lift([("", groups[0])], "prediction", "the target's total")
        else:
            second = _cloud(self.sample[1], self.sample[2], rows)
        return [_averages(model, groups[0], rows), second]


def drawable_means(scored: Scored) -> Floats:
    """A row far from the training data may overflow, and must not stop the page."""
    return scored.model.target.loss.mean(scored.scores).clip(-_LARGEST, _LARGEST)


def _lowest_lots(rows: int, random: np.random.Generator) -> tuple[Integers, Floats]:
    """As if each row drew an exponential lot. The gaps between those are exponential too."""
    count = min(rows, _SAMPLED)
    gaps = random.exponential(size=count) / (rows - np.arange(count))
    return random.choice(rows, count, replace=False), np.cumsum(gaps)


def followed_outcomes(
    model: Model, means: Floats, targets: Floats, most: int
) -> Iterator[tuple[int, tuple[Floats, Floats]]]:
    """Predictions and what they predict: for a regression under 0, or under `most` classes."""
    if model.target.labels is None:
        yield 0, (means[0], 1.0 * (targets <= means[0]) if model.target.loss.kinked else targets)
    elif len(model.target.labels) == 2:
        yield 1, (means[-1], targets)
    else:  # The highest intercepts are about those of the commonest classes.
        for label in np.argsort(-model.weights[:, 0])[:most].tolist():
            yield label, (means[label], 1.0 * (targets == label))


def has_rates(model: Model) -> bool:
    return bool(model.target.exposure and model.target.loss.takes_rates)


def group_count(rows: int) -> int:
    return int(np.clip(rows // 40, 3, 20))


def _diagonal(*values: Floats) -> Series:
    ends = np.array([min(map(np.min, values)), max(map(np.max, values))])
    return Series(ends, ends, "guide")


def _averages(model: Model, fine: Groups, rows: int) -> Chart:
    groups = fine.merged(group_count(rows))
    x, y = groups.predicted, groups.actual
    dots = "Each dot is a group of rows with similar predictions."
    if model.target.loss.kinked:
        quantile = model.loss_params[0]
        guide = Series(x[[0, -1]], np.full(2, quantile), "guide")
        caption = f"{dots} On the dashed line, {percent(quantile)} of them are at or below it."
        series = [guide, Series(x, y)]
        return Chart("Coverage", caption, "Predicted", "At or below it", series, ("", "%"))
    rate = " A value is for one unit of exposure." * has_rates(model)
    caption = f"{dots} On the dashed line, they are right on average.{rate}"
    series = [_diagonal(x, y), Series(x, y)]
    return Chart("Actual against predicted", caption, "Mean predicted", "Mean actual", series)


def _cloud(predicted: Floats, actual: Floats, rows: int) -> Chart:
    which = "All rows" if rows == len(actual) else f"{len(actual)} rows drawn at random"
    series = [_diagonal(predicted), Series(predicted, actual, "cloud")]
    caption = f"{which}. The height above or below the dashed line is a row's error."
    return Chart("Single rows", caption, "Predicted", "Actual", series)


def _class_charts(model: Model, groups: dict[int, Groups], rows: int) -> list[Chart]:
    labels = model.target.labels or ()
    commonest = sorted(groups, key=lambda label: -groups[label].total)[:_DRAWN_CLASSES]
    present = [label for label in sorted(commonest) if groups[label].total]
    drawn = [(short(labels[label].as_py()), groups[label]) for label in present or commonest]
    series = []
    for colour, (name, fine) in enumerate(drawn):
        coarse = fine.merged(group_count(rows // 2))
        series.append(Series(coarse.predicted, coarse.actual, "marked", name, colour))
    series.insert(0, _diagonal(np.zeros(1), *(axis for x in series for axis in (x.x, x.y))))
    caption = "Each dot is a group of rows. On the dashed line, the probabilities come true."
    if len(labels) > 2:
        caption += " Each class is set against all others."
    if 2 < len(labels) > len(drawn):
        caption += f" {len(drawn)} of the {len(labels):,} are drawn."
    titles = "Predicted probability", "Actual share"
    calibration = Chart("Calibration", caption, *titles, series, ("%", "%"))
    if not present:
        return [calibration]
    return [calibration, _lift(drawn, "probability", f"those labelled {drawn[0][0]}")]


def _lift(drawn: Sequence[tuple[str, Groups]], ranking: str, whole: str) -> Chart:
    shares = np.linspace(0.02, 1, 50)
    series = [Series(np.array([0.0, 1.0]), np.ones(2), "guide")]
    for colour, (name, groups) in enumerate(drawn):
        series.append(Series(shares, groups.captured(shares) / shares, "line", name, colour))
    caption = "How much commoner a class is among the rows with its highest probabilities."
    if len(drawn) == 1:
        tenth = float(drawn[0][1].captured(np.array([0.1]))[0])
        caption = (
            f"The tenth of the rows with the highest {ranking} holds {percent(tenth)} of {whole}: "
            f"{figure(10 * tenth, 2)} times as much as a random tenth."
        )
    titles = f"Rows, highest {ranking} first", "Lift over chance"
    return Chart("Lift", caption, *titles, series, ("%", "\N{MULTIPLICATION SIGN}"))
