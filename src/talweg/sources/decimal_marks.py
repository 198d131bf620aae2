"""What a text file's first rows show of each column's decimal mark."""

import re
from collections.abc import Sequence

from talweg.tables.table import DecimalMark

_ONLY_UNDER = {
    mark: re.compile(
        rf"(?m)^(?!-?[1-9]\d?\d?[{mark}]\d{{3}}$)"  # Which may also be thousands.
        rf"-?(?:\d+(?:[{other} ']\d{{2,3}})*[{mark}]\d+|[1-9]\d?\d?(?:[{other}]\d{{3}}){{2,}})$"
    )
    for mark, other in (".,", ",.")
}
_DATE_OR_VERSION = re.compile(r"\d\d?\.(\d\d?|(19|20)\d\d)|(19|20)\d\d\.\d\d?")


def decimal_marks(
    columns: Sequence[Sequence[str]], separator: str, given: str | None
) -> list[DecimalMark]:
    """A column's own cells decide, or else the other columns if they agree."""
    if given:
        return [DecimalMark(given, given, is_plain=True)] * len(columns)
    texts, by_commas = ["\n".join(cells) for cells in columns], separator == ","
    if by_commas and not any("," in text for text in texts):
        return [DecimalMark(".", None, is_plain=True)] * len(columns)
    own, votes = list[str | None](), set()
    for text in texts:
        points, commas = (form.findall(text) for form in _ONLY_UNDER.values())
        lead = max(len(points), text.count(".") * by_commas - len(commas)) - len(commas)
        own.append(None if lead == 0 else "." if lead > 0 else ",")
        if lead < 0 or (lead and not all(map(_DATE_OR_VERSION.fullmatch, points))):
            votes.add(own[-1])
    agreed = votes.pop() if len(votes) == 1 else None
    if by_commas and agreed != ",":
        others = DecimalMark(".", None, is_plain=True) if agreed else DecimalMark()
    else:
        others = DecimalMark(agreed, None if separator == ";" else ".")
    return [DecimalMark(shown, None, is_plain=True) if shown else others for shown in own]
