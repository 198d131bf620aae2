"""One training run, on any engine, from raw targets to weights in the targets' own unit."""

from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from talweg.arrays import Floats
from talweg.errors import TalwegError, listed
from talweg.models.form import Form
from talweg.models.losses import Loss, Shape
from talweg.progress import Progress
from talweg.tables.encoding.encoder import Features
from talweg.tables.encoding.feature_names import FeatureNames
from talweg.training.checkpoint import Checkpoint
from talweg.training.convex import finished, fit_linear
from talweg.training.copies import copies_of_target
from talweg.training.factorization import default_rank, fit_factors
from talweg.training.facts import facts_of
from talweg.training.finish import FIRST_ROUNDING, Precision, descend
from talweg.training.holdout import Split, Validation
from talweg.training.journal import Journal
from talweg.training.objective import Objective, count_occurrences
from talweg.training.options import Options
from talweg.training.passes import Problem
from talweg.training.preconditioner import Preconditioner
from talweg.training.sample import LocalEngineOf, sampled
from talweg.training.scaling import Scaling, learn_scaling
from talweg.training.search import has_rows_to_spare, is_in_doubt, is_too_noisy, l2_factor
from talweg.training.shards import Engine

MAX_WEIGHTS = 1 << 28


@dataclass(frozen=True)
class Task:
    engine: Engine
    features: Features
    loss: Loss
    classes: int
    small: bool
    validation: Validation | None
    warm: Floats | None
    """An earlier model's lines, for these features."""
    names: FeatureNames
    local_engine: LocalEngineOf


@dataclass(frozen=True)
class Trained:
    lines: Floats
    shape: Shape
    facts: dict[str, Any]
    seconds: dict[str, float]


def train(task: Task, options: Options, notes: list[str], progress: Progress) -> Trained:
    began, loss = perf_counter(), task.loss
    if options.offset is not None and loss.link == "softmax":
        raise TalwegError(
            "softmax takes no offset: the same offset for every class changes nothing"
        )
    form = Form(len(task.features.squares), task.classes if loss.link == "softmax" else 1)
    rank = _rank(options, form, task.warm)
    option = getattr(options, loss.option) if loss.option else 0.0
    scaling = learn_scaling(task.engine, loss, option, task.classes)
    l2 = 1 / scaling.total_weight if options.l2 == "auto" else float(options.l2 or 0)
    goal = scaling.goal._replace(shape=(option, FIRST_ROUNDING * loss.kinked))
    facts = task.engine, task.features, Problem(loss, form, goal), scaling.intercepts
    penalties = scaling.penalty(l2, 2), scaling.penalty(options.l1, 1)
    objective = Objective(*facts, count_occurrences(task.engine, task.features), *penalties)
    journal = Journal(progress, notes, _checkpoint(options, objective, scaling, task), task.names)
    if resumed := journal.checkpoint.open():
        notes.append(f"resumed from the checkpoint in {options.checkpoint}")
    factor = _first_factor(objective, scaling, task, options, journal)
    objective = objective.with_l2(objective.l2 * factor) if factor else objective

    rank = rank if scaling.unit else 0  # A constant has no interactions.
    warm = None if task.warm is None else _warm(scaling.scaled(task.warm), objective, rank, notes)
    if rank:
        objective, fitted = fit_factors(
            objective, rank, options, warm, task.validation, task.small, journal
        )
    else:
        fitted = fit_linear(objective, options, warm, task.small, journal)
    if factor is None and fitted.end and is_in_doubt(fitted.end.descent):
        factor = _searched(objective, scaling, task, journal)
        if factor != 1:
            objective = objective.with_l2(objective.l2 * factor)
            start = objective.at(fitted.point.weights)
            fitted = finished(fitted, objective, start, options, task.small, journal)
    if copies := copies_of_target(objective, fitted.point.mean_loss):
        notes.append(
            f"{listed(task.names.terms(copies))} alone gives the target exactly; "
            "if that is not known when predicting, leave it out with --ignore"
        )
    report = facts_of(objective, fitted, scaling, task.validation, options, journal)
    journal.checkpoint.clear()
    seconds = {"search": journal.search_seconds, "consensus": fitted.consensus_seconds}
    seconds["finish"] = perf_counter() - began - sum(seconds.values())
    lines = scaling.restored(objective.form.lines(fitted.point.weights))
    if not np.isfinite(lines).all():
        raise TalwegError("the fit overflowed; the table has numbers too extreme for this loss")
    chosen = {
        "l2": l2 * (factor or 1),
        "l1": options.l1,
        "method": options.method,
        "resumed": resumed,
    }
    return Trained(lines, scaling.shape, report | chosen, seconds)


