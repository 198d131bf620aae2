"""Every kind of term, and what is done with all of them."""

from typing import Any

from talweg.arrays import Floats
from talweg.columns.column_types import Numbers
from talweg.columns.fitted import LeftOut
from talweg.diagnostics import Topic
from talweg.terms.bands import Bands
from talweg.terms.base import Learnt, Term
from talweg.terms.calendar import Calendar
from talweg.terms.categorical import Categorical
from talweg.terms.curve import Curve
from talweg.terms.evidence import Evidence, TermOptions
from talweg.terms.intercept import Intercept
from talweg.terms.missing import Missing
from talweg.terms.monotone import Ramps, Stairs, with_directions
from talweg.terms.numeric import Numeric
from talweg.terms.pairs import Pairs
from talweg.terms.product import Product
from talweg.terms.slopes import Slopes
from talweg.terms.sparse import SparseFeatures
from talweg.terms.spline import Spline
from talweg.terms.surface import Surface

_KINDS: list[type[Term]] = [
    Intercept,
    Numeric,
    Missing,
    Categorical,
    Calendar,
    Bands,
    Spline,
    Stairs,
    Ramps,
    Product,
    Slopes,
    Pairs,
    SparseFeatures,
    Curve,
    Surface,
]
TERM_KINDS = {kind.kind: kind for kind in _KINDS}

_NO_CROSS = Topic("left out the cross {cross:quoted}, as one of its columns was")


def summaries(options: TermOptions, name: str, cells: Numbers, weights: Floats) -> dict[str, Any]:
    found = ((kind.kind, kind.summarise(name, cells, weights, options)) for kind in _KINDS)
    return {kind: summary for kind, summary in found if summary is not None}


def learn_terms(table: Evidence) -> list[Learnt]:
    learnt = [each for kind in _KINDS for each in kind.learn(table)]
    for cross in (*table.options.crosses, *(table.options.forced_pairs or ())):
        if any(isinstance(table.columns[name].column, LeftOut) for name in cross):
            table.notes.append(_NO_CROSS(cross=":".join(cross)))
    return list(with_directions(learnt, table))
