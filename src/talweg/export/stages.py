"""Pieces of SQL, in stages. What is used twice gets a name in one stage, for the later ones."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import NamedTuple

Sql = tuple["str | Piece", ...]

_MOST_MENTIONS = 500  # A stage may become one function, and compilers are slow on long ones.


@dataclass(eq=False)
class Piece:
    """An expression that may get a name. Without any `sql` it is a column of the table."""

    sql: Sql = ()
    name: str = ""
    is_constant: bool = False
    """If so, it can wait for the stage before its first use."""


class Stage(NamedTuple):
    """One SELECT over the stage before it."""

    carried: list[str]
    """The columns that later stages still need."""
    added: dict[str, str]
    """From a name to its expression."""


def put(template: str, *arguments: "Sql | str") -> Sql:
    """With the arguments in place of `_0_`, `_1_`, ..."""
    parts: list[str | Piece] = []
    for at, part in enumerate(_split(template)):
        own = arguments[int(part)] if at % 2 else part
        parts += [own] if isinstance(own, str) else own
    return tuple(parts)


def joined(separator: str, parts: Iterable[Sql]) -> Sql:
    return tuple(each for part in parts for each in (separator, *part))[1:]


def shared(sql: Sql, is_constant: bool = False) -> Sql:
    return (Piece(sql, "", is_constant),)


def in_stages(
    outputs: Mapping[str, Sql], prefix: str, barrier: str = "_0_", most_repeated: int = 0
) -> list[Stage]:
    """The last stage adds the `outputs`. The names before it begin with `prefix`.

    The last expression of each stage goes into the template `barrier`. One of up to
    `most_repeated` characters gets no name, for an engine that finds repeats by itself.
    """
    _count(joined("", outputs.values()), uses := Counter[Piece]())
    numbers, stage_of, mentions = count(1), dict[Piece, int](), Counter[int]()
    texts, needs = dict[Piece, str](), dict[Piece, list[Piece]]()

    def text_of(piece: Piece) -> str:
        return texts[piece] if uses[piece] > 1 else texts.pop(piece)

    def spell(piece: Piece) -> None:
        inner = [part for part in piece.sql if isinstance(part, Piece)]
        needs[piece] = [x for part in inner for x in ([part] if part.name else needs[part])]
        words = (x if isinstance(x, str) else x.name or text_of(x) for x in piece.sql)
        texts[piece] = "".join(words)
        stage_of[piece] = 1 + max((stage_of[x] for x in needs[piece]), default=-1)

    for piece in uses:
        spell(piece)
        if not piece.sql:
            stage_of[piece] = -1
        elif uses[piece] > 1 and (piece.is_constant or len(texts[piece]) > most_repeated):
            piece.name = f"{prefix}{next(numbers)}"
            while mentions[stage_of[piece]] > _MOST_MENTIONS:
                stage_of[piece] += 1
            mentions[stage_of[piece]] += len(needs[piece])
    ends = [Piece(sql, name) for name, sql in outputs.items()]
    for piece in ends:
        spell(piece)
    stage_of |= dict.fromkeys(ends, last := max(stage_of[piece] for piece in ends))
    named = [piece for piece in uses if piece.name] + ends
    used_in: dict[Piece, list[int]] = {piece: [] for piece in named}
    for piece in named:
        for needed in needs[piece]:
            used_in[needed].append(stage_of[piece])
    stages = [Stage([], {}) for _ in range(last + 1)]
    lasts = {stage_of[piece]: piece for piece in named if not piece.is_constant}
    for piece, later in used_in.items():
        own = min(later) - 1 if piece.is_constant else stage_of[piece]
        if piece.sql:
            stages[own].added[piece.name] = texts[piece]
        if piece.sql and lasts.get(own) is piece:
            stages[own].added[piece.name] = barrier.replace("_0_", texts[piece])
        for stage in stages[own + 1 : max(later, default=0)]:
            stage.carried.append(piece.name)
    return stages


@cache
def _split(template: str) -> list[str]:
    return re.split(r"_(\d)_", template)


def _count(sql: Sql, uses: Counter[Piece]) -> None:
    """Each piece joins the `uses` after all those that it mentions."""
    for part in sql:
        if isinstance(part, Piece):
            if part not in uses:
                _count(part.sql, uses)
            uses[part] += 1
