"""Keeps the sampler and Lightning's `Trainer` in step.

The `Trainer` counts a loader's batches only once, and starts reading before it names the epoch. A
sampler left alone would lose validation runs, and repeat samples on resuming. A callback, which
Lightning finds through its entry points, tells the sampler which `Trainer` is fitting.
"""

import math
from importlib import import_module
from typing import Any
from weakref import WeakSet

_fitting: WeakSet[Any] = WeakSet()


def lightning_callback(package: str = "lightning.pytorch") -> Any:
    """Lightning has two names, and each wants a subclass of its own `Callback`."""

    class GrowingBatches(import_module(package).Callback):  # type: ignore[misc]
        def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
            if stage == "fit":
                _fitting.add(trainer)

        def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
            _fitting.discard(trainer)

        def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
            _fitting.discard(trainer)

        def __reduce__(self) -> tuple[Any, ...]:
            return lightning_callback, (package,)

    return GrowingBatches()


def pytorch_lightning_callback() -> Any:
    return lightning_callback("pytorch_lightning")


def lightning_position(sampler: object) -> tuple[int, int] | None:
    """The epoch of its `Trainer`, and the batches of it that a checkpoint has behind it."""
    trainer = _trainer_of(sampler)
    return None if trainer is None else _position(trainer.fit_loop)


class LightningEpochHook:
    """Lightning calls `batch_sampler.sampler.set_epoch` before each epoch, and so do others."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler

    def set_epoch(self, epoch: int) -> None:
        if _trainer_of(self._sampler) is not None:
            self._sampler.set_epoch(epoch)


def recount(sampler: object, epoch: int) -> None:
    """Correct the `Trainer`'s number of batches, and when it validates. It has no hook for that."""
    trainer = _trainer_of(sampler)
    if trainer is None or math.isinf(trainer.num_training_batches):  # A loader has no length.
        return
    loop = trainer.fit_loop
    batches = len(loop._combined_loader)
    if _position(loop)[0] > epoch:  # A checkpoint's epoch has only its validation left.
        batches = loop.epoch_loop.batch_progress.current.processed
    loop.max_batches = batches
    interval = trainer.val_check_interval
    if trainer.val_check_batch is None:  # It validates by the clock.
        return
    if isinstance(interval, float):
        trainer.val_check_batch = max(1, int(batches * interval))
    elif trainer.check_val_every_n_epoch is not None:
        trainer.val_check_batch = min(batches, interval)


def _position(loop: Any) -> tuple[int, int]:
    epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    if not loop.restarting or epochs.started == epochs.processed:
        return epochs.processed, 0
    if batches.is_last_batch:
        return epochs.processed + 1, 0
    return epochs.processed, batches.current.processed


def _trainer_of(sampler: object) -> Any:
    """The fitting `Trainer` that takes its training batches from `sampler`."""
    for trainer in list(_fitting):
        if trainer.train_dataloader is None:
            continue
        for loader in trainer.fit_loop._combined_loader.flattened:
            if any(getattr(loader, name, None) is sampler for name in ("batch_sampler", "sampler")):
                return trainer
    return None
