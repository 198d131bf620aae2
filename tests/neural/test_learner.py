from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from torch.nn import functional

from talweg.losses.registry import LOSSES
from talweg.matrix.rows import Rows
from talweg.neural import learner as learners
from talweg.neural.blueprint import HANDED_OVER, Blueprint
from talweg.neural.embedding import Embedding
from talweg.neural.learner import Learner
from talweg.rules import RULES
from talweg.solvers.scaling import Scaling

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
ROWS, COUNTS = 96, [np.array([9_900, 3, 50, 1, 400])]


@pytest.fixture(autouse=True)
def single_precision(monkeypatch):
    monkeypatch.setattr(learners, "_product_type", lambda device: torch.float32)


def example(random, loss):
    """A blueprint, weights that are all in use, and a batch."""
    rows = Rows.empty(ROWS, np.array([3, 0]), np.array([4, 9]))
    rows.values[:] = random.normal(size=rows.values.shape).round(1)
    rows.values[0, ::7], rows.codes8[:] = np.nan, random.integers(5, size=rows.codes8.shape)
    embedding = Embedding.of([x[:50] for x in rows.numbers()], COUNTS)
    outputs, value = loss.outputs(3), loss.parameter.default if loss.parameter else 0.0
    blueprint = Blueprint(
        embedding,
        Scaling(loss, value, 0.0, 1.0, np.zeros(outputs), 1.0, 1.0, 1.0),
        COUNTS,
        np.outer([-1.0, 0.5], np.ones(outputs)),
    )
    weights = blueprint.first_weights(0) + random.normal(0, 0.05, blueprint.size)
    targets = random.integers(outputs + (outputs == 1), size=ROWS) + (loss.targets == "above zero")
    below, row_weights = random.normal(size=(outputs, ROWS)), random.uniform(0, 2, ROWS)
    offsets = random.normal(size=ROWS) * (outputs == 1)
    lines = np.vstack([embedding.positions(rows, 0, ROWS), below, offsets, targets, row_weights])
    return blueprint, weights, torch.tensor(lines.T, dtype=torch.float32).contiguous()


def learner_at(blueprint, weights, rule, device):
    learner = Learner(blueprint, rule, 0.0, device)
    learner.weights.copy_(torch.from_numpy(weights))
    for tensor in (learner.count, *learner.state):
        tensor.zero_()
    return learner


