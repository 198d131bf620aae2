"""Preconditioned L-BFGS steps on the exact gradient of all rows. Its users decide when to stop."""

import math
from collections.abc import Callable

import numpy as np

from talweg.arrays import Floats
from talweg.penalties import Penalty
from talweg.solvers.hessian.preconditioner import Preconditioner
from talweg.solvers.objective import Objective, Point
from talweg.solvers.proximal import proximal_direction

_STEPS_TO_SCALE = 15


class CurvaturePairs:
    """The last moves, each with the change of the gradient along it, in a ring.

    It has the compact form of Byrd, Nocedal and Schnabel (1994), so that a direction takes the
    same few matrix products however many moves there are.
    """

    def __init__(self, weights: int, length: int) -> None:
        self._moves, self._changes = np.empty((2, length, weights))
        self._curvatures = np.empty(length)
        self._inverse = np.zeros((length, length))
        """Of the triangle that each move makes with its own change and the later ones."""
        self.added = 0

    def __len__(self) -> int:
        return min(self.added, len(self._moves))

    def clear(self) -> None:
        self.added = 0

    def add(self, move: Floats, change: Floats) -> None:
        if not (curvature := move.dot(change)) > 0:
            return
        slot = self.added % len(self._moves)
        self._moves[slot], self._changes[slot], self._curvatures[slot] = move, change, curvature
        self.added += 1
        inverse = self._inverse[: (held := len(self)), :held]
        inverse[slot] = inverse[:, slot] = 0.0
        inverse[:, slot] = inverse.dot(self._moves[:held].dot(change)) / -curvature
        inverse[slot, slot] = 1 / curvature

    def penalise(self, new: Penalty, old: Penalty) -> None:
        """Make the gradient's changes what they would have been under the `new` penalty."""
        held = len(self)
        moves, changes = self._moves[:held], self._changes[:held]
        for move, change in zip(moves, changes, strict=True):
            change += new.gradient(move) - old.gradient(move)
        products, ages = moves @ changes.T, (self.added - 1 - np.arange(held)) % max(held, 1)
        if held and (products.diagonal() > 0).all():
            self._curvatures[:held] = products.diagonal()
            self._inverse[:held, :held] = np.linalg.inv(products * (ages[:, None] >= ages))
        else:
            self.clear()

    def last(self, count: int) -> list[tuple[Floats, Floats]]:
        """Moves and their changes, the oldest first."""
        places = range(self.added - min(count, len(self)), self.added)
        ring = len(self._moves)
        return [(self._moves[at % ring], self._changes[at % ring]) for at in places]

    def direction(
        self, gradient: Floats, solve: Callable[[Floats], Floats], scaled: bool
    ) -> Floats:
        """If `scaled`, the kept Hessian is first made to give the last move its right length."""
        if not (held := len(self)):
            return solve(-gradient)
        moves, changes = self._moves[:held], self._changes[:held]
        inverse, curvatures = self._inverse[:held, :held], self._curvatures[:held]
        shares = inverse.dot(moves.dot(gradient))
        step = solve(shares.dot(changes) - gradient)
        if scaled:
            last = (self.added - 1) % held
            step *= curvatures[last] / max(changes[last].dot(solve(changes[last])), 1e-300)
        step -= (curvatures * shares + changes.dot(step)).dot(inverse).dot(moves)
        return step


