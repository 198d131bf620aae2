"""A model against another, or against a column of predictions, on the same rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from talweg.arrays import Floats
from talweg.columns.levels import as_text
from talweg.diagnostics import Note
from talweg.errors import TalwegError, counted, listed, quoted
from talweg.figures import figure
from talweg.model.metrics import Metrics, Tally
from talweg.model.model import Model
from talweg.model.scoring import Scored, score_part
from talweg.report.accuracy import drawable_means, followed_outcomes, group_count, has_rates
from talweg.report.bars import class_name
from talweg.report.charts import GREY, Chart, Series, round_scale
from talweg.report.groups import Groups
from talweg.report.rulers import Ruler
from talweg.tables.table import Column, Table
from talweg.targets.outcomes import read_role

_LEAST_PROBABILITY = 1e-15
_LEAST_MEAN = 1e-100
_MOST_GROUPS = 10


@dataclass(frozen=True)
class Rival:
    label: str
    source: Model | str | Column
    """A model, or a column that is as `predict` would write it: by name, or from outside."""

    def check(self, model: Model) -> None:
        labels = _labels(model)
        if not isinstance(self.source, Model):
            if len(labels) > 2:
                raise TalwegError(
                    f"one column cannot hold the probabilities of {len(labels)} classes; "
                    "compare with a model"
                )
        elif (other := _labels(self.source)) != labels:
            own, theirs = (f"the labels {listed(x)}" if x else "a number" for x in (labels, other))
            raise TalwegError(f"the model predicts {own}, and {self.label} predicts {theirs}")

    def means(self, scored: Scored, part: Table, notes: list[Note]) -> Floats:
        """For those of a `part`'s rows that were `scored`."""
        if isinstance(source := self.source, Model):
            return score_part(source, scored.part, list(notes)).means
        column = part.column(source) if isinstance(source, str) else source.within(part)
        values, rows = read_role(column, "prediction to compare with"), kept_rows(scored, part)
        faulty, problem = np.isnan(values), "the prediction to compare with is missing"
        if labels := _labels(scored.model):
            faulty |= (values < 0) | (values > 1)
            problem += f", or is no probability of {quoted(labels[1])}"
        if faulty[rows].any():
            raise column.error(problem, int(np.arange(part.rows)[rows][faulty[rows]][0]))
        return values[None, rows]


def kept_rows(scored: Scored, part: Table) -> Any:
    """Picks those that were `scored` from a value for each row of the `part`."""
    return slice(None) if scored.part is part else scored.part.kept


@dataclass(frozen=True)
class Comparison:
    tally: Tally
    """The rival's, under the model's loss."""
    impossible: int
    """The rows with a target above zero for which it expects none, under a log link."""
    output: int
    groups: Groups
    """By how far the model is above the rival: the targets, and the predictions of both."""

    @classmethod
    def of(cls, scored: Scored, means: Floats) -> Self:
        """`means` are the rival's."""
        model, link, targets = scored.model, scored.model.target.loss.link, scored.targets
        means = means if scored.exposures is None else means / scored.exposures
        impossible = np.count_nonzero((means[0] <= 0) & (targets > 0)) if link == "log" else 0
        theirs = replace(scored, scores=_scores(link, means))
        (output, (own, actual)), (_, (other, _)) = (
            next(followed_outcomes(model, drawable_means(x), targets, 1)) for x in (scored, theirs)
        )
        logs = np.log(np.clip([own, other], _LEAST_MEAN, None))
        gaps = own - other if link == "identity" else logs[0] - logs[1]
        gaps = gaps.astype(np.float32).astype(float) if link == "identity" else gaps.round(9)
        groups = Groups.of(gaps, np.array([actual, own, other]), scored.weights)
        return cls(theirs.tally, int(impossible), output, groups)

    def __add__(self, other: Self) -> "Comparison":
        tally, impossible = self.tally + other.tally, self.impossible + other.impossible
        return Comparison(tally, impossible, self.output, self.groups + other.groups)

    def metrics(self, model: Model) -> Metrics:
        metrics = self.tally.metrics(model.target.loss)
        lost = ("loss", "explained", "log_likelihood") if self.impossible else ()
        return metrics | {key: None for key in lost if key in metrics}

    def verdict(self, model: Model, own: Metrics) -> str:
        name, ours, theirs = model.target.loss.reported_as, own["loss"], self.metrics(model)["loss"]
        if theirs is None or ours is None:
            return (
                f"The other predicts zero or less for {counted(self.impossible, 'row')} with a "
                f"target above zero, so it has no {name}. Its other figures take those as zero."
            )
        if abs(ours - theirs) <= 1e-9 * theirs or not theirs:
            return f"This model's {name} is {figure(ours)}, and the other's is {figure(theirs)}."
        side = "lower" if ours < theirs else "higher"
        return f"This model's {name} is {figure(100 * abs(ours / theirs - 1), 3)}% {side}."

    def chart(self, model: Model) -> Chart | None:
        """A quantile has no mean to be set against."""
        if (loss := model.target.loss).kinked:
            return None
        groups = self.groups.merged(min(group_count(self.tally.rows), _MOST_GROUPS))
        (gaps, *lines), is_ratio = groups.sums[1:] / groups.sums[0], loss.link != "identity"
        labels = [figure(x, 3) for x in gaps]
        if is_ratio:  # A prediction of zero makes it endless.
            labels = [figure(x, 3) if x < 1000 else "over 1,000" for x in np.exp(gaps)]
        title = f"This model's prediction {'over' if is_ratio else 'less'} the other's"
        ruler = replace(Ruler.of_labels("", labels), title=title)
        names = {"Actual": GREY, "This model": 0, "The other": 1}
        series = [
            Series(ruler.places, line, "marked", *named)
            for line, named in zip(lines, names.items(), strict=True)
        ]
        caption = (
            "Rows are in groups of equal weight, by how far the two disagree. "
            "The better one stays nearer to the actual values, above all at the ends."
        )
        caption += " A value is for one unit of exposure." * has_rates(model)
        caption += f" The class is “{name}”." if (name := class_name(model, self.output)) else ""
        scale = round_scale(np.array(lines), "%" * loss.classifies)
        return ruler.chart("Double lift", caption, "Mean", scale, series)


def _scores(link: str, means: Floats) -> Floats:
    """A classifier's `means` may be of each class, or of the later of two."""
    if link in ("identity", "log"):
        return means if link == "identity" else np.log(means.clip(_LEAST_MEAN))
    logs = np.log(
        (np.vstack([1 - means, means]) if len(means) == 1 else means).clip(_LEAST_PROBABILITY)
    )
    return logs if link == "softmax" else logs[1:] - logs[:1]


def _labels(model: Model) -> list[str]:
    return [] if model.target.labels is None else as_text(model.target.labels).to_pylist()
