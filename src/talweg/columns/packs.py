"""A part of a table in compact form, before anyone knows how it will be encoded.

`talweg.preparing.packing` reads parts into packs, and assembles packs into shards.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.column_types import Numbers
from talweg.columns.hashing import NULL_KEY
from talweg.columns.levels import Levels

_UNITS = (1.0, 100.0, 10_000.0)
_TOPS: dict[type, int] = {np.uint8: 255, np.uint16: 65_535, np.float32: 1 << 24}
_PROBED, _IN_CACHE = 256, 1 << 15
_LONGEST_RUN, _LEAST_RUNS = 256, 4_096

Pick = Callable[[np.ndarray], np.ndarray]
"""Makes a new array of some of the rows of another."""


class PackedNumbers(NamedTuple):
    """Exactly `(stored + origin) / unit`. In the narrowest type that loses nothing."""

    stored: np.ndarray
    """A missing value is NaN, or the largest number of an integer type."""
    origin: float = 0.0
    unit: float = 1.0

    def unpack(self, out: Floats) -> None:
        np.add(self.stored, self.origin, out=out, dtype=np.float64)
        if self.unit != 1:
            out /= self.unit
        if self.stored.dtype.kind == "u":
            out[np.flatnonzero(self.stored == _TOPS[self.stored.dtype.type])] = np.nan

    def picked(self, pick: Pick) -> "PackedNumbers":
        return self._replace(stored=pick(self.stored))


class PackedCodes(NamedTuple):
    """Row `i` holds the text whose key is `keys[codes[i]]`."""

    codes: Integers
    keys: Integers

    def picked(self, pick: Pick) -> "PackedCodes":
        codes = pick(self.codes)
        if len(codes) < len(self.keys):
            return PackedCodes(np.arange(len(codes), dtype=np.uint32), self.keys[codes])
        return PackedCodes(codes, self.keys.copy())


Packed = PackedNumbers | PackedCodes | None
"""None stands for cells that are all missing, or that will not be used."""


@dataclass(frozen=True)
class Pack:
    targets: PackedNumbers | PackedCodes
    weights: Floats
    offsets: Floats
    columns: dict[str, Packed]
    matrix: Any
    """The sparse features, or None."""
    tags: Sequence[Floats]

    @property
    def rows(self) -> int:
        return len(self.targets[0])

    def take(self, rows: slice | Integers) -> "Pack":
        """A copy of some rows."""
        return self._rearranged(
            lambda values: values[rows].copy() if isinstance(rows, slice) else values.take(rows)
        )

    def dealt(self, seed: Sequence[int]) -> "Pack":
        """Its rows in runs that come in random order, so that any long stretch is a fair sample."""
        run = min(_LONGEST_RUN, 1 + self.rows // _LEAST_RUNS)
        order = np.random.default_rng(seed).permutation(self.rows // run)

        def deal(values: np.ndarray) -> np.ndarray:
            out, stop = np.empty_like(values), len(order) * run
            values[:stop].reshape(-1, run).take(order, 0, out[:stop].reshape(-1, run), "clip")
            out[stop:] = values[stop:]
            return out

        return self._rearranged(deal)

    def _rearranged(self, pick: Pick) -> "Pack":
        """It shares no array with this pack, which may be mapped from a file."""
        weights, offsets = (
            pick(x) if len(x) else np.empty(0) for x in (self.weights, self.offsets)
        )
        columns = {name: cells and cells.picked(pick) for name, cells in self.columns.items()}
        matrix = None if self.matrix is None else self.matrix[pick(np.arange(self.rows))]
        tags = list(map(pick, self.tags))
        return Pack(self.targets.picked(pick), weights, offsets, columns, matrix, tags)


def pack_cells(cells: Numbers | Levels | None) -> Packed:
    if cells is None:
        return None
    return _narrowed(cells) if isinstance(cells, Numbers) else pack_codes(cells)


def pack_codes(cells: Levels) -> PackedCodes:
    keys = np.append(cells.keys, NULL_KEY)[cells.level_of]
    return PackedCodes(cells.codes.astype(np.min_scalar_type(len(keys) - 1), copy=False), keys)


def _narrowed(numbers: Numbers) -> PackedNumbers:
    values = numbers.values
    for unit in _UNITS:
        origin, last = np.rint(np.array([numbers.low, numbers.high]) * unit).tolist()
        kind = next((kind for kind, top in _TOPS.items() if last - origin < top), None)
        if kind is None or max(-origin, last) > 2**52:
            break
        if (stored := _counted(values, origin, unit, kind)) is not None:
            return PackedNumbers(stored, origin, unit)
    with np.errstate(over="ignore"):
        for some in (values[:_PROBED], values):
            if _differ(singles := some.astype(np.float32), some):
                return PackedNumbers(values)
    return PackedNumbers(singles)


def _counted(values: Floats, origin: float, unit: float, kind: type) -> np.ndarray | None:
    """None unless every value is a whole number of `1 / unit`."""
    stored: np.ndarray = np.empty(len(values), kind)
    for start in range(0, len(values), _IN_CACHE):
        some = values[start : start + _IN_CACHE]
        whole = np.rint(some * unit)
        if _differ(whole / unit, some):
            return None
        whole -= origin
        stored[start : start + _IN_CACHE] = (
            whole if kind is np.float32 else np.fmin(whole, _TOPS[kind])
        )
    return stored


def _differ(first: Floats, second: Floats) -> bool:
    return bool((first < second).any() or (first > second).any())


def _stretches(joined: np.ndarray, sizes: Sequence[int]) -> Iterator[np.ndarray]:
    start = 0
    for size in sizes:
        yield joined[start : start + size]
        start += size


def joined_numbers(parts: Sequence[Packed], sizes: Sequence[int]) -> Floats:
    values = np.empty(sum(sizes))
    for part, out in zip(parts, _stretches(values, sizes), strict=True):
        if isinstance(part, PackedNumbers):
            part.unpack(out)
        else:
            out[:] = np.nan
    return values


def joined_codes(
    parts: Sequence[Packed], sizes: Sequence[int], locate: Callable[[Integers], Integers]
) -> tuple[Integers, Integers]:
    """One code a row, and the level of each code. `locate` leads from keys to levels."""
    codes, keys, first = np.zeros(sum(sizes), np.uint32), [np.array([NULL_KEY])], 1
    for part, out in zip(parts, _stretches(codes, sizes), strict=True):
        if isinstance(part, PackedCodes):
            np.add(part.codes, np.uint32(first), out=out)
            keys.append(part.keys)
            first += len(part.keys)
    return codes, locate(np.concatenate(keys))
