"""Three small networks with their data, on which precision and consensus are compared."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pydoc_data.topics import topics
from statistics import mean, stdev

import pandas as pd
import torch
from torch import Tensor, nn

from talweg.experiments.cifar.data import load_cifar
from talweg.experiments.cifar.recipes import PRESETS

CONTEXT = 32


@dataclass
class Task:
    network: Callable[[], nn.Module]
    train: tuple[Tensor, Tensor]
    test: tuple[Tensor, Tensor]
    batch: int
    """Of one rank."""
    rates: dict[str, float]

    def batches(self, steps, seed, rank=0, ranks=1, by_class=False):
        """Shuffled passes over this rank's shard."""
        inputs, labels = self.train
        order = labels.argsort(stable=True) if by_class else torch.arange(len(labels))
        mine = order.chunk(ranks)[rank] if by_class else order[rank::ranks]
        draws, count = torch.Generator().manual_seed(seed * ranks + rank), steps * self.batch
        passes = [torch.randperm(len(mine), generator=draws) for _ in range(count // len(mine) + 1)]
        for rows in mine[torch.cat(passes)[:count]].split(self.batch):
            yield inputs[rows], labels[rows]

    @torch.no_grad()
    def evaluate(self, net):
        """The test loss, and the accuracy in percent."""
        inputs, labels = self.test
        scores = torch.cat([scores_of(net, some) for some in inputs.split(250)])
        accuracy = (scores.argmax(1) == labels.flatten()).float().mean()
        return nn.functional.cross_entropy(scores, labels.flatten()).item(), 100 * accuracy.item()


def scores_of(net, inputs):
    if inputs.is_floating_point():
        inputs = inputs.to(next(net.parameters()).dtype)
    return net(inputs).flatten(0, -2).float()


def loss_of(net, batch):
    return nn.functional.cross_entropy(scores_of(net, batch[0]), batch[1].flatten())


def warm_cosine(optimizer, steps):
    """A rise over the first twentieth of the steps, then a cosine down to 0."""

    def factor(step):
        return min(1, 20 * (step + 1) / steps) * (1 + math.cos(math.pi * step / steps)) / 2

    return torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


def spread(values):
    """The mean and its standard error."""
    error = stdev(values) / len(values) ** 0.5 if len(values) > 1 else 0
    return f"{mean(values):+.2f} ± {error:.2f}"


def cnn(folder):
    def network():
        layers = []
        for before, width in [(3, 16), (16, 32), (32, 64)]:
            layers += [nn.Conv2d(before, width, 3, 2, 1), nn.GroupNorm(4, width), nn.ReLU()]
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 10))

    def tensors(images):
        pixels = torch.tensor(images.pixels).permute(0, 3, 1, 2)
        return pixels / 64.0 - 2, torch.tensor(images.labels).long()

    cifar = load_cifar(folder / "cifar10", "cifar10", PRESETS["paper"])
    return Task(network, tensors(cifar.train), tensors(cifar.test), 32, {"low": 1e-3, "high": 1e-2})


class Transformer(nn.Module):
    def __init__(self, letters, width=48):
        super().__init__()
        self.letters = nn.Embedding(letters, width)
        self.places = nn.Parameter(torch.randn(CONTEXT, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 2, 2 * width, 0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, letters))

    def forward(self, text):
        x = self.letters(text) + self.places
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, dtype=x.dtype)
        for layer in self.layers:
            x = layer(x, mask, is_causal=True)
        return self.head(x)


def transformer(_):
    """Predicts the next character of the language reference that comes with Python."""
    text = " ".join(" ".join(dict.fromkeys(topics.values())).split())
    letters, codes = torch.tensor(list(text.encode())).unique(return_inverse=True)
    lines = codes.unfold(0, CONTEXT + 1, CONTEXT)
    parts = _split(lines[:, :-1], lines[:, 1:])
    return Task(lambda: Transformer(len(letters)), *parts, 8, {"low": 2e-3, "high": 2e-2})


def tabular(folder):
    table = pd.read_parquet(folder / "tables" / "electricity.parquet")
    labels = torch.tensor(pd.factorize(table.pop("class"), sort=True)[0])
    columns = pd.get_dummies(table).astype(float)
    inputs = torch.tensor(((columns - columns.mean()) / columns.std()).to_numpy()).float()

    def network():
        layers = []
        for before in (inputs.shape[1], 128, 128):
            layers += [nn.Linear(before, 128), nn.ReLU()]
        return nn.Sequential(*layers, nn.Linear(128, 2))

    return Task(network, *_split(inputs, labels), 64, {"low": 1e-3, "high": 1e-2})


def _split(inputs, labels):
    """Every fifth row is a test row."""
    tested = torch.arange(len(labels)) % 5 == 0
    return (inputs[~tested], labels[~tested]), (inputs[tested], labels[tested])


TASKS = {"cnn": cnn, "transformer": transformer, "tabular": tabular}
