"""Keeping tables out of pickles, though not from the worker processes of a grid search."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from joblib.externals.loky.backend.reduction import register  # type: ignore[import-untyped]


@dataclass(frozen=True)
class Withheld:
    """Part of an object's state that its copies and joblib's workers get. A pickle gets None."""

    value: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return Withheld, (None,)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Withheld":
        return Withheld(deepcopy(self.value, memo))


register(Withheld, lambda withheld: (Withheld, (withheld.value,)))
