"""All that was learnt of a training table: from its columns' statistics to the model's features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from talweg.columns.fitted import LeftOut, Reason
from talweg.columns.learning import FittedColumn, Spellings
from talweg.columns.level_counts import LevelCounts
from talweg.columns.sparse_stats import SparseStats
from talweg.diagnostics import Note, Topic
from talweg.encoding.encoder import Encoder
from talweg.engines.protocol import Engine
from talweg.errors import TalwegError
from talweg.families.registry import FAMILIES
from talweg.matrix.products import feature_totals, sparse_counts
from talweg.options import Options
from talweg.preparing.request import Request
from talweg.preparing.tags import Tags
from talweg.runtime.cost_model import Workload, sizes
from talweg.solvers.objective import FeatureStats
from talweg.targets.profile import SettledTarget
from talweg.terms.evidence import Evidence, TermOptions
from talweg.terms.registry import learn_terms

_ROW_KEYS = Topic(
    f"left out as {Reason.UNIQUE}: {{names:listed}}; --categorical or --numeric keeps a column"
)


@dataclass(frozen=True)
class Encoding:
    """What it takes to turn a table's packs into shards."""

    encoder: Encoder
    features: FeatureStats
    """Exact only once it is `prepared`."""
    target: SettledTarget
    terms: TermOptions
    tags: Tags
    spellings: Mapping[str, Spellings]
    sparse_entries: int
    small: bool
    notes: list[Note]
    forgot_levels: bool
    """Whether the profile had more levels than it could count."""

    def workload(self, options: Options, rows: int | None = None) -> Workload:
        """Of a pass over the training rows, or over so many like them."""
        encoder, outputs = self.encoder, self.target.target.outputs
        depth = FAMILIES[options.model].of(encoder.width, outputs, options, None).depth
        work = encoder.workload(self.target.rows, self.sparse_entries)
        return work._replace(rows=rows or work.rows, outputs=outputs, depth=depth)

    def prepared(self, engine: Engine, validation: Engine | None = None) -> "Prepared":
        """`engine` holds the shards of all the table's rows."""
        encoder, (bounds, squares, reach, _) = self.encoder, self.features
        levels, totals = slice(bounds[0], bounds[-1]), partial(feature_totals, len(squares))
        if self.forgot_levels:
            squares = squares.copy()
            squares[levels] = engine.total(partial(totals, weighted=False))[levels]
        if encoder.coded:
            weights = engine.total(totals) if self.target.is_weighted else squares
            encoder = replace(encoder, shares=weights[levels] / weights[0])
        occurrences = squares
        if encoder.sparse:
            occurrences = engine.total(partial(sparse_counts, len(squares)))
            occurrences[: bounds[-1]] = squares[: bounds[-1]]
        features = FeatureStats(bounds, squares, reach, occurrences)
        exact = replace(self, encoder=encoder, features=features, notes=list(self.notes))
        return Prepared(**vars(exact), engine=engine, validation=validation)


@dataclass(frozen=True)
class Prepared(Encoding):
    """A table that is ready to be trained on, wherever its shards are."""

    engine: Engine
    validation: Engine | None
    """The user's held-out rows, encoded as for scoring: with spare levels."""


def is_small(rows: int, request: Request, sparse: SparseStats | None) -> bool:
    return rows * len(request.features) + (sparse.entries if sparse else 0) <= sizes().small_cells


def encoding_of(
    request: Request,
    target: SettledTarget,
    fitted: Sequence[FittedColumn],
    pairs: Mapping[tuple[str, str], LevelCounts],
    sparse: SparseStats | None,
    notes: list[Note],
) -> Encoding:
    if request.terms.directions and target.target.loss.link == "softmax":
        raise TalwegError(
            "increasing and decreasing need a single score, and softmax has one for each class"
        )
    by_name = {x.column.name: x for x in fitted if x.column.name not in request.unused}
    dates = {x.column.name for x in fitted if getattr(x.column, "kind", None) == "date"}
    columns = [
        by_name[name].column if name in by_name else LeftOut(name, request.unused[name])
        for name in request.inputs
    ]
    if keys := [x.name for x in columns if isinstance(x, LeftOut) and x.reason == Reason.UNIQUE]:
        notes.append(_ROW_KEYS(names=keys))
    learnt = learn_terms(Evidence(request.terms, by_name, pairs, sparse, target.rows, notes))
    terms = [each.term for each in learnt]
    encoder = Encoder(columns, terms, request.nulls, clips_all=request.terms.clips_all)
    squares, reach = np.empty((2, encoder.width))
    for each in learnt:
        at = encoder.features_of[each.term]
        squares[at], reach[at] = each.squares, each.reach
    spellings = {name: each.spellings for name, each in by_name.items() if each.spellings}
    counted = [*pairs.values(), *(by_name[name].stats.levels for name in spellings)]
    return Encoding(
        encoder,
        FeatureStats(encoder.level_bounds, squares, reach, squares),
        target,
        request.terms,
        replace(request.tags, is_in_time=request.tags.split_by in dates),
        spellings,
        sparse.entries if sparse else 0,
        is_small(target.rows, request, sparse),
        notes,
        forgot_levels=any(levels and levels.forgotten for levels in counted),
    )
