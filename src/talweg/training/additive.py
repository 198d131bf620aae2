"""From prepared rows to an additive model."""

from dataclasses import replace
from functools import partial

import numpy as np

from talweg.additive.fit import AdditiveFit, fit_additive
from talweg.additive.links import Link
from talweg.additive.purification import tables_of
from talweg.arrays import Floats
from talweg.columns.fitted import LeftOut, Reason
from talweg.diagnostics import Topic
from talweg.encoding.encoder import Encoder
from talweg.families.additive import Additive
from talweg.inference.additive import set_joint_errors, too_much
from talweg.inference.linear import NO_ERRORS, refusal
from talweg.losses.registry import LOSSES
from talweg.matrix.rows import Shard
from talweg.model.inference import Inference
from talweg.model.model import Model
from talweg.options import Options
from talweg.preparing.encoding import Prepared
from talweg.runtime.progress import Progress
from talweg.solvers.checkpoint import Checkpoint
from talweg.solvers.constant import best_constant
from talweg.solvers.monitor import FitMonitor
from talweg.training.describing import note_copies, summary_of
from talweg.training.train import linear_objective

_SPARSE = Topic("sparse features have no curves, so the model is linear")


def additive_model(prepared: Prepared, options: Options, progress: Progress) -> Model | None:
    """None if the table allows no more than the linear model."""
    monitor = FitMonitor(progress, prepared.notes, Checkpoint(), prepared.encoder)
    fit = train_additive(prepared, options, monitor)
    if fit is None:
        return None
    if options.errors and (reason := refusal(fit.link.scaling, options) or too_much(fit)):
        prepared.notes.append(NO_ERRORS(reason=reason))
    elif options.errors:
        progress("Standard errors", 0, None)
        counts, unit = set_joint_errors(fit, options)[1:], fit.link.scaling.score_unit
        model = model_of(fit, prepared, options, monitor)
        known = {x.term: unit * x.errors for x in fit.terms if x.errors is not None}
        return replace(model, inference=Inference.of(model.encoder, known, options, counts, {}, []))
    return model_of(fit, prepared, options, monitor)


def train_additive(prepared: Prepared, options: Options, monitor: FitMonitor) -> AdditiveFit | None:
    if prepared.encoder.sparse:
        prepared.notes.append(_SPARSE())
        return None
    links = [Link(*linear_objective(prepared, options, prepared.target.target.loss)[:2])]
    objective, scaling = links[0]
    if not scaling.unit:
        return None
    if options.chooses_link and scaling.loss.quadratic and not objective.total(_negatives).any():
        links.append(Link(*linear_objective(prepared, options, LOSSES["poisson"])[:2]))
    fit = fit_additive(links, prepared.terms, options, monitor)
    note_copies(prepared, fit.link.objective, fit.mean_loss, monitor.points[0].loss)
    return fit


def _negatives(shard: Shard) -> Floats:
    return np.array([np.count_nonzero(shard.own(shard.targets) < 0)], np.float64)


def model_of(fit: AdditiveFit, prepared: Prepared, options: Options, monitor: FitMonitor) -> Model:
    scaling, base = replace(fit.link.scaling, parameter=fit.parameter), prepared.encoder
    fitted, outputs = {each.term: each for each in fit.terms}, len(fit.terms[0].values)
    used = {source for term in fitted for source in term.sources}
    columns = [
        x if isinstance(x, LeftOut) or x in used else LeftOut(x.name, Reason.NO_EFFECT)
        for x in base.columns
    ]
    encoder = Encoder(columns, list(fitted), base.nulls)
    (weights, errors), shares = np.zeros((2, outputs, encoder.width)), np.empty(encoder.width)
    for term, at in encoder.features_of.items():
        own = fitted[term]
        weights[:, at], shares[at] = own.values.reshape(outputs, -1), own.shares.ravel()
        errors[:, at] = 0.0 if own.errors is None else np.nan_to_num(own.errors)
    encoder = replace(encoder, shares=shares[encoder.level_bounds[0] : encoder.level_bounds[-1]])
    weights *= scaling.score_unit
    weights[:, 0] += scaling.score_centre
    if outputs > 1 and len(fitted) == 1:  # Classes that are equally common must tie.
        weights = weights.round(12)
    importances = np.array([fitted[x].importance for x in encoder.features_of]) * scaling.score_unit
    family = Additive(encoder.width, outputs, shares, errors * scaling.score_unit, importances)
    ranked = sorted(list(fitted)[1:], key=lambda term: -fitted[term].importance)
    objective, held_out = fit.mean_loss + fit.mean_penalty, _held_out(fit, prepared)
    monitor.points[-1].held_out = held_out
    target, linear = replace(prepared.target.target, loss=scaling.loss), fit.link.objective
    linear = linear.on(params=(fit.parameter, 0.0)) if scaling.loss.estimates else linear
    summary = summary_of(
        prepared,
        encoder,
        best_constant(linear, target.has_offsets),
        scaling,
        monitor,
        (fit.mean_loss, objective, held_out),
        fit.link.objective.traffic,
        model=family.name,
        beats_constant=bool(ranked),
        consensus_objective=scaling.reported_objective(objective),
        converged=bool(fit.gap <= options.tol),
        gap=fit.gap,
        optimizer="backfitting",
        newton_steps=fit.steps,
        l2=0.0,
        method="auto",
        seconds={"search": monitor.search_seconds, "consensus": 0.0},
        others={"terms": [term.name for term in ranked]},
    )
    return Model(
        target, encoder, family, weights.ravel(), scaling.params, options.stored(), summary
    )


def _held_out(fit: AdditiveFit, prepared: Prepared) -> float | None:
    if prepared.validation is None:
        return None
    tables, spec = tables_of(fit.terms), fit.link.objective.on(params=(fit.parameter, 0.0)).spec
    totals = tables.totals(prepared.validation.total(partial(tables.sums, spec, None)))
    return totals.loss / totals.weight