class LBFGS:
    """L-BFGS that starts from the Hessian, and takes a new one when progress has slowed."""

    direction: Floats
    """The next step."""
    gain: float
    """What it promises."""
    _last_gain: float

    def __init__(self, objective: Objective, preconditioner: Preconditioner, point: Point) -> None:
        self.objective, self.preconditioner = objective, preconditioner
        self.point = objective.recentred(point)
        self._pairs = CurvaturePairs(len(point.weights), _memory(objective))
        self._is_parabola = objective.loss.quadratic and objective.penalty.is_smooth
        self._stretch = 1.0
        """How much of its direction the last step should have taken, which the next tries first."""
        self._begin()

    @property
    def slowing(self) -> float:
        """The gain that the next step promises, over that of the one before."""
        return self.gain / self._last_gain

    def penalise(self, penalty: Penalty) -> None:
        """Go on from here under another penalty."""
        before, self.objective = self.objective, self.objective.under(penalty)
        self.point = self.objective.adopted(self.point, before)
        if self.preconditioner.is_exact:
            self._pairs.clear()
        else:
            self._pairs.penalise(penalty, before.penalty)
        self._begin()

    def advance(self) -> bool:
        """Take a step. False if rounding hides any better point."""
        if self.preconditioner.renew(self.objective, self.point, self.slowing):
            if self.preconditioner.is_complete:  # Any other still needs the pairs.
                self._pairs.clear()
            self._stretch = 1.0
            self._aim()
        while (reached := self._line_search()) is None:
            if not self._pairs:
                return False
            self._pairs.clear()
            self._aim()
        start, self.point, self._last_gain = self.point, reached, max(self.gain, 1e-300)
        self._pairs.add(reached.weights - start.weights, reached.gradient - start.gradient)
        self._aim()
        return True

    def _begin(self) -> None:
        self.preconditioner.prepare(self.objective, self.point)
        self._last_gain = math.inf
        self._aim()

    def _aim(self) -> None:
        objective, point, preconditioner = self.objective, self.point, self.preconditioner
        if not objective.penalty.is_smooth:
            found = proximal_direction(objective, point, self._pairs.last, preconditioner)
            self.direction, self.gain = found
            return
        # A partial Hessian's first moves follow a few steep directions, and say little of the rest.
        is_telling = preconditioner.sparsity.is_whole or self._pairs.added > _STEPS_TO_SCALE
        scaled = is_telling and not (preconditioner.is_exact or self._is_parabola)
        self.direction = self._pairs.direction(point.gradient, preconditioner.solve, scaled)
        self.gain = abs(float(point.gradient.dot(self.direction))) / 2

    def _line_search(self) -> Point | None:
        """The first better point along the direction."""
        objective, start, direction = self.objective, self.point, self.direction
        l1 = objective.penalty.l1
        l1_change = l1(start.weights + direction) - l1(start.weights)
        derivative, length = float(start.gradient.dot(direction)) + l1_change, self._stretch
        for _ in range(40 if derivative < 0 else 0):
            point = objective.at(start.weights + length * direction)
            with np.errstate(over="ignore", invalid="ignore"):
                end_derivative = float(point.gradient.dot(direction)) + l1_change
            secant = (
                derivative / (derivative - end_derivative) if end_derivative > derivative else 0.0
            )
            if self._is_parabola and 1e-4 < secant < 1e4 and not 0.99 < secant < 1.01:
                # The exact minimum on the line is free, and makes these steps conjugate gradients.
                self._stretch = length * secant
                return objective.between(start, point, secant)
            # Near the optimum the objective's change drowns in rounding, but not its derivative.
            if abs(point.value - start.value) <= objective.noise(start):
                if abs(end_derivative) < -0.99 * derivative:
                    return point
                if end_derivative < 0:
                    return None
            elif point.value <= start.value + 1e-4 * length * derivative:
                if not self._is_parabola:
                    self._stretch = min(1.0, length * min(secant or 2, 2))
                return point
            # Where the loss turns into a line, its value tells more than its derivative.
            excess = point.value - start.value - length * derivative
            vertex = -length * derivative / (2 * excess) if excess > 0 else 0.0
            length *= min(max(min(secant, vertex), 0.01 if objective.loss.quadratic else 0.1), 0.5)
        return None


def _memory(objective: Objective) -> int:
    """The moves to remember. Going through them should take less time than through the rows."""
    weights = objective.family.size
    most = 20 if weights < 200_000 else 5
    return most if weights < 1_000 else min(max(int(objective.work.cells / weights / 2), 5), most)
