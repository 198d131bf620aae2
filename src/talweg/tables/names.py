"""Finding a column by name, however its file spells that name."""

import difflib
import re
import unicodedata
from collections.abc import Collection

from talweg.errors import TalwegError, listed, quoted

POSITIONAL = re.compile(r"column\d+")
"""The names of the columns of a file that has no header."""


def positional_name(index: int) -> str:
    return f"column{index}"


def loose(name: str) -> str:
    """The same for `Net Profit` and `net_profit`."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def find(wanted: str, names: Collection[str]) -> str | None:
    if wanted in names:
        return wanted
    alike = [name for name in names if loose(name) == loose(wanted)]
    return alike[0] if len(alike) == 1 else None


def require(wanted: str, names: Collection[str], where: str) -> str:
    found = find(wanted, names)
    if found is not None:
        return found
    by_spelling = {loose(name): name for name in names}
    if nearest := difflib.get_close_matches(loose(wanted), by_spelling, n=1):
        hint = f"did you mean {quoted(by_spelling[nearest[0]])}?"
    else:
        hint = f"its other columns are {listed(names, 8) or 'none'}"
        if any(re.fullmatch(r"-?[\d.]+", name) for name in names):
            hint += (
                f" (if it has no header, call them column0 to {positional_name(len(names) - 1)})"
            )
    raise TalwegError(f"{where} has no column {quoted(wanted)}; {hint}")
