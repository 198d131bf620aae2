"""Fitting a factorization machine: ever longer cycles of rounds, while held-out rows gain."""

import math
from dataclasses import replace
from time import perf_counter

import numpy as np

from talweg.arrays import Floats
from talweg.diagnostics import Topic
from talweg.families.base import Family, FitContext
from talweg.options import Options
from talweg.selection.holdout import Split
from talweg.solvers.convex import Fitted, fit_linear
from talweg.solvers.hessian.preconditioner import Preconditioner
from talweg.solvers.objective import Objective, Point
from talweg.solvers.plan import Plan, make_plan
from talweg.solvers.quasi_newton import descend
from talweg.solvers.rounds import ConsensusState, run_consensus
from talweg.solvers.stopping import StoppingRule, ends_the_cycles

_JUDGED_ROWS = 400_000  # A larger table can spare a smaller share to be judged on.
_FIRST_STEPS = 500
_MOST_CYCLES = 8
_COSTLY_ROUNDS = 4
_FIRST_SIZE = 0.1
_RESTRAINT = 0.8
_USUAL_REACH = 5.0  # Of a normal column, in deviations.
_STAYED_LINEAR = Topic("interactions did not lower the held-out loss, so the model is linear")


def fit_factors(
    family: Family, linear: Objective, context: FitContext, warm: Floats | None
) -> Fitted:
    """The result is the linear model if interactions do not clearly help."""
    options, monitor, validation = context.options, context.monitor, context.validation
    began, rows = perf_counter(), linear.rows
    split = Split(validation, (0, 16 if rows < _JUDGED_ROWS else 8), min(1.0, _JUDGED_ROWS / rows))
    kept = split.kept(linear)
    point = descend(
        kept, Preconditioner(kept), kept.at(kept.start), StoppingRule(1e-2, is_rough=True)
    ).point
    monitor.record(linear_point := point)
    linear_losses = best_losses = split.judge(linear, point.weights)
    monitor.points[-1].held_out = linear_losses.mean

    whole, held_out = linear.of_family(family), [linear_losses.mean]
    plan = _first_plan(options, whole)
    state = best = _first_state(whole, plan, point, warm, options.seed)
    stopped, best_plan, best_point = bool(options.epochs), plan, point
    for cycle in range(1 if options.epochs else _MOST_CYCLES):
        objective = _penalised(split.kept(whole), point)
        state, point = run_consensus(
            objective, plan, state, options.seed + cycle, monitor, f"cycle-{cycle}"
        )
        losses = split.judge(whole, point.weights)
        held_out.append(losses.mean)
        monitor.points[-1].held_out = losses.mean
        if losses.mean < best_losses.mean:
            best, best_plan, best_point, best_losses = state, plan, point, losses
        if ends_the_cycles(held_out, plan.epochs * whole.work.cells):
            stopped = True
            break
        plan = replace(plan, epochs=2 * plan.epochs)

    if best_losses.clearly_below(linear_losses, by_plain_gains=linear.loss.link == "log"):
        objective, states = _penalised(whole, best_point), [replace(best, rounds=state.rounds)]
        if validation is None:
            last = replace(best_plan, epochs=math.ceil(best_plan.epochs / 2))
            seed = options.seed + _MOST_CYCLES
            states.insert(
                0, run_consensus(objective, last, states[0], seed, monitor, "all-rows")[0]
            )
        # Steps can leave a few rows of a long tail so far off that no held-out row shows it.
        bar = linear.unrounded().at(linear_point.weights, with_gradient=False).mean_loss
        for state in states:
            point = objective.unrounded().at(state.server[0], with_gradient=False)
            if point.mean_loss < bar:
                facts = point.value, perf_counter() - began, None, stopped
                return Fitted(objective, point, best_plan, state, *facts, held_out=best_losses.mean)
    monitor.notes.append(_STAYED_LINEAR())
    fitted = fit_linear(linear, options, None, context.small, monitor)
    return replace(fitted, held_out=linear_losses.mean)


def _first_plan(options: Options, objective: Objective) -> Plan:
    plan, shard = make_plan(options, objective), max(objective.engine.shard_sizes)
    if not options.batch_size and plan.tuned:
        plan = replace(plan, batch_size=min(plan.batch_size, max(16, shard // 50)))
    steps = math.ceil(shard / plan.batch_size)
    epochs = options.epochs or math.ceil(_FIRST_STEPS / steps)
    if objective.engine.costly_rounds and plan.tuned and not options.tau:
        plan = replace(plan, tau=math.ceil(epochs * steps / _COSTLY_ROUNDS))
    # Each of many classes has a flatter loss than one of two, and so has further to go.
    classes = max(objective.family.outputs, 2)
    boldness = classes / (2 * math.sqrt(classes - 1)) if plan.tuned else 1.0
    rate = options.learning_rate or boldness * plan.learning_rate / _crowding(objective)
    return replace(plan, epochs=epochs, learning_rate=rate, fewest_steps=20_000)


def _first_state(
    objective: Objective, plan: Plan, linear: Point, warm: Floats | None, seed: int
) -> ConsensusState:
    """Factors of zero have no gradient, so they start as noise that hardly moves a score."""
    family = objective.family
    weights = np.zeros(family.size) if warm is None else warm.copy()
    if warm is None:
        weights[: len(linear.weights)] = linear.weights
    factors = family.blocks(weights)["factors"]
    unset = ~factors.any(axis=2)
    size = _FIRST_SIZE / math.sqrt(objective.work.entries * math.sqrt(factors.shape[2]))
    noise = np.random.default_rng([seed, 2]).normal(0, size, factors.shape)
    factors[unset] = (noise / objective.magnitudes[:, None])[unset]
    factors[:, 0] = 0.0  # The intercept has no partners.
    return ConsensusState.fresh(weights, plan, objective.workers)


def _crowding(objective: Objective) -> float:
    """The more partners a feature has in a row, the more noise reaches its factors."""
    return max(objective.work.entries - 2, 1) ** 0.25


def _penalised(objective: Objective, point: Point) -> Objective:
    """A feature's factors are held back about as hard as the noise in its rows pulls at them."""
    noise = math.sqrt(point.mean_square_gradient / objective.family.outputs)
    features, magnitudes = objective.features, objective.magnitudes
    pull = np.sqrt(np.maximum(features.occurrences, 1)) * np.square(magnitudes)
    # A column that is nearly always the same has its variance in a few far rows, which pull alone.
    farthest = np.square(features.reach)
    pull = np.maximum(pull, farthest * (farthest / np.maximum(features.squares, 1e-300)).clip(0, 1))
    pull *= noise * _crowding(objective)
    if objective.loss.link == "log":  # An error in a long tail's factors is raised to a power.
        pull *= np.square(np.maximum(features.reach / magnitudes / _USUAL_REACH, 1))
    ridge = objective.penalty.ridge.copy()
    objective.family.blocks(ridge)["factors"][:] = _RESTRAINT * pull[:, None] / objective.rows
    return objective.under(replace(objective.penalty, ridge=ridge))
