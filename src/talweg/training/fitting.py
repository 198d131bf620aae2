"""From prepared rows to a model, with all that it says of its fit."""

import math
from contextlib import AbstractContextManager
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from talweg.columns.fitted import CategoryColumn
from talweg.diagnostics import Topic
from talweg.errors import TalwegError
from talweg.model.model import Model
from talweg.model.summary import FitSummary
from talweg.model.warm_start import earlier_model
from talweg.options import Options
from talweg.preparing.encoding import Prepared
from talweg.runtime.blas import serial_blas
from talweg.runtime.progress import Progress, no_progress
from talweg.selection.holdout import Split
from talweg.selection.leakage import copies_of_target
from talweg.solvers.objective import Traffic
from talweg.training.train import Trained, train
from talweg.training.unused_options import NO_EFFECT

_COPY = Topic(
    "{terms:listed} alone gives the target exactly; "
    "if that is not known when predicting, leave it out with --ignore"
)
_DIVERGED = Topic("the steps diverged; after {count} the learning rate was {rate:.3g}", "roll-back")
_UNSETTLED = Topic(
    "the loss has converged, but the data hardly determine some coefficients, "
    "and those had not settled; a larger l2 would pin them down"
)
_OF_THE_PLAN = ("optimizer", "epochs", "tau", "drift", "batch_size", "batch_growth")


def fit_prepared(
    preparing: AbstractContextManager[Prepared], options: Options, progress: Progress = no_progress
) -> Model:
    began, earlier = perf_counter(), earlier_model(options.warm_start)
    with serial_blas(), preparing as prepared:
        read = perf_counter()
        trained = train(prepared, options, earlier, progress)
        fitted, family = trained.fitted, trained.family
        scaling, encoder = trained.scaling, prepared.encoder
        if copies := copies_of_target(fitted.objective, fitted.point.mean_loss):
            prepared.notes.append(_COPY(terms=encoder.term_names(copies)))
        summary = _summary(prepared, trained)
        trained.context.monitor.checkpoint.clear()
    parameters = family.rescaled(fitted.point.weights, scaling.score_unit)
    family.linear(parameters)[:, 0] += scaling.score_centre
    if not np.isfinite(parameters).all():
        raise TalwegError("the fit overflowed; the table has numbers too extreme for this loss")
    if earlier and earlier.family.depth < family.depth:
        prepared.notes.append(NO_EFFECT(option="warm_start", reason="its model has no factors"))
    if not (family.clips_all or prepared.validation):  # Validation has judged it with the clipping.
        encoder = replace(encoder, clips_all=False)
    ended, stages = perf_counter(), summary.seconds
    stages = {**stages, "finish": ended - read - sum(stages.values())}
    seconds = {"read": read - began, "train": ended - read, **stages, "total": ended - began}
    summary = replace(summary, notes=prepared.notes, seconds=seconds)
    target = prepared.target.target
    return Model(target, encoder, family, parameters, scaling.params, options.stored(), summary)


def _summary(prepared: Prepared, trained: Trained) -> FitSummary:
    """In the target's own unit. With validation rows, this takes one more pass."""
    fitted, scaling = trained.fitted, trained.scaling
    context, encoder = trained.context, prepared.encoder
    objective, plan, state, point = fitted.objective, fitted.plan, fitted.state, fitted.point
    rate, held_out, loss = plan.learning_rate * state.shrink, fitted.held_out, objective.loss
    if state.rollbacks and (context.options.learning_rate or not plan.tuned):
        prepared.notes.append(_DIVERGED(state.rollbacks, rate=rate))
    if fitted.is_unsettled:
        prepared.notes.append(_UNSETTLED())
    if context.validation:
        held_out = Split(context.validation).judge(objective, point.weights).mean
        context.monitor.points[-1].held_out = held_out
    traffic = objective.traffic if plan.tuned else Traffic()
    traffic.add(state.rounds, objective.workers, 2 * state.server.size)
    rounds: dict[str, Any] = {name: getattr(plan, name) for name in _OF_THE_PLAN}
    rounds["learning_rate"] = rate
    if not plan.epochs:
        rounds = dict.fromkeys(rounds) | {"optimizer": "l-bfgs", "epochs": 0}
    others = {"target_spread": scaling.unit} if loss.robust else {}
    if loss.estimates:
        others[loss.estimates] = scaling.parameter

    def reported(loss: float | None) -> float | None:
        return scaling.reported_loss(loss) if loss is not None and math.isfinite(loss) else None

    categories = (x for x in encoder.used if isinstance(x, CategoryColumn))
    return FitSummary(
        rows=objective.rows,
        rows_without_target=prepared.target.without_target,
        target=prepared.target.target.name,
        loss_function=loss.name,
        model=trained.family.name,
        rank=getattr(trained.family, "rank", 0),
        loss=scaling.reported_loss(point.mean_loss),
        held_out_loss=reported(held_out),
        objective=scaling.reported_objective(point.value),
        consensus_objective=scaling.reported_objective(fitted.consensus_value),
        converged=fitted.converged,
        gap=fitted.gap,
        workers=objective.workers,
        **rounds,
        rollbacks=state.rollbacks,
        consensus_rounds=state.rounds,
        newton_steps=fitted.newton_steps,
        rounds=traffic.rounds,
        bytes_exchanged=traffic.bytes,
        curve=[
            {"passes": x.passes, "loss": reported(x.loss), "held_out": reported(x.held_out)}
            for x in context.monitor.curve
        ],
        l2=trained.l2,
        l1=context.options.l1,
        method=context.options.method,
        resumed=trained.resumed,
        features=encoder.width - 1,
        numbers=[x.name for x in encoder.numbers if x.kind == "number"],
        dates=[x.name for x in encoder.numbers if x.kind == "date"],
        categories={x.name: len(x.levels) for x in sorted(categories, key=lambda x: x.size)},
        derived=[term.name for term in encoder.derived],
        sparse_features=encoder.matrix.size if encoder.matrix else 0,
        left_out={name: str(reason) for name, reason in encoder.left_out.items()},
        notes=(),
        seconds={"search": context.monitor.search_seconds, "consensus": fitted.consensus_seconds},
        others=others,
    )
