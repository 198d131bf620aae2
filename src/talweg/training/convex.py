"""Fitting a linear model: the rounds, the finish, and the verdict."""

import math
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.errors import listed
from talweg.training.finish import Finished, Precision, finish
from talweg.training.identification import identified
from talweg.training.journal import Journal
from talweg.training.objective import Objective, Point, Traffic
from talweg.training.options import Options
from talweg.training.plan import Plan, make_plan
from talweg.training.preconditioner import Preconditioner
from talweg.training.rounds import State, run_consensus

_STEPS_TO_SATURATE = 80  # Each takes a separated row about one unit of its score further.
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
    is_unsettled: bool = False
    """Whether the loss converged, while some weights were still moving."""
    end: Finished | None = None
    """Of the finish, which for the paper's methods only judges."""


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
    if kept := journal.checkpoint.recall("finish"):
        point = objective.at(kept["weights"])
    if not plan.tuned:
        fitted = _judged(fitted, objective, options.tol)
    elif plan.epochs and not point.value <= objective.baseline:
        fitted = finished(fitted, objective, objective.at(objective.start), options, small, journal)
    else:
        fitted = finished(fitted, objective, point, options, small, journal)
    return fitted if objective.l2 or objective.l1 else _identified(fitted, objective, journal)


def _takes_rounds(objective: Objective, options: Options, is_warm: bool) -> bool:
    """An epoch beats the finish's first steps only if it has many batches, from a cold start."""
    if options.method != "auto" or options.epochs:
        return True
    is_long = objective.rows >= _ROWS_FOR_ROUNDS or objective.engine.costly_rounds
    return not is_warm and (is_long or options.shapes_rounds)


def finished(
    fitted: Fitted,
    objective: Objective,
    point: Point,
    options: Options,
    small: bool,
    journal: Journal,
) -> Fitted:
    """Take a fit on from `point` to the optimum of `objective`."""

    def listen(point: Point) -> None:
        journal.note(point)
        journal.checkpoint.keep("finish", weights=point.weights)
        journal.progress("Finishing", len(journal.marks), None)

    preconditioner = Preconditioner(objective, fitted.end.preconditioner if fitted.end else None)
    precision = _precision(objective, preconditioner, options.tol, small)
    end = finish(objective, preconditioner, point, precision, listen)
    journal.note(end.point)
    steps, converged = fitted.newton_steps + end.steps, bool(end.gap <= options.tol)
    # Where a few steps were all that was allowed, nobody should expect the last digits.
    was_patient = precision.most_steps >= 300 or preconditioner.is_exact
    return replace(
        fitted,
        point=end.point,
        gap=end.gap,
        converged=converged,
        newton_steps=steps,
        is_unsettled=converged and was_patient and not end.settled,
        end=end,
    )


def _precision(
    objective: Objective, preconditioner: Preconditioner, tol: float, small: bool
) -> Precision:
    a_step = objective.cells + 30 * objective.form.size
    spare = 0 if objective.engine.costly_rounds else int(_SPARE_CELLS / a_step)
    is_whole, steps = preconditioner.shape.is_whole, min(spare, 300)
    if preconditioner.whole and preconditioner.suits_newton:
        # Its steps prove the gap and settle the weights, so allow for changing over to it.
        steps = max(steps, 10 + (0 if is_whole else math.ceil(preconditioner.whole.steps)))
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
    if not (objective.l2 or objective.l1) and objective.loss.link != "identity":
        steps = max(steps, _STEPS_TO_SATURATE)
    kink = 1e-5 if is_small and is_whole else 1.0
    limit = min(max(10 * spare, Precision.step_limit), _MOST_CHEAP_STEPS)
    return Precision(tol, change, steps, measures_last=is_small, kink=kink, step_limit=limit)


def _judged(fitted: Fitted, objective: Objective, tol: float) -> Fitted:
    """The paper's methods keep their own result. Passes that only judge it are not counted."""
    objective, point = replace(objective, traffic=Traffic()), fitted.point
    precision = Precision(tol / 10, 5e-4)
    best = finish(objective, Preconditioner(objective), point, precision)
    if objective.loss.kinked:
        point = objective.unrounded().at(point.weights, with_gradient=False)
    gap = point.value / max(best.point.value, objective.negligible) - 1
    gap = max(gap, 0.0) + best.gap
    return replace(fitted, point=point, gap=gap, converged=bool(gap <= tol), end=best)


def _identified(fitted: Fitted, objective: Objective, journal: Journal) -> Fitted:
    """Without a penalty there may be many optima, or none. The paper's methods keep theirs."""
    point, names = fitted.point, journal.names
    separating: Integers = np.empty(0, np.int64)
    if fitted.plan.tuned:
        weights, unfixed, separating = identified(objective, point)
        fitted = replace(fitted, point=point._replace(weights=weights))
        categories = len(objective.features.level_bounds) - 1
        if len(unfixed) or np.count_nonzero(objective.occurrences) - categories > objective.rows:
            terms = listed(names.terms(unfixed), 20) if len(unfixed) else "so many features"
            journal.notes.append(
                f"with l2=0 the data do not fix the coefficients of {terms}, which can be traded "
                "against each other; those of least norm were taken"
            )
    is_separable = objective.loss.classifies and point.mean_loss * objective.rows < np.log(2)
    if not (is_separable or len(separating)):
        return fitted
    culprits = listed(names.features(separating), 10) if len(separating) else "the features"
    outcome = "one class only" if objective.loss.classifies else "targets of 0 only"
    cause = "the classes are separable by {}" if is_separable else "{} sets rows with {} apart"
    journal.notes.append(
        f"{cause.format(culprits, outcome)}, so with l2=0 there is no optimum; raise l2"
    )
    return replace(fitted, gap=1.0, converged=False, is_unsettled=False)
