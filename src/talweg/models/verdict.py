"""Whether a fit got where it should, in words."""

from collections.abc import Mapping
from typing import Any

Summary = Mapping[str, Any]


def verdict(summary: Summary) -> str:
    if not summary["converged"]:
        return f"NO, {shortfall(summary)}"
    if summary["gap"] is None:
        return "yes, by the held-out loss"
    return f"yes, within {_percent(max(summary['gap'], 1e-6))} of the optimum"


def shortfall(summary: Summary) -> str:
    if summary["gap"] is None:
        return "the held-out loss was still falling when the fit stopped"
    return f"the fit stopped where it may still be {_percent(summary['gap'])} above the optimum"


def _percent(fraction: float) -> str:
    return f"{float(f'{100 * fraction:.2g}'):g}%"
