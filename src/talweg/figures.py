"""Numbers and users' text, as a reader wants to see them."""

import math
import re

_LONGEST = 70
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def figure(value: float | None, digits: int = 4) -> str:
    """
    >>> [figure(x) for x in (1234567, 12345.678, 0.031416, 2.5e-9, 1e15, None)]
    ['1,234,567', '12,346', '0.03142', '2.5e-09', '1e+15', 'undefined']
    """
    if value is None or not math.isfinite(value):
        return "undefined"
    is_long = 10 ** (digits - 1) <= abs(value) < 1e12
    text = f"{value:,.0f}" if is_long else f"{value + 0.0:.{digits}g}"
    return text.replace("-", "\N{MINUS SIGN}", 1) if value < 0 else text


def percent(share: float, digits: int = 3) -> str:
    return f"{figure(100 * share, digits)}%"


def short(value: object) -> str:
    """A name or a level, which may be a page of text or hold control characters."""
    text = str(value)
    text = text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)
