"""A model's metrics on rows that it has not seen: by fits without them, or on validation rows."""

import math
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Floats
from talweg.columns.fitted import NumberColumn
from talweg.diagnostics import Topic
from talweg.engines.masked import Mask, MaskedEngine
from talweg.engines.protocol import Engine
from talweg.errors import TalwegError
from talweg.losses.loss import Loss
from talweg.matrix.products import add_transposed, feature_totals
from talweg.matrix.rows import EXPOSURE, Shard
from talweg.matrix.subsets import Arrays, shard_of, taken_rows
from talweg.model.calibration import Calibration
from talweg.model.metrics import Tally
from talweg.model.model import Model
from talweg.options import WITH_CURVES, Options
from talweg.preparing.encoding import Prepared
from talweg.runtime.cost_model import sizes
from talweg.runtime.progress import Progress
from talweg.selection.splits import Fold, folds_of
from talweg.terms.base import Term
from talweg.training.encoded_scores import Scores, encoded_scores

Fit = Callable[[Prepared], Model]

_CALIBRATED_ROWS = 100_000
_UNCONVERGED = Topic("{count} for the held-out rows did not converge", "fit")
_LONE_CLASS = Topic("{count} could not be judged, as no other fold has that class", "held-out row")


class _Judged(NamedTuple):
    """Held-out rows, along the last axis of each. The scores have any offsets in them."""

    scores: Floats
    constant: Floats
    targets: Floats
    weights: Floats
    exposures: Floats


def judged(
    model: Model, prepared: Prepared, options: Options, fit: Fit, progress: Progress
) -> Model:
    """With its `held_out` metrics, and if it predicts quantities, a calibration."""
    if prepared.validation:
        rows = sum(prepared.validation.shard_sizes)
        scores_of = encoded_scores(model, prepared.encoder, has_spares=True)
        found = [_judge(model, prepared.validation, scores_of, None, rows, prepared)]
    else:
        folds, found = folds_of(prepared.engine, options, prepared.tags.is_in_time), []
        for done, fold in enumerate(folds):
            progress("Judging", done, len(folds))
            try:
                found.append(_of_fold(model, prepared, options, fit, fold))
            except TalwegError as error:
                raise TalwegError(f"without the held-out rows, {error}") from error
    loss, held_out = model.target.loss, _Judged(*map(np.hstack, zip(*found, strict=True)))
    if not len(held_out.targets):
        raise TalwegError("the held-out rows have only classes that the other rows lack")
    scores, constant, targets, weights, _ = held_out
    tally = Tally.of(loss, model.loss_params, scores, targets, weights, constant)
    metrics: dict[str, Any] = tally.metrics(loss)
    if not math.isfinite(metrics["loss"]):
        raise TalwegError("some held-out rows are too far from the others to be scored")
    del metrics["rows_without_target"]
    metrics["split"] = _described(options, prepared)
    verdict = {"held_out_loss": metrics["loss"], "beats_constant": metrics["beats_constant"]}
    model = replace(model, summary=replace(model.summary, held_out=metrics, **verdict))
    return model if loss.classifies else replace(model, calibration=_calibration(loss, held_out))


def _calibration(loss: Loss, held_out: _Judged) -> Calibration:
    """In amounts, where rows hold rates."""
    every = math.ceil(len(held_out.targets) / _CALIBRATED_ROWS)
    scores, _, targets, weights, exposures = (x[..., ::every] for x in held_out)
    means, weights = loss.mean(scores)[0], weights if len(weights) else np.ones(len(targets))
    if len(exposures) and loss.takes_rates:
        means, targets, weights = means * exposures, targets * exposures, weights / exposures
    return Calibration.of(means, targets, weights, loss.link == "log")


def _of_fold(model: Model, prepared: Prepared, options: Options, fit: Fit, fold: Fold) -> _Judged:
    kept, classes = _without(prepared, fold, model)
    if options.model in WITH_CURVES and fold.is_in_time:
        kept = _with_own_dates(kept)
    own = fit(kept)
    if not own.summary.converged and model.summary.converged:
        prepared.notes.append(_UNCONVERGED(1))
    scores, rows = encoded_scores(own, kept.encoder), prepared.target.rows
    of_all = rows if options.cv else rows - kept.target.rows
    return _judge(own, prepared.engine, scores, fold.held_out, of_all, prepared, classes)


