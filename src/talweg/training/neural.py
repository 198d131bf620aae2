"""From prepared rows to a neural model: the additive model, and a network if that helps."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np

from talweg.additive.fit import AdditiveFit, fit_additive
from talweg.additive.purification import tables_of
from talweg.arrays import Flags, Floats
from talweg.diagnostics import Topic
from talweg.engines.masked import Mask, MaskedEngine
from talweg.errors import TalwegError
from talweg.families.neural import Neural
from talweg.matrix.folds import complement, rows_in
from talweg.matrix.rows import Shard
from talweg.model.model import Model
from talweg.model.summary import FitSummary
from talweg.neural.fitting import FittedNetwork, Ground, Task, fit_network
from talweg.options import Options
from talweg.preparing.encoding import Prepared
from talweg.runtime.progress import Progress
from talweg.selection.splits import Fold, folds_of
from talweg.solvers.checkpoint import Checkpoint
from talweg.solvers.monitor import FitMonitor
from talweg.solvers.scaling import Scaling
from talweg.training.additive import model_of, train_additive
from talweg.training.describing import DIVERGED, column_facts
from talweg.training.train import RESUMED
from talweg.training.unused_options import OF_THE_ROUNDS

_FEWEST_ROWS = 1_000
_HELD_OUT = 0.1
_JUDGED_ROWS = 800_000  # Of which the held-out folds are a part.
_NO_NETWORK = Topic("{reason}, so the model is additive")
_NO_TIME = _NO_NETWORK(reason="the time limit left none for a network")
_NO_GAIN = _NO_NETWORK(reason="a network did not lower the held-out loss")
_OUT_OF_TIME = Topic("the time limit ended the network's training{remedy}")


def neural_model(
    prepared: Prepared, options: Options, progress: Progress, began: float
) -> Model | None:
    """None if the table allows no more than the linear model."""
    notes, encoder = prepared.notes, prepared.encoder
    monitor = FitMonitor(progress, notes, Checkpoint(), encoder)
    if not (fit := train_additive(prepared, options, monitor)):
        return None
    below = model_of(fit, prepared, options, monitor)
    if prepared.target.rows < max(_FEWEST_ROWS, len(encoder.used)) or not encoder.used:
        notes.append(_NO_NETWORK(reason="the table is too small for a network"))
        return below
    deadline = began + (options.time_limit or math.inf)
    if perf_counter() > deadline and not options.checkpoint:
        notes.append(_NO_TIME)
        return below
    if resumed := (checkpoint := _checkpoint(below, options)).open():
        notes.append(RESUMED(folder=options.checkpoint))
    task, started = _task(fit, prepared, options, monitor), perf_counter()
    fitted = fit_network(task, options, replace(monitor, checkpoint=checkpoint), deadline)
    seconds = {**below.summary.seconds, "network": perf_counter() - started}
    summary = replace(below.summary, method=options.method, resumed=resumed, seconds=seconds)
    summary = _summary(summary, fitted, task.scaling)
    if summary.rollbacks:
        notes.append(DIVERGED(summary.rollbacks, rate=summary.learning_rate))
    if fitted.training.ran_out:
        remedy = "; the same command goes on from the checkpoint" if options.checkpoint else ""
        notes.append(_OUT_OF_TIME(remedy=remedy))
    else:
        checkpoint.clear()
    if fitted.network is None:
        notes.append(_NO_GAIN if fitted.training.stages[1:] else _NO_TIME)
        return replace(below, summary=summary)
    # The network also reads the columns that the additive model has no use for.
    whole = replace(below.encoder, columns=encoder.columns)
    family = Neural.above(below.family, encoder.terms, fitted.network)
    return replace(
        below, encoder=whole, family=family, summary=replace(summary, **column_facts(whole))
    )


def _task(fit: AdditiveFit, prepared: Prepared, options: Options, monitor: FitMonitor) -> Task:
    """Rows that the additive fit has seen cannot judge a network: their residuals lean against
    those of their neighbours, and hide a true gain. So it is fitted again without them."""
    engine, rows = prepared.engine, prepared.target.rows
    whole = kept = Ground(engine, tables_of(fit.terms).scores)
    if prepared.validation:
        held_out = whole._replace(engine=prepared.validation)
    else:
        folds, fold = (0, 12 if 2 * rows < _JUDGED_ROWS else 8), _users_fold(prepared, options)
        mask = fold.kept if fold else partial(_is_in, complement(folds), prepared.encoder.width)
        others = MaskedEngine(engine, mask, int(engine.total(partial(_count, mask))[0]))
        link = fit.link._replace(objective=replace(fit.link.objective, engine=others))
        terms = fit_additive([link], prepared.terms, options, monitor).terms
        kept = Ground(engine, tables_of(terms).scores)
        held_out = kept._replace(share=min(1, _JUDGED_ROWS / rows))
        if fold:
            kept, held_out = kept._replace(mask=mask), held_out._replace(mask=fold.held_out)
        else:
            kept, held_out = kept._replace(folds=complement(folds)), held_out._replace(folds=folds)
    scaling = replace(fit.link.scaling, parameter=fit.parameter)
    return Task(kept, held_out, whole, prepared.features, scaling)


def _users_fold(prepared: Prepared, options: Options) -> Fold | None:
    """The latest rows, or whole groups. Rows at random would reward learning each one by heart."""
    if prepared.tags.split_by is not None:
        with suppress(TalwegError):  # There is only one.
            own = replace(options, cv=None, holdout=_HELD_OUT)
            return folds_of(prepared.engine, own, prepared.tags.is_in_time)[0]
    return None


def _is_in(folds: tuple[int, int], features: int, shard: Shard) -> Flags:
    return np.bincount(rows_in(shard, folds, features) - shard.start, minlength=shard.size) > 0


def _count(mask: Mask, shard: Shard) -> Floats:
    return np.array([mask(shard).sum()], np.float64)


def _checkpoint(below: Model, options: Options) -> Checkpoint:
    if options.checkpoint is None:
        return Checkpoint()
    facts, size = below.summary, np.abs(below.parameters).sum()
    figures = np.array([facts.rows, facts.features, facts.loss, facts.held_out_loss or 0, size])
    return Checkpoint(Path(options.checkpoint), options.stored(), figures)


def _summary(below: FitSummary, fitted: FittedNetwork, scaling: Scaling) -> FitSummary:
    """It tells of the network's training even if the model has none."""
    plan, training, state = fitted.plan, fitted.training, fitted.training.state
    shard, workers = max(plan.shard_sizes), len(plan.shard_sizes)

    def reported(loss: float) -> float | None:
        return scaling.reported_loss(loss) if math.isfinite(loss) else None

    rounds = {name: getattr(plan, name) for name in OF_THE_ROUNDS}
    rounds["learning_rate"] *= state.shrink
    summary = replace(
        below,
        **rounds,
        held_out_loss=reported(training.stages[0].loss),
        converged=below.converged and not training.ran_out,
        gap=None if training.ran_out else below.gap,
        workers=workers,
        epochs=round(training.epochs),
        curve=[
            {"passes": x.seen / shard, "loss": None, "held_out": reported(x.loss)}
            for x in training.stages
        ],
        rollbacks=state.rollbacks,
        consensus_rounds=state.rounds,
        rounds=below.rounds + state.rounds,
        bytes_exchanged=below.bytes_exchanged + 2 * state.rounds * workers * state.server.nbytes,
        others={**below.others, "device": fitted.device},
    )
    if fitted.mean_loss is None:
        return summary
    objective = scaling.reported_objective(fitted.mean_loss)
    return replace(
        summary,
        model=Neural.name,
        loss=scaling.reported_loss(fitted.mean_loss),
        held_out_loss=reported(training.chosen.loss),
        objective=objective,
        consensus_objective=objective,
        converged=not training.ran_out,
        gap=None,
    )
