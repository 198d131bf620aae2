"""The targets and weights of a training table: read part by part, and settled from all parts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from talweg.arrays import Flags, Floats
from talweg.columns.column_types import ColumnType, Numbers
from talweg.columns.learning import Spellings
from talweg.columns.level_counts import LevelCounts, merge_counts
from talweg.columns.levels import TEXT, Levels, as_text, read_levels
from talweg.columns.packs import (
    PackedCodes,
    PackedNumbers,
    joined_codes,
    joined_numbers,
    pack_codes,
)
from talweg.columns.sentinels import extremes, sentinel_notes
from talweg.columns.spellings import match_levels, merge_spellings
from talweg.columns.stats import ColumnOptions, ColumnStats, infer_type, merge_stats, read_cells
from talweg.columns.storage import Storage, column_error
from talweg.columns.values import refuse_words
from talweg.diagnostics import Note, Topic
from talweg.errors import TalwegError, quoted
from talweg.losses.loss import Loss
from talweg.losses.registry import LOSSES
from talweg.tables.table import Column, Table
from talweg.targets.labels import MAX_CLASSES, classifying_loss, sorted_labels, weigh_classes
from talweg.targets.outcomes import (
    FOR_LABELS,
    NO_TARGETS,
    Target,
    check_type,
    merged_labels,
    missing_labels,
    read_quantities,
    read_role,
    with_roles,
    within_range,
)


class Outside(NamedTuple):
    """Columns that belong to a part's rows, but not to its table."""

    target: Column | None = None
    weight: Column | None = None


@dataclass(frozen=True)
class TargetRequest:
    name: str
    table_label: str
    loss: Loss | None
    classify: bool
    """Whether the target holds labels, whatever they look like."""
    weight: str | None
    exposure: str | None
    offset: str | None
    class_weight: str | Mapping[Any, float] | None
    is_rate: bool = False
    """Whether the loss is only that which an exposure implies."""
    # The rest is what earlier readings have found.
    column_type: ColumnType | None = None
    labels: pa.Array | None = None
    class_weights: Floats | None = None

    @property
    def awaits_classes(self) -> bool:
        """Until the classes' weights are known, the rows' are not, and features have to wait."""
        return self.class_weight is not None and self.class_weights is None

    def target(self, loss: Loss, labels: pa.Array | None) -> Target:
        return Target(self.name, loss, labels, self.weight, self.exposure, self.offset)


@dataclass(frozen=True)
class TargetProfile:
    stats: ColumnStats
    rows: int
    without_target: int
    without_weight: int
    has_quantities: bool
    """Whether any part read the target as numbers, rather than as labels."""
    labels: LevelCounts
    """The total weight of each."""
    markers: LevelCounts
    """The texts, such as `NA`, that were taken for missing labels."""
    is_weighted: bool
    extremes: Counter[float]
    has_fractions: bool
    """Only looked for if the target `is_rate`."""

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        return cls(
            merge_stats([part.stats for part in parts]),
            sum(part.rows for part in parts),
            sum(part.without_target for part in parts),
            sum(part.without_weight for part in parts),
            any(part.has_quantities for part in parts),
            merge_counts([part.labels for part in parts], MAX_CLASSES),
            merge_counts([part.markers for part in parts]),
            any(part.is_weighted for part in parts),
            sum((part.extremes for part in parts), Counter()),
            any(part.has_fractions for part in parts),
        )


class Targets(NamedTuple):
    """Of the rows that training uses."""

    cells: PackedNumbers | PackedCodes
    weights: Floats
    offsets: Floats
    profile: TargetProfile


@dataclass(frozen=True)
class SettledTarget:
    target: Target
    rows: int
    without_target: int
    is_weighted: bool
    notes: list[Note]
    spellings: Spellings | None = None
    class_weights: Floats | None = None
    """One for each of the target's labels."""

    def values(self, parts: Sequence[PackedNumbers | PackedCodes], sizes: Sequence[int]) -> Floats:
        if self.spellings is None:
            return joined_numbers(parts, sizes)
        codes, positions = joined_codes(parts, sizes, self.spellings.levels_of)
        return positions.astype(float).take(codes)


