"""Finding a column by name, however its file spells that name."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from talweg.errors import TalwegError, listed, quoted

POSITIONAL = re.compile(r"column\d+")
"""The names of the columns of a file that has no header."""
ENDS = {"first": 0, "last": -1}
ELEMENT_PREFIX = "x"


def positional_name(index: int) -> str:
    return f"column{index}"


@lru_cache(maxsize=8)
def element_names(width: int) -> tuple[str, ...]:
    """For the columns of an array, or the elements of a vector."""
    return tuple(f"{ELEMENT_PREFIX}{index}" for index in range(width))


def are_elements(names: Collection[str]) -> bool:
    return tuple(names) == element_names(len(names))


@lru_cache(maxsize=1 << 12)
def loose(name: str) -> str:
    """The same for `Net Profit`, `NetProfit` and `net_profit`, but not for `x1_1` and `x11`."""
    spaced = re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold())
    return re.sub(r"(?<!\d) | (?!\d)", "", spaced)


class Names:
    """Column names, in order."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = {name: position for position, name in enumerate(names)}

    @staticmethod
    def of(names: Sequence[str]) -> "Names":
        """The same object for the same recent names, so that what follows from them can be kept."""
        return _recent(tuple(names))

    def position(self, name: str) -> int:
        return self._exact[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._exact)

    def __len__(self) -> int:
        return len(self._exact)

    def __contains__(self, name: object) -> bool:
        return name in self._exact

    @cached_property
    def _by_spelling(self) -> dict[str, list[str]]:
        alike = defaultdict(list)
        for name in self:
            alike[loose(name)].append(name)
        return dict(alike)

    @property
    def may_be_data(self) -> bool:
        return any(re.fullmatch(r"-?[\d.]+", name) for name in self)

    def find(self, wanted: str) -> str | None:
        if wanted in self:
            return wanted
        alike = self._by_spelling.get(loose(wanted), [])
        return alike[0] if len(alike) == 1 else None

    def require(self, wanted: str, where: str) -> str:
        found = self.find(wanted)
        if found is not None:
            return found
        last = positional_name(len(self) - 1)
        if positional_name(0) in self and last in self:
            hint = (
                f"it has no header, so its columns are called column0 to {last}, "
                "and a target may also be 'first' or 'last'"
            )
        elif "," in wanted and all(map(self.find, wanted.split(","))):
            hint = "give each column its own flag, or in Python a list"
        elif nearest := difflib.get_close_matches(loose(wanted), self._by_spelling, n=1):
            hint = f"did you mean {quoted(self._by_spelling[nearest[0]][0])}?"
        else:
            hint = f"its other columns are {listed(self, 8) or 'none'}"
            if self.may_be_data:
                hint += (
                    f" (if it has no header, call them column0 to {last}, or give --header-row 0)"
                )
        raise TalwegError(f"{where} has no column {quoted(wanted)}; {hint}")


_recent = lru_cache(maxsize=16)(Names)


def united(lists: Iterable[Sequence[str]]) -> Names:
    """The columns of several files, in order, as they are first spelled."""
    rest = iter(lists)
    known = Names.of(next(rest, ()))
    for names in rest:
        if new := [name for name in names if known.find(name) is None]:
            known = Names([*known, *new])
    return known


def find_columns(
    names: Names, wanted: Sequence[str], trained: Iterable[str], label: str
) -> list[str]:
    """The table's own name for each, or one error for all that it lacks.

    A name may be spelled in another way, but it never stands in for another column of the
    `trained` table, as `Y` for `y`, nor for two.
    """
    if not (absent := [name for name in dict.fromkeys(wanted) if name not in names]):
        return list(wanted)
    claimed = set(trained)
    unclaimed = Names(name for name in names if name not in claimed)
    rivals = Counter(loose(name) for name in {*claimed, *absent} if name not in names)
    lost = [name for name in absent if unclaimed.find(name) is None or rivals[loose(name)] > 1]
    if len(lost) > 1:
        others = f"; its other columns are {listed(unclaimed, 8)}" * bool(unclaimed)
        raise TalwegError(f"{label} lacks {len(lost):,} columns: {listed(lost, 50)}{others}")
    if lost:
        found = names.find(lost[0]) or unclaimed.require(lost[0], label)
        raise TalwegError(
            f"{label} has no column {quoted(lost[0])}, and {quoted(found)} cannot stand in for it, "
            "as training had another column of such a name"
        )
    return [name if name in names else unclaimed.require(name, label) for name in wanted]
