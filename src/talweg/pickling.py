"""Keeping tables out of pickles, though not from the worker processes of a grid search."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from joblib.externals.loky.backend.reduction import register  # type: ignore[import-untyped]

from talweg.runtime.uris import Uri, place_of
from talweg.sources.location import Location, is_location

MAY_HOLD_ROWS = ("validation", "warm_start")


@dataclass(frozen=True)
class Withheld:
    """Part of an object's state that its copies and joblib's workers get. A pickle gets None."""

    value: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return Withheld, (None,)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Withheld":
        return Withheld(deepcopy(self.value, memo))


register(Withheld, lambda each: (Withheld, (each.value,)))


def withheld(value: Any) -> Any:
    """The value itself only if it is a flag, or a path or URI without keys."""
    if is_location(value):
        places = map(place_of, Location.of(value).patterns)
        if not any(isinstance(x, Uri) and x.login + x.query for x in places):
            return value
    return value if isinstance(value, bool | None) else Withheld(value)
