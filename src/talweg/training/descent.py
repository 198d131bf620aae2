"""Quasi-Newton steps on the exact gradient of all rows. Its users decide when to stop."""

import math

import numpy as np

from talweg.arrays import Floats
from talweg.training.history import History
from talweg.training.objective import Objective, Point
from talweg.training.preconditioner import Preconditioner
from talweg.training.proximal import proximal_direction

_STEPS_TO_SCALE = 15


class Descent:
    """L-BFGS that starts from the Hessian, and takes a new one when progress has slowed."""

    direction: Floats
    """The next step."""
    gain: float
    """What it promises."""
    _last_gain: float

    def __init__(self, objective: Objective, preconditioner: Preconditioner, point: Point) -> None:
        self.objective, self.preconditioner = objective, preconditioner
        self.point = objective.recentred(point)
        self._history = History(len(point.weights), _memory(objective))
        self._is_parabola = objective.loss.quadratic and not objective.l1
        self._stretch = 1.0
        """How much of its direction the last step took, where the minimum was exact."""
        self._begin()

    @property
    def slowing(self) -> float:
        """The gain that the next step promises, over that of the one before."""
        return self.gain / self._last_gain

    def penalise(self, l2: float) -> None:
        """Go on from here under another penalty."""
        before, self.objective = self.objective, self.objective.with_l2(l2)
        self.point = self.objective.adopted(self.point, before)
        if self.preconditioner.is_exact:
            self._history.clear()
        else:
            self._history.penalise(self.objective.penalties - before.penalties)
        self._begin()

    def advance(self) -> bool:
        """Take a step. False if rounding hides any better point."""
        if self.preconditioner.renew(self.objective, self.point, self.slowing):
            if self.preconditioner.shape.is_whole:  # A partial one still needs the history.
                self._history.clear()
            self._stretch = 1.0
            self._aim()
        while (reached := self._line_search()) is None:
            if not self._history:
                return False
            self._history.clear()
            self._aim()
        start, self.point, self._last_gain = self.point, reached, max(self.gain, 1e-300)
        self._history.add(reached.weights - start.weights, reached.gradient - start.gradient)
        self._aim()
        return True

    def _begin(self) -> None:
        self.preconditioner.prepare(self.objective, self.point)
        self._last_gain = math.inf
        self._aim()

    def _aim(self) -> None:
        objective, point, preconditioner = self.objective, self.point, self.preconditioner
        if objective.l1:
            found = proximal_direction(objective, point, self._history, preconditioner)
            self.direction, self.gain = found
            return
        # A partial Hessian's first moves follow a few steep directions, and say little of the rest.
        is_telling = preconditioner.shape.is_whole or self._history.added > _STEPS_TO_SCALE
        scaled = is_telling and not (preconditioner.is_exact or self._is_parabola)
        self.direction = self._history.direction(point.gradient, preconditioner.solve, scaled)
        self.gain = abs(float(point.gradient.dot(self.direction))) / 2

    def _line_search(self) -> Point | None:
        """The first better point along the direction."""
        objective, start, direction = self.objective, self.point, self.direction
        l1_slope = objective.l1_change(start.weights, direction)
        slope, length = float(start.gradient.dot(direction)) + l1_slope, self._stretch
        for _ in range(40 if slope < 0 else 0):
            point = objective.at(start.weights + length * direction)
            with np.errstate(over="ignore", invalid="ignore"):
                end_slope = float(point.gradient.dot(direction)) + l1_slope
            secant = slope / (slope - end_slope) if end_slope > slope else 0.0
            if self._is_parabola and 1e-4 < secant < 1e4 and not 0.99 < secant < 1.01:
                # The exact minimum on the line is free, and makes these steps conjugate gradients.
                self._stretch = length * secant
                return objective.between(start, point, secant)
            # Near the optimum the objective's change drowns in rounding, but its slope does not.
            if abs(point.value - start.value) <= objective.noise(start):
                if abs(end_slope) < -0.99 * slope:
                    return point
                if end_slope < 0:
                    return None
            elif point.value <= start.value + 1e-4 * length * slope:
                return point
            # Where the loss turns into a line, its value tells more than its slope.
            excess = point.value - start.value - length * slope
            vertex = -length * slope / (2 * excess) if excess > 0 else 0.0
            length *= min(max(min(secant, vertex), 0.01 if objective.loss.quadratic else 0.1), 0.5)
        return None


def _memory(objective: Objective) -> int:
    """The moves to remember. Going through them should take less time than through the rows."""
    weights = objective.form.size
    most = 20 if weights < 200_000 else 5
    return most if weights < 1_000 else min(max(int(objective.cells / weights / 2), 5), most)