_WITHOUT_TARGET = Topic("left out {count} with no {column:quoted}", "row")
_NO_LABELS = LevelCounts(pa.array([], TEXT), np.empty(0, np.uint64), np.empty(0, np.int64))


def read_targets(
    part: Table, request: TargetRequest, outside: Outside | None, tentative: bool
) -> tuple[Targets, Table]:
    """The targets of the rows that have one and any weight, and the table of those rows."""
    column, weight = outside or Outside()
    column = column or part.column(request.name)
    if request.weight is not None:
        weight = part.column(request.weight)
    table = part
    if weight and not (weighty := read_role(weight, "weight") != 0).all():
        table = part.where(weighty)  # The labels of rows that are absent are no classes.
        column, weight = (x.table.where(weighty).column(x.name) for x in (column, weight))
    cells, stats = _read_cells(column, request, tentative)
    markers, factors = _NO_LABELS, None
    if isinstance(cells, Levels):
        missing = missing_labels(column, cells, request.labels)
        markers, cells = LevelCounts.of(cells.without(~missing)), cells.without(missing)
        values = cells.per_row(np.append(np.arange(len(cells.values)), np.nan))
        if request.labels is not None and request.class_weights is not None:
            positions = match_levels(cells.text, as_text(request.labels))
            factors = cells.per_row(np.append(request.class_weights[positions], 1.0))
    else:
        advice = "an exposure means a log link unless a loss is named, and " * request.is_rate
        values = within_range(column, cells.values, request.loss, advice)
    # Labels may yet turn out to be counts, which will then be read again with their exposure.
    exposure = request.exposure if isinstance(cells, Numbers) else None
    outcomes = with_roles(values, table, weight, exposure, request.offset, request.loss)
    if factors is not None:
        outcomes = outcomes._replace(weights=factors * outcomes.weights if weight else factors)
    kept = outcomes.counted
    outcomes, table = outcomes.where(kept), table.where(kept)
    targets, weights = outcomes.for_loss()

    packed: PackedNumbers | PackedCodes = PackedNumbers(targets)
    labels = _NO_LABELS
    if isinstance(cells, Levels):
        cells = _weighed(cells, kept, weights)
        packed, labels = pack_codes(cells), LevelCounts.of(cells).bounded(MAX_CLASSES)
    without_target = 0 if len(targets) == len(values) else int(np.isnan(values).sum())
    without_weight = part.rows - table.rows - without_target
    has_quantities = isinstance(cells, Numbers)
    ends = extremes(outcomes.targets) if has_quantities else Counter[float]()
    has_fractions = request.is_rate and bool((outcomes.targets != outcomes.targets.round()).any())
    counts = table.rows, without_target, without_weight
    profile = TargetProfile(
        stats, *counts, has_quantities, labels, markers, len(weights) > 0, ends, has_fractions
    )
    return Targets(packed, weights, outcomes.offsets, profile), table


def _weighed(labels: Levels, kept: Flags, weights: Floats) -> Levels:
    """The labels of the `kept` rows, with their total weights for counts."""
    if kept.all() and not len(weights):
        return labels
    codes = labels.codes[kept]
    totals = np.bincount(
        labels.level_of[codes], weights if len(weights) else None, len(labels.counts)
    )
    return replace(labels, codes=codes, counts=totals).without(totals[:-1] == 0)


def _read_cells(
    column: Column, request: TargetRequest, tentative: bool
) -> tuple[Numbers | Levels, ColumnStats]:
    check_type(column, "target")
    stats = ColumnStats(Storage.of(column), column.table.rows)
    if request.classify:
        return read_levels(column), stats
    if request.loss and not request.column_type:
        return read_quantities(column, notes := list[Note]()), stats._replace(notes=notes)
    cells, stats = read_cells(column, ColumnOptions(request.column_type), tentative)
    if isinstance(cells, Numbers) and not request.loss and _may_be_labels(cells):
        cells = read_levels(column)
    return cells, stats


