"""One additive fit, on any engine: a search on a sample, and then steps on all rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import starmap
from time import perf_counter

from talweg.additive.axes import Axis, axes_of
from talweg.additive.copies import find_copies
from talweg.additive.finish import finish
from talweg.additive.links import Link, Runner, race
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
from talweg.terms.evidence import TermOptions

MAX_CELLS = 1 << 22
MAX_WEIGHTS = 1 << 25
_BYTES_A_CELL = 25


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
    began, objective, tol = perf_counter(), links[0].objective, options.tol
    if objective.family.size > MAX_WEIGHTS:
        raise TalwegError(
            f"the levels times the classes are {objective.family.size:,}, and an additive "
            f"model's limit is {MAX_WEIGHTS:,}; the linear model takes more"
        )
    sample = draw_sample(objective, monitor.encoder.shares, _sample_cells(objective, options))
    shard, runners = sample.shard, []
    with Threads(shard.size, options.workers) as threads:
        is_whole = shard.size == objective.rows
        axes = axes_of(monitor.encoder, shard, is_whole, wishes.directions, threads)
        copies, forced = find_copies(sample, axes), _forced(axes, wishes, shard.size)
        screen = Screen(axes, threads) if len(axes) > 1 and options.pairs != 0 else None
        for link in links:
            newton = Newton(link.objective, shard, axes, copies, threads)
            newton.most_pairs = options.pairs
            runners.append(
                Runner(link, newton, search(newton, link.objective, screen, forced, tol))
            )
        winner = race(runners, monitor.progress)
        newton, objective = winner.newton, winner.link.objective
        monitor.search_seconds += perf_counter() - began
        del runners, screen
        gap = finish(newton, objective, tol, monitor.progress)
        terms, loss = purified(newton, objective, bool(options.errors) and len(newton.outputs) == 1)
    monitor.points[:] = starmap(CurvePoint, enumerate([*newton.losses[:-1], loss]))
    parameter, penalty = newton.spec.transform.params[0], newton.penalty / newton.weight
    return AdditiveFit(winner.link, terms, parameter, loss, penalty, gap, len(newton.losses) - 1)


def _sample_cells(objective: Objective, options: Options) -> float:
    """As a pass counts them, once for each output. Here outputs share the rows' positions."""
    cells, outputs, entries = sizes().sample_cells, objective.family.outputs, objective.work.entries
    if options.memory is not None:
        cells = min(cells, part_bytes(options.memory) / _BYTES_A_CELL)
    return cells * outputs * entries / (entries + outputs - 1)


def _forced(axes: Sequence[Axis], wishes: TermOptions, rows: int) -> list[list[Axis]]:
    """A date's own axis is its curve."""
    own = {axis.term.sources[0].name: axis for axis in reversed(axes)}
    pairs = []
    for names in wishes.forced_pairs or ():
        if names[0] == names[1]:
            raise TalwegError(
                f"{quoted(names[0])} has a curve already, so it needs no cross with itself"
            )
        if len(pair := {own[name]: None for name in names if name in own}) == 2:
            cells = math.prod(axis.size for axis in first_axes(list(pair), rows))
            if cells > MAX_CELLS:
                raise TalwegError(
                    f"the cross {quoted(':'.join(names))} has {cells:,} cells, and an additive "
                    f"model's limit is {MAX_CELLS:,}; the linear model and fm take such a pair"
                )
            pairs.append(list(pair))
    return pairs
