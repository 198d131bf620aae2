"""What a running fit tells the outside: its progress, loss curve, notes and checkpoints."""

from dataclasses import dataclass, field

from talweg.progress import Progress
from talweg.tables.encoding.feature_names import FeatureNames
from talweg.training.checkpoint import Checkpoint
from talweg.training.objective import Point

_MOST_POINTS = 200


@dataclass
class Mark:
    passes: int
    loss: float
    held_out: float | None = None


@dataclass
class Journal:
    progress: Progress
    notes: list[str]
    checkpoint: Checkpoint
    names: FeatureNames
    marks: list[Mark] = field(default_factory=list)
    search_seconds: float = 0.0

    def begin(self, loss: float) -> None:
        """Start the curve at the mean loss of the intercept alone."""
        self.marks.insert(0, Mark(0, loss))

    def note(self, point: Point, passes: int = 1) -> None:
        """Add `point` to the curve, so many passes after the last."""
        before = self.marks[-1].passes if self.marks else 0
        self.marks.append(Mark(before + passes, point.mean_loss))

    @property
    def curve(self) -> list[Mark]:
        """The marks, thinned out if they are many."""
        every = len(self.marks) // _MOST_POINTS + 1
        last = len(self.marks) - 1
        return [m for at, m in enumerate(self.marks) if at % every == 0 or at == last or m.held_out]
