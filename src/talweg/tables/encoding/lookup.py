"""Finding a model's columns in a table to be scored."""

from collections import Counter
from collections.abc import Iterable, Sequence

from talweg.errors import TalwegError, listed, quoted
from talweg.tables.names import Names, loose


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
