"""Fitting a factorization machine: ever longer cycles of rounds, while held-out rows gain."""

import math
from dataclasses import replace
from time import perf_counter

import numpy as np

from talweg.arrays import Floats
from talweg.training.convex import Fitted, fit_linear
from talweg.training.finish import Precision, descend
from talweg.training.holdout import Split, Validation
from talweg.training.journal import Journal
from talweg.training.objective import Objective, Point
from talweg.training.options import Options
from talweg.training.plan import Plan, make_plan
from talweg.training.preconditioner import Preconditioner
from talweg.training.rounds import State, run_consensus

_JUDGED_ROWS = 400_000
_FIRST_STEPS = 500
_MOST_CYCLES = 8
_WORTH_ANOTHER = 0.01  # Of the held-out loss.
_AS_GOOD_AS_EXACT = 1e-5  # Of the linear model's. Without noise, every cycle would halve the rest.
_LONG_CYCLE = 1e8  # Cells. Another of these has to add a fair part to all that was gained.
_WORTH_A_LONG_ONE = 0.03
_FINDING_CYCLES = 4
_FOUND = 0.05
_COSTLY_ROUNDS = 4
_FIRST_SIZE = 0.1
_RESTRAINT = 0.8
_USUAL_REACH = 5.0  # Of a normal column, in deviations.


def default_rank(features: int) -> int:
    return 16 if features <= 200_000 else 8 if features <= 1_000_000 else 4


def fit_factors(
    linear: Objective,
    rank: int,
    options: Options,
    warm: Floats | None,
    validation: Validation | None,
    small: bool,
    journal: Journal,
) -> tuple[Objective, Fitted]:
    """The objective that was fitted is `linear` itself if interactions do not clearly help."""
    began, rows = perf_counter(), linear.rows
    split = Split(validation, (0, 16 if rows < _JUDGED_ROWS else 8), min(1.0, _JUDGED_ROWS / rows))
    kept = split.kept(linear)
    point = descend(
        kept, Preconditioner(kept), kept.at(kept.start), Precision(1e-2, is_rough=True)
    ).point
    journal.note(linear_point := point)
    linear_losses = best_losses = split.judge(linear, point.weights)
    journal.marks[-1].held_out = linear_losses.mean

    form = replace(linear.form, rank=rank)
    whole = replace(linear, problem=replace(linear.problem, form=form))
    plan = _first_plan(options, whole)
    state = best = _first_state(whole, plan, point, warm, options.seed)
    stopped, best_plan, best_point = bool(options.epochs), plan, point
    for cycle in range(1 if options.epochs else _MOST_CYCLES):
        objective = _penalised(split.kept(whole), point)
        state, point = run_consensus(
            objective, plan, state, options.seed + cycle, journal, f"cycle-{cycle}"
        )
        losses, before = split.judge(whole, point.weights), best_losses
        journal.marks[-1].held_out = losses.mean
        if losses.mean < best_losses.mean:
            best, best_plan, best_point, best_losses = state, plan, point, losses
        worth = max(_WORTH_ANOTHER * losses.mean, _AS_GOOD_AS_EXACT * linear_losses.mean)
        if plan.epochs * whole.cells > _LONG_CYCLE:
            worth = max(worth, _WORTH_A_LONG_ONE * (linear_losses.mean - losses.mean))
        # Factors take a while to find their way out of zero, most of all among many columns.
        is_early = cycle < _FINDING_CYCLES and 2 * plan.epochs * whole.cells < _LONG_CYCLE
        is_looking = is_early and not best_losses.mean < (1 - _FOUND) * linear_losses.mean
        if cycle and not is_looking and before.mean - losses.mean < worth:
            stopped = True
            break
        plan = replace(plan, epochs=2 * plan.epochs)

    if best_losses.clearly_below(linear_losses, by_plain_gains=linear.loss.link == "log"):
        objective, states = _penalised(whole, best_point), [replace(best, rounds=state.rounds)]
        if validation is None:
            last = replace(best_plan, epochs=math.ceil(best_plan.epochs / 2))
            seed = options.seed + _MOST_CYCLES
            states.insert(
                0, run_consensus(objective, last, states[0], seed, journal, "all-rows")[0]
            )
        # Steps can leave a few rows of a long tail so far off that no held-out row shows it.
        bar = linear.unrounded().at(linear_point.weights, with_gradient=False).mean_loss
        for state in states:
            point = objective.unrounded().at(state.server[0], with_gradient=False)
            if point.mean_loss < bar:
                facts = point.value, perf_counter() - began, 0.0, stopped
                return objective, Fitted(point, best_plan, state, *facts, held_out=best_losses.mean)
    journal.notes.append("interactions did not lower the held-out loss, so the model is linear")
    fitted = fit_linear(linear, options, None, small, journal)
    return linear, replace(fitted, held_out=linear_losses.mean)


def _first_plan(options: Options, objective: Objective) -> Plan:
    plan, shard = make_plan(options, objective), max(objective.engine.shard_sizes)
    if not options.batch_size and plan.tuned:
        plan = replace(plan, batch_size=min(plan.batch_size, max(16, shard // 50)))
    steps = math.ceil(shard / plan.batch_size)
    epochs = options.epochs or math.ceil(_FIRST_STEPS / steps)
    if objective.engine.costly_rounds and plan.tuned and not options.tau:
        plan = replace(plan, tau=math.ceil(epochs * steps / _COSTLY_ROUNDS))
    rate = options.learning_rate or plan.learning_rate / _crowding(objective)
    return replace(plan, epochs=epochs, learning_rate=rate, fewest_steps=20_000)


def _first_state(
    objective: Objective, plan: Plan, linear: Point, warm: Floats | None, seed: int
) -> State:
    """Factors of zero have no gradient, so they start as noise that hardly moves a score."""
    form = objective.form
    weights = np.zeros(form.size) if warm is None else warm.copy()
    if warm is None:
        weights[: form.linear_size] = linear.weights
    factors = form.factors(weights)
    unset = ~factors.any(axis=2)
    size = _FIRST_SIZE / math.sqrt(objective.entries * math.sqrt(form.rank))
    noise = np.random.default_rng([seed, 2]).normal(0, size, factors.shape)
    factors[unset] = (noise / objective.magnitudes[:, None])[unset]
    factors[:, 0] = 0.0  # The intercept has no partners.
    return State.fresh(weights, plan, objective.workers)


def _crowding(objective: Objective) -> float:
    """The more partners a feature has in a row, the more noise reaches its factors."""
    return max(objective.entries - 2, 1) ** 0.25


def _penalised(objective: Objective, point: Point) -> Objective:
    """A feature's factors are held back about as hard as the noise in its rows pulls at them."""
    noise = math.sqrt(point.mean_square_slope / objective.form.outputs)
    pull = noise * _crowding(objective) * np.sqrt(np.maximum(objective.occurrences, 1))
    pull *= np.square(objective.magnitudes)
    if objective.loss.link == "log":  # An error in a long tail's factors is raised to a power.
        pull *= np.square(
            np.maximum(objective.features.reach / objective.magnitudes / _USUAL_REACH, 1)
        )
    return replace(objective, factor_l2=_RESTRAINT * pull / objective.rows)
