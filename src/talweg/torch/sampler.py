"""A batch sampler whose batches grow from epoch to epoch."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sized
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from torch import distributed
from torch.utils.data import IterableDataset, Sampler

from talweg.errors import TalwegError, counted, listed, quoted
from talweg.rules import SCHEDULES, BatchSchedule
from talweg.torch.sampler_lightning import LightningEpochHook, lightning_position, recount
from talweg.torch.sampler_loaders import Reader, calling_reader, is_accelerates_call

STATE_VERSION = 1


@dataclass
class _Place:
    """How far the reading of one epoch has come."""

    epoch: int
    skipped: int = 0
    """The batches that were trained on before a checkpoint."""
    named: bool = False
    """Whether `set_epoch` chose the epoch."""
    requests: int = 0
    reader: Reader = field(default_factory=Reader)


class GrowingBatchSampler(Sampler[list[int]]):
    """Shuffled batches that grow on a schedule: by default Adadb's, 5% every five epochs.

    Each pass is the next epoch, unless `set_epoch` names one. Every sample is in one batch of
    one rank, all ranks get equally many batches, and a last batch of one sample is merged.

    Examples:
        >>> from torch.utils.data import DataLoader
        >>> dataset = range(12)
        >>> sampler = GrowingBatchSampler(dataset, batch_size=3, growth=2, every=1)
        >>> loader = DataLoader(dataset, batch_sampler=sampler)
        >>> [[len(batch) for batch in loader] for epoch in range(3)]
        [[3, 3, 3, 3], [6, 6], [12]]

    Args:
        dataset: Anything with a length.
        batch_size: The samples in one rank's batch in epoch 0.
        growth: The factor of each rise. This and the next three default to the schedule's.
        every: The epochs between rises.
        delay: Further epochs before the first rise.
        lr_factor: What each rise multiplies `lr_scale` by.
        schedule: "adadb", "adabatch" or "adadiffgrad".
        max_batch_size: Where the growth ends.
        shuffle: Whether each epoch has an order of its own, drawn from `seed`.
        seed: The same on all ranks.
        drop_last: Whether to leave out the samples that do not fill a batch.
        num_replicas: The number of ranks. Default: that of `torch.distributed` or torchrun, or 1.
        rank: This process's rank. Default: that of `torch.distributed` or torchrun, or 0.
    """

    def __init__(
        self,
        dataset: Sized,
        batch_size: int = 32,
        growth: float | None = None,
        every: int | None = None,
        *,
        delay: int | None = None,
        lr_factor: float | None = None,
        schedule: str = "adadb",
        max_batch_size: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        num_replicas: int | None = None,
        rank: int | None = None,
    ) -> None:
        if not isinstance(dataset, Sized) or isinstance(dataset, Sampler | IterableDataset):
            kind = type(dataset).__name__
            raise TalwegError(f"dataset must have a length and take indices, unlike this {kind}")
        self.dataset, self.shuffle, self.drop_last = dataset, shuffle, drop_last
        self.first_batch_size = _whole("batch_size", batch_size, least=1)
        self.max_batch_size = _optional("max_batch_size", max_batch_size, least=batch_size)
        self.schedule = _schedule(schedule, growth, every, delay, lr_factor)
        self.seed = _whole("seed", seed, least=0)
        self._replicas = _optional("num_replicas", num_replicas, least=1)
        self._rank = _optional("rank", rank, least=0)
        self._place = _Place(epoch=0)
        self._restored: dict[int, int] = {}
        if (num_replicas is None) == (rank is None):  # Else the other may come with the group.
            self._shard()

    @property
    def epoch(self) -> int:
        """The epoch being read. Between passes it is the next, unless `set_epoch` named it."""
        return self._current().epoch

    @property
    def current_batch_size(self) -> int:
        """That of `epoch`."""
        # As `batch_size`, Lightning and Accelerate would take it for a constant.
        return self.batch_size_at(self.epoch)

    @property
    def sampler(self) -> LightningEpochHook:
        return LightningEpochHook(self)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch, or what a restored state has left of it."""
        epoch = _whole("epoch", epoch, least=0)
        if is_accelerates_call():  # Its own count knows nothing of a restored state.
            return
        self._place = _Place(epoch, self._restored.get(epoch, 0), named=True)
        recount(self, epoch)

    def batch_size_at(self, epoch: int) -> int:
        """After `k` rises it is `round(batch_size * growth**k)`, up to the cap."""
        _, replicas = self._shard()
        cap = min(len(self.dataset) // replicas, self.max_batch_size or len(self.dataset))
        return self.schedule.batch_size(self.first_batch_size, epoch, cap)

    def total_batches(self, epochs: int) -> int:
        """One rank's batches in the first `epochs` epochs, as `OneCycleLR` wants to know."""
        return sum(len(self._starts(epoch)) for epoch in range(epochs))

    def lr_scale(self, epoch: int) -> float:
        """The schedule's factor on the learning rate: `LambdaLR(optimizer, sampler.lr_scale)`."""
        return self.schedule.lr_scale(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was delivered. It is the same on all ranks."""
        place = self._place
        batches = len(self._starts(place.epoch))
        delivered = place.skipped + place.reader.delivered(place.requests)
        ended = place.reader.has_ended or delivered >= batches
        if not (place.reader.in_order or ended):
            raise TalwegError(
                "with in_order=False, a DataLoader does not tell which batches it has delivered: "
                "save the sampler's state between epochs, or leave in_order=True"
            )
        return {
            "version": STATE_VERSION,
            "epoch": place.epoch,
            "batches_done": batches if ended else delivered,
            "layout": self._layout(place.epoch),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on where `state_dict` was called."""
        if state.get("version") != STATE_VERSION:
            version = quoted(state.get("version"))
            raise TalwegError(f"this talweg cannot read a sampler state of version {version}")
        epoch, done, layout = state["epoch"], state["batches_done"], state["layout"]
        if done == layout["batches"]:
            self._place, self._restored = _Place(epoch + 1), {epoch: len(self._starts(epoch))}
            return
        for name, value in self._layout(epoch).items():
            if done and layout[name] != value:
                raise TalwegError(
                    f"cannot resume in mid-epoch: {name} was {layout[name]} and is now {value}"
                )
        self._place, self._restored = _Place(epoch, done), {epoch: done}

    def __len__(self) -> int:
        if position := lightning_position(self):
            return len(self._starts(position[0]))  # Lightning subtracts what it has done.
        place = self._current()
        return len(self._starts(place.epoch)) - place.skipped

    def __iter__(self) -> Iterator[list[int]]:
        self._leave_used_epoch()  # Now, since `len` may be asked before the first batch.
        return _Pass(self._begin, calling_reader(self))

    def _leave_used_epoch(self) -> None:
        if self._place.requests:
            self._place = _Place(self._place.epoch + 1)

    def _begin(self) -> tuple[_Place, Iterator[list[int]]]:
        if position := lightning_position(self):
            self._place = _Place(*position, named=True)
        self._leave_used_epoch()
        self._restored = {}
        return self._place, self._batches(self._place.epoch, self._place.skipped)

    def _current(self) -> _Place:
        place = self._place
        left = len(self._starts(place.epoch)) - place.skipped
        over = place.reader.has_ended or place.requests >= left + max(1, place.reader.ahead)
        return _Place(place.epoch + 1) if over and not place.named else place

    def _batches(self, epoch: int, skipped: int) -> Iterator[list[int]]:
        rank, replicas = self._shard()
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng([self.seed, epoch]).shuffle(order)
        mine, starts = order[rank::replicas], self._starts(epoch)
        if self.drop_last:
            mine = mine[: starts[-1] + self.batch_size_at(epoch)]
        ends = [*starts[1:], len(mine)]
        return (mine[starts[i] : ends[i]].tolist() for i in range(skipped, len(starts)))

    def _starts(self, epoch: int) -> list[int]:
        """Where each batch begins within a rank's samples. The last takes all that remain."""
        size, (_, replicas) = self.batch_size_at(epoch), self._shard()
        fewest, most = len(self.dataset) // replicas, math.ceil(len(self.dataset) / replicas)
        shortest = size if self.drop_last else min(2, size)
        starts = list(range(0, fewest - shortest + 1, size))
        over_cap = most - starts[-1] > (self.max_batch_size or most)
        if over_cap and not self.drop_last and fewest - starts[-1] >= 4:
            starts.append(fewest - 2)  # Where merging would break the cap, borrow instead.
        return starts

    def _shard(self) -> tuple[int, int]:
        """This rank and the number of ranks, asked late: Lightning starts its group in `fit`."""
        job = _place_in_job()
        rank, replicas = self._rank, self._replicas or (job[1] if job else 1)
        if rank is None:
            if replicas > 1 and not job:
                raise TalwegError(f"num_replicas={replicas} needs a rank or a process group")
            rank = job[0] if job and replicas > 1 else 0
        if rank >= replicas:
            raise TalwegError(f"rank must be below num_replicas, which is {replicas}, not {rank}")
        if len(self.dataset) < replicas:
            samples = counted(len(self.dataset), "sample")
            raise TalwegError(f"the dataset has {samples}, too few for {counted(replicas, 'rank')}")
        return rank, replicas

    def _layout(self, epoch: int) -> dict[str, int]:
        """All that decides which samples are in which batch."""
        return {
            "samples": len(self.dataset),
            "num_replicas": self._shard()[1],
            "batch_size": self.batch_size_at(epoch),
            "seed": self.seed,
            "shuffle": bool(self.shuffle),
            "batches": len(self._starts(epoch)),
        }


class _Pass(Iterator[list[int]]):
    """Counts requests, those past the end too: a loader makes one for each batch it delivers."""

    def __init__(
        self, begin: Callable[[], tuple[_Place, Iterator[list[int]]]], reader: Reader
    ) -> None:
        self._begin, self._reader = begin, reader
        self._begun: tuple[_Place, Iterator[list[int]]] | None = None

    def __next__(self) -> list[int]:
        # Not begun sooner, because a loader with workers makes an iterator that it never reads.
        self._begun = self._begun or self._begin()
        place, batches = self._begun
        place.requests += 1
        place.reader = self._reader
        return next(batches)


def _place_in_job() -> tuple[int, int] | None:
    """The rank and the number of ranks. torchrun tells them before any group has started."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return None


def _schedule(
    name: str, growth: float | None, every: int | None, delay: int | None, lr_factor: float | None
) -> BatchSchedule:
    if name not in SCHEDULES:
        raise TalwegError(f"schedule must be one of {listed(SCHEDULES)}, not {quoted(name)}")
    if growth is not None and not (isinstance(growth, Real) and 1 <= growth < math.inf):
        raise TalwegError(f"growth must be a factor of 1 or more, like 1.05, not {quoted(growth)}")
    if lr_factor is not None and not (isinstance(lr_factor, Real) and 0 < lr_factor < math.inf):
        raise TalwegError(f"lr_factor must be a positive number, not {quoted(lr_factor)}")
    changes: dict[str, Any] = {
        "growth": growth and float(growth),
        "every": _optional("every", every, least=1),
        "delay": _optional("delay", delay, least=0),
        "lr_factor": lr_factor and float(lr_factor),
    }
    return replace(SCHEDULES[name], **{k: v for k, v in changes.items() if v is not None})


def _whole(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise TalwegError(f"{name} must be a whole number of {least} or more, not {quoted(value)}")
    return int(value)


def _optional(name: str, value: int | None, least: int) -> int | None:
    return None if value is None else _whole(name, value, least)
