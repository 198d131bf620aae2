"""The encoder: learnt from a training table, stored in the model, applied to any other table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice
from typing import Any

import numpy as np

from talweg.arrays import Floats, Integers
from talweg.columns.fitted import LeftOut, NumberColumn, Reason, UsedColumn
from talweg.penalties import Penalty
from talweg.runtime.cost_model import Workload
from talweg.tables.names import Names
from talweg.terms.base import Stored, Term
from talweg.terms.curve import Curve
from talweg.terms.numeric import Numeric
from talweg.terms.sparse import SparseFeatures

_MOST_NAMED = 50


@dataclass(frozen=True)
class Encoder:
    columns: Sequence[UsedColumn | LeftOut]
    terms: Sequence[Term]
    nulls: Sequence[str] = ()
    shares: Floats | None = None
    """For each level of the `coded` terms, its share of the training rows' weight.

    Without them, as before model format 3, an unseen level has a weight of zero.
    """
    clips_all: bool = False
    """Whether every number is clipped to its training range, and not only those with a curve."""
    named: bool = False
    """True if the table had names of its own, even such as an array's columns get."""

    @cached_property
    def used(self) -> list[UsedColumn]:
        return [column for column in self.columns if not isinstance(column, LeftOut)]

    @cached_property
    def used_names(self) -> Names:
        return Names(column.name for column in self.used)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def left_out(self) -> dict[str, Reason]:
        return {x.name: x.reason for x in self.columns if isinstance(x, LeftOut)}

    @cached_property
    def numbers(self) -> list[NumberColumn]:
        return [column for column in self.columns if isinstance(column, NumberColumn)]

    @cached_property
    def curved(self) -> set[UsedColumn]:
        return {source for term in self.derived if term.is_curve for source in term.sources}

    @cached_property
    def derived(self) -> list[Term]:
        return [term for term in self.terms if term.is_derived]

    @cached_property
    def dense(self) -> list[Term]:
        return [term for term in self.terms if term.stored == Stored.DENSE]

    @cached_property
    def coded(self) -> list[Term]:
        """From the smallest to the largest."""
        return sorted((x for x in self.terms if x.stored == Stored.CODED), key=lambda x: x.size)

    @cached_property
    def sparse(self) -> list[Term]:
        return [term for term in self.terms if term.stored == Stored.SPARSE]

    @cached_property
    def interpolated(self) -> list[Term]:
        return [term for term in self.terms if term.stored == Stored.INTERPOLATED]

    @cached_property
    def on_knots(self) -> set[NumberColumn]:
        """The numbers that have a `Curve`."""
        return {x.number for x in self.interpolated if isinstance(x, Curve)}

    @cached_property
    def _after_the_dense(self) -> list[Term]:
        return self.coded + self.sparse + self.interpolated

    @cached_property
    def matrix(self) -> SparseFeatures | None:
        return next((term for term in self.sparse if isinstance(term, SparseFeatures)), None)

    @cached_property
    def features_of(self) -> dict[Term, slice]:
        """In the order of the features."""
        first = sorted((x for x in self.terms if x.stored < Stored.CODED), key=lambda x: x.stored)
        start = 0
        return {x: slice(start, start := start + x.size) for x in first + self._after_the_dense}

    @cached_property
    def width(self) -> int:
        """The number of all features."""
        return sum(term.size for term in self.terms)

    @cached_property
    def level_bounds(self) -> list[int]:
        """Where each coded term's features start, and then where the sparse features do."""
        first = self.width - sum(term.size for term in self._after_the_dense)
        return list(accumulate((term.size for term in self.coded), initial=first))

    @cached_property
    def missing_features(self) -> Integers:
        """For each dense feature, the one that stands for its NaNs, or 0."""
        found = np.zeros(sum(term.size for term in self.dense), np.int64)
        for term, at in self.features_of.items():
            if term.stored == Stored.AS_NAN:
                found[self.line_of(*term.sources)] = at.start
        return found

    def line_of(self, number: Any) -> int | None:
        """Its place among the dense features, if it has a straight line."""
        at = self.features_of.get(Numeric(number))
        return at.start - 1 if at else None

    def workload(self, rows: int, sparse_entries: float) -> Workload:
        """`sparse_entries` counts those that the table itself has."""
        scattered = len(self.coded) + len(self.sparse) + sparse_entries / max(rows, 1)
        return Workload(rows, self.level_bounds[0], scattered)

    def penalty(self, l2: float, l1: float, directions: Mapping[str, int]) -> Penalty:
        """On one weight for each feature, with the bounds that keep the numbers' `directions`."""
        terms = self.features_of
        held = {x: directions.get(x.sources[0].name, 0) for x in terms if directions and x.sources}
        return Penalty.of([term.penalty(l2, l1, held.get(term, 0)) for term in terms])

    def shares_of(self, term: Term) -> Floats:
        """Of a term that has levels."""
        if self.shares is None or term.levels_from is None:
            return np.zeros(term.size)
        at, first = self.features_of[term.levels_from], self.level_bounds[0]
        return self.shares[at.start - first : at.stop - first]

    def with_spares(self, lines: Floats) -> Floats:
        """The weights for rows from a `Transformer`, with the features along each line.

        A score is linear in one term's weights and factors, so their mean gives the mean score.
        """
        pieces = [lines[:, : self.level_bounds[0]]]
        for term in self._after_the_dense:
            own = lines[:, self.features_of[term]]
            pieces.append(term.with_spares(own, self.shares_of(term)) if term.spares else own)
        return np.hstack(pieces)

    def feature_name(self, feature: int, by_term: bool = False) -> str:
        """As its coefficient is named, or else its term."""
        term, at = next(x for x in self.features_of.items() if feature < x[1].stop)
        if by_term and term.sources:
            return term.name
        return next(islice(term.coefficient_names(), feature - at.start, None))

    def term_names(self, features: Iterable[int]) -> list[str]:
        """Each once."""
        names = (self.feature_name(x, by_term=True) for x in islice(features, _MOST_NAMED))
        return list(dict.fromkeys(names))
