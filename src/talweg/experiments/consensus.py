"""The CASGD paper's comparison: four methods on the same shards, each timed and metered."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import NamedTuple

from talweg.arrays import Floats
from talweg.engines.protocol import Engine, Steps, WorkerProgram
from talweg.matrix.rows import Shard
from talweg.matrix.subsets import Arrays
from talweg.model.model import Model
from talweg.options import Options
from talweg.preparing.encoding import Prepared
from talweg.training.fitting import fit_prepared

WORKERS = 8
PAPER_METHODS = ("sync-sgd", "local-sgd", "casgd")
_RATE_FACTOR = 3.0
_MOST_TRIALS = 8


class Moment(NamedTuple):
    seconds: float
    bytes: int
    loss: float
    """The mean squared error of the training rows, or for a network of those held out."""


@dataclass(frozen=True)
class Run:
    method: str
    learning_rate: float | None
    """None if the fit needed no rounds."""
    curve: Sequence[Moment]
    model: Model = field(repr=False)


class _Metered:
    """An engine that adds up the time and the traffic of its rounds, apart from its passes."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.costly_rounds, self.shard_sizes = engine.costly_rounds, engine.shard_sizes
        self.round_seconds, self.round_bytes, self.computed_bytes = 0.0, 0, 0

    @property
    def wire_bytes(self) -> int:
        """Threads have no wire."""
        return getattr(self._engine, "bytes_exchanged", 0)

    def as_one(self) -> Engine:
        return self

    def total(self, function: Callable[[Shard], Floats]) -> Floats:
        return self._engine.total(function)

    def collect(self, function: Callable[[Shard], Arrays]) -> list[Arrays]:
        return self._engine.collect(function)

    def run_rounds(
        self, program: WorkerProgram, steps: Steps, server: Floats, workers: Floats
    ) -> None:
        began, before = perf_counter(), self.wire_bytes
        self._engine.run_rounds(program, steps, server, workers)
        self.round_seconds += perf_counter() - began
        self.round_bytes += self.wire_bytes - before
        rounds = math.ceil(len(steps.rates) / steps.tau)
        self.computed_bytes += 2 * rounds * len(workers) * server.nbytes


def run_method(prepared: Prepared, options: Options) -> Run:
    """Our default pays for all that it does. The paper's methods pay only for their rounds."""
    if options.model == "neural":
        return _run_network(prepared, options)
    engine, is_ours = _Metered(prepared.engine), options.method == "auto"
    began, before = perf_counter(), engine.wire_bytes
    costs: dict[int, tuple[float, int]] = {}

    def so_far() -> tuple[float, int]:
        if is_ours:
            return perf_counter() - began, engine.wire_bytes - before
        return engine.round_seconds, engine.round_bytes

    def stamp(phase: str, done: int, _: int | None) -> None:
        costs[done if phase == "Training" else max(costs, default=0) + 1] = so_far()

    model = fit_prepared(nullcontext(replace(prepared, engine=engine, notes=[])), options, stamp)
    end, marks = so_far(), [mark for mark in model.summary.curve if mark["passes"]]
    curve = []
    for mark in marks:
        seconds, counted = costs.get(mark["passes"], end)
        share = 1.0 if is_ours else mark["passes"] / marks[-1]["passes"]
        computed = round(share * model.summary.bytes_exchanged)
        curve.append(Moment(seconds, counted or computed, mark["loss"]))
    return Run(options.method, model.summary.learning_rate, curve, model)


def _run_network(prepared: Prepared, options: Options) -> Run:
    """Every method pays only for its rounds, and is judged on the held-out rows of each stage."""
    engine, costs = _Metered(prepared.engine), []

    def stamp(phase: str, *_: object) -> None:
        if phase == "Training the network":
            costs.append((engine.round_seconds, engine.round_bytes or engine.computed_bytes))
        else:
            engine.round_seconds = engine.round_bytes = engine.computed_bytes = 0

    model = fit_prepared(nullcontext(replace(prepared, engine=engine, notes=[])), options, stamp)
    marks = zip(costs, model.summary.curve[1:], strict=True)
    curve = [Moment(*cost, mark["held_out"]) for cost, mark in marks]
    return Run(options.method, model.summary.learning_rate, curve, model)


def tuned_run(prepared: Prepared, options: Options) -> Run:
    """From the default rate, go down or else up by a fixed factor while the final loss falls."""
    best = first = run_method(prepared, options)
    rate = first.learning_rate or 0.0
    for factor in (1 / _RATE_FACTOR, _RATE_FACTOR):
        for _ in range(_MOST_TRIALS):
            trial = run_method(prepared, replace(options, learning_rate=rate * factor))
            if trial.model.summary.rollbacks or trial.curve[-1].loss >= best.curve[-1].loss:
                break
            best, rate = trial, rate * factor
        if best is not first:
            break
    return best


def least_loss(prepared: Prepared) -> float:
    options = Options(l2=_l2(prepared), tol=1e-9)
    return fit_prepared(nullcontext(replace(prepared, notes=[])), options).summary.loss


def compare(
    prepared: Prepared, model: str, epochs: int, rates: Mapping[str, float] | None
) -> Iterator[Run]:
    """The paper's methods at the given `rates`, or else tuned; then our default, untuned."""
    is_linear = model == "linear"
    default = Options(l2=_l2(prepared)) if is_linear else Options(model=model, device="cpu")
    for method in PAPER_METHODS:
        options = replace(default, method=method, epochs=epochs)
        # One epoch, if it can in a single step, so that no timed run compiles.
        brief = replace(options, epochs=1, batch_size=2**40 if is_linear else None)
        fit_prepared(nullcontext(replace(prepared, notes=[])), brief)
        if rates:
            yield run_method(prepared, replace(options, learning_rate=rates[method]))
        else:
            yield tuned_run(prepared, options)
    yield run_method(prepared, default if is_linear else replace(default, epochs=epochs))


def _l2(prepared: Prepared) -> float:
    """Fixed, so that all methods have one objective."""
    return 1 / sum(prepared.engine.shard_sizes)
