"""All that was learnt of a training table: from its columns' profiles to the model's features."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from talweg.arrays import Floats
from talweg.errors import TalwegError, listed, quoted
from talweg.models.target import Target
from talweg.preparing.request import Request
from talweg.preparing.targets import SettledTarget
from talweg.tables.encoding.calendar import learn_calendar, repeats
from talweg.tables.encoding.columns import UNIQUE, CategoryColumn, LeftOut, NumberColumn
from talweg.tables.encoding.crosses import Product, Slopes, learn_pairs
from talweg.tables.encoding.encoder import Derived, Encoder, Features, Term
from talweg.tables.encoding.level_counts import LevelCounts
from talweg.tables.encoding.matrix import MatrixProfile
from talweg.tables.encoding.profile import Learnt, Spellings
from talweg.tables.encoding.splines import learn_spline
from talweg.training.curvature import feature_totals
from talweg.training.shards import Engine

SMALL_CELLS = 10_000_000
"""Up to here a table is kept in float64 and solved to many digits."""

_Sized = tuple[Derived, Any, Any]
"""A derived term, with the sums of squares and the reach of its features."""


@dataclass(frozen=True)
class Prepared:
    """A table that is ready to be trained on, wherever its shards are."""

    engine: Engine
    encoder: Encoder
    features: Features
    target: Target
    rows_without_target: int
    small: bool
    notes: list[str]
    validation: Engine | None = None
    """The user's held-out rows, encoded as for scoring: with spare levels."""


@dataclass(frozen=True)
class Encoding:
    """What it takes to turn a table's packs into shards."""

    encoder: Encoder
    features: Features
    target: SettledTarget
    spellings: Mapping[str, Spellings]
    small: bool
    notes: list[str]
    forgot_levels: bool
    """Whether the profile had more levels than it could count."""

    def prepared(self, engine: Engine, validation: Engine | None = None) -> Prepared:
        """`engine` holds the shards of all the table's rows."""
        encoder, features, target = self.encoder, self.features, self.target
        bounds, squares = features.level_bounds, features.squares.copy()
        levels = slice(bounds[0], bounds[-1])
        if self.forgot_levels:
            squares[levels] = engine.total(partial(feature_totals, len(squares), weighted=False))[
                levels
            ]
        if encoder.coded:
            count = partial(feature_totals, len(squares))
            totals = engine.total(count) if target.is_weighted else squares
            encoder = replace(encoder, shares=totals[levels] / totals[0])
        facts = target.target, target.without_target, self.small, list(self.notes)
        return Prepared(engine, encoder, replace(features, squares=squares), *facts, validation)


def is_small(rows: int, request: Request, matrix: MatrixProfile | None) -> bool:
    return rows * len(request.features) + (matrix.entries if matrix else 0) <= SMALL_CELLS


def encoding_of(
    request: Request,
    target: SettledTarget,
    learnt: Sequence[Learnt],
    pairs: Mapping[tuple[str, str], LevelCounts],
    matrix: MatrixProfile | None,
    notes: list[str],
) -> Encoding:
    by_name = {each.column.name: each for each in learnt}
    columns = [
        by_name[name].column if name in by_name else LeftOut(name, request.unused[name])
        for name in request.inputs
    ]
    if ids := [c.name for c in columns if isinstance(c, LeftOut) and c.reason == UNIQUE]:
        remedy = "--categorical or --numeric keeps a column"
        notes.append(f"left out as {UNIQUE}: {listed(ids, 20)}; {remedy}")
    spellings = {name: each.spellings for name, each in by_name.items() if each.spellings}
    derived = [
        *_calendars(learnt),
        *_splines([by_name[name] for name in request.splines], notes),
        *_crosses(request, by_name, pairs, spellings, notes),
    ]
    known = matrix.matrix(with_reach=request.has_factors) if matrix else None
    terms = [term for term, _, _ in derived]
    encoder = Encoder(columns, request.nulls, terms, known, clips_all=request.has_factors)

    sized: list[tuple[Term, Any, Any]] = [*derived]
    sized += [(x.column, x.squares, x.reach) for x in learnt if not isinstance(x.column, LeftOut)]
    if known and matrix:
        sized.append((known, matrix.squares[known.columns], matrix.reach[known.columns]))
    squares, reach = np.full(encoder.width, float(target.rows)), np.ones(encoder.width)
    for term, own_squares, own_reach in sized:
        squares[encoder.features_of[term]], reach[encoder.features_of[term]] = (
            own_squares,
            own_reach,
        )
    for name, feature in encoder.gap_features.items():
        squares[feature] = by_name[name].survey.missing_numbers
    counted = [*pairs.values(), *(by_name[name].survey.levels for name in spellings)]
    return Encoding(
        encoder,
        Features(encoder.level_bounds, squares, reach),
        target,
        spellings,
        is_small(target.rows, request, matrix),
        notes,
        forgot_levels=any(levels and levels.forgotten for levels in counted),
    )


def _calendars(learnt: Sequence[Learnt]) -> list[_Sized]:
    """Where two columns have nearly the same part, the one with the earlier dates keeps it."""
    dates = [(x.column, x.survey) for x in learnt if isinstance(x.column, NumberColumn)]
    kept: dict[str, list[Floats]] = defaultdict(list)
    found: dict[NumberColumn, list[_Sized]] = {column: [] for column, _ in dates}
    for column, survey in sorted(dates, key=lambda date: date[0].mean):
        if survey.calendar is None or survey.first_dates is None:
            continue
        span = column.high - column.low
        for calendar, counts in learn_calendar(column, survey.calendar, span, survey.rows):
            if not repeats(calendar, survey.first_dates, kept[calendar.part], survey.rows):
                kept[calendar.part].append(survey.first_dates)
                found[column].append((calendar, counts, 1.0))
    return [sized for own in found.values() for sized in own]


def _splines(learnt: Sequence[Learnt], notes: list[str]) -> Iterator[_Sized]:
    for each in learnt:
        column, distribution = each.column, each.survey.distribution
        if isinstance(column, CategoryColumn):
            raise TalwegError(f"a spline needs numbers, and {quoted(column.name)} is a category")
        if isinstance(column, LeftOut):
            notes.append(f"{quoted(column.name)} has no spline, as it was left out")
        elif distribution and (spline := learn_spline(column, distribution)):
            extremes = np.append(spline.knots, [-each.reach, each.reach])
            yield spline, each.squares, np.abs(spline.at(extremes)).max(axis=0)
        else:
            notes.append(f"{quoted(column.name)} has too few distinct values for a spline")


def _crosses(
    request: Request,
    by_name: Mapping[str, Learnt],
    pairs: Mapping[tuple[str, str], LevelCounts],
    spellings: Mapping[str, Spellings],
    notes: list[str],
) -> Iterator[_Sized]:
    for cross in request.crosses:
        a, b = sorted(map(by_name.__getitem__, cross), key=lambda x: x.spellings is not None)
        match a.column, b.column:
            case NumberColumn() as first, NumberColumn() as second:
                yield Product(first, second), a.squares, a.reach * b.reach
            case NumberColumn() as number, CategoryColumn() as category:
                yield Slopes(number, category), b.squares, a.reach
            case CategoryColumn() as one, CategoryColumn() as other:
                if one is other:
                    raise TalwegError(
                        f"the category {quoted(one.name)} cannot be crossed with itself"
                    )
                yield *learn_pairs(one, other, pairs[cross], spellings), 1.0
            case _:
                notes.append(
                    f"left out the cross {quoted(':'.join(cross))}, as one of its columns was"
                )
