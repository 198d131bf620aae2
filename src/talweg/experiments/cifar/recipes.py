"""What can be trained: the data sets, the runs, and presets that choose among them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from talweg.errors import TalwegError, quoted

T = TypeVar("T")

STRATEGIES = (1, 2)
"""The paper's: 1 keeps the learning rate, and 2 divides it by 10 for the last fifth."""


@dataclass(frozen=True)
class Dataset:
    title: str
    classes: int
    label_column: str
    hub_repository: str
    hub_folder: str


DATASETS = {
    "cifar10": Dataset("CIFAR-10", 10, "label", "uoft-cs/cifar10", "plain_text"),
    "cifar100": Dataset("CIFAR-100", 100, "fine_label", "uoft-cs/cifar100", "cifar100"),
}


@dataclass(frozen=True)
class Run:
    optimizer: str
    batch_size: int
    growing: bool = False
    learning_rate: float = 1e-3
    warm_up: float | None = None
    """In place of a strategy: the rate rises for this share of the run, then falls to zero."""
    weight_decay: float = 0.0
    label_smoothing: float = 0.0
    cutout: int = 0
    """The side of a square that is blanked in each training image."""


_PAPER_RUNS = {
    **{name: Run(name, 128) for name in ("adam", "adabelief", "diffgrad", "adadb")},
    **{
        f"{name}-grow{size}": Run(name, size, growing=True)
        for name in ("adadb", "adam")
        for size in (32, 64, 128)
    },
}
RUNS = _PAPER_RUNS | {
    "adadb-tuned": Run(
        "adadb",
        256,
        learning_rate=3e-3,
        warm_up=0.2,
        weight_decay=0.2,
        label_smoothing=0.1,
        cutout=8,
    )
}


@dataclass(frozen=True)
class Preset:
    runs: tuple[str, ...]
    epochs: int
    width: int = 64
    """The channels of the first stage. ResNet18 has 64."""
    train_images: int | None = None
    test_images: int | None = None
    compiled: bool = False
    """Whether it is long enough on a GPU to repay `torch.compile`."""
    together: int = 1
    """How many trials a GPU trains at a time."""


PRESETS = {
    "paper": Preset(tuple(_PAPER_RUNS), epochs=100, compiled=True, together=4),
    "tuned": Preset(("adadb-tuned",), epochs=40),
    "small": Preset(("adadb-grow32", "adam-grow32"), 10, 16, train_images=5000, test_images=2000),
}


@dataclass(frozen=True)
class Trial:
    """One network's training."""

    name: str
    strategy: int | None
    seed: int
    epochs: int

    @property
    def run(self) -> Run:
        return RUNS[self.name]

    @property
    def shared_epochs(self) -> int:
        """The epochs in which the strategies are the same: 80 of 100."""
        return max(1, 4 * self.epochs // 5)

    def learning_rate(self, epoch: int, fraction: float) -> float:
        """The rate when `fraction` of this epoch is done."""
        peak, warm_up = self.run.learning_rate, self.run.warm_up
        if warm_up is not None:
            done = (epoch + fraction) / self.epochs
            return peak * min(done / warm_up, (1 - done) / (1 - warm_up))
        return peak / 10 if self.strategy == 2 and epoch >= self.shared_epochs else peak

    def __str__(self) -> str:
        strategy = f"-strategy{self.strategy}" if self.strategy else ""
        return f"{self.name}{strategy}-seed{self.seed}"


def chosen(option: str, name: str, choices: Mapping[str, T]) -> T:
    if name not in choices:
        raise TalwegError(f"{option} must be one of {', '.join(choices)}, not {quoted(name)}")
    return choices[name]
