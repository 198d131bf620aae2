"""A fitted model's `Reference`, from one visit to each shard of its training rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.histograms import (
    level_histogram,
    merge_sketches,
    number_histogram,
    sampled_rows,
    sketch,
)
from talweg.encoding.grouping import average_row, by_feature
from talweg.families.base import Splitter
from talweg.matrix.entries import entries_of
from talweg.matrix.products import feature_totals
from talweg.matrix.rows import Shard
from talweg.matrix.subsets import Arrays, shard_of, taken_rows
from talweg.model.contributions import tiles
from talweg.model.metrics import likeliest
from talweg.model.model import Model
from talweg.model.reference import Reference
from talweg.preparing.encoding import Prepared
from talweg.terms.base import Stored
from talweg.training.encoded_scores import Scores, encoded_scores


def reference_of(model: Model, prepared: Prepared) -> Reference:
    encoder, family = model.encoder, model.family
    owners = by_feature(encoder, np.arange(len(encoder.terms)), spares=False)
    average = average_row(encoder, spares=False)
    split_pairs = family.pair_splitter(model.parameters, owners, average)
    # Numbers are standardised, levels have their shares, and an additive model is centred.
    is_known = not (split_pairs or encoder.missing_features.any()) and all(
        term.stored in (Stored.CODED, Stored.INTERPOLATED) for term in encoder.derived
    )
    is_known = is_known or family.is_centred
    summed = None if is_known else partial(_term_totals, model.weights, owners, split_pairs)
    scorer = encoded_scores(model, prepared.encoder)
    parts = prepared.engine.collect(partial(_of_shard, scorer, summed))
    if is_known:
        centres = _by_term(model.weights * average, owners)
    else:
        centres = np.sum([part[2] for part in parts], axis=0) / sum(part[3] for part in parts)
    if encoder.matrix:  # A feature that a row lacks adds nothing.
        centres[:, -1] = 0.0
    sketches, sizes = [part[0] for part in parts], [int(part[1][0]) for part in parts]
    points = merge_sketches(sketches, sizes)
    if family.outputs == 1:
        return Reference(centres, number_histogram(points))
    return Reference(centres, level_histogram(np.bincount(points.astype(int))))


def _of_shard(scorer: Scores, summed: Callable[[Shard], Arrays] | None, shard: Shard) -> Arrays:
    scores = scorer(shard_of(taken_rows(shard, shard.start + sampled_rows(shard.size))))
    points = sketch(scores[0] if len(scores) == 1 else 1.0 * likeliest(scores))
    points = points.astype(np.float32).astype(float)  # No bin may start within rounding's reach.
    return [points, np.array([shard.size]), *(summed(shard) if summed else ())]


def _term_totals(
    weights: Floats, owners: Integers, split_pairs: Splitter | None, shard: Shard
) -> Arrays:
    """Each term's part of the scores, summed by the rows' weights; and the sum of those."""
    features = feature_totals(len(owners), shard)
    totals = _by_term(weights * features, owners)
    for picked in tiles(shard.rows, shard.start, shard.stop) if split_pairs else ():
        assert split_pairs is not None
        split_pairs(
            entries_of(shard.rows, picked), own := np.zeros((*totals.shape, len(picked))), 0
        )
        totals += own @ shard.weights[picked] if len(shard.weights) else own.sum(axis=2)
    return [totals, features[:1]]


def _by_term(lines: Floats, owners: Integers) -> Floats:
    return np.array([np.bincount(owners, line) for line in lines])
