"""Each row's fold, by a hash of its content: the same in any order, and for any copy of the row."""

import numpy as np

from talweg.arrays import Flags, Floats, Integers
from talweg.columns.hashing import mixed
from talweg.matrix.products import projections
from talweg.matrix.rows import Shard

FOLDS = 128
ALL_FOLDS = (0, FOLDS)
"""A run of folds is its first, and how many it has."""
DEALT_FOLDS = 124
"""Those that may be held out. The next has the outliers."""

_FILLED = 128  # The bit that tells a fold from the zero that a shard starts with.
_PROBED = 20_000


def complement(folds: tuple[int, int]) -> tuple[int, int]:
    first, count = folds
    return (first + count) % FOLDS, FOLDS - count


def place_salts(features: int) -> Floats:
    """Weights under which only equal rows are likely to have equal `projections`."""
    return np.cos(np.square(np.arange(features, dtype=np.float64)))


def hashed(values: Floats) -> Integers:
    """Without the last digits, which depend on the order in which a mean was summed."""
    with np.errstate(over="ignore"):
        return mixed(values.astype(np.float32).view(np.uint32).astype(np.uint64))


def fill_folds(shard: Shard, features: int) -> None:
    """Fill in `shard.folds`, unless an earlier pass has."""
    folds = shard.folds[shard.start : shard.stop]
    if len(folds) and not (folds[0] and folds[-1]):
        deal_folds(shard, hashed(projections(shard, place_salts(features))))


def rows_in(shard: Shard, folds: tuple[int, int], features: int) -> Integers:
    if folds == ALL_FOLDS:
        return np.arange(shard.start, shard.stop)
    fill_folds(shard, features)
    return shard.start + np.flatnonzero((shard.own(shard.folds) - folds[0]) % FOLDS < folds[1])


def deal_folds(shard: Shard, hashes: Integers) -> None:
    """By the `hashes` of the rows' features."""
    dealt = observations(shard, hashes) % np.uint64(DEALT_FOLDS)
    folds = np.where(_outliers(shard), DEALT_FOLDS, dealt)
    shard.folds[shard.start : shard.stop] = folds.astype(np.uint8) | _FILLED


def observations(shard: Shard, hashes: Integers) -> Integers:
    """From the `hashes` of the rows' features to those that only copies of a row share."""
    contents = mixed(hashes + hashed(shard.targets[shard.start : shard.stop]))
    # Separate observations must be spread over the folds, or no held-out level would be known.
    if are_separate(hashes[:_PROBED], contents[:_PROBED]):
        return mixed(contents + _earlier_copies(contents))
    return hashes


def are_separate(features: Integers, contents: Integers) -> bool:
    """Whether equal rows are observations of their own, by hashes without and with the target.

    They are if equal features also come with different targets.
    """
    return _distinct(contents) > 1.02 * _distinct(features)


def _distinct(hashes: Integers) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(hashes))))


def _earlier_copies(hashes: Integers) -> Integers:
    order = np.argsort(hashes, kind="stable")
    ordered, counts = hashes[order], np.empty(len(hashes), np.uint64)
    counts[order] = np.arange(len(hashes)) - np.searchsorted(ordered, ordered)
    return counts


def _outliers(shard: Shard) -> Flags:
    """Rows with a tenth of a number's variance. A fit without one is unlike the fit of all rows,
    and its loss there would drown that of all the others."""
    found, limit = np.zeros(shard.size, bool), max(shard.size / 10, 25) ** 0.5
    for values in shard.rows.numbers():
        found |= np.abs(shard.own(values)) > limit
    return found
