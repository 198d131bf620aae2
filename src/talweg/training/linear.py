"""From prepared rows to a linear model or a factorization machine."""

from dataclasses import replace
from typing import Any

import numpy as np

from talweg.diagnostics import Topic
from talweg.inference.contrasts import chosen_bases, rebased, split
from talweg.inference.linear import inferred
from talweg.model.model import Model
from talweg.model.summary import FitSummary
from talweg.options import Options
from talweg.preparing.encoding import Prepared
from talweg.runtime.progress import Progress
from talweg.selection.holdout import Split
from talweg.solvers.constant import beats_constant, best_constant
from talweg.solvers.convex import with_identification
from talweg.solvers.objective import Traffic
from talweg.training.describing import DIVERGED, note_copies, summary_of
from talweg.training.train import Trained, train, trained_again
from talweg.training.unused_options import NO_EFFECT

_UNSETTLED = Topic(
    "the loss has converged, but the data hardly determine some coefficients, "
    "and those had not settled; a larger l2 would pin them down"
)
_OF_THE_PLAN = ("optimizer", "epochs", "tau", "drift", "batch_size", "batch_growth")


def linear_model(
    prepared: Prepared, options: Options, earlier: Model | None, progress: Progress
) -> tuple[Model, Trained]:
    """Or that of another family with parameters for each feature of the encoded rows."""
    target, encoder, bases = prepared.target.target, prepared.encoder, None
    if options.errors or options.base:
        bases = chosen_bases(options.base, encoder, prepared.features.squares, target)
    trained = train(prepared, options, earlier, progress)
    fitted, inference, is_identified = trained.fitted, None, False
    if bases is not None and options.errors:
        progress("Standard errors", 0, None)
        facts = trained.scaling, fitted.point, encoder, bases, options, prepared.notes
        point, inference, is_identified = inferred(fitted.objective, *facts)
        fitted = replace(fitted, point=point)
    if not is_identified:
        fitted = with_identification(fitted, trained.context.monitor, tells_unfixed=not inference)
    note_copies(prepared, fitted.objective, fitted.point.mean_loss, fitted.objective.baseline)
    if earlier and earlier.family.depth < trained.family.depth:
        prepared.notes.append(NO_EFFECT(option="warm_start", reason="its model has no factors"))
    model = _model(prepared, trained := replace(trained, fitted=fitted), options)
    trained.context.monitor.checkpoint.clear()
    if bases is not None:
        effects = rebased(split(model.weights, list(encoder.features_of)), bases)
        model = replace(model, parameters=np.hstack(list(effects.values())).ravel())
    return replace(model, inference=inference), trained


def linear_part(trained: Trained, part: Prepared, options: Options) -> Model:
    """The same linear model on a part of its rows."""
    trained = trained_again(trained, part, options)
    fitted = with_identification(trained.fitted, trained.context.monitor, tells_unfixed=False)
    return _model(part, replace(trained, fitted=fitted), options)


def _model(prepared: Prepared, trained: Trained, options: Options) -> Model:
    family, scaling, encoder = trained.family, trained.scaling, prepared.encoder
    parameters = family.rescaled(trained.fitted.point.weights, scaling.score_unit)
    family.linear(parameters)[:, 0] += scaling.score_centre
    if not (family.clips_all or prepared.validation):  # Validation has judged it with the clipping.
        encoder = replace(encoder, clips_all=False)
    facts = scaling.params, options.stored(), _summary(prepared, trained)
    return Model(prepared.target.target, encoder, family, parameters, *facts)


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
