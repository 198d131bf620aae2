"""One additive fit, on any engine: a search on a sample, and then steps on all rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from talweg.additive.axes import Axis, axes_of
from talweg.additive.copies import find_copies
from talweg.additive.finish import finish
from talweg.additive.newton import Newton
from talweg.additive.purification import FittedTerm, purified
from talweg.additive.screening import Screen, first_axes
from talweg.additive.search import search
from talweg.errors import TalwegError, quoted
from talweg.options import Options
from talweg.runtime.cost_model import sizes
from talweg.runtime.memory import part_bytes
from talweg.runtime.threads import Threads
from talweg.selection.sample import draw_sample
from talweg.solvers.monitor import CurvePoint, FitMonitor
from talweg.solvers.objective import Objective
from talweg.solvers.scaling import Scaling
from talweg.terms.evidence import TermOptions

MAX_CELLS = 1 << 22
_BYTES_A_CELL = 16
_CLEARLY_BETTER = 0.999


class Link(NamedTuple):
    """One way to fit the target."""

    objective: Objective
    """Of the linear model."""
    scaling: Scaling


@dataclass(frozen=True)
class AdditiveFit:
    link: Link
    terms: list[FittedTerm]
    """The intercept first. Their values are in the scaled unit."""
    parameter: float
    """Of the loss."""
    mean_loss: float
    mean_penalty: float
    gap: float
    steps: int


def fit_additive(
    links: Sequence[Link], wishes: TermOptions, options: Options, monitor: FitMonitor
) -> AdditiveFit:
    """It takes the first of the `links` unless another predicts clearly better."""
    objective, cells = links[0].objective, sizes().sample_cells
    if options.memory is not None:
        cells = min(cells, part_bytes(options.memory) / _BYTES_A_CELL)
    # Outputs share the sample's cells.
    outputs, entries = objective.family.outputs, objective.work.entries
    sample = draw_sample(
        objective, monitor.encoder.shares, cells * outputs * entries / (entries + outputs - 1)
    )
    shard, steps = sample.shard, 0
    with Threads(shard.size, options.workers) as threads:
        axes = axes_of(
            monitor.encoder, shard, shard.size == objective.rows, wishes.directions, threads
        )
        copies, forced = find_copies(sample, axes), _forced(axes, wishes, shard.size)
        screen = Screen(axes, threads) if len(axes) > 1 and options.pairs != 0 else None
        runs = []
        for link in links:
            newton = Newton(link.objective, shard, axes, copies, threads)
            newton.most_pairs = options.pairs
            runs.append(
                _Run(link, newton, search(newton, link.objective, screen, forced, options.tol))
            )
        winner = _race(runs, lambda done: monitor.progress("Finding terms", done, None))
        newton, objective = winner.newton, winner.link.objective
        for gap in finish(newton, objective, options.tol):  # noqa: B007
            winner.record()
            monitor.progress("Solving", len(winner.losses), None)
        terms, loss = purified(newton, objective)
    monitor.points[:] = [CurvePoint(*x) for x in enumerate([*winner.losses[:-1], loss])]
    penalty, steps = newton.penalty / newton.weight, len(winner.losses) - 1
    return AdditiveFit(
        winner.link, terms, newton.spec.transform.params[0], loss, penalty, gap, steps
    )


class _Run:
    def __init__(self, link: Link, newton: Newton, steps: Iterator[bool]) -> None:
        self.link, self.newton, self._steps = link, newton, steps
        self.losses, self.errors, self.is_done = list[float](), list[float](), False
        self.record()

    def record(self) -> None:
        self.losses.append(self.newton.loss / self.newton.weight)

    def advance(self) -> None:
        """Through the next round of pairs."""
        for has_pairs in self._steps:
            self.record()
            if has_pairs:
                return
        self.is_done = True

    def error(self) -> float:
        """The squared error on new rows, by generalised cross-validation."""
        newton, scaling, sample = self.newton, self.link.scaling, self.newton.sample
        means = scaling.loss.mean(newton.scores[0] * scaling.score_unit + scaling.score_centre)
        squares = np.average(
            np.square((means - sample.targets) / scaling.unit),
            weights=sample.weights if len(sample.weights) else None,
        )
        spent = newton.copying * newton.degrees_of_freedom / sample.size
        return math.sqrt(squares) * scaling.unit / max(1 - spent, 0.1)


def _race(runs: list[_Run], progress: Callable[[int], None]) -> _Run:
    """A link drops out once two more rounds like its last would not bring it level."""
    while not all(run.is_done for run in runs):
        for run in runs:
            run.advance()
            progress(sum(len(x.losses) for x in runs))
            if len(runs) > 1:
                run.errors.append(run.error() / (1 if run is runs[0] else _CLEARLY_BETTER))
        if len(runs) > 1 and len(runs[0].errors) > 1:
            best = min(runs, key=lambda run: run.errors[-1])
            hopes = [(x, x.errors[-1] * (x.errors[-1] / x.errors[-2]) ** 2) for x in runs]
            runs = [x for x, hope in hopes if x is best or hope < best.errors[-1]]
    return min(runs, key=lambda run: run.errors[-1:])


def _forced(axes: Sequence[Axis], wishes: TermOptions, rows: int) -> list[list[Axis]]:
    """A date's own axis is its curve."""
    own = {axis.term.sources[0].name: axis for axis in reversed(axes)}
    pairs = []
    for names in wishes.forced_pairs or ():
        if len(pair := {own[name]: None for name in names if name in own}) == 2:
            cells = math.prod(axis.size for axis in first_axes(list(pair), rows))
            if cells > MAX_CELLS:
                raise TalwegError(
                    f"the cross {quoted(':'.join(names))} has {cells:,} cells, and an additive "
                    f"model's limit is {MAX_CELLS:,}; the linear model and fm take such a pair"
                )
            pairs.append(list(pair))
    return pairs