def _may_be_labels(numbers: Numbers) -> bool:
    low, high = numbers.low, numbers.high
    if numbers.column_type.kind == "date":
        return True
    if not (low.is_integer() and high.is_integer()):
        return False
    return not any(((part > low) & (part < high)).any() for part in np.split(numbers.values, [99]))


def settle_target(profile: TargetProfile, request: TargetRequest) -> SettledTarget | TargetRequest:
    """The target, or the request for another reading."""
    found, stats = profile.labels, profile.stats
    lacks_a_class = len(found.values) == len(profile.markers.values) == 1  # As with `EU` and `NA`.
    if lacks_a_class and request.labels is None and not profile.has_quantities:
        return replace(request, labels=merge_counts([found, profile.markers]).values)
    if not profile.rows:
        raise _no_rows(profile, request)
    levels, merged = found.as_levels(), list[tuple[str, str]]()
    if len(found.values) > 1:
        levels, merged = merge_spellings(levels, by_value=stats.storage.is_mixed)
    loss, notes = request.loss, list(stats.notes)
    if not (loss or request.classify):
        column_type = infer_type(stats, ColumnOptions(request.column_type), notes := [])
        if not stats.agrees_with(column_type):
            return replace(request, column_type=column_type)
        if column_type.kind == "number" and (profile.has_quantities or len(levels.values) != 2):
            loss = LOSSES["squared"]
            if len(found.values):
                return replace(request, loss=loss, column_type=column_type)
    if missing := profile.without_target:
        notes.append(_WITHOUT_TARGET(missing, column=request.name))
    if loss is None or loss.classifies:
        notes += merged_labels(request.name, merged)
        return _settle_classes(profile, request, levels, notes)
    if request.class_weight is not None:
        raise TalwegError(f"class_weight needs a loss that classifies, not {loss.name}")
    if profile.has_fractions:  # Amounts, not counts. Gamma would refuse a later amount of 0.
        loss = LOSSES["tweedie"]
    notes += sentinel_notes(request.name, profile.extremes)
    target = request.target(loss, None)
    return SettledTarget(target, profile.rows, missing, profile.is_weighted, notes)


def _settle_classes(
    profile: TargetProfile, request: TargetRequest, levels: Levels, notes: list[Note]
) -> SettledTarget | TargetRequest:
    loss = classifying_loss(request.name, request.loss, levels, not profile.labels.forgotten)
    if request.exposure is not None:
        raise TalwegError(
            f"{quoted(request.name)} holds labels, which have no exposure; "
            "for counts use the poisson loss"
        )
    labels = sorted_labels(levels.values, profile.stats.storage.typed)
    positions = match_levels(levels.text, as_text(labels))
    if request.awaits_classes:
        totals = np.bincount(positions, levels.counts[:-1])
        weights = weigh_classes(request.class_weight, labels, totals)
        return replace(request, labels=labels, class_weights=weights)
    kept = request.class_weights
    if kept is not None:  # A class with no weight has dropped out.
        kept = kept[match_levels(as_text(labels), as_text(request.labels))]
    spellings = Spellings(profile.labels.keys, np.append(positions, 0)[levels.level_of])
    rows = profile.rows, profile.without_target, profile.is_weighted
    return SettledTarget(request.target(loss, labels), *rows, notes, spellings, kept)


def _no_rows(profile: TargetProfile, request: TargetRequest) -> TalwegError:
    if profile.without_weight:
        return TalwegError("all weights are zero, so there is no row to learn from")
    if profile.without_target:
        refuse_words(request.name, "number", profile.stats.notes, 1, FOR_LABELS)
        return column_error(request.name, NO_TARGETS)
    return TalwegError(f"{request.table_label} has no rows")
