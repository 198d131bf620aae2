"""A network with its optimizer and batches, trained an epoch at a time on any device."""

import time
import warnings
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

import talweg.torch
from talweg.errors import TalwegWarning, quoted
from talweg.experiments.cifar.augmentation import Augmenter, draw, normalised
from talweg.experiments.cifar.data import Cifar
from talweg.experiments.cifar.machine import Machine, Step
from talweg.experiments.cifar.network import resnet18
from talweg.experiments.cifar.recipes import DATASETS, Trial

_OPTIMIZERS = {
    "adam": talweg.torch.Adam,
    "adabelief": talweg.torch.AdaBelief,
    "diffgrad": talweg.torch.DiffGrad,
    "adadb": talweg.torch.Adadb,
}
_TEST_BATCH = 500


@dataclass(frozen=True)
class Trained:
    batch_size: int
    learning_rate: float
    """That of the epoch's last step."""
    train_loss: float
    seconds: float
    """With the shuffle, and any compiling and capturing."""


class Learner:
    def __init__(self, trial: Trial, data: Cifar, width: int, machine: Machine) -> None:
        self.trial, self.machine = trial, machine
        run, device = trial.run, machine.device
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(trial.seed)
            self.network = resnet18(DATASETS[data.name].classes, width)
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._compiled = torch.compile(self._loss) if machine.compiled else None
        self._weights = list(self.network.parameters())

        # A graph holds addresses, so all that outlives a step is written in place.
        self._rate = torch.tensor(run.learning_rate, device=device)
        self._loss_sum = torch.zeros((), device=device)
        self._optimizer = _optimizer(trial, self._weights, self._rate)

        self._sampler = talweg.torch.GrowingBatchSampler(
            data.train, run.batch_size, growth=None if run.growing else 1, seed=trial.seed
        )
        self._augmenter = Augmenter(data.train, run.cutout, device)
        self._smoothing = run.label_smoothing  # Read by the run's name, it would compile for each.
        self._test_pixels = torch.from_numpy(data.test.pixels).to(device)
        self._test_labels = torch.from_numpy(data.test.labels).to(device)
        self._full_step: dict[int, Step] = {}

    def train(self, epoch: int) -> Trained:
        steps = self.steps(epoch)
        try:
            while True:
                next(steps)
        except StopIteration as end:
            return end.value

    def steps(self, epoch: int) -> Generator[None, None, Trained]:
        """Yields after each step is queued, so that trials can take turns."""
        started = time.perf_counter()
        self._sampler.set_epoch(epoch)
        batches, size = list(self._sampler), self._sampler.current_batch_size
        draws = draw(list(chain(*batches)), self.trial.seed, epoch).to(self.machine.device)
        self.network.train()
        self._loss_sum.zero_()
        self.machine.wait()
        if size not in self._full_step:  # Batches never shrink, so the old graph can go.
            self._full_step = {size: self.machine.repeating(partial(self._step, full=True))}
        for number, batch in enumerate(torch.split(draws, list(map(len, batches)))):
            rate = self.trial.learning_rate(epoch, (number + 0.5) / len(batches))
            with self.machine.working():
                self._rate.fill_(rate)
                # The one odd batch of an epoch would not repay compiling and capturing.
                (self._full_step[size] if len(batch) == size else self._step)(batch)
            yield
        with self.machine.working():
            loss = self._loss_sum.item() / len(draws)
        return Trained(size, rate, loss, time.perf_counter() - started)

    def test_accuracy(self) -> float:
        """In percent."""
        self.network.eval()
        self.machine.wait()
        with self.machine.working(), torch.no_grad(), self.machine.autocast():
            parts = torch.split(self._test_pixels, _TEST_BATCH)
            guesses = torch.cat([self.network(normalised(part)).argmax(1) for part in parts])
            return 100 * int((guesses == self._test_labels).sum()) / len(guesses)

    def state_dict(self) -> dict[str, Any]:
        return {"network": self.network.state_dict(), "optimizer": self._optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self._optimizer.load_state_dict(state["optimizer"])
        for group in self._optimizer.param_groups:
            group["lr"] = self._rate  # Loading put a copy there.
        self._full_step = {}

    def _step(self, draws: Tensor, full: bool = False) -> None:
        if full and self._compiled is not None:
            draws = draws.clone()  # A view's offset would be compiled in.
            if self.trial.run.growing:  # One compilation then serves every batch size.
                torch._dynamo.maybe_mark_dynamic(draws, 0)
            try:
                self._differentiate(self._compiled, draws)
            except Exception as error:  # If it is not the compiler's, the next try raises it too.
                self._differentiate(self._loss, draws)
                self._compiled = None
                self.machine.compiled = False
                reason = quoted(error, width=200)
                warnings.warn(f"going on without torch.compile: {reason}", TalwegWarning, 1)
        else:
            self._differentiate(self._loss, draws)
        self._optimizer.step()
        self._optimizer.zero_grad()

    def _differentiate(self, loss_of: Callable[[Tensor], Tensor], draws: Tensor) -> None:
        with self.machine.autocast():
            loss = loss_of(draws)
        gradients = torch.autograd.grad(loss, self._weights)
        for weight, gradient in zip(self._weights, gradients, strict=True):
            weight.grad = gradient
        self._loss_sum.add_(loss.detach(), alpha=len(draws))

    def _loss(self, draws: Tensor) -> Tensor:
        inputs, labels = self._augmenter(draws)
        scores = self.network(inputs).float()
        return cross_entropy(scores, labels, label_smoothing=self._smoothing)


def _optimizer(trial: Trial, weights: list[Any], rate: Tensor) -> torch.optim.Optimizer:
    groups: list[dict[str, Any]] = [{"params": weights}]
    if decay := trial.run.weight_decay:
        decaying = {"weight_decay": decay, "decoupled_weight_decay": True}
        groups = [
            {"params": [weight for weight in weights if weight.ndim > 1], **decaying},
            {"params": [weight for weight in weights if weight.ndim == 1]},
        ]
    return _OPTIMIZERS[trial.run.optimizer](groups, lr=rate)
