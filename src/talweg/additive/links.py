"""The choice between the identity and the log link, by a race of their searches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from talweg.additive.newton import Newton
from talweg.runtime.progress import Progress
from talweg.solvers.objective import Objective
from talweg.solvers.scaling import Scaling

_HANDICAP = 1.001  # Of the log link, so that a tie goes to the identity.


class Link(NamedTuple):
    """One way to fit the target."""

    objective: Objective
    """Of the linear model."""
    scaling: Scaling


@dataclass
class Runner:
    link: Link
    newton: Newton
    rounds: Iterator[None]
    errors: list[float] = field(default_factory=list)
    """After each round."""

    def judge(self) -> None:
        """By the root mean squared error on new rows, as leaving each out would give it."""
        newton, scaling, sample = self.newton, self.link.scaling, self.newton.sample
        means = scaling.loss.mean(newton.scores[0] * scaling.score_unit + scaling.score_centre)
        weights = sample.weights if len(sample.weights) else None
        residuals = (means - sample.targets) / scaling.unit / newton.unexplained()
        error = math.sqrt(np.average(np.square(residuals), weights=weights) + 1e-30) * scaling.unit
        self.errors.append(error * (_HANDICAP if scaling.loss.link == "log" else 1))

    @property
    def hope(self) -> float:
        """Its error after two more rounds like the last."""
        return (
            self.errors[-1] * (self.errors[-1] / self.errors[-2]) ** 2 if self.errors[1:] else 0.0
        )


def race(runners: list[Runner], progress: Progress) -> Runner:
    """One drops out once it has no hope of drawing level."""
    for done in count():
        progress("Finding terms", done, None)
        are_done = [next(runner.rounds, True) for runner in runners]
        if len(runners) > 1:
            for runner in runners:
                runner.judge()
            best, *others = sorted(runners, key=lambda runner: runner.errors[-1])
            runners = [best, *(runner for runner in others if runner.hope < best.errors[-1])]
        if all(are_done):
            break
    return runners[0]
