"""What a fit says of itself. docs/outputs.md explains its keys."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, fields
from typing import Any, Self

from talweg.diagnostics import STORED, Note

_SUMS_OF_STAGES = "read", "train", "total"


@dataclass(frozen=True, kw_only=True)
class FitSummary:
    """The defaults are for what the files of earlier releases lack."""

    rows: int
    rows_without_target: int
    target: str
    loss_function: str
    model: str = "linear"
    rank: int = 0
    loss: float
    constant: Sequence[float] | None = None
    """The scores of the best model without features."""
    constant_loss: float | None = None
    beats_constant: bool | None = None
    """Whether it is clearly better on new rows. None if nothing tells."""
    held_out_loss: float | None = None
    held_out: Mapping[str, Any] | None = None
    objective: float
    consensus_objective: float
    converged: bool
    gap: float | None
    workers: int
    optimizer: str
    epochs: int
    tau: int | None
    drift: float | None
    batch_size: int | None
    batch_growth: float | None
    learning_rate: float | None
    rollbacks: int
    consensus_rounds: int
    newton_steps: int
    rounds: int
    bytes_exchanged: int
    curve: Sequence[Mapping[str, Any]] = field(default_factory=list)
    l2: float
    l1: float = 0.0
    method: str
    resumed: bool = False
    features: int
    numbers: Sequence[str]
    dates: Sequence[str]
    categories: Mapping[str, int]
    derived: Sequence[str] = field(default_factory=list)
    sparse_features: int = 0
    left_out: Mapping[str, str]
    notes: Sequence[Note]
    seconds: Mapping[str, float]
    version: str | None = None
    fitted_at: str | None = None
    others: Mapping[str, Any] = field(default_factory=dict)
    """The keys that only some losses and families have."""

    def as_json(self) -> dict[str, Any]:
        own: dict[str, Any] = deepcopy(vars(self) | {"notes": list(map(str, self.notes))})
        others = own.pop("others")
        return own | others

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        others: dict[str, Any] = dict(stored, notes=[STORED(text=text) for text in stored["notes"]])
        own = {x.name: others.pop(x.name) for x in fields(cls) if x.name in others}
        return cls(**own, others=others)

    @property
    def verdict(self) -> str:
        if not self.converged:
            return f"NO, {self.shortfall}"
        if self.gap is None:
            return "yes, by the held-out loss"
        about = "about " * ("terms" in self.others)  # There the gap is an estimate.
        return f"yes, within {about}{_percent(max(self.gap, 1e-6))} of the optimum"

    @property
    def time_spent(self) -> str:
        """By stage, without those that took no time to speak of."""
        least = self.seconds["total"] / 100
        own = {x: seconds for x, seconds in self.seconds.items() if x not in _SUMS_OF_STAGES}
        return ", ".join(f"{x} {seconds:.1f} s" for x, seconds in own.items() if seconds >= least)

    @property
    def shortfall(self) -> str:
        if self.gap is None:
            return "the held-out loss was still falling when the fit stopped"
        return f"the fit stopped where it may still be {_percent(self.gap)} above the optimum"


def _percent(fraction: float) -> str:
    return f"{float(f'{100 * fraction:.2g}'):g}%"
