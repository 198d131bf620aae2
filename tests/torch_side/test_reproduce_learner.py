"""One network's training: augmentation, the step, and what CUDA graphs need of it."""

from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from itertools import chain
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from optimizer_cases import needs_gpu
from PIL import Image, ImageOps
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from talweg import TalwegWarning
from talweg.experiments.cifar.augmentation import Augmenter, draw
from talweg.experiments.cifar.data import Cifar, Images
from talweg.experiments.cifar.learner import _OPTIMIZERS, Learner
from talweg.experiments.cifar.machine import EAGER_STEPS, Machine, best_machine, find_device
from talweg.experiments.cifar.network import resnet18
from talweg.experiments.cifar.recipes import RUNS, Run, Trial
from talweg.torch import GrowingBatchSampler

CPU = Machine(torch.device("cpu"), bf16=False, compiled=False, graphs=False)


@pytest.fixture
def data(random):
    images = Images(
        random.integers(256, size=(100, 32, 32, 3), dtype=np.uint8), np.arange(100) % 10
    )
    return Cifar("cifar10", images, images)


@pytest.fixture
def busy_trial(monkeypatch):
    """Its rate changes at each step, and its batch from 11 to 12 at epoch 5."""
    run = replace(RUNS["adadb-tuned"], batch_size=11, growing=True)
    monkeypatch.setitem(RUNS, "busy", run)
    return Trial("busy", None, seed=0, epochs=20)


def test_the_network_is_the_usual_cifar_resnet18():
    with torch.device("meta"):
        network = resnet18(classes=10)
    assert sum(weight.numel() for weight in network.parameters()) == 11_173_962


@pytest.mark.parametrize("cutout", [0, 8])
def test_augmentation_is_pillows_pad_crop_and_mirror(data, cutout):
    draws = draw(list(range(99, -1, -1)), seed=0, epoch=0)
    inputs, labels = Augmenter(data.train, cutout, CPU.device)(draws)
    assert inputs.is_contiguous(memory_format=torch.channels_last)
    for row, (index, top, left, flip, y, x) in enumerate(draws.tolist()):
        image = ImageOps.expand(Image.fromarray(data.train.pixels[index]), 4)
        image = image.crop((left, top, left + 32, top + 32))
        expected = (np.asarray(ImageOps.mirror(image) if flip else image) - 121.0) / 64
        half = cutout // 2
        expected[max(0, y - half) : y + half, max(0, x - half) : x + half] = 0
        np.testing.assert_array_equal(inputs[row].permute(1, 2, 0), expected)
        assert labels[row] == data.train.labels[index]
    assert [len(set(column)) for column in draws.T.tolist()[:4]] == [100, 9, 9, 2]
    assert not torch.equal(draws[:, 1:], draw(list(range(100)), seed=0, epoch=1)[:, 1:])


def test_learning_rates_follow_the_strategy():
    first, second = (Trial("adam", strategy, 0, epochs=100) for strategy in (1, 2))
    assert {first.learning_rate(epoch, 0.5) for epoch in range(100)} == {1e-3}
    assert [second.learning_rate(epoch, 0.5) for epoch in range(100)] == 80 * [1e-3] + 20 * [1e-4]
    tuned = Trial("adadb-tuned", None, 0, epochs=40)
    rates = [tuned.learning_rate(epoch, 0) for epoch in (0, 4, 8, 24, 40)]
    assert rates == pytest.approx([0, 1.5e-3, 3e-3, 1.5e-3, 0])


