"""An additive model's terms, from the most important to the least."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from talweg.arrays import Flags, Floats, Integers
from talweg.columns.fitted import MISSING
from talweg.families.additive import Additive
from talweg.figures import figure, short
from talweg.model.model import Model
from talweg.terms.base import Term
from talweg.terms.curve import Curve

DEVIATIONS = 1.96  # To either end of a 95% interval.
_FEW_ROWS = 2
_WIGGLE = 0.1  # Of a curve's range: how far it may turn back and still be said to rise or fall.


@dataclass(frozen=True)
class RankedTerm:
    term: Term
    importance: float
    values: Floats
    """By output, then by the knots or levels of each axis. Unseen levels are left out."""
    errors: Floats
    rows: Floats
    remark: str = ""
    has_base: bool = False
    """Whether its levels are set against one of them."""

    @property
    def kind(self) -> str:
        kinds = {"categorical": "category", "surface": "pair"}
        return kinds.get(self.term.kind, self.term.kind)

    @property
    def title(self) -> str:
        return " \N{MULTIPLICATION SIGN} ".join(short(axis.name) for axis in self.term.axes)

    @property
    def outputs(self) -> Integers:
        """Those that it moves most come first."""
        squares = np.tensordot(np.square(self.values), self.rows, self.rows.ndim)
        return np.argsort(-squares, kind="stable")

    def described(self, labels: list[Any] | None) -> dict[str, Any]:
        """Under softmax, its range and shape are those of the class that it moves most."""
        values = self.values[output := self.outputs[0]]
        if values.ndim == 2:
            values = np.where(has_rows(self.rows), values, np.nan)
        return {
            "name": self.term.name,
            "kind": self.kind,
            "importance": self.importance,
            "size": list(self.rows.shape),
            "label": labels[output] if labels and len(self.values) > 1 else None,
            "lowest": float(np.nanmin(values)),
            "highest": float(np.nanmax(values)),
            "shape": self._shape(values),
        }

    def _shape(self, values: Floats) -> str:
        if isinstance(self.term, Curve):
            line = values[: len(self.term.knots)]
            for word, own in (("rises", line), ("falls", -line)):
                if (np.maximum.accumulate(own) - own).max() < _WIGGLE * np.ptp(line):
                    return word
        lowest, highest = (
            " & ".join(map(entry_text, self.term.axes, np.unravel_index(at, values.shape)))
            for at in (np.nanargmin(values), np.nanargmax(values))
        )
        return f"lowest at {lowest}, highest at {highest}"


def ranked_terms(model: Model) -> list[RankedTerm]:
    """Other families have none."""
    family, ranked = model.family, list[RankedTerm]()
    if not isinstance(family, Additive):
        return ranked
    _, *terms = zip(model.encoder.features_of.items(), family.importances.tolist(), strict=True)
    for (term, at), importance in terms:
        shape = [x.size + x.spares for x in term.axes] if len(term.axes) == 2 else [term.size]
        seen: Any = (slice(None), *(slice(axis.size) for axis in term.axes))
        if isinstance(term, Curve) and len(term.knots) > 2 and term.knots[0] < term.number.low:
            # Its line goes on beyond the rows.
            seen = slice(None), np.delete(np.arange(term.size), [0, len(term.knots) - 1])
            term = Curve(term.number, term.knots[1:-1])
        values, errors, shares = (
            lines[..., at].reshape(-1, *shape)[seen]
            for lines in (model.weights, family.errors, family.shares)
        )
        ranked.append(RankedTerm(term, importance, values, errors, shares[0] * model.summary.rows))
    return sorted(ranked, key=lambda each: -each.importance)


def has_rows(rows: Floats) -> Flags:
    """The cells of a pair that are worth reading. The others only carry on their neighbours."""
    return rows >= min(_FEW_ROWS, rows.max())


def entry_text(axis: Term, at: Any) -> str:
    """Of one knot or level."""
    if not isinstance(axis, Curve):
        return axis.change(int(at))[1].removeprefix("= ")
    if at == len(axis.knots):
        return MISSING
    is_date = axis.number.kind == "date"
    return axis.number.labels(axis.knots[[at]])[0] if is_date else figure(axis.knots[at])
