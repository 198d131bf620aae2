"""Effects that keep a direction.

Each feature of such a number rises with it, whatever else the row holds. So the score rises if no
weight of theirs is negative, which is a bound. A straight line and a level's slope are such
features already. A spline and bands are replaced by the terms here, whose weights are increments.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from talweg.arrays import Flags, Floats
from talweg.columns.column_types import Numbers
from talweg.errors import TalwegError, quoted
from talweg.figures import short
from talweg.terms.bands import Bands, band_of
from talweg.terms.base import Inputs, Learnt, Stored, WeightParts
from talweg.terms.evidence import Evidence, TermOptions
from talweg.terms.expressions import Expression
from talweg.terms.intercept import Intercept
from talweg.terms.missing import where_present
from talweg.terms.product import Product
from talweg.terms.spline import Spline


@dataclass(frozen=True, eq=False)
class Ramps(Spline):
    """A linear spline. Each feature is standardised, and climbs from one knot to the next."""

    kind, rises = "ramps", True

    @classmethod
    def summarise(cls, name: str, cells: Numbers, weights: Floats, options: TermOptions) -> None:
        return None

    @classmethod
    def learn(cls, table: Evidence) -> Iterator[Learnt]:
        return iter(())

    @classmethod
    def of(cls, spline: Spline, table: Evidence) -> Learnt:
        number, knots = spline.number, spline.knots
        fitted, basis = table.columns[number.name], np.tri(len(knots), len(knots) - 1, -1)
        rows = fitted.stats.for_terms[spline.kind]
        features = cls(number, knots, basis).curves(number.standardised(rows.points))
        means = np.average(features, 0, rows.weights)
        scales = np.sqrt(np.average(np.square(features - means), 0, rows.weights))
        return cls(number, knots, (basis - means) / scales).learnt(fitted)

    def _between_knots(self) -> Any:
        from scipy.interpolate import PPoly

        slopes = np.diff(self.basis, axis=0) / np.diff(self.knots)[:, None]
        return PPoly(np.stack([0 * slopes, 0 * slopes, slopes, self.basis[:-1]]), self.knots)

    def transfer(self, old: Self, weights: Floats) -> WeightParts:
        """Exact at the new knots."""
        factor, offset = self.number.from_units_of(old.number)
        own = _fitted(self.basis, weights @ old.curves(self.knots * factor + offset).T)
        yield self, own[..., 1:]
        yield from where_present(self.number, own[..., :1])


@dataclass(frozen=True, eq=False)
class Stairs(Bands):
    """A step up to each of the `seen` bands but the first, and then any missing number's effect."""

    basis: Floats
    """For each band, seen or not, and each feature, its value there. The features are centred."""

    kind, stored = "stairs", Stored.DENSE

    @classmethod
    def summarise(cls, name: str, cells: Numbers, weights: Floats, options: TermOptions) -> Any:
        """Each band's weight."""
        if name in options.directions and (edges := options.bands.get(name)):
            bands = band_of(cells.values, edges)
            return 1.0 * np.bincount(bands, weights if len(weights) else None, len(edges) + 2)[:-1]
        return None

    @classmethod
    def room(cls, options: TermOptions, columns: int) -> int:
        return sum(len(options.bands[x]) + 1 for x in options.directions if x in options.bands)

    @classmethod
    def learn(cls, table: Evidence) -> Iterator[Learnt]:
        return iter(())

    @classmethod
    def of(cls, bands: Bands, table: Evidence) -> Learnt:
        totals = table.columns[bands.number.name].stats.for_terms[cls.kind]
        reached = 1.0 * (np.arange(len(totals) + 1)[:, None] >= bands.seen[1:])
        # A missing number stands at the mean of the steps, as it does on a straight line.
        means = np.average(reached[:-1], 0, totals)
        basis = reached - means
        basis[-1] = np.equal(bands.seen[1:], len(totals))
        present = table.rows - table.columns[bands.number.name].stats.missing_numbers
        squares = present * means * (1 - means) + (table.rows - present) * basis[-1]
        return Learnt(cls(bands.number, bands.edges, bands.seen, basis), squares)

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    @property
    def rises(self) -> Flags:
        return self.basis[-1] == 0

    def transform(self, inputs: Inputs) -> Any:
        bands = band_of(inputs[self.number], self.edges)
        return (feature[bands] for feature in self.basis.T)

    def export(self, weights: Floats) -> Expression:
        every = Bands(self.number, self.edges, list(range(len(self.basis))))
        return every.export(np.pad(weights @ self.basis.T, ((0, 0), (0, 1))))

    def in_own_units(self, weights: Floats) -> WeightParts:
        yield self, weights @ self.basis[self.seen].T

    def transfer(self, old: Self, weights: Floats) -> WeightParts:
        """Exact at the lower edge of each band."""
        bands = band_of(np.array([-np.inf, *self.edges, np.nan])[self.seen], old.edges)
        own = _fitted(self.basis[self.seen], weights @ old.basis[bands].T)
        yield self, own[..., 1:]
        yield Intercept(), own[..., :1]

    def change(self, feature: int) -> tuple[str, str]:
        label = self.labels()[feature + 1]
        return short(self.name), f"up into {label}" if self.rises[feature] else "is missing"


def _fitted(basis: Floats, heights: Floats) -> Floats:
    """The constant, and then the weights, that give these heights along the last axis."""
    return np.linalg.solve(np.column_stack([np.ones(len(basis)), basis]), heights.T).T


def with_directions(learnt: list[Learnt], table: Evidence) -> Iterator[Learnt]:
    """The same terms, with only rising features for each number that has a direction."""
    directed = {*table.quantities(table.options.directions, "a direction")}
    for each in learnt:
        term = each.term
        if not (own := [x for x in term.sources if x in directed]):
            yield each
        elif isinstance(term, Product):
            raise TalwegError(
                f"the linear model cannot keep the direction of {quoted(own[0].name)} in the cross "
                f"{quoted(term.name)}, as a product of numbers turns round; use --model additive"
            )
        elif isinstance(term, Spline):
            yield Ramps.of(term, table)
        elif not isinstance(term, Bands):
            yield each
        elif table.options.forced_pairs is None and term.size > 1:
            yield Stairs.of(term, table)
        else:  # An additive model orders bands itself. Empty ones join a neighbour.
            edges = [term.edges[band - 1] for band in term.seen[1:] if band <= len(term.edges)]
            yield each._replace(term=Bands(term.number, edges, list(range(term.size))))
