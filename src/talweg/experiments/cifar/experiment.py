"""Trains the chosen trials that a folder lacks, with checkpoints, and reports on all it has."""

import gc
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby, zip_longest
from pathlib import Path

import torch

from talweg.errors import TalwegError, counted
from talweg.experiments.cifar.data import Cifar, load_cifar
from talweg.experiments.cifar.folder import Folder, Record
from talweg.experiments.cifar.learner import Learner
from talweg.experiments.cifar.machine import Machine, best_machine, find_device
from talweg.experiments.cifar.recipes import PRESETS, RUNS, STRATEGIES, Preset, Trial, chosen
from talweg.experiments.cifar.report import write_report

CHECKPOINT_SECONDS = 30
"""A checkpoint is 270 MB, too much to write after each of a GPU's epochs."""


@dataclass(frozen=True)
class Choices:
    """The options of `talweg reproduce cifar`. Those left out follow the preset or the machine."""

    out: Path
    data: Path | None = None
    dataset: str | None = None
    preset: str | None = None
    runs: Sequence[str] = ()
    strategies: Sequence[int] = ()
    seeds: Sequence[int] = (0,)
    epochs: int | None = None
    time_limit: float | None = None
    device: str | None = None
    precision: str | None = None
    compiled: bool | None = None
    graphs: bool = True
    together: int | None = None


@dataclass(frozen=True)
class Outcome:
    folder: Path
    results: list[Record]
    report: list[str]
    unfinished: int


def reproduce_cifar(choices: Choices, say: Callable[[str], None]) -> Outcome:
    if choices.time_limit is not None and not choices.time_limit >= 0:
        raise TalwegError(f"--time-limit must be 0 or more seconds, not {choices.time_limit}")
    if choices.together is not None and choices.together < 1:
        raise TalwegError(f"--together must be 1 or more, not {choices.together}")
    deadline = time.monotonic() + (math.inf if choices.time_limit is None else choices.time_limit)
    device = find_device(choices.device)
    on_gpu = device.type == "cuda"
    preset_name = choices.preset or ("paper" if on_gpu else "small")
    preset = chosen("--preset", preset_name, PRESETS)
    trials = _trials(choices, preset)
    compiled = on_gpu and preset.compiled if choices.compiled is None else choices.compiled
    machine = best_machine(device, choices.precision, compiled, choices.graphs)

    data = load_cifar(choices.data, choices.dataset, preset)
    name = f"{data.name}-{preset_name}-{trials[0].epochs}-epochs"
    folder = Folder(choices.out / name, data, preset.width)
    folder.results()  # Results of other data are refused now, not after hours.

    def unfinished() -> list[Trial]:
        return [trial for trial in trials if not folder.has_result(trial)]

    # The strategies of a run and seed take their turns, since one starts from the other.
    waiting = deque(list(same) for _, same in groupby(unfinished(), lambda x: (x.name, x.seed)))
    together = choices.together or (preset.together if machine.graphs else 1)
    machine.together = min(together, len(waiting))

    def work(machine: Machine) -> Iterator[None]:
        while waiting:
            for trial in waiting.popleft():
                try:
                    yield from _train(trial, data, machine, folder, deadline, say)
                except torch.OutOfMemoryError as error:
                    raise MemoryError(
                        f"{trial} does not fit in what is free on {device}"
                    ) from error
                gc.collect()  # A learner and its graph refer to each other, and hold gigabytes.
                if time.monotonic() >= deadline:
                    return

    say(f"Preset {preset_name}: {counted(len(unfinished()), 'trial')} to train on {machine}")
    for _ in zip_longest(*(work(replace(machine)) for _ in range(machine.together))):
        pass  # Each has queued a step. A GPU runs them side by side, which fills it better.
    results = folder.results()
    return Outcome(folder.path, results, write_report(results, folder.path), len(unfinished()))


def _trials(choices: Choices, preset: Preset) -> list[Trial]:
    epochs = preset.epochs if choices.epochs is None else choices.epochs
    if epochs < 1:
        raise TalwegError(f"--epochs must be 1 or more, not {epochs}")
    for strategy in choices.strategies:
        chosen("--strategy", str(strategy), dict.fromkeys(map(str, STRATEGIES)))
    for seed in choices.seeds:
        if not 0 <= seed < 2**32:
            raise TalwegError(f"--seed must be from 0 to {2**32 - 1}, not {seed}")
    strategies = choices.strategies or STRATEGIES
    trials = (
        Trial(name, strategy if chosen("--run", name, RUNS).warm_up is None else None, seed, epochs)
        for seed in choices.seeds
        for name in choices.runs or preset.runs
        for strategy in strategies
    )
    return list(dict.fromkeys(trials))


def _train(
    trial: Trial,
    data: Cifar,
    machine: Machine,
    folder: Folder,
    deadline: float,
    say: Callable[[str], None],
) -> Iterator[None]:
    """Go on with a trial, a step at a time, until it ends or the deadline passes."""
    learner, history = Learner(trial, data, folder.setup["width"], machine), []
    if folder.has_checkpoint(trial):
        checkpoint = folder.load_checkpoint(trial)
        learner.load_state_dict(checkpoint.pop("state"))
        history = checkpoint["history"]
        say(f"{trial}  resumes after epoch {len(history)}")
    saved = time.monotonic()
    for epoch in range(len(history), trial.epochs):
        trained = yield from learner.steps(epoch)
        accuracy = learner.test_accuracy()
        if not math.isfinite(trained.train_loss):
            raise TalwegError(f"{trial} diverged in epoch {epoch + 1}")
        history.append(asdict(trained) | {"test_accuracy": accuracy, "on": str(machine)})
        say(
            f"{trial}  epoch {epoch + 1}/{trial.epochs}  batch {trained.batch_size}  "
            f"loss {trained.train_loss:.4f}  test {accuracy:.2f}%  {trained.seconds:.2f} s"
        )
        if len(history) == trial.shared_epochs and trial.strategy is not None:
            # Up to here the strategies are the same, so this is a checkpoint of each.
            for branch in (replace(trial, strategy=strategy) for strategy in STRATEGIES):
                if not folder.has_result(branch):
                    folder.save_checkpoint(branch, history, learner.state_dict())
        now, due = time.monotonic(), saved + CHECKPOINT_SECONDS * machine.together
        if len(history) < trial.epochs and now >= min(deadline, due):
            folder.save_checkpoint(trial, history, learner.state_dict())
            saved = time.monotonic()
            if now >= deadline:
                return
    folder.save_result(trial, history)
