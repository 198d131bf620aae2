"""One training run, on any engine: the rounds, the finish, and the verdict."""

from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from time import perf_counter
from typing import Any

import numpy as np

from talweg.arrays import Floats
from talweg.errors import counted
from talweg.progress import Progress, no_progress
from talweg.tables.encoder import Features
from talweg.training.finish import Precision, finish
from talweg.training.objective import Objective, Point, Traffic
from talweg.training.options import Options
from talweg.training.plan import make_plan
from talweg.training.preconditioner import Preconditioner
from talweg.training.rounds import run_consensus

_MANY_DIGITS = Precision(1e-9, most_steps=300)
# With the whole Hessian, the step after the last would be ten to a hundred times smaller again.
_WITH_WHOLE_HESSIAN = Precision(5e-4, most_steps=10, measures_last=False)
_WITH_PARTIAL_HESSIAN = Precision(1e-5, most_steps=100)
_ONLY_THE_GAP = Precision(5e-4, most_steps=0, measures_last=False)
_CERTAIN_LOG_ODDS = 20


@dataclass(frozen=True)
class Trained:
    point: Point
    consensus_value: float
    """The objective after the consensus rounds, before any finish."""
    facts: dict[str, Any]
    seconds: dict[str, float]


def train(
    objective: Objective, options: Options, small: bool, notes: list[str], progress: Progress
) -> Trained:
    """A `small` table's passes are so cheap that its fit goes on to many digits."""
    began = perf_counter()
    plan = make_plan(options, objective)
    consensus = run_consensus(objective, plan, options.seed, progress)
    if consensus.rollbacks and (options.learning_rate or not plan.tuned):
        notes.append(
            f"the steps diverged; after {counted(consensus.rollbacks, 'roll-back')} "
            f"the learning rate was {consensus.learning_rate:.3g}"
        )
    rounds_ended = perf_counter()

    point, preconditioner = consensus.point, Preconditioner(objective)
    if plan.tuned:
        if point.value > objective.baseline:
            point = objective.at(objective.start)
        large = _WITH_WHOLE_HESSIAN if preconditioner.shape.is_whole else _WITH_PARTIAL_HESSIAN
        precision = _MANY_DIGITS if small else large
        finished = finish(objective, preconditioner, point, options.tol, precision, progress)
        point, gap, steps, passes = finished.point, finished.gap, finished.steps, objective.traffic
        if not finished.settled and gap <= options.tol:
            notes.append(
                "the loss has converged, but the data hardly determine some coefficients, "
                "and those had not settled; a larger l2 would pin them down"
            )
        if objective.l2 == 0:
            point = replace(point, weights=_centred(point.weights, objective.features))
    else:
        # The paper's methods keep their own result. Passes that only judge it are not counted.
        steps, passes = 0, Traffic()
        best = finish(
            objective, preconditioner, point, options.tol / 10, _ONLY_THE_GAP, no_progress
        )
        gap = point.value / max(best.point.value, objective.negligible) - 1
        gap = max(gap, 0.0) + best.gap
    has_optimum = _check_separation(objective, point, notes)

    facts = {
        "converged": bool(has_optimum and gap <= options.tol),
        "gap": float(gap),
        "l2": objective.l2,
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


def _check_separation(objective: Objective, point: Point, notes: list[str]) -> bool:
    """Without a penalty, weights that separate the classes never end. False if all rows are."""
    if objective.l2 or not objective.loss.classifies:
        return True
    if point.mean_loss * objective.rows < np.log(2):
        notes.append("the classes are separable, so with l2=0 there is no optimum; raise l2")
        return False
    if (np.abs(point.weights[objective.features.level_bounds[0] :]) > _CERTAIN_LOG_ODDS).any():
        notes.append("some levels hold one class only, so with l2=0 their size is arbitrary")
    return True


def _centred(weights: Floats, features: Features) -> Floats:
    """Move each category's mean effect into the intercept, where no penalty has shared it out.

    No training row's score changes, and an unseen level's weight of zero becomes the average.
    """
    weights = weights.copy()
    for start, stop in pairwise(features.level_bounds):
        mean = np.average(weights[start:stop], weights=features.squares[start:stop])
        weights[start:stop] -= mean
        weights[0] += mean
    return weights
