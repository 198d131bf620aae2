"""From prepared rows to a model, with all that it says of its fit."""

from contextlib import AbstractContextManager
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from talweg.diagnostics import Topic, merge_notes
from talweg.errors import TalwegError
from talweg.inference.contrasts import chosen_bases, rebased, split
from talweg.inference.linear import inferred
from talweg.model.model import Model
from talweg.model.summary import FitSummary
from talweg.model.warm_start import earlier_model
from talweg.options import Options
from talweg.preparing.encoding import Prepared
from talweg.runtime.blas import serial_blas
from talweg.runtime.extras import require
from talweg.runtime.progress import Progress, no_progress
from talweg.selection.holdout import Split
from talweg.solvers.constant import beats_constant, best_constant
from talweg.solvers.convex import with_identification
from talweg.solvers.objective import Traffic
from talweg.training.additive import additive_model
from talweg.training.describing import DIVERGED, note_copies, summary_of
from talweg.training.judging import judged
from talweg.training.train import Trained, train
from talweg.training.unused_options import NO_EFFECT

_UNSETTLED = Topic(
    "the loss has converged, but the data hardly determine some coefficients, "
    "and those had not settled; a larger l2 would pin them down"
)
_OF_THE_PLAN = ("optimizer", "epochs", "tau", "drift", "batch_size", "batch_growth")


def fit_prepared(
    preparing: AbstractContextManager[Prepared], options: Options, progress: Progress = no_progress
) -> Model:
    began, earlier = perf_counter(), earlier_model(options.warm_start)
    if options.model == "neural":
        require("the neural model", "torch")
        from talweg.neural.fitting import chosen_device

        chosen_device(options.device)  # It may refuse, which is best known before reading.
        if options.time_limit and options.holds_out:
            options = replace(options, time_limit=options.time_limit / (1 + (options.cv or 1)))
    with serial_blas(), preparing as prepared:
        read = perf_counter()
        model = _fit(prepared, options, earlier, progress, began)
        stages = {**model.summary.seconds}
        stages["finish"] = (fitted := perf_counter()) - read - sum(stages.values())
        if options.holds_out or prepared.validation:
            model = judged(model, prepared, options, _fit, progress)
            stages["judge"] = perf_counter() - fitted
    ended, notes = perf_counter(), merge_notes([prepared.notes])
    seconds = {"read": read - began, "train": ended - read, **stages, "total": ended - began}
    return replace(model, summary=replace(model.summary, notes=notes, seconds=seconds))


def _fit(
    prepared: Prepared,
    options: Options,
    earlier: Model | None,
    progress: Progress = no_progress,
    began: float | None = None,
) -> Model:
    model = None
    if options.model == "additive":
        model = additive_model(prepared, options, progress)
    elif options.model == "neural":
        from talweg.training.neural import neural_model

        model = neural_model(prepared, options, progress, began or perf_counter())
    model = model or _model(prepared, options, earlier, progress)
    if not np.isfinite(model.parameters).all():
        raise TalwegError("the fit overflowed; the table has numbers too extreme for this loss")
    return model


def _model(
    prepared: Prepared, options: Options, earlier: Model | None, progress: Progress
) -> Model:
    """Of a family that has parameters for each feature of the encoded rows."""
    target, bases = prepared.target.target, None
    if options.errors or options.base:
        bases = chosen_bases(options.base, prepared.encoder, prepared.features.squares, target)
    trained = train(prepared, options, earlier, progress)
    fitted, family, monitor = trained.fitted, trained.family, trained.context.monitor
    scaling, encoder, inference, is_identified = trained.scaling, prepared.encoder, None, False
    if bases is not None and options.errors:
        progress("Standard errors", 0, None)
        facts = scaling, fitted.point, encoder, bases, options, prepared.notes
        point, inference, is_identified = inferred(fitted.objective, *facts)
        fitted = replace(fitted, point=point)
    if not is_identified:
        fitted = with_identification(fitted, monitor, tells_unfixed=not inference)
    note_copies(prepared, fitted.objective, fitted.point.mean_loss, fitted.objective.baseline)
    summary, weights = _summary(prepared, replace(trained, fitted=fitted)), fitted.point.weights
    monitor.checkpoint.clear()
    if bases is not None:
        effects = rebased(split(family.linear(weights), list(encoder.features_of)), bases)
        weights = np.hstack(list(effects.values())).ravel()
    parameters = family.rescaled(weights, scaling.score_unit)
    family.linear(parameters)[:, 0] += scaling.score_centre
    if earlier and earlier.family.depth < family.depth:
        prepared.notes.append(NO_EFFECT(option="warm_start", reason="its model has no factors"))
    if not (family.clips_all or prepared.validation):  # Validation has judged it with the clipping.
        encoder = replace(encoder, clips_all=False)
    own = parameters, scaling.params, options.stored(), summary
    return Model(target, encoder, family, *own, inference=inference)


def _summary(prepared: Prepared, trained: Trained) -> FitSummary:
    """In the target's own unit. With validation rows, this takes one more pass."""
    fitted, scaling, context = trained.fitted, trained.scaling, trained.context
    objective, plan, state, point = fitted.objective, fitted.plan, fitted.state, fitted.point
    rate, held_out = plan.learning_rate * state.shrink, fitted.held_out
    if state.rollbacks and (context.options.learning_rate or not plan.tuned):
        prepared.notes.append(DIVERGED(state.rollbacks, rate=rate))
    if fitted.is_unsettled:
        prepared.notes.append(_UNSETTLED())
    constant = best_constant(objective, prepared.target.target.has_offsets)
    if context.validation:
        held_out = Split(context.validation).judge(objective, point.weights).mean
        context.monitor.points[-1].held_out = held_out
    traffic = objective.traffic if plan.tuned else Traffic()
    traffic.add(state.rounds, objective.workers, 2 * state.server.size)
    rounds: dict[str, Any] = {name: getattr(plan, name) for name in _OF_THE_PLAN}
    rounds["learning_rate"] = rate
    return summary_of(
        prepared,
        prepared.encoder,
        constant,
        scaling,
        context.monitor,
        (point.mean_loss, point.value, held_out),
        traffic,
        model=trained.family.name,
        beats_constant=beats_constant(constant, point) if trained.family.is_linear else True,
        rank=getattr(trained.family, "rank", 0),
        consensus_objective=scaling.reported_objective(fitted.consensus_value),
        converged=fitted.converged,
        gap=fitted.gap,
        **(rounds if plan.epochs else {"optimizer": "l-bfgs"}),
        rollbacks=state.rollbacks,
        consensus_rounds=state.rounds,
        newton_steps=fitted.newton_steps,
        l2=trained.l2,
        l1=context.options.l1,
        method=context.options.method,
        resumed=trained.resumed,
        seconds={"search": context.monitor.search_seconds, "consensus": fitted.consensus_seconds},
    )
