"""A fitted model's `Reference`, from one visit to each shard of its training rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.histograms import (
    level_histogram,
    number_histogram,
    sampled_rows,
    weighted_sketch,
)
from talweg.encoding.grouping import average_row, by_feature
from talweg.families.base import Splitter
from talweg.matrix.entries import entries_of
from talweg.matrix.products import feature_totals
from talweg.matrix.rows import Shard
from talweg.matrix.subsets import shard_of, taken_rows
from talweg.model.contributions import tiles
from talweg.model.metrics import likeliest
from talweg.model.model import Model
from talweg.model.reference import Reference
from talweg.preparing.encoding import Prepared
from talweg.terms.base import Stored
from talweg.training.encoded_scores import Scores, encoded_scores

_STEPS, _LOWEST, _HIGHEST = 48, -24, 8  # For each power of two, and the range of the powers.
_BUCKETS = _STEPS * (_HIGHEST - _LOWEST)  # On either side.


def reference_of(model: Model, prepared: Prepared) -> Reference:
    encoder, family = model.encoder, model.family
    owners = by_feature(encoder, np.arange(len(encoder.terms)), spares=False)
    average = average_row(encoder, spares=False)
    centres = _by_term(model.weights * average, owners)
    grid = model.weights[0, 0] + centres[0].sum(), np.abs(model.weights[0, 1:]).sum() or 1.0
    sums: list[Callable[[Shard], Floats]]
    sums = [partial(_score_buckets, encoded_scores(model, prepared.encoder), *grid)]
    split_pairs = family.pair_splitter(model.parameters, owners, average)
    # Lines are standardised, levels have shares, and missing cells counts. The rest is measured.
    is_plain = all(term.stored == Stored.CODED for term in encoder.derived)
    missing = encoder.missing_features[encoder.missing_features > 0]
    is_plain = is_plain and not (split_pairs or (len(missing) and prepared.target.is_weighted))
    if is_measured := not (is_plain or family.is_centred):
        sums.append(partial(_term_totals, model.weights, owners, split_pairs))
    totals = prepared.engine.total(partial(_joined, sums))
    if is_measured:
        totals, own, weight = np.split(totals, [-centres.size - 1, -1])
        centres = own.reshape(centres.shape) / weight
    elif not family.is_centred:
        average[missing] = prepared.features.squares[missing] / prepared.target.rows
        centres = _by_term(model.weights * average, owners)
    if encoder.matrix:  # A feature that a row lacks adds nothing.
        centres[:, -1] = 0.0
    if family.outputs > 1:
        return Reference(centres, level_histogram(totals))
    rows, scores = totals.reshape(2, -1)
    means = scores[rows > 0] / rows[rows > 0]
    return Reference(centres, number_histogram(weighted_sketch(means, rows[rows > 0])))


def _joined(sums: list[Callable[[Shard], Floats]], shard: Shard) -> Floats:
    return np.concatenate([each(shard) for each in sums])


def _score_buckets(scorer: Scores, centre: float, unit: float, shard: Shard) -> Floats:
    """From a sample: the rows of each likeliest class, or in each bucket, and their scores' sums.

    The buckets widen with their distance from the `centre`, as in DDSketch, so they suit any scale.
    """
    scores = scorer(shard_of(taken_rows(shard, shard.start + sampled_rows(shard.size))))
    stands_for = shard.size / max(scores.shape[1], 1)
    if len(scores) > 1:
        return stands_for * np.bincount(likeliest(scores), minlength=len(scores))
    apart = (scores[0] - centre) / unit
    steps = _STEPS * (np.log2(np.abs(apart).clip(2.0**_LOWEST, 2.0**_HIGHEST)) - _LOWEST)
    buckets = _BUCKETS + np.copysign(steps, apart).astype(int)
    found = [np.bincount(buckets, x, 2 * _BUCKETS + 1) for x in (None, scores[0])]
    return stands_for * np.concatenate(found)


def _term_totals(
    weights: Floats, owners: Integers, split_pairs: Splitter | None, shard: Shard
) -> Floats:
    """Each term's part of the scores, summed by the rows' weights; and the sum of those."""
    features = feature_totals(len(owners), shard)
    totals = _by_term(weights * features, owners)
    if split_pairs:
        for picked in tiles(shard.rows, shard.start, shard.stop):
            own = np.zeros((*totals.shape, len(picked)))
            split_pairs(entries_of(shard.rows, picked), own, 0)
            totals += own @ shard.weights[picked] if len(shard.weights) else own.sum(axis=2)
    return np.append(totals, features[0])


def _by_term(lines: Floats, owners: Integers) -> Floats:
    return np.array([np.bincount(owners, line) for line in lines])
