"""What a running fit tells the outside: its progress, loss curve, notes and checkpoints."""

from dataclasses import dataclass, field

from talweg.diagnostics import Note
from talweg.encoding.encoder import Encoder
from talweg.runtime.progress import Progress
from talweg.solvers.checkpoint import Checkpoint
from talweg.solvers.objective import Point

_MOST_POINTS = 200


@dataclass
class CurvePoint:
    passes: int
    loss: float
    held_out: float | None = None


@dataclass
class FitMonitor:
    progress: Progress
    notes: list[Note]
    checkpoint: Checkpoint
    encoder: Encoder
    """For the names in notes."""
    points: list[CurvePoint] = field(default_factory=list)
    search_seconds: float = 0.0

    def begin(self, loss: float) -> None:
        """Start the curve at the mean loss of the intercept alone."""
        self.points[:] = [CurvePoint(0, loss), *(x for x in self.points if x.passes)]

    def record(self, point: Point, passes: int = 1) -> None:
        """Add `point` to the curve, so many passes after the last."""
        before = self.points[-1].passes if self.points else 0
        self.points.append(CurvePoint(before + passes, point.mean_loss))

    @property
    def curve(self) -> list[CurvePoint]:
        """The points, thinned out if they are many."""
        every = len(self.points) // _MOST_POINTS + 1
        last = len(self.points) - 1
        return [
            x for at, x in enumerate(self.points) if at % every == 0 or at == last or x.held_out
        ]
