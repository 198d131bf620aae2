"""One training run, on any engine: the rounds, the finish, and the verdict."""

from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from time import perf_counter
from typing import Any

import numpy as np

from talweg.arrays import Floats
from talweg.errors import counted
from talweg.models.losses import Loss
from talweg.progress import Progress, no_progress
from talweg.tables.encoder import Encoder
from talweg.training.curvature import choose_shape
from talweg.training.finish import Goal, finish
from talweg.training.objective import Objective, Point, Traffic
from talweg.training.options import Options
from talweg.training.plan import make_plan
from talweg.training.rounds import run_consensus
from talweg.training.shards import Engine


@dataclass(frozen=True)
class Problem:
    loss: Loss
    encoder: Encoder
    squares: Floats
    """Each feature's sum of squares."""
    intercept: float
    """The best model without features, from which training starts."""
    baseline: float
    """Its objective."""
    small: bool
    """Whether passes are so cheap that the fit should go on to many digits."""


@dataclass(frozen=True)
class Trained:
    point: Point
    consensus_value: float
    """The objective after the consensus rounds, before any finish."""
    facts: dict[str, Any]
    seconds: dict[str, float]


def train(
    engine: Engine, problem: Problem, options: Options, notes: list[str], progress: Progress
) -> Trained:
    began = perf_counter()
    loss, squares = problem.loss, problem.squares
    l2 = 1 / sum(engine.shard_sizes) if options.l2 is None else options.l2
    objective = Objective(engine, loss, l2)
    plan = make_plan(options, objective, squares)
    start = np.zeros(len(squares))
    start[0] = problem.intercept
    baseline = problem.baseline
    consensus = run_consensus(objective, plan, start, baseline, options.seed, progress)
    if consensus.rollbacks and (options.learning_rate or not plan.tuned):
        notes.append(
            f"the steps diverged; after {counted(consensus.rollbacks, 'roll-back')} "
            f"the learning rate was {consensus.learning_rate:.3g}"
        )
    rounds_ended = perf_counter()

    point, shape = consensus.point, choose_shape(problem.encoder, objective.rows)
    floor = max(1e-18 * baseline, 1e-300)
    if plan.tuned:
        goal = Goal(options.tol, floor, *((1e-9, 200) if problem.small else (5e-4, 8)))
        if point.value > baseline:
            point = objective.at(start)
        finished = finish(objective, shape, squares, point, goal, progress)
        point, gap, steps, passes = finished.point, finished.gap, finished.steps, objective.traffic
        if l2 == 0:
            point = replace(point, weights=_centred(point.weights, problem.encoder))
    else:
        # The paper's methods keep their own result. Passes that only judge it are not counted.
        steps, passes = 0, Traffic()
        goal = Goal(options.tol / 10, floor, precision=0.0, extra_steps=0)
        best = finish(objective, shape, squares, point, goal, no_progress)
        gap = (point.value - best.point.value) / max(best.point.value, floor) + best.gap
    converged = gap <= options.tol
    if loss.classifies and l2 == 0 and point.mean_loss * objective.rows < np.log(2):
        converged = False
        notes.append("the classes are separable, so with l2=0 there is no optimum; raise l2")

    facts = {
        "converged": bool(converged),
        "gap": float(gap),
        "l2": l2,
        "method": options.method,
        "workers": objective.workers,
        **{name: value for name, value in asdict(plan).items() if name != "tuned"},
        "learning_rate": consensus.learning_rate,
        "rollbacks": consensus.rollbacks,
        "consensus_rounds": consensus.traffic.rounds,
        "newton_steps": steps,
        "rounds": consensus.traffic.rounds + passes.rounds,
        "bytes_exchanged": consensus.traffic.bytes + passes.bytes,
    }
    seconds = {"consensus": rounds_ended - began, "finish": perf_counter() - rounds_ended}
    return Trained(point, consensus.point.value, facts, seconds)


def _centred(weights: Floats, encoder: Encoder) -> Floats:
    """Move each category's mean weight into the intercept, as any penalty does by itself.

    No training row's score changes, and an unseen level's weight of zero becomes the average.
    """
    weights = weights.copy()
    for start, stop in pairwise(encoder.level_bounds):
        mean = weights[start:stop].mean()
        weights[start:stop] -= mean
        weights[0] += mean
    return weights
