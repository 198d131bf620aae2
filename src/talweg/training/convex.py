"""Fitting a linear model: the rounds, the finish, and the verdict."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from time import perf_counter

import numpy as np

from talweg.arrays import Floats
from talweg.tables.rows import Shard
from talweg.training.curvature import add_powers
from talweg.training.finish import Precision, finish
from talweg.training.journal import Journal
from talweg.training.objective import Objective, Point, Traffic
from talweg.training.options import Options
from talweg.training.plan import Plan, make_plan
from talweg.training.preconditioner import Preconditioner
from talweg.training.rounds import State, run_consensus

_CERTAIN_LOG_ODDS = 20
_ROWS_FOR_ROUNDS = 100_000
_MOST_CHEAP_STEPS = 20_000
_SPARE_CELLS = 3e8  # About a third of a second, to spend on proof and on the last digits.


@dataclass(frozen=True)
class Fitted:
    point: Point
    plan: Plan
    state: State
    """After the rounds."""
    consensus_value: float
    consensus_seconds: float
    gap: float
    converged: bool
    newton_steps: int = 0
    held_out: float | None = None
    """The mean loss on rows that were held back, before they too were trained on."""


def fit_linear(
    objective: Objective, options: Options, warm: Floats | None, small: bool, journal: Journal
) -> Fitted:
    """A `small` table's passes are so cheap that its fit goes on to many digits."""
    began, plan = perf_counter(), make_plan(options, objective)
    state = State.fresh(objective.start if warm is None else warm, plan, objective.workers)
    if _takes_rounds(objective, options, warm is not None):
        state, point = run_consensus(objective, plan, state, options.seed, journal, "rounds")
    else:
        plan, point = replace(plan, epochs=0), objective.at(state.server[0])
    journal.begin(point.mean_loss if warm is None and not plan.epochs else objective.baseline)
    fitted = Fitted(point, plan, state, point.value, perf_counter() - began, 1.0, False)
    if plan.tuned:
        fitted = _finished(fitted, objective, options.tol, small, journal)
    else:
        fitted = _judged(fitted, objective, options.tol)
    has_optimum = _check_separation(objective, fitted.point, journal.notes)
    return replace(fitted, converged=bool(has_optimum and fitted.gap <= options.tol))


def _takes_rounds(objective: Objective, options: Options, is_warm: bool) -> bool:
    """An epoch beats the finish's first steps only if it has many batches, from a cold start."""
    if options.method != "auto" or options.epochs:
        return True
    is_long = objective.rows >= _ROWS_FOR_ROUNDS or objective.engine.costly_rounds
    return not is_warm and (is_long or options.shapes_rounds)


def _finished(
    fitted: Fitted, objective: Objective, tol: float, small: bool, journal: Journal
) -> Fitted:
    point, preconditioner = fitted.point, Preconditioner(objective)
    if kept := journal.checkpoint.recall("finish"):
        point = objective.at(kept["weights"])
    if fitted.plan.epochs and not point.value <= objective.baseline:
        point = objective.at(objective.start)

    def listen(point: Point) -> None:
        journal.note(point)
        journal.checkpoint.keep("finish", weights=point.weights)
        journal.progress("Finishing", len(journal.marks), None)

    precision = _precision(objective, preconditioner, tol, small)
    finished = finish(objective, preconditioner, point, precision, listen)
    point = finished.point
    journal.note(point)
    if not finished.settled and finished.gap <= tol and precision.patience == math.inf:
        journal.notes.append(
            "the loss has converged, but the data hardly determine some coefficients, "
            "and those had not settled; a larger l2 would pin them down"
        )
    if not objective.l2 and not objective.l1:
        point = point._replace(weights=_centred(point.weights, objective))
    return replace(fitted, point=point, gap=finished.gap, newton_steps=finished.steps)


def _precision(
    objective: Objective, preconditioner: Preconditioner, tol: float, small: bool
) -> Precision:
    a_step = objective.cells + 30 * objective.form.size
    spare = 0 if objective.engine.costly_rounds else int(_SPARE_CELLS / a_step)
    is_whole, steps, patience = preconditioner.shape.is_whole, min(spare, 300), math.inf
    if preconditioner.whole and preconditioner.suits_newton:
        # Its steps prove the gap and settle the weights, so allow for changing over to it.
        steps = max(steps, 10 + (0 if is_whole else math.ceil(preconditioner.whole.steps)))
    elif spare < 300:
        patience = max(spare, 10 * is_whole)
    is_small = small and spare >= 30
    sparse_features = objective.form.features - objective.features.level_bounds[-1]
    if is_small and not is_whole and sparse_features > objective.rows:
        change = 1e-5  # Further digits are slow to come, and would only tell of the penalty.
    elif is_small and spare >= 300:
        change = 1e-11 if is_whole and not preconditioner.is_exact else 1e-9
    elif is_small:
        change = 1e-6
    elif is_whole:  # The step after the last would be ten to a hundred times smaller again.
        change, steps = 5e-4, 10
    else:
        change = 1e-5 if spare >= 30 else 1e-4
    kink = 1e-5 if is_small and is_whole else 1.0
    limit = min(max(10 * spare, Precision.step_limit), _MOST_CHEAP_STEPS)
    return Precision(
        tol, change, steps, measures_last=is_small, patience=patience, kink=kink, step_limit=limit
    )


def _judged(fitted: Fitted, objective: Objective, tol: float) -> Fitted:
    """The paper's methods keep their own result. Passes that only judge it are not counted."""
    objective, point = replace(objective, traffic=Traffic()), fitted.point
    precision = Precision(tol / 10, 5e-4, patience=30)
    best = finish(objective, Preconditioner(objective), point, precision)
    if objective.loss.kinked:
        point = objective.unrounded().at(point.weights, with_gradient=False)
    gap = point.value / max(best.point.value, objective.negligible) - 1
    return replace(fitted, point=point, gap=max(gap, 0.0) + best.gap)


def _check_separation(objective: Objective, point: Point, notes: list[str]) -> bool:
    """Without a penalty, weights that separate the classes never end. False if all rows are."""
    if objective.l2 or objective.l1 or not objective.loss.classifies:
        return True
    if point.mean_loss * objective.rows < np.log(2):
        notes.append("the classes are separable, so with l2=0 there is no optimum; raise l2")
        return False
    bounds = objective.features.level_bounds
    levels = objective.form.linear(point.weights)[:, bounds[0] : bounds[-1]]
    if (np.abs(levels) > _CERTAIN_LOG_ODDS).any():
        notes.append("some levels hold one class only, so with l2=0 their size is arbitrary")
    return True


def _centred(weights: Floats, objective: Objective) -> Floats:
    """Move each category's mean effect into the intercept, where no penalty has shared it out.

    No training row's score changes, and an unseen level's weight of zero becomes the average.
    """
    weights, bounds = weights.copy(), objective.features.level_bounds
    if len(bounds) == 1:
        return weights
    lines = objective.form.linear(weights)
    totals = objective.total(partial(_level_weights, objective.form.features))
    for start, stop in pairwise(bounds):
        means = np.average(lines[:, start:stop], axis=1, weights=totals[start:stop])
        lines[:, start:stop] -= means[:, None]
        lines[:, 0] += means
    return weights


def _level_weights(features: int, shard: Shard) -> Floats:
    totals, count = np.zeros(features), shard.stop - shard.start
    weights = shard.weights[shard.start : shard.stop] if len(shard.weights) else np.ones(count)
    add_powers(shard.rows, shard.start, weights, totals, 1.0)
    return totals
