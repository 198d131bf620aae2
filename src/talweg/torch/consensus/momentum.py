"""Nesterov momentum on the server, as in DiLoCo (Douillard and others, 2023), with no tuning.

A merge leaves the ranks' mean. The next step adds `momentum` times the merge's move, which is
Nesterov's look-ahead, so a steady direction is followed `gain = 1 / (1 - momentum)` times as fast.

That alone does harm at a high rate, because a rank's own batch is too small for the rate already.
So the default also slows the local steps. An adaptive optimizer on a `K`-th of the batch has the
noise of the whole batch at `1 / √K` of the rate, and then it covers a `K`-th of the distance, which
a gain of `K` makes up. The gain rises from 1, because the first rounds' moves do not repeat.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from torch.optim import Optimizer

_ROUNDS_PER_GAIN = 5
_LARGEST_GAIN = 10


def default_gain(ranks: int, tau: int, rounds: int) -> float:
    """It is 1 for a lone rank and for `tau=1`, which have nothing to make up."""
    full = 1 + (ranks - 1) * (1 - 1 / tau)
    return min(full, _LARGEST_GAIN, 1 + rounds / _ROUNDS_PER_GAIN)


@contextmanager
def slowed(optimizer: Optimizer, gain: float) -> Iterator[None]:
    """Lower the rates for one step. Schedulers and loggers go on seeing the user's."""
    scaled = []
    for group in optimizer.param_groups if gain > 1 else ():
        # Decoupled decay is no noisier on a small batch, so it shrinks by the whole gain.
        for name in ["lr", *["weight_decay"] * bool(group.get("decoupled_weight_decay"))]:
            if group.get(name) is not None:
                scaled.append((group, name, group[name]))
                group[name] = group[name] * gain**-0.5
    try:
        yield
    finally:
        for group, name, value in scaled:
            group[name] = value
