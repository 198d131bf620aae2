"""The linear model's solver: any consensus rounds, L-BFGS, and the verdict."""

from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.diagnostics import Topic
from talweg.errors import listed
from talweg.options import Options
from talweg.runtime.cost_model import sizes
from talweg.solvers.hessian.preconditioner import Preconditioner
from talweg.solvers.identification import identified
from talweg.solvers.monitor import FitMonitor
from talweg.solvers.objective import Objective, Point, Traffic
from talweg.solvers.plan import Plan, make_plan
from talweg.solvers.quasi_newton import Minimum, minimise
from talweg.solvers.rounds import ConsensusState, run_consensus
from talweg.solvers.stopping import StoppingRule

_LEAST_NORM = "which can be traded against each other; those of least norm were taken"
_UNFIXED = Topic("with l2=0 the data do not fix the coefficients of {terms:listed}, " + _LEAST_NORM)
_TOO_WIDE = Topic("with l2=0 the data do not fix so many coefficients, " + _LEAST_NORM)
_NO_OPTIMUM = ", so with l2=0 there is no optimum; raise l2"
_SEPARABLE = Topic("the classes are separable by {culprits}" + _NO_OPTIMUM)
_SEPARATING = Topic("the rows with {outcome} are set apart by {culprits}" + _NO_OPTIMUM)


@dataclass(frozen=True)
class Fitted:
    objective: Objective
    point: Point
    plan: Plan
    state: ConsensusState
    """After the rounds."""
    consensus_value: float
    consensus_seconds: float
    gap: float | None
    """None if the objective is not convex."""
    converged: bool
    newton_steps: int = 0
    held_out: float | None = None
    """The mean loss on rows that were held back, before they too were trained on."""
    is_unsettled: bool = False
    """Whether the loss converged, while some weights were still moving."""
    end: Minimum | None = None
    """Of L-BFGS, which for the paper's methods only judges."""


def fit_linear(
    objective: Objective, options: Options, warm: Floats | None, small: bool, monitor: FitMonitor
) -> Fitted:
    began, plan = perf_counter(), make_plan(options, objective)
    state = ConsensusState.fresh(objective.start if warm is None else warm, plan, objective.workers)
    if _takes_rounds(objective, options, warm is not None):
        state, point = run_consensus(objective, plan, state, options.seed, monitor, "rounds")
    else:
        plan, point = replace(plan, epochs=0), objective.at(state.server[0])
    monitor.begin(point.mean_loss if warm is None and not plan.epochs else objective.baseline)
    fitted = Fitted(objective, point, plan, state, point.value, perf_counter() - began, 1.0, False)
    if not plan.tuned:
        return _judged(fitted, options.tol)
    if kept := monitor.checkpoint.recall("finish"):
        point = objective.at(kept["weights"])
    if plan.epochs and not point.value <= objective.baseline:
        point = objective.at(objective.start)
    return solved(replace(fitted, point=point), options.tol, small, monitor)


def _takes_rounds(objective: Objective, options: Options, is_warm: bool) -> bool:
    """An epoch beats the first steps of L-BFGS only if it has many batches, from a cold start.

    Its steps keep no bounds, and clipping their result can undo all that they gained.
    """
    if options.method != "auto" or options.epochs:
        return True
    is_long = objective.rows >= sizes().rows_for_rounds or objective.engine.costly_rounds
    return not is_warm and ((is_long and not objective.penalty.has_bounds) or options.shapes_rounds)


def solved(
    fitted: Fitted, tol: float, small: bool, monitor: FitMonitor, lent: Preconditioner | None = None
) -> Fitted:
    """Take a fit on from its point to the optimum of its objective."""

    def listen(point: Point) -> None:
        monitor.record(point)
        monitor.checkpoint.keep("finish", weights=point.weights)
        monitor.progress("Solving", len(monitor.points), None)

    objective, like = fitted.objective, fitted.end.preconditioner if fitted.end else None
    preconditioner = lent or Preconditioner(objective, like)
    rule = StoppingRule.of_fit(objective, preconditioner, tol, small)
    end = minimise(objective, preconditioner, fitted.point, rule, listen)
    monitor.record(end.point)
    steps, converged = fitted.newton_steps + end.steps, bool(end.gap <= tol)
    fitted = replace(fitted, point=end.point, gap=end.gap, converged=converged, end=end)
    is_unsettled = converged and rule.is_patient(preconditioner) and not end.settled
    return replace(fitted, newton_steps=steps, is_unsettled=is_unsettled)


def _judged(fitted: Fitted, tol: float) -> Fitted:
    """The paper's methods keep their own result. Passes that only judge it are not counted."""
    objective, point = replace(fitted.objective, traffic=Traffic()), fitted.point
    best = minimise(objective, Preconditioner(objective), point, StoppingRule(tol / 10, 5e-4))
    if objective.loss.kinked:
        point = objective.unrounded().at(point.weights, with_gradient=False)
    gap = max(point.value / max(best.point.value, objective.negligible) - 1, 0.0) + best.gap
    return replace(fitted, point=point, gap=gap, converged=bool(gap <= tol), end=best)


def with_identification(fitted: Fitted, monitor: FitMonitor, tells_unfixed: bool) -> Fitted:
    """Without a penalty there may be many optima, or none. The paper's methods keep theirs."""
    objective, point, encoder = fitted.objective, fitted.point, monitor.encoder
    if not (objective.penalty.is_zero and objective.family.is_linear):
        return fitted
    separating: Integers = np.empty(0, np.int64)
    if fitted.plan.tuned:
        weights, unfixed, separating = identified(objective, point)
        fitted = replace(fitted, point=point._replace(weights=objective.penalty.projected(weights)))
        if len(unfixed):
            monitor.notes += [_UNFIXED(terms=encoder.term_names(unfixed))] * tells_unfixed
        elif np.count_nonzero(objective.features.occurrences) - len(encoder.coded) > objective.rows:
            monitor.notes.append(_TOO_WIDE())
    is_separable = objective.loss.classifies and point.mean_loss * objective.rows < np.log(2)
    if not (is_separable or len(separating)):
        return fitted
    culprits = listed(map(encoder.feature_name, separating), 10) or "the features"
    outcome = "only one class" if objective.loss.classifies else "only targets of 0"
    topic = _SEPARABLE if is_separable else _SEPARATING
    monitor.notes.append(topic(culprits=culprits, outcome=outcome))
    return replace(fitted, gap=1.0, converged=False, is_unsettled=False)
