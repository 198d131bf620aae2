"""The factorization machine: the linear model plus `Σ (v_i · v_j) x_i x_j` over pairs i < j.

That is half of `|Σ v_i x_i|² - Σ |v_i x_i|²`, so its cost is linear in the row's entries (Rendle,
ICDM 2010).
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import INGREDIENT, inlined, specialise
from talweg.compiling.short_vectors import load, repeat, store, total
from talweg.errors import TalwegError
from talweg.families.base import Family, FitContext, Splitter
from talweg.families.fm_solver import fit_factors
from talweg.matrix.entries import columns_of, gather, room_for_runs
from talweg.matrix.rows import Rows, Sparse
from talweg.options import Options
from talweg.solvers.convex import Fitted
from talweg.solvers.objective import Objective
from talweg.solvers.predictor import Tile, add_linear_gradient, score_linear

RANK: int = INGREDIENT

_CACHED_ENTRIES = 2_500  # With their factors, they fit the first-level cache.


@dataclass(frozen=True)
class FactorizationMachine(Family):
    rank: int = 1

    name, is_linear, clips_all = "fm", False, True

    @classmethod
    def of(cls, features: int, outputs: int, options: Options, earlier: Family | None) -> Self:
        size, before = features * outputs, getattr(earlier, "rank", None)
        rank = options.rank or before or (16 if size <= 200_000 else 8 if size <= 1_000_000 else 4)
        if before not in (None, rank):
            raise TalwegError(f"the model to start from has rank {before}, not {rank}")
        return cls(features, outputs, rank)

    @property
    def title(self) -> str:
        return f"factorization machine of rank {self.rank}"

    @property
    def widths(self) -> dict[str, int]:
        return super().widths | {"factors": self.rank}

    @property
    def ingredients(self) -> dict[str, Any]:
        kernels = {"score_outputs": _score_tile, "add_outputs_gradient": _add_tile_gradient}
        return super().ingredients | kernels | {"RANK": self.rank}

    def tile(self, rows: Rows) -> Tile:
        count = max(64, _CACHED_ENTRIES // (1 + columns_of(rows)))
        scores, sums = (np.empty((self.outputs, count * width)) for width in (1, self.rank))
        return Tile(scores, sums, np.empty(count, np.int64), room_for_runs(rows, count))

    def fit(self, linear: Objective, context: FitContext, start: Floats | None) -> Fitted:
        return fit_factors(self, linear, context, start)

    def rescaled(self, flat: Floats, factor: float) -> Floats:
        scaled = math.sqrt(factor) * flat
        self.linear(scaled)[:] = factor * self.linear(flat)
        return scaled

    def row_scores(self, parts: Floats) -> Floats:
        factors = parts[:, self.outputs :].reshape(-1, self.outputs, self.rank)
        pairs = np.square(factors.sum(axis=0)) - np.square(factors).sum(axis=0)
        return parts[:, : self.outputs].sum(axis=0) + pairs.sum(axis=1) / 2

    def pair_splitter(self, flat: Floats, owners: Integers, average: Floats) -> Splitter:
        factors = self.blocks(flat)["factors"]
        means = np.zeros((self.outputs, owners.max() + 1, self.rank))
        np.add.at(means.swapaxes(0, 1), owners, (factors * average[:, None]).swapaxes(0, 1))
        return partial(_split_pairs, factors, owners, means)


def _split_pairs(
    factors: Floats, owners: Integers, means: Floats, entries: Sparse, out: Floats, start: int
) -> None:
    """Into Shapley values against the average row, up to a constant each, which sum to the pairs.

    With `S` for a row's `Σ v_i x_i`, `M` for the average row's and `m` for an owner's part of `M`,
    twice that owner's value is its own `Σ v_i x_i · (S + M - v_i x_i)`, less `m · S`.
    """
    split, rank = specialise(_split_tile, RANK=factors.shape[2]), factors.shape[2]
    for own, mean, lines in zip(factors, means, out, strict=True):
        sums = np.empty((len(entries.starts) - 1) * rank)
        scratch = np.zeros(len(sums) // rank), sums
        split(entries, own.ravel(), owners, mean.ravel(), mean.sum(axis=0), scratch, lines, start)


def _split_tile(
    entries: Sparse,
    factors: Floats,
    owners: Integers,
    means: Floats,
    whole: Floats,
    scratch: tuple[Floats, Floats],
    out: Floats,
    start: int,
) -> None:
    scores, sums = scratch
    _score_pairs(entries, factors, scores, sums)
    for row in range(len(scores)):
        summed = load(sums, row, RANK)
        both = summed + load(whole, 0, RANK)
        for at in range(entries.starts[row], entries.starts[row + 1]):
            feature = entries.features[at]
            term = load(factors, feature, RANK) * repeat(entries.values[at], RANK)
            out[owners[feature], start + row] += 0.5 * total(term * (both - term))
        for owner in range(len(means) // RANK):
            out[owner, start + row] -= 0.5 * total(load(means, owner, RANK) * summed)


@inlined
def _score_tile(rows: Rows, start: int, count: int, weights: Floats, tile: Tile) -> None:
    score_linear(rows, start, count, weights, tile)
    for row in range(count):
        tile.picked[row] = start + row
    gather(rows, tile.picked[:count], tile.entries)
    for output in range(len(tile.scores)):
        factors = weights[_first_factor(weights, tile, output) :]
        _score_pairs(tile.entries, factors, tile.scores[output, :count], tile.sums[output])


@inlined
def _add_tile_gradient(
    rows: Rows, start: int, count: int, weights: Floats, tile: Tile, gradient: Floats
) -> None:
    add_linear_gradient(rows, start, count, weights, tile, gradient)
    for output in range(len(tile.scores)):
        first, derivatives = _first_factor(weights, tile, output), tile.scores[output, :count]
        sums = tile.sums[output]
        _add_pairs_gradient(tile.entries, weights[first:], derivatives, sums, gradient[first:])


def _first_factor(weights: Floats, tile: Tile, output: int) -> int:
    outputs = len(tile.scores)
    return (outputs + output * RANK) * (len(weights) // (outputs * (1 + RANK)))


def _score_pairs(entries: Sparse, factors: Floats, scores: Floats, sums: Floats) -> None:
    """Add to the scores, and leave each row's `Σ v_i x_i` in `sums` for the gradient."""
    for row in range(len(scores)):
        first, stop = entries.starts[row], entries.starts[row + 1]
        features, values = entries.features[first:stop], entries.values[first:stop]
        summed = squares = repeat(0.0, RANK)
        for at in range(len(features)):
            term = load(factors, features[at], RANK) * repeat(values[at], RANK)
            summed, squares = summed + term, squares + term * term
        store(sums, row, summed)
        scores[row] += 0.5 * total(summed * summed - squares)


def _add_pairs_gradient(
    entries: Sparse, factors: Floats, derivatives: Floats, sums: Floats, gradient: Floats
) -> None:
    for row in range(len(derivatives)):
        first, stop = entries.starts[row], entries.starts[row + 1]
        features, values = entries.features[first:stop], entries.values[first:stop]
        summed, derivative = load(sums, row, RANK), derivatives[row]
        for at in range(len(features)):
            feature, value = features[at], values[at]
            others = summed - load(factors, feature, RANK) * repeat(value, RANK)
            pull = others * repeat(derivative * value, RANK)
            store(gradient, feature, load(gradient, feature, RANK) + pull)