def _without(prepared: Prepared, fold: Fold, model: Model) -> tuple[Prepared, Floats]:
    """The rows that a fold keeps, and how many of them each class has."""
    encoder, features, classes = prepared.encoder, prepared.features, len(model.target.labels or ())
    totals = prepared.engine.total(partial(_counts, fold, encoder.width, classes))
    counts, levels = totals[: encoder.width], slice(*np.take(encoder.level_bounds, [0, -1]))
    rows = round(counts[0])
    engine, share = MaskedEngine(prepared.engine, fold.kept, rows), rows / prepared.target.rows
    squares, occurrences = share * features.squares, share * features.occurrences
    squares[levels] = occurrences[levels] = counts[levels]
    if prepared.target.is_weighted:
        counts = engine.total(partial(feature_totals, encoder.width))
    kept = replace(
        prepared,
        engine=engine,
        encoder=replace(encoder, shares=counts[levels] / counts[0]),
        features=features._replace(squares=squares, occurrences=occurrences),
        target=replace(prepared.target, target=model.target, rows=rows),
        notes=[],
    )
    return kept, totals[encoder.width :]


def _counts(fold: Fold, features: int, classes: int, shard: Shard) -> Floats:
    kept, totals = fold.kept(shard).astype(np.float64), np.zeros(features + classes)
    add_transposed(shard.rows, shard.start, kept, totals, 1.0)
    if classes:
        totals[features:] = np.bincount(shard.own(shard.targets).astype(np.int64), kept, classes)
    return totals


def _with_own_dates(kept: Prepared) -> Prepared:
    """A date's curve turns into a forecast where its training rows end."""
    encoder = kept.encoder
    slots = {x: encoder.line_of(x) or 0 for x in encoder.numbers if x.kind == "date"}
    ends = np.max(kept.engine.collect(partial(_highest, list(slots.values()))), axis=0)[0]
    new: dict[Any, Any] = {
        x: replace(x, high=min(x.high, x.mean + end * x.scale))
        for x, end in zip(slots, ends.tolist(), strict=True)
        if math.isfinite(end * x.scale)
    }

    def moved(term: Term) -> Term:
        own = {x.name: getattr(term, x.name) for x in fields(term) if x.type is NumberColumn}
        return replace(term, **{name: new.get(column, column) for name, column in own.items()})

    terms = list(map(moved, encoder.terms))
    columns = [new.get(column, column) for column in encoder.columns]
    return replace(kept, encoder=replace(encoder, columns=columns, terms=terms))


def _highest(slots: list[int], shard: Shard) -> Arrays:
    numbers = shard.rows.numbers()
    return [
        np.array([np.fmax.reduce(shard.own(numbers[x]), initial=-np.inf) for x in slots], float)
    ]


def _judge(
    model: Model,
    engine: Engine,
    scores_of: Scores,
    mask: Mask | None,
    judged_rows: int,
    prepared: Prepared,
    classes: Floats | None = None,
) -> _Judged:
    """`judged_rows` are those of all folds. If they are very many, a sample stands for them."""
    share = sizes().judged_scores / (judged_rows * model.family.outputs)
    parts = engine.collect(
        partial(_held_out, scores_of, mask, share, model.target.exposure is not None)
    )
    scores, targets, weights, offsets, exposures = map(np.hstack, zip(*parts, strict=True))
    shifts = offsets if len(offsets) else np.zeros(len(targets))
    constant = np.reshape(model.summary.constant or (), (-1, 1)) + shifts
    found = _Judged(scores + shifts, constant, targets, weights, exposures)
    if classes is None or classes.all():
        return found
    is_known = classes[targets.astype(np.int64)] > 0
    prepared.notes.append(_LONE_CLASS(int((~is_known).sum())))
    return _Judged(*(x[..., is_known] if len(x) else x for x in found))


def _held_out(
    scores_of: Scores, mask: Mask | None, share: float, has_exposure: bool, shard: Shard
) -> Arrays:
    """Validation rows are not shuffled, so a sample takes rows from all over."""
    rows = np.flatnonzero(mask(shard)) if mask else np.arange(shard.size)
    if share < 1:
        rows = rows[(np.arange(share * len(rows)) / share).astype(np.int64)]
    own = shard_of(taken_rows(shard, rows := shard.start + rows))
    exposures = shard.tags[EXPOSURE, rows] if has_exposure else np.empty(0)
    with np.errstate(all="ignore"):
        return [scores_of(own), own.targets, own.weights, own.offsets, exposures]


def _described(options: Options, prepared: Prepared) -> str:
    if not options.holds_out:
        return "validation rows"
    by, is_in_time = prepared.tags.split_by, prepared.tags.is_in_time
    if options.cv:
        return f"{options.cv} folds" + (
            f" {'in order of' if is_in_time else 'by'} {by}" if by else ""
        )
    share = f"{100 * (options.holdout or 0):.3g}%"
    if by is None:
        return f"a random {share}"
    return f"the latest {share} by {by}" if is_in_time else f"about {share} by {by}"
