"""From rows on any engine, and the scores that a model gives them, to a network that adds to it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from talweg.arrays import Floats
from talweg.engines.masked import Mask
from talweg.engines.protocol import Engine
from talweg.errors import TalwegError
from talweg.matrix.folds import ALL_FOLDS
from talweg.matrix.rows import Shard
from talweg.matrix.subsets import Arrays, shard_of, taken_rows
from talweg.neural.blueprint import Blueprint
from talweg.neural.embedding import Embedding
from talweg.neural.network import Network
from talweg.neural.pages import Reading
from talweg.neural.plan import NetworkPlan
from talweg.neural.program import Made, NetworkSteps
from talweg.neural.stages import Training
from talweg.options import Options
from talweg.runtime.memory import part_bytes
from talweg.runtime.threads import core_count
from talweg.selection.holdout import Losses
from talweg.solvers.monitor import FitMonitor
from talweg.solvers.objective import FeatureStats
from talweg.solvers.scaling import Scaling

_SAMPLED_ROWS = 50_000
_UNUSUAL = 0.01  # Of the rows, at each end.
_ROWS_A_THREAD = 2_048  # Of a batch. With fewer, a second thread slows a fit.
_MOST_ROOM = 1 << 29


class Ground(NamedTuple):
    """Some rows, and what the network adds to there."""

    engine: Engine
    scores: Callable[[Shard], Floats]
    folds: tuple[int, int] = ALL_FOLDS
    share: float = 1.0
    mask: Mask | None = None


@dataclass(frozen=True)
class Task:
    kept: Ground
    held_out: Ground
    """With the scores of a model that has seen none of these rows, as the `kept` have."""
    whole: Ground
    features: FeatureStats
    scaling: Scaling


class FittedNetwork(NamedTuple):
    network: Network | None
    """None if it does not help."""
    mean_loss: float | None
    device: str
    plan: NetworkPlan
    training: Training


def chosen_device(wanted: str) -> str:
    has_card = wanted != "cpu" and torch.cuda.is_available()
    if wanted == "cuda" and not has_card:
        raise TalwegError("the device is cuda, and PyTorch finds no GPU")
    return "cuda" if has_card else "cpu"


def fit_network(
    task: Task, options: Options, monitor: FitMonitor, deadline: float
) -> FittedNetwork:
    def engine_of(ground: Ground) -> Engine:
        """One worker needs the fewest epochs."""
        return ground.engine if options.workers else ground.engine.as_one()

    def program_for(ground: Ground) -> NetworkSteps:
        transform = scaling.transform._replace(folds=ground.folds)
        reading = Reading(ground.scores, transform, features, ground.share, ground.mask, room)
        return NetworkSteps(blueprint, plan, device, reading, made)

    def losses(ground: Ground, factors: Sequence[float], weights: Floats) -> list[Losses]:
        of_a_shard = partial(program_for(ground).grouped_losses, factors, weights)
        sums = engine_of(ground).total(of_a_shard).reshape(len(factors), -1)
        return [Losses(line[:-1], float(line[-1])) for line in sums]

    engine, scaling, device = engine_of(task.whole), task.scaling, chosen_device(options.device)
    counts = [task.features.squares[a:b] for a, b in pairwise(task.features.level_bounds)]
    scores, *numbers = _sample(engine, task.whole.scores)
    usual = np.quantile(scores, [_UNUSUAL, 1 - _UNUSUAL], axis=0)
    blueprint = Blueprint(Embedding.of(numbers, counts), scaling, counts, usual)
    plan, made = NetworkPlan.of(options, engine), Made()
    features, room = len(task.features.squares), _room(options, device) // len(plan.shard_sizes)
    threads = min(core_count() // len(plan.shard_sizes), plan.batch_size // _ROWS_A_THREAD)
    with _torch_threads(threads):
        weights = blueprint.first_weights(options.seed)
        training = Training(engine, plan, partial(losses, task.held_out), weights)
        training.run(program_for(task.kept), options.epochs, deadline, monitor)
        if not training.helps:
            return FittedNetwork(None, None, device, plan, training)
        made.pages.clear()
        weights, factor = training.finish(program_for(task.whole)), training.chosen.factor
        [own] = losses(task.whole, [factor], weights)
    return FittedNetwork(blueprint.network(weights, factor), own.mean, device, plan, training)


def _room(options: Options, device: str) -> int:
    """The bytes in which rows stay on the device. The others are encoded in each epoch."""
    if device == "cuda":
        return torch.cuda.mem_get_info()[0] // 2
    return min(part_bytes(options.memory) // 2, _MOST_ROOM)


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(max(1, min(count, before)))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _sample(engine: Engine, scores: Callable[[Shard], Floats]) -> list[Floats]:
    """Some rows' scores, then each number's values."""
    parts = engine.collect(partial(_first, _SAMPLED_ROWS / sum(engine.shard_sizes), scores))
    return [np.concatenate(x) for x in zip(*parts, strict=True)]


def _first(share: float, scores: Callable[[Shard], Floats], shard: Shard) -> Arrays:
    rows = np.arange(shard.start, shard.stop)[: math.ceil(share * shard.size)]
    own = shard_of(taken_rows(shard, rows))
    return [scores(own).T.copy(), *(own.own(x) for x in own.rows.numbers())]
