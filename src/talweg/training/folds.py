"""Each row's fold, by a hash of its content: the same in any order, and for any copy of the row."""

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.compiling.kernels import kernel
from talweg.models.entries import gather, room_for_runs
from talweg.tables.hashing import mixed
from talweg.tables.rows import Rows, Shard, Sparse

FOLDS = 128
ALL_FOLDS = (0, FOLDS)
"""A run of folds is its first, and how many it has."""

_FILLED = 128  # The bit that tells a fold from the zero that a shard starts with.
_GATHERED = 256
_PROBED = 20_000
_STEPS_A_UNIT = 64.0  # Coarse, so that the last digits of a mean do not move a row.


def complement(folds: tuple[int, int]) -> tuple[int, int]:
    first, count = folds
    return (first + count) % FOLDS, FOLDS - count


def fill_folds(shard: Shard) -> None:
    """Fill in `shard.folds`, unless an earlier pass has."""
    folds = shard.folds[shard.start : shard.stop]
    if not len(folds) or (folds[0] and folds[-1]):
        return
    hashes = np.empty(len(folds), np.uint64)
    entries = room_for_runs(shard.rows, _GATHERED)
    _hash_rows(shard.rows, shard.start, np.empty(_GATHERED, np.int64), entries, hashes)
    targets = shard.targets[shard.start : shard.stop]
    if _features_recur(hashes[:_PROBED], targets[:_PROBED]):
        seen = np.zeros(1 << (4 * min(len(folds), 1 << 20)).bit_length(), np.uint32)
        _tell_apart(hashes, targets.view(np.uint64), seen)
    folds[:] = (hashes >> np.uint64(57)).astype(np.uint8) | _FILLED


def _features_recur(hashes: Integers, targets: Floats) -> bool:
    """Whether rows with the same features are separate observations, as their targets differ.

    They must then be spread over the folds, or no held-out level would be known from training.
    """
    return _distinct(hashes ^ targets.view(np.uint64)) > 1.02 * _distinct(hashes)


def _distinct(hashes: Integers) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(hashes))))


@kernel
def _hash_rows(rows: Rows, start: int, picked: Integers, entries: Sparse, hashes: Integers) -> None:
    for first in range(0, len(hashes), len(picked)):
        count = min(len(picked), len(hashes) - first)
        for row in range(count):
            picked[row] = start + first + row
        gather(rows, picked[:count], entries)
        for row in range(count):
            low, high = entries.starts[row], entries.starts[row + 1]
            features, values, bits = (
                entries.features[low:high],
                entries.values[low:high],
                np.uint64(0),
            )
            for at in range(len(features)):
                steps = np.int64(np.floor(values[at] * _STEPS_A_UNIT + 0.37))
                bits += mixed(np.uint64(features[at] + (steps << 32)))
            hashes[first + row] = mixed(bits)


@kernel
def _tell_apart(hashes: Integers, targets: Integers, seen: Integers) -> None:
    """Mix in the target, and how many equal rows came before. Their order cannot matter."""
    for row in range(len(hashes)):
        content = mixed(hashes[row] + mixed(targets[row]))
        slot = (content >> np.uint64(32)) & np.uint64(len(seen) - 1)
        seen[slot] += 1
        hashes[row] = mixed(content + np.uint64(seen[slot]))