@pytest.mark.parametrize("dense", [(), DEVICES], ids=["lookups", "products"])
@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_the_backward_pass_is_autograd_s_and_the_losses_are_the_kernels(
    random, loss, dense, monkeypatch
):
    monkeypatch.setattr(learners, "_DENSE", dense)
    device = DEVICES[-1] if dense else "cpu"
    blueprint, weights, batch = example(random, loss)
    learner = learner_at(blueprint, weights, "sgd", device)
    learner.step(batch.to(device), 0.0)

    flat, batch = torch.tensor(weights, requires_grad=True), batch.double()
    (table, *layers), first = blueprint.split(flat), blueprint.embedding.first_level
    curves = torch.tensor(blueprint.basis) @ blueprint.embedding.curves(table)
    levels = torch.tensor(blueprint.paces) * table[first:]
    table, places = torch.cat([curves.flatten(0, 1), levels]), batch[:, :3].long()
    sums = torch.lerp(table[places], table[places + 1], batch[:, :3, None].frac()).sum(dim=1)
    for layer in layers:
        sums = functional.silu(sums) @ layer[:-1] + layer[-1]
    below, (offsets, targets, row_weights) = batch[:, 3:-3], batch[:, -3:].T
    scores, params = (
        below - HANDED_OVER * below.clamp(-1, 0.5) + sums + offsets[:, None],
        (blueprint.scaling.parameter, 0.0),
    )
    if loss.link == "softmax":
        total = functional.cross_entropy(scores, targets.long(), reduction="none") @ row_weights
    else:
        pairs = zip(scores[:, 0].tolist(), targets.tolist(), strict=True)
        slopes = [loss.derivatives(*pair, params)[1] for pair in pairs]
        total = scores[:, 0] @ (row_weights * torch.tensor(slopes))
    (total / ROWS).backward()
    assert (learner.weights.grad.cpu() - flat.grad).norm() < 1e-4 * flat.grad.norm()

    network, positions = blueprint.network(weights, 0.5), batch[:, :3].T.float().numpy()
    scores = torch.from_numpy(network.scores(positions, below.T.numpy()).T) + offsets[:, None]
    if loss.link == "softmax":
        expected = functional.cross_entropy(scores, targets.long(), reduction="none").numpy()
    else:
        pairs = zip(scores[:, 0].tolist(), targets.tolist(), strict=True)
        expected = np.array([loss.derivatives(*pair, params)[0] for pair in pairs])
    [found] = learner.losses(batch.float().to(device), [0.5]).cpu().numpy()
    assert found == pytest.approx(expected * row_weights.numpy(), rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("rule", RULES)
def test_every_rule_is_an_optimizer_with_that_state(random, rule):
    blueprint, weights, batch = example(random, LOSSES["squared"])
    learner = learner_at(blueprint, weights, rule, "cpu")
    learner.step(batch, 0.01)
    own, gradients = RULES[rule], learner.weights.grad[-50:].tolist()
    options = tuple((own.options | {"weight_decay": 0.0})[name] for name in own.options)
    expected = [
        own.update((w, *[0.0] * len(own.state)), g, 1, 0.01, options)[0]
        for w, g in zip(weights[-50:], gradients, strict=True)
    ]
    assert len(learner.state) == len(own.state)
    assert learner.weights[-50:].numpy() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_a_step_reads_nothing_back_as_a_graph_requires(random, loss, monkeypatch):
    """The meta device has no values to read, and refuses to mix with the CPU's."""
    monkeypatch.setattr(learners, "_DENSE", ["meta"])
    monkeypatch.setattr(learners, "_product_type", lambda device: torch.bfloat16)
    blueprint, _, batch = example(random, loss)
    monkeypatch.setitem(learners._OPTIMIZERS, "adamw", MagicMock())  # It has its own such tests.
    learner = Learner(blueprint, "adamw", 0.1, "meta")
    learner.step(batch.to("meta"), 0.01)
    assert learner.losses(batch.to("meta"), [1.0, 0.5]).shape == (2, ROWS)


@pytest.mark.skipif(len(DEVICES) == 1, reason="it needs a GPU")
@pytest.mark.parametrize("rule", ["adamw", "adadb"])
def test_a_graph_takes_the_steps_of_the_cpu(random, rule):
    blueprint, weights, batch = example(random, LOSSES["logistic"])
    ends = []
    for device in DEVICES:
        learner = learner_at(blueprint, weights, rule, device)
        for step in range(20):
            learner.step(batch[step : step + 32 + 16 * (step % 2)].to(device), 1e-3 / (1 + step))
        ends.append(learner.weights.cpu().numpy() - weights)
    assert np.linalg.norm(ends[0] - ends[1]) < 0.02 * np.linalg.norm(ends[0])


def test_rare_levels_share_a_vector_and_the_table_is_bounded():
    counts = [np.array([500, 2, 40, 29]), np.arange(100, 10_100)]
    embedding = Embedding.of([np.array([np.nan]), np.array([2.0, 1.0, 2.0])], counts)
    few, many = np.split(embedding.places, embedding.sizes[:1])
    assert few.tolist() == [0, 0, 0, 0, 1] and many[0] == 2 and len(set(many)) == 4_098
    assert Embedding.of([], counts[:1]).places.tolist() == [1, 0, 2, 0, 3]
    assert embedding.knots[1, :3].tolist() == [1, 2, 2]