def _rank(options: Options, form: Form, warm: Floats | None) -> int:
    earlier = 0 if warm is None else len(warm) // form.outputs - 1
    rank = options.rank or earlier or default_rank(form.linear_size) if options.model == "fm" else 0
    if rank and earlier and rank != earlier:
        raise TalwegError(f"the model to start from has rank {earlier}, not {rank}")
    if form.linear_size * (1 + rank) > MAX_WEIGHTS:
        raise TalwegError(
            f"the model would have {form.linear_size * (1 + rank):,} weights (features times "
            f"classes times 1 + rank); the limit is {MAX_WEIGHTS:,}"
        )
    return rank


def _warm(lines: Floats, linear: Objective, rank: int, notes: list[str]) -> Floats | None:
    """The earlier model's flat weights, if it has what this one needs and is of any use."""
    form = replace(linear.form, rank=rank)
    if lines.size < form.size:
        return None
    weights = form.flat(lines[: form.size // form.features])
    objective = replace(linear, problem=replace(linear.problem, form=form))
    if objective.at(weights, with_gradient=False).mean_loss <= linear.baseline * 1.01 + 1e-9:
        return weights
    notes.append(
        "the model to start from is worse on this table than a constant, so it was not used"
    )
    return None


def _checkpoint(options: Options, objective: Objective, scaling: Scaling, task: Task) -> Checkpoint:
    if options.checkpoint is None:
        return Checkpoint()
    # A gradient depends on every feature and target, and not on the order of the rows.
    weights = objective.start + 0.01 * np.cos(np.arange(objective.form.size)) / np.tile(
        objective.magnitudes, objective.form.outputs
    )
    point, warm = objective.at(weights), np.zeros(0) if task.warm is None else task.warm
    held_out = Split(task.validation).judge(objective, weights).mean if task.validation else 0.0
    figures = [
        objective.rows,
        len(weights),
        scaling.total_weight,
        scaling.unit,
        abs(scaling.centre) + scaling.unit,
    ]
    figures += [
        point.mean_loss,
        float(np.abs(point.gradient).sum()),
        held_out,
        float(np.abs(warm).sum()),
    ]
    return Checkpoint(Path(options.checkpoint), options.stored(), np.array(figures))


def _searched(objective: Objective, scaling: Scaling, task: Task, journal: Journal) -> float:
    """What to multiply the base l2 by."""
    began = perf_counter()
    with sampled(objective, task.local_engine) as sample:
        factor = l2_factor(sample, scaling.informative, task.validation, journal.progress)
    journal.checkpoint.keep("l2", factor=factor)
    journal.search_seconds += perf_counter() - began
    return factor


def _first_factor(
    objective: Objective, scaling: Scaling, task: Task, options: Options, journal: Journal
) -> float | None:
    """None if that is best left until the base has been fitted, which is nearly always enough."""
    if options.l2 != "auto" or not scaling.unit or not has_rows_to_spare(objective):
        return 1.0
    if kept := journal.checkpoint.recall("l2"):
        return float(kept["factor"])
    if not is_too_noisy(objective):
        if (options.model, options.method) == ("linear", "auto"):
            return None
        start, precision = objective.at(objective.start), Precision(1e-3, 1e-3, 10)
        if not is_in_doubt(descend(objective, Preconditioner(objective), start, precision).descent):
            return 1.0
    return _searched(objective, scaling, task, journal)
