"""Base levels: each category's weights as differences from one of them. No score changes."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from talweg.arrays import Floats
from talweg.columns.levels import TEXT, as_text
from talweg.columns.spellings import match_levels
from talweg.encoding.encoder import Encoder
from talweg.errors import TalwegError, listed, quoted
from talweg.tables.names import Names
from talweg.targets.outcomes import Target
from talweg.terms.base import Term, WeightParts, taken
from talweg.terms.categorical import Categorical
from talweg.terms.intercept import Intercept
from talweg.terms.numeric import Numeric
from talweg.terms.pairs import Pairs
from talweg.terms.slopes import Slopes

Effects = dict[Term, Floats]
"""Each term's weights, along the last axis. The one before it has the outputs."""
Bases = dict[Term | None, int]
"""Under None, the base class of a softmax."""


def chosen_bases(wishes: Sequence[str], encoder: Encoder, counts: Floats, target: Target) -> Bases:
    """By default the commonest level, and the first class."""
    terms = {x.name: x for x in encoder.coded if not isinstance(x, Pairs)}
    bases: Bases = {x: int(counts[encoder.features_of[x]].argmax()) for x in terms.values()}
    owners: dict[str, Term | None] = dict(terms)
    if target.loss.link == "softmax":
        owners[target.name], bases[None] = None, 0
    for wish in wishes:
        if not (found := next(_readings(wish, Names(owners)), None)):
            known = f"the categories are {listed(owners)}" if owners else "the model has none"
            problem = "names no category" if "=" in wish else "is not CATEGORY=LEVEL"
            raise TalwegError(f"the base {quoted(wish)} {problem}; {known}")
        name, level = found
        labels = pa.array(x.labels(), TEXT) if (x := owners[name]) else as_text(target.labels)
        if (at := int(match_levels(pa.array([level], TEXT), labels)[0])) < 0:
            levels = listed(labels.to_pylist())
            raise TalwegError(f"{quoted(name)} has no level {quoted(level)}; it has {levels}")
        bases[x] = at
    return bases


def _readings(wish: str, names: Names) -> Iterator[tuple[str, str]]:
    """A name or a level may hold an equals sign of its own."""
    for at, letter in enumerate(wish):
        if letter == "=" and (name := names.find(wish[:at])):
            yield name, wish[at + 1 :]


def split(weights: Floats, terms: Sequence[Term]) -> Effects:
    ends = accumulate((term.size for term in terms), initial=0)
    return {term: weights[..., a:b] for term, (a, b) in zip(terms, pairwise(ends), strict=True)}


def rebased(effects: Mapping[Term, Floats], bases: Bases) -> Effects:
    """Crosses go first, as they hand parts to their columns. Terms that are absent get none."""
    found = dict(effects)
    if None in bases:
        found = {term: own - own[..., [bases[None]], :] for term, own in found.items()}
    for term in sorted(found, key=lambda term: term in bases):
        for owner, part in list(_moved(term, found[term], bases)):
            if owner in found:
                found[owner] = found[owner] + part
    return found


def _moved(term: Term, weights: Floats, bases: Bases) -> WeightParts:
    if isinstance(term, Pairs):
        firsts, seconds = term.halves
        first, second = (bases[Categorical(x)] for x in (term.first, term.second))
        along, across = np.full(term.first.size, -1), np.full(term.second.size, -1)
        along[firsts[seconds == second]] = np.flatnonzero(seconds == second)
        across[seconds[firsts == first]] = np.flatnonzero(firsts == first)
        of_first = taken(weights, along)
        of_second = taken(weights, across) - of_first[..., [first]]
        if not term.has_other:
            moved = of_first[..., firsts] + of_second[..., seconds]
            yield term, -np.where((firsts == first) | (seconds == second), weights, moved)
            yield Categorical(term.first), of_first
            yield Categorical(term.second), of_second
    elif term.levels_from in bases and term.levels_from is not None:
        base = weights[..., [bases[term.levels_from]]]
        yield term, -base
        yield Numeric(term.number) if isinstance(term, Slopes) else Intercept(), base