def test_an_epoch_is_that_of_a_plain_loop_with_torchs_adamw(data, monkeypatch):
    run = Run("adam", 40, learning_rate=1e-4, warm_up=0.5, weight_decay=100, label_smoothing=0.1)
    monkeypatch.setitem(RUNS, "decaying", run)
    learner = Learner(Trial("decaying", None, seed=3, epochs=1), data, 2, CPU)
    network, augment = deepcopy(learner.network), Augmenter(data.train, 0, CPU.device)
    groups = [
        {"params": [w for w in network.parameters() if w.ndim > 1], "weight_decay": 100},
        {"params": [w for w in network.parameters() if w.ndim == 1], "weight_decay": 0},
    ]
    optimizer, total = torch.optim.AdamW(groups), 0
    draws = draw(list(chain(*GrowingBatchSampler(range(100), seed=3))), seed=3, epoch=0)
    for batch, rate in zip(draws.split(40), [1e-4 / 3, 1e-4, 1e-4 / 3], strict=True):
        inputs, labels = augment(batch)
        loss = torch.nn.functional.cross_entropy(network(inputs), labels, label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
        total += loss.item() * len(batch)

    assert learner.train(0).train_loss == pytest.approx(total / 100, rel=1e-4)
    torch.testing.assert_close(
        learner.network.state_dict(), network.state_dict(), atol=2e-5, rtol=1e-3
    )
    inputs = (torch.from_numpy(data.test.pixels).permute(0, 3, 1, 2) - 121.0) / 64
    right = learner.network.eval()(inputs).argmax(1).numpy() == data.test.labels
    assert learner.test_accuracy() == right.sum()


class TapedGraph(TorchDispatchMode):
    """A CUDA graph on the CPU: it replays operations on the same tensors, with no Python between.

    As on a card, reading a value during the capture is an error. Unlike there, the capture runs,
    so the replay that follows it is skipped.
    """

    captures = replays = 0

    def __init__(self):
        super().__init__()
        self.tape, self.fresh = [], True
        TapedGraph.captures += 1

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        if operation is torch.ops.aten.index.Tensor:
            assert all(index.dtype == torch.int64 for index in args[1])
        else:
            assert not waits & set(operation.tags), operation
        assert operation is not torch.ops.aten.lift_fresh.default, "a copy from the host"
        result = operation(*args, **kwargs or {})
        if operation.namespace == "aten":
            self.tape.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        TapedGraph.replays += 1
        made = {}

        def remade(tensor):
            return made.get(id(tensor), tensor)

        with torch.no_grad():
            for operation, args, kwargs, result in [] if self.fresh else self.tape:
                args, kwargs = tree_map_only(torch.Tensor, remade, (args, kwargs))
                new = operation(*args, **kwargs)
                made.update(zip(map(id, tree_leaves(result)), tree_leaves(new), strict=True))
        self.fresh = False


class TapeableMomentum(torch.optim.Optimizer):
    """In torch's operations alone: talweg's CPU kernels would not be on the tape."""

    def __init__(self, groups, lr):
        super().__init__(groups, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                if not self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
                weight -= group["lr"] * self.state[weight]["velocity"].lerp_(weight.grad, 0.5)


@pytest.fixture
def taped(monkeypatch):
    stand_ins = {
        "CUDAGraph": TapedGraph,
        "graph": lambda graph, **options: graph,
        "Stream": object,
        "stream": nullcontext,
        "current_stream": Mock,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(TapedGraph, "captures", 0)
    monkeypatch.setattr(TapedGraph, "replays", 0)
    monkeypatch.setitem(_OPTIMIZERS, "adadb", TapeableMomentum)


def through_a_rise_and_a_checkpoint(trial, data, machine):
    learner = Learner(trial, data, 2, machine)
    losses = [learner.train(epoch).train_loss for epoch in (4, 5)]
    learner.test_accuracy()
    losses.append(learner.train(6).train_loss)
    learner.load_state_dict(deepcopy(learner.state_dict()))
    losses.append(learner.train(7).train_loss)
    return losses, learner.network.state_dict()


def test_replayed_steps_equal_eager_ones_as_the_batch_grows(data, busy_trial, taped):
    machine = replace(CPU, bf16=True)
    eager = through_a_rise_and_a_checkpoint(busy_trial, data, machine)
    replayed = through_a_rise_and_a_checkpoint(busy_trial, data, replace(machine, graphs=True))
    torch.testing.assert_close(replayed, eager, rtol=0, atol=0)
    assert (TapedGraph.captures, TapedGraph.replays) == (3, 4 * 8 - 3 * EAGER_STEPS)


@needs_gpu
def test_cuda_graphs_equal_eager_steps_as_the_batch_grows(data, busy_trial):
    machine = best_machine(find_device("cuda"), None, compiled=False)
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True):
        eager = through_a_rise_and_a_checkpoint(busy_trial, data, replace(machine, graphs=False))
        replayed = through_a_rise_and_a_checkpoint(busy_trial, data, machine)
    torch.testing.assert_close(replayed, eager)


def test_training_goes_on_if_the_compiler_fails(data, monkeypatch):
    def broken(inputs):
        raise RuntimeError("no C compiler")

    monkeypatch.setattr(torch, "compile", lambda network: broken)
    trial = Trial("adadb-grow32", 1, seed=0, epochs=1)
    learner = Learner(trial, data, 2, replace(CPU, compiled=True))
    with pytest.warns(TalwegWarning, match="without torch.compile.*no C compiler"):
        loss = learner.train(0).train_loss
    assert loss == Learner(trial, data, 2, CPU).train(0).train_loss
    assert "compiled" not in str(learner.machine)
