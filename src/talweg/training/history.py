"""L-BFGS: the Hessian's kept part, corrected by what the last steps showed of the curvature."""

from collections.abc import Callable

import numpy as np

from talweg.arrays import Floats


class History:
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

    def penalise(self, extra: Floats) -> None:
        """Change the moves' changes to what they would be with that much more l2 on each weight."""
        held = len(self)
        moves, changes = self._moves[:held], self._changes[:held]
        for move, change in zip(moves, changes, strict=True):
            change += extra * move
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
